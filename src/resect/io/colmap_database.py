"""Reading the keypoints and verified matches of a COLMAP database, without changing it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import Cameras
from resect.io.colmap_cameras import checked_sizes, from_colmap
from resect.io.numbers import FARTHEST_M
from resect.io.positions import Geotags
from resect.runtime.arrays import Array, lengths, normalized, starts_from_sizes
from resect.runtime.errors import InputError
from resect.runtime.memory import require_memory
from resect.sfm.data import Collection, Features, FocalSource, Matches

PAIR_BASE = 2147483647
_WATERMARK = 7
WGS84 = 0
_FARTHEST_PX = 1e8
_GRAY = 128
_KEYPOINT_BYTES = 70


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    # Even a read-only connection leaves -wal and -shm files, unless told that there is no log to replay.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
            yield database
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (sqlite3.Error, ValueError, TypeError, IndexError, OverflowError) as error:
        raise InputError(f"{path} is not a sound COLMAP database ({error})") from None


@dataclass(frozen=True)
class StoredMatches:
    """The verified pairs, whose matches are read when asked for."""

    path: Path
    collection: Collection
    pair_ids: Array
    pairs: Array
    sizes: Array

    def of_pairs(self, chosen: Array) -> Matches:
        query = (
            "SELECT data FROM two_view_geometries WHERE pair_id IN (SELECT value FROM json_each(?)) ORDER BY pair_id"
        )
        pairs, sizes, names = self.pairs[chosen], self.sizes[chosen], self.collection.names
        starts, firsts = starts_from_sizes(sizes), self.collection.features.starts
        with _opened(self.path) as database:
            rows = database.execute(query, (json.dumps(self.pair_ids[chosen].tolist()),))
            local = _table(starts[-1], 2, b"".join(chain.from_iterable(rows)), "<u4")
            if len(wrong := np.argwhere(np.maximum.reduceat(local, starts[:-1]) >= np.diff(firsts)[pairs])):
                first, second = pairs[wrong[0, 0]]
                raise InputError(f"a match of {names[first]} and {names[second]} names a keypoint that does not exist")
        features = np.repeat(firsts[pairs].astype(np.int32), sizes, axis=0)
        return Matches(pairs, starts, np.add(features, local.view(np.int32), out=features))


def read_colmap_database(path: Path) -> tuple[Collection, StoredMatches, Geotags]:
    with _opened(path) as database:
        collection, geotags = _with_priors(database, _read_collection(database))
        return collection, StoredMatches(path, collection, *_read_pairs(database, collection)), geotags


def _table(rows: int, columns: int, data: bytes | None, dtype: str) -> Array:
    return np.frombuffer(data or b"", dtype).reshape(rows, columns)


@np.errstate(all="ignore")  # what overflows is refused
def _keypoints(name: str, table: Array) -> Array:
    """(n, 3) x, y and scale, from rows of x and y, then nothing, or scale and angle, or a 2×2 shape."""
    keypoints = np.ones((len(table), 3), np.float32)
    if len(table):
        keypoints[:, :2] = table[:, :2]
    if table.shape[1] == 4:
        keypoints[:, 2] = table[:, 2]
    elif table.shape[1] == 6:
        keypoints[:, 2] = np.sqrt(np.abs(table[:, 2] * table[:, 5] - table[:, 3] * table[:, 4]))
    if not np.abs(keypoints).max(initial=0) < _FARTHEST_PX:
        raise InputError(f"a keypoint of {name} is not a number, or lies far outside any photo")
    keypoints[keypoints[:, 2] <= 0, 2] = 1
    return keypoints


def _read_collection(database: Any) -> Collection:
    count = database.execute("SELECT TOTAL(length(data) / MAX(4 * cols, 8)) FROM keypoints").fetchone()[0]
    require_memory(_KEYPOINT_BYTES * count, f"reading its {count:,.0f} keypoints", "detect fewer features")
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
    cameras = Cameras(models, checked_sizes([row[2] for row in rows], [row[3] for row in rows]), np.array(intrinsics))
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
            geodetic[photo] = longitude, latitude, altitude if abs(altitude) <= FARTHEST_M else np.nan
        if covariance and np.all((variances := np.frombuffer(covariance, "<f8")[::4]) > 0):
            accuracies[photo] = np.sqrt([variances[:2].mean(), variances[2]])
        if gravity and 0 < lengths(down := np.frombuffer(gravity, "<f8")) < np.inf:
            ups[photo] = -normalized(down)
    folders = np.unique([name.rpartition("/")[0] for name in collection.names], return_inverse=True)[1]
    cues = replace(collection.cues, ups=ups, flights=folders)
    return replace(collection, cues=cues), Geotags(geodetic, None, geodetic[:, [1, 0, 2]], accuracies)


def _read_pairs(database: Any, collection: Collection) -> tuple[Array, Array, Array]:
    """Their ids, photos and numbers of matches."""
    query = (
        "SELECT pair_id, rows, length(data) FROM two_view_geometries WHERE rows > 0 AND config != ? ORDER BY pair_id"
    )
    table = np.fromiter(chain.from_iterable(database.execute(query, (_WATERMARK,))), np.int64).reshape(-1, 3)
    ids, order = np.column_stack(np.divmod(table[:, 0], PAIR_BASE)), np.argsort(collection.ids)
    pairs = order[np.searchsorted(collection.ids, ids, sorter=order).clip(max=len(order) - 1)].astype(np.int32)
    present = (collection.ids[pairs] == ids).all(axis=1) & (ids[:, 0] != ids[:, 1])  # images may have been deleted
    if not present.any():
        raise InputError("it has no verified matches (two_view_geometries); run a COLMAP matcher or verification first")
    pair_ids, sizes, stored = table[present].T
    if np.any(stored / 8 != sizes):
        raise ValueError("a pair's matches are not as many as it states")
    return pair_ids, pairs[present], sizes
