"""Reading the keypoints and verified matches of a COLMAP database, without changing it."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import Cameras
from resect.io.colmap_cameras import from_colmap
from resect.io.positions import Geotags
from resect.runtime.arrays import Array, lengths, normalized
from resect.runtime.errors import InputError
from resect.sfm.data import Collection, Features, FocalSource, Matches

PAIR_BASE = 2147483647
_WATERMARK = 7
WGS84 = 0
_GRAY = 128


def read_colmap_database(path: Path) -> tuple[Collection, Matches, Geotags]:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    # Even a read-only connection leaves -wal and -shm files, unless told that there is no log to replay.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
            collection, geotags = _with_priors(database, _read_collection(database))
            return collection, _read_matches(database, collection), geotags
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a sound COLMAP database ({error})") from None


def _table(rows: int, columns: int, data: bytes | None, dtype: str) -> Array:
    return np.frombuffer(data or b"", dtype).reshape(rows, columns)


def _keypoints(name: str, table: Array) -> Array:
    """(n, 3) x, y and scale, from rows of x and y, then nothing, or scale and angle, or a 2×2 shape."""
    keypoints = np.ones((len(table), 3), np.float32)
    if len(table):
        keypoints[:, :2] = table[:, :2]
    if table.shape[1] == 4:
        keypoints[:, 2] = table[:, 2]
    elif table.shape[1] == 6:
        keypoints[:, 2] = np.sqrt(np.abs(table[:, 2] * table[:, 5] - table[:, 3] * table[:, 4]))
    if not np.isfinite(keypoints).all():
        raise InputError(f"a keypoint of {name} is not a number")
    keypoints[keypoints[:, 2] <= 0, 2] = 1
    return keypoints


def _read_collection(database: Any) -> Collection:
    images = database.execute(
        "SELECT image_id, name, camera_id, IFNULL(rows, 0), IFNULL(cols, 2), data "
        "FROM images LEFT JOIN keypoints USING (image_id) ORDER BY name"
    ).fetchall()
    if not images:
        raise InputError("it lists no images")
    keypoints = [_keypoints(name, _table(rows, columns, data, "<f4")) for _, name, _, rows, columns, data in images]
    features = Features.joined(keypoints, [np.full((len(own), 3), _GRAY, np.uint8) for own in keypoints])
    camera_ids, camera = np.unique([image[2] for image in images], return_inverse=True)
    query = "SELECT camera_id, model, params, width, height, prior_focal_length FROM cameras"
    stored = {row[0]: row[1:] for row in database.execute(query)}
    if missing := set(camera_ids.tolist()) - stored.keys():
        raise InputError(f"an image uses camera {min(missing)}, which is not in the cameras table")
    rows = [stored[camera_id] for camera_id in camera_ids.tolist()]
    models, intrinsics = zip(*(from_colmap(row[0], np.frombuffer(row[1], "<f8")) for row in rows), strict=True)
    cameras = Cameras(models, np.array([row[2:4] for row in rows], np.int64), np.array(intrinsics))
    if np.any(cameras.sizes <= 0):
        raise InputError("a camera's width or height is not positive")
    sources: tuple[FocalSource, ...] = tuple("database" if row[4] else "guess" for row in rows)
    ids, names = np.array([image[0] for image in images]), tuple(str(image[1]) for image in images)
    return replace(Collection.of(names, camera, cameras, sources, features), ids=ids)


def _prior_rows(database: Any) -> list[tuple[int, Array, bytes | None, bytes | None]]:
    """Image id, latitude, longitude and altitude, covariance and gravity, from where each version keeps them."""
    columns = {row[1] for table in ("pose_priors", "images") for row in database.execute(f"PRAGMA table_info({table})")}
    if "position" in columns:
        image = "corr_data_id" if "corr_data_id" in columns else "image_id"
        optional = ", ".join(name if name in columns else "NULL" for name in ("position_covariance", "gravity"))
        rows = database.execute(f"SELECT {image}, position, coordinate_system, {optional} FROM pose_priors")
        return [
            (
                row[0],
                np.frombuffer(row[1], "<f8") if row[1] and row[2] == WGS84 else np.full(3, np.nan),
                row[3],
                row[4],
            )
            for row in rows
        ]
    if "prior_tx" in columns:  # names no coordinate system; these versions' own readers of EXIF wrote WGS 84
        rows = database.execute("SELECT image_id, prior_tx, prior_ty, prior_tz FROM images WHERE prior_qw IS NULL")
        return [(row[0], np.array(row[1:], float), None, None) for row in rows]
    return []


def _with_priors(database: Any, collection: Collection) -> tuple[Collection, Geotags]:
    photo_of = {image_id: photo for photo, image_id in enumerate(collection.ids.tolist())}
    geodetic = np.full((len(collection), 3), np.nan)
    accuracies = np.full((len(collection), 2), np.nan)
    ups = collection.cues.ups.copy()
    for image_id, (latitude, longitude, altitude), covariance, gravity in _prior_rows(database):
        if (photo := photo_of.get(image_id)) is None:
            continue
        if abs(latitude) <= 90 and abs(longitude) <= 360 and (latitude or longitude):
            geodetic[photo] = longitude, latitude, altitude if np.isfinite(altitude) else np.nan
        if covariance and np.all((variances := np.frombuffer(covariance, "<f8")[::4]) > 0):
            accuracies[photo] = np.sqrt([variances[:2].mean(), variances[2]])
        if gravity and 0 < lengths(down := np.frombuffer(gravity, "<f8")) < np.inf:
            ups[photo] = -normalized(down)
    folders = np.unique([name.rpartition("/")[0] for name in collection.names], return_inverse=True)[1]
    cues = replace(collection.cues, ups=ups, flights=folders)
    return replace(collection, cues=cues), Geotags(geodetic, None, geodetic[:, [1, 0, 2]], accuracies)


def _read_matches(database: Any, collection: Collection) -> Matches:
    photo_of = {image_id: photo for photo, image_id in enumerate(collection.ids.tolist())}
    query = "SELECT pair_id, rows, data FROM two_view_geometries WHERE rows > 0 AND config != ? ORDER BY pair_id"
    pairs, local, counts = [], [], np.diff(collection.features.starts)
    for pair_id, rows, data in database.execute(query, (_WATERMARK,)):
        first, second = (photo_of.get(image_id) for image_id in divmod(pair_id, PAIR_BASE))
        if first is not None and second is not None and first != second:  # images may have been deleted
            table = _table(rows, 2, data, "<u4")
            if table[:, 0].max() >= counts[first] or table[:, 1].max() >= counts[second]:
                names = f"{collection.names[first]} and {collection.names[second]}"
                raise InputError(f"a match of {names} names a keypoint that does not exist")
            pairs.append((first, second))
            local.append(table.view(np.int32))
    if not pairs:
        raise InputError("it has no verified matches (two_view_geometries); run a COLMAP matcher or verification first")
    return Matches.joined(pairs, local, collection.features)
