"""min over q of f(q) + weight · |p − q|ᵖ along one axis of a grid, in linear time (Felzenszwalb and Huttenlocher 2012).

A grid is a flat float32 array, read as (outer, length, inner) with the middle axis being transformed.
"""

import math

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline

FAR = np.float32(1e30)
"""Stands for an impossible label. Unlike infinity, it can be subtracted."""
_SHORT_REACH = 4


@inline
def _spread(grid: Array, outer: int, length: int, inner: int, cost: float, scratch: Array) -> None:
    """Let every cell take a neighbour's value plus the cost."""
    step, span = np.float32(cost), (length - 1) * inner
    for k in range(outer * length * inner):
        scratch[k] = grid[k] + step
    for first in range(0, outer * length * inner, length * inner):
        for shift in (0, inner):
            target, source = grid[first + shift :], scratch[first + inner - shift :]
            for k in range(span):
                target[k] = source[k] if source[k] < target[k] else target[k]


@inline
def _cones(line: Array, length: int, inner: int, weight: float) -> None:
    for p in range(1, length):
        line[p * inner] = min(line[p * inner], line[(p - 1) * inner] + weight)
    for p in range(length - 2, -1, -1):
        line[p * inner] = min(line[p * inner], line[(p + 1) * inner] + weight)


@inline
def _parabolas(line: Array, length: int, inner: int, weight: float, scratch: Array) -> None:
    """The lower envelope: each parabola's apex and height, and the position from which it is the lowest."""
    apex, height, begins, count = scratch, scratch[length:], scratch[2 * length :], 0
    for q in range(length):
        value, crossing = np.float64(line[q * inner]), -math.inf
        if value >= FAR:
            continue
        while count:
            p = apex[count - 1]
            crossing = (value - height[count - 1]) / (2 * weight * (q - p)) + (q + p) / 2
            if crossing > begins[count - 1]:
                break
            count, crossing = count - 1, -math.inf
        apex[count], height[count], begins[count] = q, value, crossing
        count += 1
    k = 0
    for q in range(length if count else 0):
        while k + 1 < count and begins[k + 1] < q:
            k += 1
        line[q * inner] = height[k] + weight * (q - apex[k]) * (q - apex[k])


@inline
def transform_axis(
    grid: Array, outer: int, length: int, inner: int, weight: float, power: int, reach: int, scratch: Array
) -> None:
    """In place, and exact for distances up to `reach`. `scratch` holds three times as much as the grid."""
    if reach <= _SHORT_REACH:  # a few vectorised passes, as d² is the sum of the first d odd numbers
        for distance in range(min(reach, length - 1)):
            _spread(grid, outer, length, inner, weight * (2 * distance + 1 if power == 2 else 1), scratch)
        return
    for line in range(outer * inner):
        first = line // inner * length * inner + line % inner
        if power == 2:
            _parabolas(grid[first:], length, inner, weight, scratch)
        else:
            _cones(grid[first:], length, inner, weight)
