"""Bundle adjustment, with errors weighed by the measured noise and intrinsics held in by priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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

import os
TUNE = eval(os.environ.get("TUNE", "{}"))

ROUGH = (FOCAL, K1)
"""The intrinsics that a rough model can already determine."""
EVERYTHING = tuple(range(8))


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


@dataclass(frozen=True)
class Prior:
    """What real cameras are like. It decides whatever the photos leave open, such as the focal length over a plain."""

    expected: Array
    """(cameras, 8)."""
    deviations: Array

    @classmethod
    def of(cls, collection: Collection) -> "Prior":
        cameras = collection.cameras
        deviations = np.tile(TUNE.get("dev", [0.0, 3e-4, 0.0, 0.0, 0.1, 0.05, 3e-4, 3e-4]), (len(cameras), 1))
        stated = np.isin(collection.focal_sources, ("exif", "database"))
        deviations[:, FOCAL] = cameras.focals * np.where(stated, 0.02, 0.2)
        deviations[:, CX:K1] = TUNE.get("pp", 0.01) * cameras.sizes.max(axis=1, keepdims=True)
        deviations[np.array(cameras.models) == "fisheye", K1:] = 0.05
        return cls(cameras.intrinsics, deviations)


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
    (small, large), (low, high) = ([np.median(values[part]) for part in (fine, coarse)] for values in (scales[sample], errors))
    slope = np.clip((high - low) / (large - small), 0, low / small) if large > small else 0.0
    return np.maximum(low + slope * TUNE.get("slope", 1) * (np.maximum(scales, small / 2) - small), 0.01)


def adjust(
    model: Reconstruction, prior: Prior, free: Sequence[int], noise: Array, options: Options
) -> Reconstruction:
    """Refine poses, points and the `free` intrinsics, given each observation's noise in pixels."""
    collection, cameras, photo = model.collection, model.collection.cameras, model.photo
    problem, camera = Problem(), collection.camera[photo]
    poses, points = problem.variables(model.poses, Pose3), problem.variables(model.points)
    intrinsics = problem.variables(cameras.intrinsics, held=~(cameras.variable & np.isin(range(8), free)))
    seen = collection.features.keypoints.take(model.tracks.features, axis=0)
    seen[:, 2] = 1 / noise
    for lens, rows in cameras.by_lens(camera):
        unknowns = poses[photo[rows]], intrinsics[camera[rows]], points[model.tracks.point[rows]]
        problem.add(_reprojection(lens), *unknowns, seen[rows], loss=Cauchy(TUNE.get("cauchy", 2.0)))
    redundancy = len(photo) / np.count_nonzero(model.observation_counts) / TUNE.get("neff", 50)
    problem.add(_intrinsics_prior, intrinsics, prior.expected, max(redundancy, 1) ** 0.5 / prior.deviations)
    solution = problem.solve(options)
    collection = replace(collection, cameras=replace(cameras, intrinsics=solution[intrinsics]))
    return Reconstruction(collection, solution[poses], solution[points], model.tracks)
