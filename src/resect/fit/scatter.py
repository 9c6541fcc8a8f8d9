"""Where points are, and how they spread."""

import math

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel


@inline
def measure(points: Array, center: Array, scatter: Array) -> None:
    """Of the points without those far from the rest: a wild value must not set the scale.

    `scatter` has a spare last row.
    """
    width, reach, earlier = points.shape[1], math.inf, scatter[-1]
    for j in range(width):
        center[j] = points[0, j]
    for _ in range(8):
        count, farthest = 0, 0.0
        for j in range(width):
            earlier[j], center[j] = center[j], 0.0
            for k in range(width):
                scatter[j, k] = 0.0
        for point in points:
            squared = 0.0
            for j in range(width):
                squared += (point[j] - earlier[j]) ** 2
            if squared <= reach:
                count, farthest = count + 1, max(farthest, squared)
                for j in range(width):
                    center[j] += point[j] - earlier[j]
                    for k in range(width):
                        scatter[j, k] += (point[j] - earlier[j]) * (point[k] - earlier[k])
        trace, first = 0.0, reach == math.inf
        for j in range(width):
            for k in range(width):
                scatter[j, k] = (scatter[j, k] - center[j] * center[k] / count) / count
            trace += scatter[j, j]
        for j in range(width):
            center[j] = earlier[j] + center[j] / count
        reach = 9 * trace
        if (farthest <= reach and not first) or not trace > 0:
            return


@kernel
def _center_and_scatter(points: Array, center: Array, scatter: Array) -> None:
    measure(points, center, scatter)


def center_and_scatter(points: Array) -> tuple[Array, Array]:
    """The mean (k,) and the covariance (k, k) of at least one point."""
    center, scatter = np.empty(points.shape[1]), np.empty((points.shape[1] + 1, points.shape[1]))
    _center_and_scatter(points, center, scatter)
    return center, scatter[:-1]


def _axes(scatter: Array) -> tuple[float, float]:
    """The deviations along the long and the short axis of a 2×2 covariance."""
    mean, half = (scatter[0, 0] + scatter[1, 1]) / 2, math.hypot((scatter[0, 0] - scatter[1, 1]) / 2, scatter[0, 1])
    return math.sqrt(max(mean + half, 0.0)), math.sqrt(max(mean - half, 0.0))


axes = inline(_axes)
