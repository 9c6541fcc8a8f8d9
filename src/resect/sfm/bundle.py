"""Bundle adjustment, with errors weighed by the measured noise and intrinsics held in by priors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from resect.geometry.cameras import CX, FOCAL, K1, Intrinsics, Lens
from resect.geometry.rotations import Pose3
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy
from resect.optimize.problem import Problem, residual
from resect.runtime.arrays import Array
from resect.sfm.data import Collection, Reconstruction
from resect.symbolic.function import Traced
from resect.symbolic.values import Vector, Vector3

ROUGH = (FOCAL, K1)
"""The intrinsics that a rough model can already determine."""
EVERYTHING = tuple(range(8))
_LOSS = Cauchy(2.0)  # in standard deviations
_INDEPENDENT_PER_PHOTO = 100


@cache
def _reprojection(lens: Lens) -> Traced[..., Vector]:
    @residual
    def reprojection(world_from_cam: Pose3, intrinsics: Intrinsics, point: Vector3, seen: Vector3) -> Vector:
        """`seen` is the pixel, and one over its standard deviation."""
        return (lens.pixel(intrinsics, world_from_cam.to_local(point)) - seen[:2]) * seen[2]

    return reprojection


@residual
def _intrinsics_prior(intrinsics: Intrinsics, expected: Intrinsics, weights: Intrinsics) -> Vector:
    return (intrinsics - expected) * weights


def _prior_deviations(collection: Collection) -> Array:
    """(cameras, 8) how far real cameras lie from what is expected of them."""
    cameras = collection.cameras
    deviations = np.tile([0.0, 1e-3, 0.0, 0.0, 0.1, 0.05, 1.5e-4, 1.5e-4], (len(cameras), 1))
    deviations[:, FOCAL] = cameras.focals * np.where(np.isin(collection.focal_sources, ("exif", "database")), 0.03, 0.2)
    deviations[:, CX:K1] = 0.01 * cameras.sizes.max(axis=1, keepdims=True)
    deviations[np.array(cameras.models) == "fisheye", K1:] = 0.05
    return deviations


def prior_weight(model: Reconstruction) -> float:
    """What a prior's residual is multiplied by.

    The errors in one photo are not independent: all share whatever its camera model misses. Counted in full,
    thousands of them would overrule any prior in directions that they hardly determine.
    """
    return max(1.0, len(model.photo) / np.count_nonzero(model.observation_counts) / _INDEPENDENT_PER_PHOTO) ** 0.5


def noise_px(model: Reconstruction) -> Array:
    """(observations,) each one's standard deviation in x or y, as a + b · (its keypoint's scale), from the errors."""
    views = np.diff(model.tracks.starts)[model.tracks.point]
    scales = model.collection.features.keypoints[model.tracks.features, 2]
    sample = np.flatnonzero(views > 2) if np.count_nonzero(views > 2) > 300 else np.arange(len(views))
    sample = sample[:: max(1, len(sample) // 20_000)]
    sample = sample[np.argsort(scales[sample], kind="stable")]
    # A point absorbs 3 of its 2n coordinates' errors; the median length of a 2D Gaussian is 1.177 σ.
    errors = model.errors_px[sample] / np.sqrt(1 - 1.5 / views[sample]) / 1.177
    fine, coarse = slice(len(sample) // 2 + 1), slice(3 * len(sample) // 4, None)
    (small, large), (low, high) = (
        [np.median(values[part]) for part in (fine, coarse)] for values in (scales[sample], errors)
    )
    slope = np.clip((high - low) / (large - small), 0, low / small) if large > small else 0.0
    return np.maximum(low + slope * (np.maximum(scales, small / 2) - small), 0.01)


def adjust(
    model: Reconstruction, free: Sequence[int], noise: Array, options: Options, *, hold_centers: bool = False
) -> Reconstruction:
    """Refine poses, points and the `free` intrinsics, given each observation's noise in pixels."""
    collection, cameras, photo = model.collection, model.collection.cameras, model.photo
    problem, camera = Problem(), collection.camera[photo]
    poses = problem.variables(model.poses, Pose3, held=np.array([[False] * 3 + [hold_centers] * 3]))
    points = problem.variables(model.points)
    intrinsics = problem.variables(cameras.intrinsics, held=~(cameras.variable & np.isin(range(8), free)))
    seen = collection.features.keypoints.take(model.tracks.features, axis=0)
    seen[:, 2] = 1 / noise
    for lens, rows in cameras.by_lens(camera):
        unknowns = poses[photo[rows]], intrinsics[camera[rows]], points[model.tracks.point[rows]]
        problem.add(_reprojection(lens), *unknowns, seen[rows], loss=_LOSS)
    weights = prior_weight(model) / _prior_deviations(collection)
    problem.add(_intrinsics_prior, intrinsics, collection.expected_intrinsics, weights)
    solution = problem.solve(options)
    collection = replace(collection, cameras=replace(cameras, intrinsics=solution[intrinsics]))
    return Reconstruction(collection, solution[poses], solution[points], model.tracks)
