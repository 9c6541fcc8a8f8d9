"""Writing keypoints, verified matches and geotags as a database that COLMAP 4 can map."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import ASPECT, CX, FOCAL, K1
from resect.geometry.map_frames import Origin
from resect.geometry.rotations import transposed
from resect.io.atomic import replacing
from resect.io.colmap_cameras import to_colmap
from resect.io.colmap_database import PAIR_BASE, WGS84
from resect.runtime.arrays import Array
from resect.sfm.data import Collection, Matches

_CAMERA, _CALIBRATED = 0, 2  # a kind of sensor, and of two-view geometry
_TABLES = {
    "cameras": "camera_id INTEGER PRIMARY KEY, model, width, height, params, prior_focal_length",
    "rigs": "rig_id INTEGER PRIMARY KEY, ref_sensor_id, ref_sensor_type",
    "frames": "frame_id INTEGER PRIMARY KEY, rig_id",
    "frame_data": "frame_id INTEGER, data_id INTEGER, sensor_id INTEGER, sensor_type INTEGER",
    "images": "image_id INTEGER PRIMARY KEY, name, camera_id",
    "keypoints": "image_id INTEGER PRIMARY KEY, rows, cols, data",
    "pose_priors": "pose_prior_id INTEGER PRIMARY KEY, corr_data_id, corr_sensor_id, corr_sensor_type, position, "
    "position_covariance, gravity, coordinate_system",
    "two_view_geometries": "pair_id INTEGER PRIMARY KEY, rows, cols, data, config, F, E, H, qvec, tvec",
}


def _geometries(collection: Collection, verified: Iterable[tuple[Matches, Array]]) -> Iterator[tuple[Any, ...]]:
    intrinsics = collection.cameras.intrinsics[collection.camera]
    matrices = np.tile(np.eye(3), (len(collection), 1, 1))
    matrices[:, 0, 0], matrices[:, 1, 1] = intrinsics[:, FOCAL], intrinsics[:, FOCAL] * (1 + intrinsics[:, ASPECT])
    matrices[:, :2, 2] = intrinsics[:, CX:K1]
    inverses = np.linalg.inv(matrices)
    for matches, poses in verified:
        essentials = np.cross(poses[:, :, 3:], poses[:, :, :3], axis=1)
        fundamentals = transposed(inverses[matches.pairs[:, 1]]) @ essentials @ inverses[matches.pairs[:, 0]]
        local = (matches.features - np.repeat(collection.features.starts[matches.pairs], matches.sizes, 0)).astype(
            "<u4"
        )
        for pair, (first, second) in enumerate(collection.ids[matches.pairs].tolist()):
            table, f, e = local[matches.starts[pair] : matches.starts[pair + 1]], fundamentals[pair], essentials[pair]
            if first > second:
                first, second, table, f, e = second, first, table[:, ::-1], f.T, e.T
            blobs = f.tobytes(), e.tobytes(), None, None, None
            yield first * PAIR_BASE + second, len(table), 2, table.tobytes(), _CALIBRATED, *blobs


def write_colmap_database(
    path: Path, collection: Collection, verified: Iterable[tuple[Matches, Array]], origin: Origin | None = None
) -> None:
    """`verified` gives some pairs at a time, with their second_from_first poses. Geotags need their `origin`."""
    cameras, ids, camera_ids = collection.cameras, collection.ids.tolist(), (collection.camera + 1).tolist()
    calibrations = [to_colmap(*camera) for camera in zip(cameras.models, cameras.intrinsics, strict=True)]
    shapes = np.pad(collection.features.keypoints.astype("<f4"), ((0, 0), (0, 1)))  # x, y, scale and angle
    keypoints, tagged = np.split(shapes, collection.features.starts[1:-1]), np.flatnonzero(collection.cues.tagged)
    geodetic = origin.to_geodetic(collection.cues.geotags[tagged])[:, [1, 0, 2]] if origin else ()
    unknown = np.full(9, np.nan).tobytes(), np.full(3, np.nan).tobytes()
    rows: dict[str, Iterable[tuple[Any, ...]]] = {
        "cameras": (
            (
                k + 1,
                model,
                *cameras.sizes[k].tolist(),
                np.array(values).tobytes(),
                collection.focal_sources[k] != "guess",
            )
            for k, (model, values) in enumerate(calibrations)
        ),
        "rigs": ((k + 1, k + 1, _CAMERA) for k in range(len(cameras))),
        "frames": zip(ids, camera_ids, strict=True),
        "frame_data": ((k, k, camera, _CAMERA) for k, camera in zip(ids, camera_ids, strict=True)),
        "images": zip(ids, collection.names, camera_ids, strict=True),
        "keypoints": ((k, *own.shape, own.tobytes()) for k, own in zip(ids, keypoints, strict=True)),
        "pose_priors": (
            (ids[k], ids[k], camera_ids[k], _CAMERA, place.tobytes(), *unknown, WGS84)
            for k, place in zip(tagged.tolist(), geodetic, strict=False)
        ),
        "two_view_geometries": _geometries(collection, verified),
    }
    with replacing(path) as new, closing(sqlite3.connect(new)) as database, database:
        for name, columns in _TABLES.items():
            database.execute(f"CREATE TABLE {name} ({columns})")
            database.executemany(f"INSERT INTO {name} VALUES (?{', ?' * columns.count(',')})", rows[name])
