"""Writing a COLMAP model: cameras, images and points3D, as text or as little-endian, unpadded binary."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.rotations import quaternion_from_rotation, rotated
from resect.io.colmap_cameras import MODEL_NAMES, to_colmap
from resect.io.numbers import ragged_lines, write_lines
from resect.runtime.arrays import Array, starts_from_sizes
from resect.sfm.data import Reconstruction

KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])  # "no point" is all ones, as −1 is
POINT = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("color", "u1", 3), ("error", "<f8"), ("views", "<u8")])


@dataclass(frozen=True)
class Numbering:
    """What a model that was read had, and keeps when it is written back."""

    camera_ids: Array
    camera_models: list[int | None]
    point_ids: Array
    is_text: bool


def write_colmap_model(model: Reconstruction, folder: Path, numbering: Numbering | None = None) -> None:
    collection = model.collection
    features = model.collection.features
    tracks = model.tracks
    cameras = model.collection.cameras
    numbering = numbering or Numbering(
        np.arange(len(cameras)) + 1, [None] * len(cameras), np.arange(len(tracks)) + 1, False
    )
    calibrations = [
        to_colmap(*camera) for camera in zip(cameras.models, cameras.intrinsics, numbering.camera_models, strict=True)
    ]
    camera_rows = [
        (k, kind, *size, *values)
        for k, (kind, values), size in zip(
            numbering.camera_ids.tolist(), calibrations, cameras.sizes.tolist(), strict=True
        )
    ]

    keypoints = np.empty(len(features.keypoints), KEYPOINT)
    keypoints["pixel"], keypoints["point"] = features.keypoints[:, :2], -1
    keypoints["point"][tracks.features] = numbering.point_ids[tracks.point]
    poses = np.hstack([quaternion_from_rotation.evaluate(model.rotations), -rotated(model.rotations, model.centers)])
    image_rows = [
        (k, *pose, camera)
        for k, pose, camera in zip(
            collection.ids.tolist(), poses.tolist(), numbering.camera_ids[collection.camera].tolist(), strict=True
        )
    ]
    images = list(zip(image_rows, collection.names, np.split(keypoints, features.starts[1:-1]), strict=True))

    points = np.empty(len(tracks), POINT)
    points["id"], points["position"], points["color"] = numbering.point_ids, model.points, model.colors
    points["error"], points["views"] = np.nan_to_num(model.point_errors_px, posinf=-1), np.diff(tracks.starts)
    views = np.empty((len(tracks.features), 2), "<u4")
    views[:, 0], views[:, 1] = collection.ids[model.photo], tracks.features - features.starts[model.photo]
    folder.mkdir(parents=True)
    (_write_text if numbering.is_text else _write_binary)(folder, camera_rows, images, points, views)


def record_mask(view_counts: Array) -> Array:
    """Which bytes of points3D.bin, after its count, are the points' own: each is followed by its views."""
    run_lengths = np.column_stack([np.full(len(view_counts), POINT.itemsize), 8 * view_counts.astype(int)]).ravel()
    return np.repeat(np.tile([True, False], len(view_counts)), run_lengths)


def _write_binary(folder: Path, cameras: list[tuple], images: list[tuple], points: Array, views: Array) -> None:
    records = [struct.pack(f"<IiQQ{len(row) - 4}d", *row) for row in cameras]
    (folder / "cameras.bin").write_bytes(b"".join([struct.pack("<Q", len(cameras)), *records]))
    with (folder / "images.bin").open("wb") as file:
        file.write(struct.pack("<Q", len(images)))
        for row, name, keypoints in images:
            file.write(struct.pack("<I7dI", *row) + os.fsencode(name) + struct.pack("<xQ", len(keypoints)))
            file.write(keypoints.tobytes())
    in_record = record_mask(points["views"])
    data = np.empty(len(in_record), np.uint8)
    data[in_record], data[~in_record] = points.view(np.uint8), views.view(np.uint8).ravel()
    with (folder / "points3D.bin").open("wb") as file:
        file.writelines([struct.pack("<Q", len(points)), data.data])


def _write_text(folder: Path, cameras: list[tuple], images: list[tuple], points: Array, views: Array) -> None:
    def words(*row: Any) -> str:
        return " ".join(map(str, row))

    def keypoints(own: Array) -> str:
        values = np.empty((len(own), 3), object)
        values[:, :2], values[:, 2] = own["pixel"], own["point"]
        return " ".join(["%.17g %.17g %d"] * len(own)) % tuple(values.ravel().tolist())

    heads = np.column_stack([points[field] for field in ("id", "position", "color", "error")])
    starts = starts_from_sizes(points["views"].astype(int))
    tables = {
        "cameras": (words(row[0], MODEL_NAMES[row[1]], *row[2:]) for row in cameras),
        "images": (f"{words(*row, name)}\n{keypoints(own)}" for row, name, own in images),
        "points3D": ragged_lines(heads, "%d %.17g %.17g %.17g %d %d %d %.17g", views, " %d %d", starts),
    }
    for name, lines in tables.items():
        write_lines(folder / f"{name}.txt", lines, False)
