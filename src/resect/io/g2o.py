"""g2o pose graphs in the plane or in space."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resect.geometry.manifolds import Pose2
from resect.geometry.rotations import Pose3, pose_matrices, quaternion_from_rotation, rotation_from_quaternion
from resect.io.numbers import are_usable, unix_lines
from resect.io.words import Words
from resect.runtime.arrays import Array, rows_of_groups
from resect.runtime.errors import InputError
from resect.sfm.plain_adjustment import PoseGraph

_WIDTHS = {"VERTEX_SE2": 4, "EDGE_SE2": 11, "VERTEX_SE3:QUAT": 8, "EDGE_SE3:QUAT": 30}


@dataclass(frozen=True)
class G2oText:
    """The file's lines, of which only the vertices' change."""

    text: bytes
    vertex_lines: list[int]


def _poses(rows: Array) -> Array:
    return (
        rows
        if rows.shape[1] == 3
        else pose_matrices(rotation_from_quaternion.evaluate(rows[:, [6, 3, 4, 5]]), rows[:, :3])
    )


def _refuse(path: Path, lines: Array, problem: str) -> None:
    if len(lines):
        raise InputError(f"{path}, line {lines[0] + 1}: {problem}")


def _lines_by_tag(path: Path, words: Words) -> dict[str, Array]:
    sizes, tags = np.diff(words.starts), np.zeros(len(words.starts) - 1, "S16")
    lines, used = words.line_of(words.odd), (sizes > 0) & ~words.comments()
    first = np.flatnonzero(words.starts[lines] == words.odd)
    tags[lines[first]] = np.frombuffer(words.odd_words(16, first).tobytes().upper(), "S16")
    by_tag = {tag: np.flatnonzero(tags == tag.encode()) for tag in (*_WIDTHS, "FIX")}
    for tag, own in by_tag.items():
        used[own] = False
        if tag in _WIDTHS:
            _refuse(path, own[sizes[own] != _WIDTHS[tag] + 1], f"{tag} takes {_WIDTHS[tag]} numbers")
    if len(others := np.flatnonzero(used)):
        _refuse(
            path,
            others,
            f"{words.line(others[0]).split()[0][:30].decode(errors='replace')!r} is not among {', '.join(_WIDTHS)}",
        )
    return by_tag


def _ids(path: Path, words: Words, places: Array) -> list[int]:
    values = words.values[places]
    _refuse(path, words.line_of(places[values != np.floor(values)]), "a vertex has a whole number")
    ids = list(map(int, values.tolist()))
    for k in np.flatnonzero(np.abs(values) >= 2**53).tolist():  # as GTSAM's keys are, which no float holds
        line = words.line_of(places[k])
        with suppress(ValueError, IndexError):
            ids[k] = int(words.line(line).split()[places[k] - words.starts[line]])
    return ids


def _numbers(path: Path, words: Words, lines: Array, first: int, count: int) -> Array:
    """A pose, and any information matrix."""
    table = words.values[words.starts[lines, None] + first + np.arange(count)]
    turned = count in (3, 9) or np.abs(table[:, 3:7]).max(axis=1) > 1e-6
    _refuse(path, lines[~(are_usable(table, axis=1) & turned)], "it holds no valid pose")
    return table


def read_g2o(path: Path, text: bytes) -> tuple[PoseGraph, G2oText]:
    by_tag = _lines_by_tag(path, words := Words(text := unix_lines(text)))
    planar, spatial = (np.append(by_tag[f"VERTEX_{kind}"], by_tag[f"EDGE_{kind}"]) for kind in ("SE2", "SE3:QUAT"))
    if len(planar) and len(spatial):
        _refuse(path, np.array([max(planar.min(), spatial.min())]), "it mixes 2D and 3D")
    kind, width, freedom = ("SE2", 3, 3) if len(planar) else ("SE3:QUAT", 7, 6)
    vertices, edges = by_tag[f"VERTEX_{kind}"], by_tag[f"EDGE_{kind}"]
    ids = _ids(path, words, words.starts[vertices] + 1)
    place = dict(zip(ids[::-1], range(len(ids) - 1, -1, -1), strict=True))
    if twice := [k for k, vertex in enumerate(ids) if place[vertex] != k]:
        _refuse(path, vertices[twice], f"vertex {ids[twice[0]]} is defined twice")

    def named(places: Array) -> Array:
        found = np.array([place.get(vertex, -1) for vertex in _ids(path, words, places)], int)
        if len(missing := places[found < 0]):
            _refuse(path, words.line_of(missing), f"vertex {_ids(path, words, missing[:1])[0]} is not defined")
        return found

    fixed = named(np.setdiff1d(rows_of_groups(words.starts, by_tag["FIX"])[1], words.starts[by_tag["FIX"]]))
    pairs = named((words.starts[edges, None] + [1, 2]).ravel()).reshape(-1, 2)
    if not len(edges):
        raise InputError(f"{path} has no edges")
    table = _numbers(path, words, edges, 3, _WIDTHS[f"EDGE_{kind}"] - 2)
    information, (rows, columns) = np.empty((len(edges), freedom, freedom)), np.triu_indices(freedom)
    information[:, rows, columns] = information[:, columns, rows] = table[:, width:]
    if freedom == 6:  # g2o has the translation first
        information = np.roll(information, 3, axis=(1, 2))
    held = np.isin(np.arange(len(place)), fixed if len(fixed) else [0])
    poses = _poses(_numbers(path, words, vertices, 2, width))
    graph = PoseGraph(Pose2 if freedom == 3 else Pose3, poses, held, pairs, _poses(table[:, :width]), information)
    return graph, G2oText(text, vertices.tolist())


def g2o_lines(poses: Array, original: G2oText) -> Iterable[str]:
    if poses.ndim == 3:
        poses = np.hstack([poses[:, :, 3], np.roll(quaternion_from_rotation.evaluate(poses[:, :, :3]), -1, axis=1)])
    lines = original.text.decode(errors="surrogateescape").split("\n")[:-1]
    for number, pose in zip(original.vertex_lines, poses.tolist(), strict=True):
        lines[number] = " ".join([*lines[number].split()[:2], *map(repr, pose)])
    return lines
