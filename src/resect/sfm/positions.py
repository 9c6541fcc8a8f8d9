"""Camera centres from known rotations, found together with points.

Directions between cameras say nothing of distances along a line of cameras; shared points do.
"""

from dataclasses import dataclass

import numpy as np

from resect.geometry.alignment import Similarity
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy, Huber, Loss
from resect.optimize.problem import Problem, solve_stage
from resect.optimize.residuals import residual
from resect.runtime.arrays import Array, lengths
from resect.symbolic.scalar import Scalar, where
from resect.symbolic.values import Vector, Vector3

_DEPTH_WEIGHT = 0.03
_RAY_NOISE = 0.01  # radians, the rotations' errors included


@residual
def _ray_miss(center: Vector3, target: Vector3, ray: Vector3, angular: Scalar) -> Vector:
    """As an angle, which is the error that was measured; or linear, which has no local minima.

    The linear form is the target's distance from the ray. Alone, that would shrink the scene to nothing, so each
    depth is also drawn weakly towards one.
    """
    offset = target - center
    depth = offset.dot(ray)
    linear, angle = offset - ray * (depth - _DEPTH_WEIGHT * (depth - 1)), offset.normalized() - ray
    return Vector(*(where(angular, a, b) for a, b in zip(angle, linear, strict=True)))


@residual
def position_prior(position: Vector3, expected: Vector3, weights: Vector3) -> Vector:
    return (position - expected) * weights


@dataclass(frozen=True)
class Rays:
    """Unit directions in the world's axes, from cameras to points; or, with no points, to other cameras."""

    photo: Array
    target: Array
    directions: Array
    photos: int
    points: int

    def _solve(
        self,
        start: Array,
        angular: bool,
        loss: Loss,
        iterations: int,
        *,
        tags: tuple[Array, Array] | None = None,
        hold_centers: bool = False,
    ) -> Array:
        """Centres and then points, as one array."""
        problem = Problem()
        centers = problem.variables(start[: self.photos], held=hold_centers)
        targets = problem.variables(start[self.photos :]) if self.points else centers
        problem.add(_ray_miss, centers[self.photo], targets[self.target], self.directions, angular, loss=loss)
        if tags:
            problem.add(position_prior, centers, *tags, loss=Cauchy(2 * _RAY_NOISE))
        solution = solve_stage(problem, Options(iterations, tolerance=3e-3, damping=1e-5 if angular else 1e-9))
        return np.concatenate([solution[centers], solution[targets]]) if self.points else solution[centers]

    def _refined(self, start: Array, tags: tuple[Array, Array] | None = None) -> Array:
        for scale in (3 * _RAY_NOISE, _RAY_NOISE / 2):
            start = self._solve(start, True, Cauchy(scale), 10, tags=tags)
        return start[: self.photos]

    def centers(self) -> Array:
        """(photos, 3), from nothing."""
        return self._refined(self._solve(np.zeros((self.photos + self.points, 3)), False, Huber(0.02), 5))

    def closed_centers(self) -> Array:
        """The same around a loop, whose drift of scale is spread over it. A tight loss would tear it somewhere."""
        start = self._solve(np.zeros((self.photos + self.points, 3)), False, Huber(0.3), 3)
        return self._solve(start, True, Huber(10 * _RAY_NOISE), 10)[: self.photos]

    def centers_from(self, ground: Array, geotags: Array, deviation: float) -> Array:
        """(photos, 3), from rough ground positions and with geotags (NaN: none) of the given noise, in their unit."""
        start, rough = np.zeros((self.photos + self.points, 3)), np.column_stack([ground, np.zeros(self.photos)])
        start[: self.photos] = rough
        if self.points:
            start = self._solve(start, False, Loss(), 1, hold_centers=True)
        depths = lengths(start[self.photos * bool(self.points) + self.target] - start[self.photo])
        # The start decides which rays count at first; the linear form then settles the heights and the detail.
        start /= max(np.median(depths), 1e-9)
        for scale in (0.2, 0.05):
            start = self._solve(start, False, Cauchy(scale), 4)
        if np.isnan(geotags).all():
            return self._refined(start)
        seen = np.unique(self.photo)
        found = Similarity.between(start[seen] * [1, 1, 0], rough[seen])
        start = found.scale * (start - start[seen].mean(axis=0)) + rough[seen].mean(axis=0)
        weights = np.isfinite(geotags[:, :1]) * np.array([1, 1, 0]) * _RAY_NOISE / deviation
        return self._refined(start, (np.column_stack([np.nan_to_num(geotags), np.zeros(self.photos)]), weights))
