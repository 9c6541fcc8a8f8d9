"""The verified matches of a city's worth of internet photos, with a known truth.

Each photo has a camera of its own, a focal length known to 3%, and an unknown distortion. Overlap is long-tailed: a
photo of a monument matches hundreds, and one of a street a dozen. Some matches are wrong but near their epipolar line,
some pairs only look alike, and a tenth of the photos have a geotag, which may be far off.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from resect.geometry.cameras import CX, K1, Cameras
from resect.geometry.map_frames import Origin
from resect.geometry.rotations import pose_matrices, rotated, rotation_from_vector, transposed
from resect.io.colmap_database_writer import write_colmap_database
from resect.runtime.arrays import Array, group_of_rows, lengths, normalized, rows_of_groups, starts_from_sizes
from resect.runtime.grouping import group_by
from resect.sfm.data import Collection, Features, Matches
from resect.sfm.view_graph import MIN_MATCHES
from resect.synthetic.city_plan import POINTS_PER_PANEL, Plan
from resect.synthetic.shoots import Shoot

ORIGIN = Origin(41.9, 12.48, 20.0)
_SIZE, _FEATURES, _REACH_M = np.array([1600, 1200]), 400, 110.0
_WIDEST_VIEW_CHANGE, _LARGEST_ZOOM, _RECALL = np.radians(45), 3.0, 0.7  # of matching
_LOOKALIKES, _LOOKALIKE_FEATURES = 0.15, 60
_WRONG_PAIRS = 0.3  # for each true pair of a photo that shows a look-alike
_TAGGED, _TAG_NOISE_M, _WRONG_TAGS = 0.1, 10.0, 0.05


def _detected(plan: Plan, cameras: Cameras, photo: int, pose: Array, count: int, rng: np.random.Generator) -> Array:
    """Rows of a point's number and its keypoint, for the details that look largest."""
    panels = plan.panels_in_view(pose, _REACH_M)
    local = (plan.points[panels].reshape(-1, 3) - pose[:, 3]) @ pose[:, :3]
    scales = plan.sizes[panels].ravel() * cameras.focals[photo] / lengths(local)
    rows = np.flatnonzero(np.all(np.abs(local[:, :2]) * cameras.focals[photo] < 0.47 * _SIZE * local[:, 2:], axis=1))
    rows = rows[np.argsort(-scales[rows] * rng.lognormal(0, 0.3, len(rows)))[:count]]
    scales = np.clip(scales[rows], 1, 10)[:, None]
    pixels = cameras.project(np.full(len(rows), photo), local[rows]) + rng.normal(
        0, 0.3 + 0.08 * scales, (len(rows), 2)
    )
    return np.c_[panels[rows // POINTS_PER_PANEL] * POINTS_PER_PANEL + rows % POINTS_PER_PANEL, pixels, scales]


@dataclass(frozen=True)
class City:
    truth: Shoot
    collection: Collection
    """As a matcher would know it, with geotags about ORIGIN."""
    point: Array
    """(features,) what each shows."""
    view: Array
    """(features,) the row of `views` from which it does: its photo's, unless it is a look-alike."""
    views: Array
    sightlines: Array
    """(features, 3) from there to the point."""

    @classmethod
    def of(cls, photos: int, rng: np.random.Generator) -> "City":
        plan = Plan.for_photos(photos, rng)
        poses = plan.poses(photos, rng)
        cameras = Cameras.centered("radial", np.tile(_SIZE, (photos, 1)), 1400 * rng.lognormal(0, 0.15, photos))
        stated = cameras.with_focals(cameras.focals * rng.normal(1, 0.03, photos))
        cameras.intrinsics[:, CX : K1 + 1] += rng.normal([0, 0, -0.03], [4, 4, 0.03], (photos, 3))
        # A look-alike shows another photo's subject, from a few steps beside that photo.
        doubles = poses[rng.permutation(photos)] + np.pad(rng.normal(0, 2, (photos, 2, 1)), ((0, 0), (0, 1), (3, 0)))
        counts = np.c_[np.full(photos, _FEATURES), _LOOKALIKE_FEATURES * (rng.random(photos) < _LOOKALIKES)].ravel()
        views = np.stack([poses, doubles], axis=1).reshape(-1, 3, 4)
        found = [
            _detected(plan, cameras, view // 2, views[view], count, rng) if count else np.empty((0, 4))
            for view, count in enumerate(counts.tolist())
        ]
        starts, rows = starts_from_sizes([len(own) for own in found]), np.concatenate(found)
        point, view = rows[:, 0].astype(np.int32), group_of_rows(starts)
        features = Features(starts[::2], rows[:, 1:].copy(), np.full((len(rows), 3), 128, np.uint8))
        truth = Shoot(cameras, np.arange(photos), poses)
        collection = Collection.of(truth.names, truth.camera, stated, ["database"] * photos, features)
        noise = np.where(rng.random((photos, 1)) < _WRONG_TAGS, 30, 1) * _TAG_NOISE_M / 2**0.5
        tags = np.where(rng.random((photos, 1)) < _TAGGED, rng.normal(poses[:, :, 3], noise), np.nan)
        collection = replace(collection, cues=replace(collection.cues, geotags=tags))
        return cls(truth, collection, point, view, views, plan.points.reshape(-1, 3)[point] - views[view, :, 3])

    def verified(self, wrong_share: float, rng: np.random.Generator) -> Iterator[tuple[Matches, Array]]:
        """A few pairs at a time, with their second_from_first poses as a matcher would estimate them."""
        features, count = self.collection.features, len(self.collection)
        track_starts, tracks = group_by(self.point, self.point.max() + 1)
        directions = normalized(self.sightlines).astype(np.float32)
        taken: set[tuple[int, int]] = set()
        for photo in range(count):
            own = np.arange(features.starts[photo], features.starts[photo + 1], dtype=np.int32)
            starts, rows = rows_of_groups(track_starts, self.point[own])
            first, second = np.repeat(own, np.diff(starts)), tracks[rows]
            is_true, other = self.view[first] % 2 == 0, features.photo[second]
            overlaps = np.bincount(other[is_true], minlength=count)
            wanted = np.flatnonzero(
                np.where(is_true, other > photo, overlaps[other] == 0) & (self.view[second] % 2 == 0)
            )
            wanted = wanted[rng.random(len(wanted)) < _RECALL]
            first, second = first[wanted], second[wanted]
            alike = np.einsum("ij,ij->i", directions[first], directions[second]) > np.cos(_WIDEST_VIEW_CHANGE)
            alike &= np.abs(np.log(features.keypoints[first, 2] / features.keypoints[second, 2])) < np.log(
                _LARGEST_ZOOM
            )
            first, second = first[alike], second[alike]
            starts, order = group_by(features.photo[second], count)
            others = np.flatnonzero(np.diff(starts) >= MIN_MATCHES)
            wrong = [k for k in rng.permutation(others[overlaps[others] == 0]).tolist() if (k, photo) not in taken]
            wrong = wrong[: int(_WRONG_PAIRS * np.count_nonzero(overlaps >= 3 * MIN_MATCHES))]
            taken.update((photo, k) for k in wrong)
            others = np.union1d(others[overlaps[others] > 0], np.array(wrong, int))
            starts, rows = rows_of_groups(starts, others)
            pairs = np.column_stack([np.full(len(others), photo), others]).astype(np.int32)
            matches = Matches(pairs, starts, np.column_stack([first, second])[order[rows]])
            here, there = np.moveaxis(self.views[self.view[matches.features[starts[:-1]]]], 1, 0)
            turns = transposed(there[:, :, :3]) @ here[:, :, :3]
            ways = normalized(rotated(transposed(there[:, :, :3]), here[:, :, 3] - there[:, :, 3]))
            self._corrupt(matches, turns, ways, wrong_share, rng)
            noise = rng.normal(0, 1, (2, len(others), 3)) * 0.03 / np.sqrt(matches.sizes)[:, None]
            yield (
                matches,
                pose_matrices(rotation_from_vector.evaluate(noise[0]) @ turns, normalized(ways + 3 * noise[1])),
            )

    def _corrupt(self, matches: Matches, turns: Array, ways: Array, share: float, rng: np.random.Generator) -> None:
        """Some matches get another feature of the second photo: of many, that nearest to the epipolar line."""
        features, bearings = self.collection.features, self.collection.all_bearings
        rows = np.flatnonzero(rng.random(len(matches.features)) < share)
        pair = group_of_rows(matches.starts)[rows]
        lines = np.cross(ways[pair], rotated(turns[pair], bearings[matches.features[rows, 0]]))
        second = matches.pairs[pair, 1:]
        offered = rng.integers(features.starts[second], features.starts[second + 1], (len(rows), 48))
        misses = np.abs(bearings.take(offered, axis=0) @ lines[:, :, None])[:, :, 0]
        misses[offered == matches.features[rows, 1:]] = np.inf
        matches.features[rows, 1] = offered[np.arange(len(rows)), np.argmin(misses, axis=1)]


def write_city(database: Path, photos: int, seed: int = 0, wrong_matches: float = 0.02) -> Shoot:
    """Writes a COLMAP database of keypoints, verified matches and geotags. Returns the true cameras."""
    city = City.of(photos, rng := np.random.default_rng(seed))
    write_colmap_database(database, city.collection, city.verified(wrong_matches, rng), ORIGIN)
    return city.truth
