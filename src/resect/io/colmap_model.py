"""Writing a binary COLMAP model: cameras.bin, images.bin and points3D.bin, little-endian and unpadded."""

import os
import struct
from pathlib import Path

import numpy as np

from resect.geometry.rotations import quaternion_from_rotation, rotated
from resect.io.colmap_cameras import to_colmap
from resect.sfm.data import Reconstruction

_KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])  # "no point" is all ones, as −1 is
_POINT = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("color", "u1", 3), ("error", "<f8"), ("views", "<u8")])


def write_colmap_model(model: Reconstruction, folder: Path) -> None:
    folder.mkdir(parents=True)
    _write_cameras(model, folder / "cameras.bin")
    _write_images(model, folder / "images.bin")
    _write_points(model, folder / "points3D.bin")


def _write_cameras(model: Reconstruction, path: Path) -> None:
    cameras = model.collection.cameras
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(cameras)))
        for index, name in enumerate(cameras.models):
            model_id, parameters = to_colmap(name, cameras.intrinsics[index])
            file.write(struct.pack(f"<IiQQ{len(parameters)}d", index + 1, model_id, *cameras.sizes[index], *parameters))


def _write_images(model: Reconstruction, path: Path) -> None:
    collection, features = model.collection, model.collection.features
    keypoints = np.empty(len(features.keypoints), _KEYPOINT)
    keypoints["pixel"], keypoints["point"] = features.keypoints[:, :2], -1
    keypoints["point"][model.tracks.features] = model.tracks.point + 1
    poses = np.hstack([quaternion_from_rotation.evaluate(model.rotations), -rotated(model.rotations, model.centers)])
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(collection)))
        for photo, name in enumerate(collection.names):
            own = keypoints[features.starts[photo] : features.starts[photo + 1]]
            file.write(struct.pack("<I7dI", collection.ids[photo], *poses[photo], collection.camera[photo] + 1))
            file.write(os.fsencode(name) + struct.pack("<xQ", len(own)))
            file.write(own.tobytes())


def _write_points(model: Reconstruction, path: Path) -> None:
    collection, tracks = model.collection, model.tracks
    points = np.empty(len(tracks), _POINT)
    points["id"], points["position"], points["color"] = np.arange(len(tracks)) + 1, model.points, model.colors
    points["error"], points["views"] = model.point_errors_px, np.diff(tracks.starts)
    views = np.empty((len(tracks.features), 2), "<u4")
    views[:, 0], views[:, 1] = collection.ids[model.photo], tracks.features - collection.features.starts[model.photo]
    # Each point's record is followed by its views.
    run_lengths = np.column_stack([np.full(len(tracks), _POINT.itemsize), 8 * np.diff(tracks.starts)]).ravel()
    in_record = np.repeat(np.tile([True, False], len(tracks)), run_lengths)
    data = np.empty(len(in_record), np.uint8)
    data[in_record], data[~in_record] = points.view(np.uint8), views.view(np.uint8).ravel()
    path.write_bytes(struct.pack("<Q", len(tracks)) + data.tobytes())
