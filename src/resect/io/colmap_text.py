"""The records of a COLMAP model's text files, as colmap_binary.py gives them. What is damaged raises ValueError."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from resect.io.colmap_cameras import FOREIGN_MODELS, MODEL_IDS
from resect.io.colmap_model import POINT
from resect.io.numbers import unix_lines
from resect.io.words import Words
from resect.runtime.arrays import Array, starts_from_sizes

_MODEL_IDS = MODEL_IDS | {name: key for key, (name, *_) in FOREIGN_MODELS.items()}


def _parsed(line: bytes, number: int, parse: Callable[[list[str]], tuple[Any, ...]], most: int = -1) -> tuple[Any, ...]:
    try:
        return parse(line.decode(errors="surrogateescape").strip().split(maxsplit=most))
    except (ValueError, IndexError) as error:
        problem = "a value is missing" if isinstance(error, IndexError) else str(error)[:120]
        raise ValueError(f"line {number + 1}: {problem}") from None


def _records(data: bytes, parse: Callable[[list[str]], tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    lines = enumerate(map(bytes.strip, unix_lines(data).split(b"\n")))
    return (_parsed(line, number, parse) for number, line in lines if line and not line.startswith(b"#"))


def _camera(words: list[str]) -> tuple[Any, ...]:
    if (name := words[1].upper()) not in _MODEL_IDS:
        raise ValueError(f"the camera model {words[1]} is not supported")
    return int(words[0]), _MODEL_IDS[name], int(words[2]), int(words[3]), np.array(words[4:], float)


def cameras(data: bytes) -> Iterator[tuple[Any, ...]]:
    return _records(data, _camera)


def frames(data: bytes) -> Iterator[tuple[Any, ...]]:
    return _records(data, lambda words: (*(int(words[k]) for k in (1, 9, 11, 12)), tuple(map(float, words[2:9]))))


def _image(words: list[str]) -> tuple[Any, ...]:
    return int(words[0]), tuple(map(float, words[1:8])), int(words[8]), words[9]


def images(data: bytes) -> Iterator[tuple[Any, ...]]:
    """An image's line is followed by that of its keypoints, which may be empty."""
    words, keypoint_line = Words(data), -1
    starts = np.append(words.starts, words.starts[-1])
    for line in np.flatnonzero((np.diff(words.starts) > 0) & ~words.comments()).tolist():
        if line != keypoint_line:
            head, keypoint_line = _parsed(words.line(line), line, _image, 9), line + 1
            keypoints = words.values[starts[line + 1] : starts[line + 2]]
            if len(keypoints) % 3 or np.isnan(keypoints).any():
                raise ValueError(f"line {line + 2}: each keypoint must be three numbers")
            yield *head, keypoints.reshape(-1, 3)[:, :2]


def points3D(data: bytes) -> tuple[Array, Array]:
    words = Words(data)
    sizes, comments = np.diff(words.starts), words.comments()
    lines = np.flatnonzero((sizes > 0) & ~comments)

    def refuse(wrong: Array, problem: str) -> None:
        if len(wrong):
            raise ValueError(f"line {wrong[0] + 1}: {problem}")

    def whole(values: Array, limit: int, line_of_row: Callable[[Array], Array]) -> Array:
        fitting = (values >= 0) & (values < limit) & (values == np.floor(values))
        refuse(line_of_row(np.flatnonzero(~fitting) // values.shape[1]), f"expected a whole number below {limit:,}")
        return values

    refuse(lines[(sizes[lines] < 8) | (sizes[lines] % 2 == 1)], "a point is eight numbers, and then two for each view")
    is_view, places = np.repeat(~comments, sizes), words.starts[lines, None] + np.arange(8)
    is_view[places] = False
    heads, points = words.values[places], np.empty(len(lines), POINT)
    refuse(lines[np.isnan(heads[:, 1:4]).any(axis=1)], "a position must be three numbers")
    points["id"], points["color"] = whole(heads[:, :1], 2**53, lines.take)[:, 0], whole(heads[:, 4:7], 256, lines.take)
    points["position"], points["error"], points["views"] = heads[:, 1:4], heads[:, 7], (sizes[lines] - 8) // 2
    ends = starts_from_sizes(sizes[lines] - 8)[1:] // 2
    views = whole(words.values[is_view].reshape(-1, 2), 2**32, lambda rows: lines[np.searchsorted(ends, rows, "right")])
    return points, views.astype(np.uint32)
