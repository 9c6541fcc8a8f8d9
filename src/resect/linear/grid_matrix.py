"""Symmetric matrices whose unknowns are the nodes of a grid, each coupled to nodes at most two steps away."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from resect.linear.grid_kernels import mark_offsets, multiply_bands, split_rows
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_ranges

GRAIN = 100_000
"""Nodes that are worth a thread."""
Reach = tuple[int, int]
"""(rows, columns) back to an earlier node."""

_NARROWEST = 5  # below this width, two reaches can be the same offset
_STAGGER = 72  # keeps the bands of a 2ⁿ grid out of each other's cache sets


def square_reach(radius: int) -> list[Reach]:
    return [(dy, dx) for dy in range(radius + 1) for dx in range(-radius, radius + 1) if (dy, dx) >= (0, 0)]


def not_definite(reason: str) -> InputError:
    return InputError(f"the matrix is not symmetric positive definite: {reason}")


class GridMatrix:
    """Node (y, x) is unknown y · width + x. A node whose row is zero takes no part, and its solution is zero."""

    def __init__(self, shape: tuple[int, int], reach: Iterable[Reach]) -> None:
        """Zero, with room for couplings of the given reach."""
        self.shape, self.count = shape, shape[0] * shape[1]
        self.reach = sorted({(0, 0), (0, 1), (1, 0), *reach})
        self.offsets = np.array([dy * shape[1] + dx for dy, dx in self.reach])
        self.radius = int(np.abs(self.reach).max())
        self.bands = np.zeros((len(self.reach), self.count + 2 * shape[1] + _STAGGER))

    @classmethod
    def recognized(cls, matrix: Any) -> "GridMatrix | None":
        """From compressed rows, if their pattern is a grid's. Raises if it is, and they are not symmetric."""
        count, rows = matrix.shape[0], (matrix.indptr, matrix.indices, matrix.data)
        used = np.zeros(count, bool)
        parallel_ranges(mark_offsets, count, GRAIN, *rows, used)
        offsets = np.flatnonzero(used).tolist()
        for width in offsets if len(offsets) <= len(square_reach(2)) else ():
            if width < _NARROWEST or count % width:
                continue
            reach = [((offset + 2) // width, (offset + 2) % width - 2) for offset in offsets]
            if np.max(reach) > 2:
                continue
            grid, band_of = cls((count // width, width), reach), np.zeros(offsets[-1] + 1, np.int8)
            band_of[grid.offsets] = range(len(grid.offsets))
            upper = np.zeros_like(grid.bands[1:])
            parallel_ranges(split_rows, count, GRAIN, *rows, band_of, grid.bands, upper)
            unequal = np.flatnonzero(upper != grid.bands[1:])
            nodes, gaps = unequal % upper.shape[1], np.abs(upper.flat[unequal] - grid.bands[1:].flat[unequal])
            if len(wrong := nodes[gaps > 1e-10 * np.abs(grid.bands[0, nodes])]):
                raise not_definite(f"row {wrong[0]} differs from column {wrong[0]}")
            if not any((grid.plane(r)[:, : r[1]] if r[1] >= 0 else grid.plane(r)[:, r[1] :]).any() for r in reach):
                return grid  # no coupling wraps round from one edge to the other
        return None

    def plane(self, reach: Reach) -> Array:
        """(height, width) view: each node's coupling to the node that far back."""
        return self.bands[self.reach.index(reach), : self.count].reshape(self.shape)

    def diagonal(self) -> Array:
        return self.bands[0, : self.count]

    def copy(self) -> "GridMatrix":
        twin = GridMatrix(self.shape, self.reach)
        twin.bands[:] = self.bands
        return twin

    def add_squares(self, taps: Sequence[tuple[int, int, float]], weights: Array) -> None:
        """Add the Hessian of ½ Σ weights[y, x] (Σ c · z[y + dy, x + dx])² for taps (dy, dx, c) in ascending order."""
        height, width = weights.shape
        for k, (y, x, later) in enumerate(taps):
            for dy, dx, earlier in taps[: k + 1]:
                self.plane((y - dy, x - dx))[y : y + height, x : x + width] += later * earlier * weights

    def add_sparse(self, rows: Array, columns: Array, values: Array) -> None:
        """Add the entries of a symmetric matrix, which must be within reach. Those above the diagonal are skipped."""
        lower = rows >= columns
        order = np.argsort(self.offsets, kind="stable")
        band = order[np.searchsorted(self.offsets[order], (rows - columns)[lower])]
        np.add.at(self.bands.ravel(), band * self.bands.shape[1] + rows[lower], values[lower])

    def multiply(self, x: Array, out: Array, subtract_from: Array | None = None) -> Array:
        """Fill the first `count` places of `out` with A x, or with `subtract_from` − A x."""
        sign, base = (1.0, x) if subtract_from is None else (-1.0, subtract_from)
        parallel_ranges(multiply_bands, self.count, GRAIN, self.bands, self.offsets, self.count, x, sign, base, out)
        return out

    def __matmul__(self, x: Array) -> Array:
        if np.shape(x) != (self.count,):
            raise InputError(f"a matrix of {self.count} rows cannot multiply shape {np.shape(x)}")
        return self.multiply(np.ascontiguousarray(x, float), np.empty(self.count))

    def rows(self, nodes: Array, size: int) -> Any:
        """Some rows, as a sparse matrix with `size` columns. Nodes beyond the grid's have empty rows."""
        inside, signed = np.minimum(nodes, self.count)[:, None], np.concatenate([-self.offsets[:0:-1], self.offsets])
        band = np.abs(np.arange(1 - len(self.offsets), len(self.offsets)))
        values = self.bands.ravel().take(band * self.bands.shape[1] + inside + np.maximum(signed, 0))
        present = values != 0
        starts = np.append(0, np.cumsum(present.sum(axis=1)))
        return sparse.csr_array((values[present], (inside + signed)[present], starts), shape=(len(nodes), size))

    def tocsr(self) -> Any:
        return self.rows(np.arange(self.count), self.count)
