"""Points from tracks and known cameras."""

import math

import numpy as np

from resect.fit.triangulation import TRIANGULATION
from resect.geometry.rotations import Pose3
from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_ranges
from resect.sfm.data import Collection, Reconstruction, Tracks
from resect.sfm.view_graph import pixel_units
from resect.symbolic.function import Rows, Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector, Vector3

_LEAST_ANGLE = math.radians(1.5)


@Traced
def _world_ray(world_from_cam: Pose3, bearing: Vector3, pixels_per_radian: Scalar) -> Vector:
    return Vector(*world_from_cam.translation, *(world_from_cam.rotation @ bearing), pixels_per_radian)


def world_rays(collection: Collection, poses: Array, features: Array) -> Array:
    """(n, 7) as `fit.triangulation` takes them."""
    photo, focals = collection.features.photo[features], collection.focals / pixel_units(collection)
    return _world_ray.evaluate(
        Rows(poses, photo), Rows(collection.all_bearings, features), Rows(focals, photo), compiled=True
    )


def triangulate(collection: Collection, poses: Array, tracks: Tracks, threshold_px: float, seed: int) -> Reconstruction:
    """Each track's point, with the observations that agree on it."""
    rays = world_rays(collection, poses, tracks.features)
    fits = TRIANGULATION.fit(rays, tracks.starts, threshold_px, samples=(0, 12), seed=seed)
    unfiltered = Reconstruction(collection, poses, fits.models, tracks)
    return unfiltered.where(fits.inliers & well_seen(unfiltered, fits.inliers))


@kernel
def _has_parallax(
    first: int, last: int, starts: Array, photo: Array, used: Array, centers: Array, points: Array, out: Array
) -> None:
    limit = math.cos(_LEAST_ANGLE)
    for point in range(first, last):
        wide = False
        for i in range(starts[point], starts[point + 1]):
            for j in range(starts[point + 1] - 1, i if used[i] and not wide else starts[point + 1], -1):
                ab = aa = bb = 0.0
                for k in range(3):
                    a, b = centers[photo[i], k] - points[point, k], centers[photo[j], k] - points[point, k]
                    ab, aa, bb = ab + a * b, aa + a * a, bb + b * b
                if used[j] and ab < limit * math.sqrt(aa * bb):
                    wide = True
                    break
        for i in range(starts[point], starts[point + 1]):
            out[i] = wide


def well_seen(model: Reconstruction, used: Array) -> Array:
    """(observations,) whether two of the point's used rays are far enough apart to fix its depth."""
    out = np.empty(len(used), bool)
    arrays = model.tracks.starts, model.photo, used, model.centers.copy(), model.points, out
    parallel_ranges(_has_parallax, len(model.points), 20_000, *arrays)
    return out
