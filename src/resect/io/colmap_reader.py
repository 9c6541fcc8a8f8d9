"""Reading a COLMAP model. Binary files win over text ones, and the poses of frames over those of images."""

import os
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices, rotated, rotation_from_quaternion, transposed
from resect.io.colmap_cameras import FOREIGN_MODELS, MODEL_NAMES, from_colmap, nearest_supported, parameter_count
from resect.io.colmap_model import KEYPOINT, POINT, Numbering, record_mask
from resect.runtime.arrays import Array, starts_from_sizes
from resect.runtime.errors import InputError
from resect.sfm.data import Collection, Features, Reconstruction, Tracks

_RIGS = "it has rigs of several cameras, which are not adjusted"


class _Bytes:
    def __init__(self, path: Path) -> None:
        self.data, self.at = path.read_bytes(), 0

    def take(self, layout: str) -> tuple[Any, ...]:
        self.at += struct.calcsize(layout)
        return struct.unpack_from(layout, self.data, self.at - struct.calcsize(layout))

    def records(self) -> range:
        return range(self.take("<Q")[0])


def _binary(path: Path) -> Any:
    file, rows = _Bytes(path), []
    if path.stem == "points3D":
        counts = []
        for _ in file.records():
            counts.append(file.take("<43xQ")[0])
            file.at += 8 * counts[-1]
        if file.at != len(file.data):
            raise ValueError("its length does not match its records")
        data, own = np.frombuffer(file.data, np.uint8, offset=8), record_mask(np.array(counts, int))
        return data[own].view(POINT), data[~own].view("<u4").reshape(-1, 2)
    for _ in file.records():
        if path.stem == "cameras":
            head = file.take("<IiQQ")
            count = FOREIGN_MODELS[head[1]][1] if head[1] in FOREIGN_MODELS else parameter_count(head[1])
            rows.append((*head, np.array(file.take(f"<{count}d"))))
        elif path.stem == "images":
            head = file.take("<I7dI")
            name, count = file.take(f"<{file.data.index(0, file.at) - file.at}sxQ")
            rows.append(
                (
                    head[0],
                    head[1:8],
                    head[8],
                    os.fsdecode(name),
                    np.frombuffer(file.data, KEYPOINT, count, file.at)["pixel"],
                )
            )
            file.at += count * KEYPOINT.itemsize
        else:
            frame = file.take("<II7dIiIQ")
            file.at += 16 * (frame[9] - 1)  # the frame's other sensors
            rows.append((frame[1], frame[9], frame[11], frame[12], frame[2:9]))
    return rows


def _text(path: Path) -> Any:
    ids, rows, views = {name: key for key, name in MODEL_NAMES.items()}, [], []
    ids |= {name: key for key, (name, *_) in FOREIGN_MODELS.items()}
    lines: Iterator[tuple[int, str]] = enumerate(path.read_text("utf-8-sig", "surrogateescape").split("\n"), 1)
    for number, line in lines:
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        try:
            if path.stem == "cameras":
                if words[1] not in ids:
                    raise ValueError(f"the camera model {words[1]} is not supported")
                row: tuple[Any, ...] = (
                    int(words[0]),
                    ids[words[1]],
                    int(words[2]),
                    int(words[3]),
                    np.array(words[4:], float),
                )
            elif path.stem == "images":
                row = int(words[0]), tuple(map(float, words[1:8])), int(words[8]), line.split(maxsplit=9)[9].strip()
                number, line = next(lines, (number, ""))
                row = *row, np.array(line.split(), float).reshape(-1, 3)[:, :2]
            elif path.stem == "frames":
                row = int(words[1]), int(words[9]), int(words[11]), int(words[12]), tuple(map(float, words[2:9]))
            else:
                views.append(np.array(words[8:], np.uint32).reshape(-1, 2))
                row = (
                    int(words[0]),
                    tuple(map(float, words[1:4])),
                    tuple(map(int, words[4:7])),
                    float(words[7]),
                    len(views[-1]),
                )
        except (ValueError, IndexError, OverflowError) as error:
            raise ValueError(f"line {number}: {error}") from None
        rows.append(row)
    return (
        (np.array(rows, POINT), np.concatenate([np.empty((0, 2), np.uint32), *views]))
        if path.stem == "points3D"
        else rows
    )


def _places(ids: Array, wanted: Array, what: str) -> Array:
    order = np.argsort(ids)
    places = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    if len(missing := wanted[ids[places] != wanted]):
        raise InputError(f"{what} {missing[0]} is used but not defined")
    return places


def read_colmap_model(folder: Path, *, to_adjust: bool = True) -> tuple[Reconstruction, Numbering]:
    """Unless it is `to_adjust`, it may have rigs, no points, or lenses that are only approximated here."""
    ending, read = (".bin", _binary) if (folder / "cameras.bin").exists() else (".txt", _text)
    parts: dict[str, Any] = {"frames": []}
    for path in (folder / f"{name}{ending}" for name in ("cameras", "images", "points3D", "frames")):
        if not path.exists() and path.stem != "frames":
            raise InputError(f"{folder} is not a COLMAP model: it has no {path.stem}.bin or {path.stem}.txt")
        try:
            parts[path.stem] = read(path) if path.exists() else []
        except (struct.error, ValueError, OverflowError) as error:
            raise InputError(
                f"{path} is cut short or damaged: {error}" if type(error) is not InputError else f"{path}: {error}"
            ) from None
    try:
        return _assembled(**parts, is_text=ending == ".txt", to_adjust=to_adjust)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None


def _assembled(
    cameras: list[Any], images: list[Any], points3D: Any, frames: list[Any], is_text: bool, to_adjust: bool
) -> tuple[Reconstruction, Numbering]:
    points, views = points3D
    if not (cameras and images and (len(points) or not to_adjust) and points["views"].all()):
        raise InputError("it needs cameras, images, and points that are each seen")
    if any(frame[1] != 1 for frame in frames) or len({(frame[0], frame[2]) for frame in frames}) > len(
        {frame[0] for frame in frames}
    ):
        if to_adjust:
            raise InputError(_RIGS)
        frames = []  # each image holds its rig's pose composed with its own
    camera_ids, model_ids, widths, heights, parameters = zip(*cameras, strict=True)
    lenses = zip(model_ids, parameters, strict=True) if to_adjust else map(nearest_supported, model_ids, parameters)
    models, intrinsics = zip(*(from_colmap(*lens) for lens in lenses), strict=True)
    ids, poses, camera, names, pixels = zip(*images, strict=True)
    by_frame = {frame[3]: frame[4] for frame in frames}
    rows = np.array([by_frame.get(image_id, pose) for image_id, pose in zip(ids, poses, strict=True)])
    axes = transposed(rotation_from_quaternion.evaluate(rows[:, :4]))
    features = Features.joined(
        [np.column_stack([own, np.ones(len(own))]) for own in pixels],
        [np.zeros((len(own), 3), np.uint8) for own in pixels],
    )
    photo = _places(np.array(ids), views[:, 0], "image")
    if np.any(views[:, 1] >= np.diff(features.starts)[photo]):
        raise InputError("a point is seen at a keypoint that does not exist")
    tracks = Tracks(
        starts_from_sizes(points["views"].astype(int)), (features.starts[photo] + views[:, 1]).astype(np.int32)
    )
    features.colors[tracks.features] = points["color"][tracks.point]
    calibrations = Cameras(models, np.column_stack([widths, heights]), np.array(intrinsics))
    collection = Collection.of(
        names,
        _places(np.array(camera_ids), np.array(camera), "camera"),
        calibrations,
        ["database" for _ in models],
        features,
    )
    model = Reconstruction(
        replace(collection, ids=np.array(ids)),
        pose_matrices(axes, -rotated(axes, rows[:, 4:])),
        points["position"].copy(),
        tracks,
    )
    return model, Numbering(np.array(camera_ids), list(model_ids), points["id"].astype(np.int64), is_text)
