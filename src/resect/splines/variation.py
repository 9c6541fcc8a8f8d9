"""The total variation of a flow on a quadtree, which costs less where the picture has an edge."""

import math

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.vectors import stack
from resect.splines.quadtree import Quadtree

_EDGE_CONTRAST = 10.0  # grey levels a block, at which the flow may break e times as easily
_FLAT = 0.03  # pixels a block; total variation is quadratic below this slope


@inline
def _along_sides(ends: Array, values: Array, rises: Array) -> None:
    """What a spline gains along each side of a leaf, whose corners' parents are `ends` (4, 2)."""
    a, b = values[ends[0, 0]] + values[ends[0, 1]], values[ends[1, 0]] + values[ends[1, 1]]
    c, d = values[ends[2, 0]] + values[ends[2, 1]], values[ends[3, 0]] + values[ends[3, 1]]
    rises[0], rises[1], rises[2], rises[3] = (b - a) / 2, (c - b) / 2, (d - c) / 2, (a - d) / 2


@kernel
def _weigh(ends: Array, leaves: Array, stiffness: Array, spline: Array, weights: Array, diagonal: Array) -> None:
    u, v = stack(4), stack(4)
    for leaf in range(len(ends)):
        _along_sides(ends[leaf], spline[0], u)
        _along_sides(ends[leaf], spline[1], v)
        squares = 0.0
        for side in range(4):
            squares += u[side] * u[side] + v[side] * v[side]
        scale = 1 / math.sqrt(squares / (2 * leaves[leaf, 2] * leaves[leaf, 2]) + _FLAT * _FLAT)
        for side in range(4):
            weights[leaf, side] = stiffness[leaf, side] * scale
        for corner in range(4):
            first, second = ends[leaf, corner, 0], ends[leaf, corner, 1]
            share = (weights[leaf, corner] + weights[leaf, corner - 1 & 3]) * (0.5 if first == second else 0.125)
            diagonal[first] += share
            diagonal[second] += share


@kernel
def _add_product(ends: Array, weights: Array, spline: Array, out: Array) -> None:
    rises = stack(4)
    for part in range(2):
        values, sums = spline[part], out[part]
        for leaf in range(len(ends)):
            own = ends[leaf]
            _along_sides(own, values, rises)
            for corner in range(4):
                before = corner - 1 & 3
                pull = (weights[leaf, before] * rises[before] - weights[leaf, corner] * rises[corner]) / 2
                sums[own[corner, 0]] += pull
                sums[own[corner, 1]] += pull


class Variation:
    """As the membrane that touches it at the latest flow: a weight for each side of each leaf."""

    def __init__(self, tree: Quadtree, guide: Array, smoothing: float) -> None:
        """`guide` is the picture, with a pixel at each of the tree's points."""
        self._leaves, self._ends = tree.leaves, tree.parents.take(tree.corners, axis=0).view(np.uint32)
        x, y = np.minimum(tree.nodes, np.array(guide.shape[::-1]) - 1).T
        grey = guide[y, x].take(tree.corners)
        contrast = np.abs(grey - grey.take([1, 2, 3, 0], axis=1)) / tree.sizes[:, None].astype(np.float32)
        self._stiffness = smoothing * (0.1 + np.exp(contrast / -_EDGE_CONTRAST))
        self._weights = np.empty(self._stiffness.shape)

    def touch(self, spline: Array) -> Array:
        """Moves the membrane to a flow (2, free), and returns roughly its matrix's diagonal."""
        _weigh(self._ends, self._leaves, self._stiffness, spline, self._weights, diagonal := np.zeros(spline.shape[1]))
        return diagonal

    def added_to(self, out: Array, spline: Array) -> Array:
        """Adds the membrane's matrix times a flow, in place."""
        _add_product(self._ends, self._weights, spline, out)
        return out
