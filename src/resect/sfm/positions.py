"""Camera centres from known rotations, found together with points.

Directions between cameras say nothing of distances along a line of cameras; shared points do.
"""

import numpy as np

from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy, Huber
from resect.optimize.problem import Problem, residual
from resect.runtime.arrays import Array
from resect.symbolic.scalar import Scalar, where
from resect.symbolic.values import Vector, Vector3

_DEPTH_WEIGHT = 0.03


@residual
def _ray_miss(center: Vector3, point: Vector3, ray: Vector3, angular: Scalar) -> Vector:
    """As an angle, which is the error that was measured; or linear, which has no local minima.

    The linear form is the point's distance from the ray. Alone, that would shrink the scene to nothing, so each
    depth is also drawn weakly towards one.
    """
    offset = point - center
    depth = offset.dot(ray)
    linear, angle = offset - ray * (depth - _DEPTH_WEIGHT * (depth - 1)), offset.normalized() - ray
    return Vector(*(where(angular, a, b) for a, b in zip(angle, linear, strict=True)))


def position_cameras(photo: Array, point: Array, rays: Array, photos: int) -> Array:
    """Centres (photos, 3) from observations: each one's photo, its point, and its unit ray in the world's axes."""
    centers, points = np.zeros((photos, 3)), np.zeros((point.max() + 1, 3))
    for angular, loss, iterations in ((0, Huber(0.02), 5), (1, Cauchy(0.03), 10), (1, Cauchy(0.005), 10)):
        problem = Problem()
        unknown_centers, unknown_points = problem.variables(centers), problem.variables(points)
        problem.add(_ray_miss, unknown_centers[photo], unknown_points[point], rays, angular, loss=loss)
        solution = problem.solve(Options(iterations, tolerance=3e-3, damping=1e-5 if angular else 1e-9))
        centers, points = solution[unknown_centers], solution[unknown_points]
    return centers
