"""The relative pose of every matched pair, with planar scenes and pure rotations recognised."""

from dataclasses import dataclass, fields

import numpy as np

from resect.fit.epipolar import Match
from resect.fit.four_point import HOMOGRAPHY_OF_RAYS, planar_motions
from resect.fit.ransac import Fits
from resect.fit.relative_pose import RELATIVE_POSE_OF_RAYS, relative_pose_error
from resect.geometry.rotations import Pose3, angles_between, nearest_rotations, pose_matrices, rotated, transposed
from resect.runtime.arrays import Array, group_of_rows, lengths, median_per_group, normalized, rows_of_groups
from resect.sfm.data import Collection, Matches
from resect.symbolic.function import Rows, Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector, Vector3

MIN_MATCHES = 15
_MATCHES_PER_PAIR = 120  # enough for a start; adjustment uses them all
_FEWEST_PER_PAIR, _MATCHES_IN_ALL = 48, 500_000
_CHECKED_AT_ONCE = 1_000_000
_THRESHOLD_PX = 2.0
_PLANAR_SHARE = 0.7
_LEAST_PARALLAX_PX = 1.0


@dataclass(frozen=True)
class ViewGraph:
    """One row for each pair of a `Matches`."""

    pairs: Array
    poses: Array
    """(pairs, 3, 4) second_from_first, with a unit translation; zero where the camera only turned."""
    strengths: Array
    """How many matches agree with the pose; zero where there is none."""
    planar: Array
    """Whether a homography explains the matches as well."""
    depths: Array
    """(pairs, 2) the median distance of the matched points from each camera, in baselines."""

    def __getitem__(self, chosen: Array) -> "ViewGraph":
        return ViewGraph(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def rotations(self) -> Array:
        return self.poses[:, :, :3]

    @property
    def directions(self) -> Array:
        """(pairs, 3) from the first camera to the second, in the first."""
        return -rotated(transposed(self.rotations), self.poses[:, :, 3])

    @property
    def moved(self) -> Array:
        return lengths(self.poses[:, :, 3]) > 0


def pixel_units(collection: Collection) -> Array:
    """(photos,) what thresholds count as one pixel: a photo is no sharper for being stored larger than 1600 px."""
    return np.maximum(1.0, collection.cameras.sizes.max(axis=1) / 1600)[collection.camera]


def thresholds_of_pairs(collection: Collection, pairs: Array, pixels: float) -> Array:
    """In radians."""
    return pixels * (pixel_units(collection) / collection.focals)[pairs].mean(axis=1)


def fit_homographies(rays: Array, starts: Array, thresholds: Array, seed: int) -> Fits:
    """With only the few samples that it takes to find a plane which holds most of the matches."""
    return HOMOGRAPHY_OF_RAYS.fit(rays, starts, thresholds, samples=(0, 16), seed=seed)


def _resolve_planar(
    rays: Array, starts: Array, thresholds: Array, general: Fits, homographies: Array, chosen: Array, filmed: Array
) -> Array:
    """The poses of planar pairs. A plane fits two motions equally well, and RANSAC may have found either."""
    starts, rows = rows_of_groups(starts, chosen)
    rays, found = rays.take(rows, axis=0), general.models[chosen]
    mean_rays = normalized(np.add.reduceat(rays[:, :3], starts[:-1]))
    poses, normals = planar_motions(homographies[chosen], mean_rays)
    other, each = np.argmax(angles_between(poses[..., :3], found[..., :3]), axis=0), np.arange(len(chosen))
    twins = RELATIVE_POSE_OF_RAYS.fit(rays, starts, thresholds[chosen], samples=(0, 0), guesses=poses[other, each])
    # Relief, and points behind a camera, decide if they can. Otherwise the plane that is seen more squarely wins.
    # A clip often runs along the ground, whose twin is a wall ahead and a steady tilt, so there the lesser turn wins.
    merits = np.where(filmed[chosen], np.einsum("...ii", poses[..., :3]), np.sum(normals * mean_rays, axis=-1))
    handicap = np.where(merits[other, each] > merits[1 - other, each], 1 / 1.5, 1.5)
    floor = 1e-4 * np.diff(starts) * thresholds[chosen] ** 2
    return np.where(
        ((twins.costs + floor) * handicap < general.costs[chosen] + floor)[:, None, None], twins.models, found
    )


@Traced
def _depths(second_from_first: Pose3, match: Match) -> Vector:
    """By the law of sines."""
    a, b, baseline = second_from_first.rotation @ match[:3], match[3:], second_from_first.translation
    return Vector(b.cross(baseline).norm(), a.cross(baseline).norm()) / (a.cross(b).norm() + 1e-6)


def sample_of(matches: Matches, pairs: Array, most: int) -> Matches:
    """Some matches of each of the pairs: fewer where there are thousands of pairs, whose errors average out."""
    return matches.of_pairs(pairs, int(np.clip(_MATCHES_IN_ALL // max(len(pairs), 1), _FEWEST_PER_PAIR, most)))


def estimate_view_graph(collection: Collection, matches: Matches, seed: int) -> ViewGraph:
    sample = sample_of(matches, np.arange(len(matches)), _MATCHES_PER_PAIR)
    rays, starts = sample.rays(collection), sample.starts
    thresholds = thresholds_of_pairs(collection, matches.pairs, _THRESHOLD_PX)
    general = RELATIVE_POSE_OF_RAYS.fit(rays, starts, thresholds, samples=(5, 100), seed=seed)
    flat = fit_homographies(rays, starts, thresholds, seed)
    found = general.counts >= np.minimum(MIN_MATCHES, 0.7 * sample.sizes)
    planar = found & (flat.counts > _PLANAR_SHARE * general.counts)
    poses = np.where(found[:, None, None], general.models, np.eye(3, 4))
    chosen = np.flatnonzero(planar)
    filmed = collection.cues.in_one_clip(matches.pairs)
    poses[chosen] = _resolve_planar(rays, starts, thresholds, general, flat.models, chosen, filmed)
    poses[:, :, 3] = normalized(poses[:, :, 3])
    depths = _depths.evaluate(Rows(poses, group_of_rows(starts)), rays, compiled=True)
    depths = np.column_stack([median_per_group(side, starts) for side in depths.T])

    # Parallax is what remains when the best rotation alone has explained the matches.
    chosen = np.flatnonzero(flat.counts > _PLANAR_SHARE * np.maximum(general.counts, MIN_MATCHES))
    starts, rows = rows_of_groups(starts, chosen)
    rays = rays.take(rows, axis=0)
    products = np.einsum("ni,nj->nij", rays[:, 3:] * flat.inliers[rows, None], rays[:, :3])
    turns = nearest_rotations(np.add.reduceat(products, starts[:-1]))
    parallax = median_per_group(lengths(rotated(turns[group_of_rows(starts)], rays[:, :3]) - rays[:, 3:]), starts)
    turned = parallax < thresholds[chosen] * _LEAST_PARALLAX_PX / _THRESHOLD_PX
    poses[chosen[turned]] = pose_matrices(turns[turned], np.zeros((turned.sum(), 3)))
    counts = general.counts * found
    counts[chosen[turned]] = flat.counts[chosen[turned]]
    return ViewGraph(matches.pairs, poses, counts * matches.sizes / sample.sizes, planar, depths)


@Traced
def _match_error(second_from_first: Pose3, a: Vector3, b: Vector3, threshold: Scalar) -> Scalar:
    return abs(relative_pose_error(second_from_first, Vector(*a, *b))) / threshold


def agreeing_matches(collection: Collection, matches: Matches, poses: Array, pixels: float) -> Array:
    """(matches,) whether each lies within so many pixels of its pair's second_from_first pose."""
    pair, thresholds = group_of_rows(matches.starts), thresholds_of_pairs(collection, matches.pairs, pixels)
    agreeing = np.empty(len(pair), bool)
    for rows in (slice(first, first + _CHECKED_AT_ONCE) for first in range(0, len(pair), _CHECKED_AT_ONCE)):
        rays = (Rows(collection.all_bearings, side) for side in matches.features[rows].T)
        arguments = Rows(poses, pair[rows]), *rays, Rows(thresholds, pair[rows])
        agreeing[rows] = _match_error.evaluate(*arguments, compiled=True) < 1
    return agreeing
