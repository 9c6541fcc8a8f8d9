"""Between a grid and one half as fine, by the subdivision of B-splines, scaled at each fine node."""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from resect.linear.grid_kernels import add_scaled, set_scaled
from resect.linear.grid_matrix import GRAIN, GridMatrix, Reach, square_reach
from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_ranges

# Coarse node c has the children 2c + k − radius, with weights[k]. Second differences need quadratic splines:
# the kinks of linear ones would double a smooth surface's energy on each level.
_WEIGHTS = {1: np.array([0.5, 1, 0.5, 0]), 2: np.array([0.25, 0.75, 0.75, 0.25])}


@kernel
def _restrict(
    start: int, stop: int, line: Array, weights: Array, radius: int, scale: Array, fine: Array, coarse: Array
) -> None:
    height, width = scale.shape
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    for row in range(start, stop):
        sums, out = line[radius:], coarse[row]
        set_scaled(line, 0.0, line)
        for y in range(max(2 * row - radius, 0), min(2 * row + 2, height)):
            weight, own, values = weights[y - 2 * row + radius], scale[y], fine[y]
            for x in range(width):
                sums[x] += weight * own[x] * values[x]
        for x in range(len(out)):
            out[x] = w0 * line[2 * x] + w1 * line[2 * x + 1] + w2 * line[2 * x + 2] + w3 * line[2 * x + 3]


@kernel
def _prolong(
    start: int, stop: int, line: Array, weights: Array, radius: int, scale: Array, fine: Array, coarse: Array
) -> None:
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    width = coarse.shape[1]
    blend, spread = line[: width + 1], line[width + 1 :]
    for y in range(start, stop):
        row, k = (y + radius) // 2, (y + radius) % 2
        set_scaled(blend[1:], weights[k], coarse[row])
        add_scaled(blend[1:], weights[k + 2], coarse[max(row - 1, 0)])
        for x in range(width):
            spread[2 * x] = w0 * blend[x + 1] + w2 * blend[x]
            spread[2 * x + 1] = w1 * blend[x + 1] + w3 * blend[x]
        values, own, out = spread[radius:], scale[y], fine[y]
        for x in range(len(out)):
            out[x] += own[x] * values[x]


@kernel
def _galerkin(
    start: int, stop: int, lines: Array, radius: int, scale: Array, bands: Array, tables: Any, width: int, out: Array
) -> None:
    """Pᵀ A P a coarse row at a time: sum fine rows into `lines`, then their columns. See `_tables`."""
    down, down_weights, across, across_weights = tables
    (height, fine_width), flat = scale.shape, lines.reshape(-1)
    for row in range(start, stop):
        set_scaled(flat, 0.0, flat)
        for term in range(len(down)):
            y, band, dy, dx = 2 * row + down[term, 0] - radius, down[term, 1], down[term, 2], down[term, 3]
            if min(y, y - dy) >= 0 and max(y, y - dy) < height:
                low, weight = max(dx, 0), down_weights[term]
                at = y * fine_width + low + max(-(dy * fine_width + dx), 0)
                sums, entries = lines[down[term, 4]][radius + low :], bands[band][at:]
                own, other = scale[y][low:], scale[y - dy][low - dx :]
                for x in range(fine_width - abs(dx)):
                    sums[x] += weight * entries[x] * own[x] * other[x]
        for term in range(len(across)):
            sums, source = out[across[term, 0]][row * width :], lines[across[term, 1]][across[term, 2] :]
            weight = across_weights[term]
            for x in range(width):
                sums[x] += weight * source[2 * x]


@cache
def _tables(reach: tuple[Reach, ...], radius: int) -> tuple[Array, Array, Array, Array]:
    """The terms of Pᵀ A P. The node d back from child k of a coarse node is child k − d + 2D of the one D back."""
    weights, side = dict(enumerate(_WEIGHTS[radius][: radius + 2])), 2 * radius + 1
    both_ways = {(sign * dy, sign * dx): band for band, (dy, dx) in enumerate(reach) for sign in (1, -1)}
    down = {
        (k, band, dy, dx, back * side + dx + radius): weights[k] * weights[k - dy + 2 * back]
        for k in weights
        for (dy, dx), band in both_ways.items()
        for back in range(radius + 1)
        if k - dy + 2 * back in weights
    }
    across = {
        (band, up * side + dx + radius, k): weights[k] * weights[k - dx + 2 * back]
        for band, (up, back) in enumerate(square_reach(radius))
        for k in weights
        for dx in range(-radius, radius + 1)
        if k - dx + 2 * back in weights
    }
    return np.array([*down]), np.array([*down.values()]), np.array([*across]), np.array([*across.values()])


class SplineTransfer:
    """P = diag(scale) · subdivision."""

    def __init__(self, scale: Array, radius: int) -> None:
        """`scale` is (height, width) float32. Radius 1 is bilinear, and 2 biquadratic."""
        self.scale, self.radius, self._weights = scale, radius, _WEIGHTS[radius]
        self.coarse_shape = ((scale.shape[0] - 1 + radius) // 2 + 1, (scale.shape[1] - 1 + radius) // 2 + 1)
        self.coarse_count = self.coarse_shape[0] * self.coarse_shape[1]

    def _run(self, function: Any, rows: int, fine: Array, coarse: Array) -> None:
        grids = (
            fine[: self.scale.size].reshape(self.scale.shape),
            coarse[: self.coarse_count].reshape(self.coarse_shape),
        )

        def run(start: int, stop: int) -> None:
            line = np.zeros(3 * self.coarse_shape[1] + 3)
            function(start, stop, line, self._weights, self.radius, self.scale, *grids)

        parallel_ranges(run, rows, 2 * GRAIN * rows // self.scale.size)

    def restrict(self, fine: Array, coarse: Array) -> None:
        """coarse = Pᵀ fine."""
        self._run(_restrict, self.coarse_shape[0], fine, coarse)

    def prolong(self, coarse: Array, fine: Array) -> None:
        """fine += P coarse."""
        self._run(_prolong, len(self.scale), fine, coarse)

    def coarsened(self, matrix: GridMatrix) -> GridMatrix:
        """Pᵀ A P."""
        coarse = GridMatrix(self.coarse_shape, square_reach(self.radius))
        (height, width), tables = self.coarse_shape, _tables(tuple(matrix.reach), self.radius)

        def run(start: int, stop: int) -> None:
            lines = np.zeros(((self.radius + 1) * (2 * self.radius + 1), 2 * width + 3))
            _galerkin(start, stop, lines, self.radius, self.scale, matrix.bands, tables, width, coarse.bands)

        parallel_ranges(run, height, GRAIN // 8 // width)
        return coarse

    def parents(self, places: Array) -> Any:
        """The rows of the plain subdivision for some fine nodes, as a sparse matrix."""
        y, x = (axis[:, None] + self.radius for axis in np.divmod(places, self.scale.shape[1]))
        up, left = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])
        weights = self._weights[y % 2 + 2 * up] * self._weights[x % 2 + 2 * left]
        columns, present = (y // 2 - up) * self.coarse_shape[1] + x // 2 - left, weights > 0
        starts = np.append(0, np.cumsum(present.sum(axis=1)))
        return sparse.csr_array((weights[present], columns[present], starts), shape=(len(places), self.coarse_count))

    def children(self, coarse_places: Array) -> Array:
        """The fine nodes under any of some coarse nodes, ascending."""
        steps, found = np.arange(self.radius + 2) - self.radius, np.zeros(self.scale.shape, bool)
        y, x = (
            np.clip(2 * axis[:, None] + steps, 0, size - 1)
            for axis, size in zip(np.divmod(coarse_places, self.coarse_shape[1]), self.scale.shape, strict=True)
        )
        found[y[:, :, None], x[:, None, :]] = True
        return np.flatnonzero(found)
