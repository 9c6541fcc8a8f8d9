"""The default preconditioner on a grid: a V-cycle whose interpolation is read from the matrix."""

from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from resect.linear.factors import GridFactor, exact_inverse
from resect.linear.grid_matrix import GridMatrix
from resect.linear.spline_transfer import SplineTransfer
from resect.linear.tears import Seams, find_seams, split_at_seams
from resect.runtime.arrays import Array
from resect.runtime.threads import parallel_map

_COARSEST = 1200  # nodes; solved exactly
_COARSEST_SHARE = 1 / 200  # or this share of the finest level's, whose factorisation is still cheap beside it
_NARROW = 6  # a strip no wider than this has little fill
_NODAL = 0.5  # where no node has more freedom than this, data rule everywhere and smoothing alone converges
_SWEEPS = (1, 1, 2, 4)  # for a plate, by level: data are stiffer on each, and sweeps cheaper


def _add_product(target: Array, sign: float, rows: Array, columns: Array, values: Array, x: Array) -> None:
    if len(values):
        np.add.at(target, rows, sign * values * x[columns])


def _freedom(matrix: GridMatrix, couplings: Any = None) -> Array:
    """(count,) what a Jacobi step leaves of a constant: 1 where only smoothness acts, 0 where data hold the node."""
    diagonal = matrix.diagonal()
    left = matrix.multiply(np.ones(matrix.count), np.empty(matrix.count), subtract_from=diagonal)
    if couplings is not None:
        on_grid = couplings.row < matrix.count
        np.subtract.at(left, couplings.row[on_grid], couplings.data[on_grid])
    freedom = np.divide(left, diagonal, out=np.zeros(matrix.count, np.float32), where=diagonal > 0)
    return np.clip(freedom, 0, 1, out=freedom)


class _Level:
    def __init__(self, matrix: GridMatrix, seams: Seams, depth: int) -> None:
        self.matrix, self.seams, self.size = matrix, seams, matrix.count + len(seams.places)
        self._depth, self._x, self._residual = depth, np.zeros(self.size), np.zeros(self.size)
        self._sweeps = _SWEEPS[min(depth, len(_SWEEPS) - 1)] if matrix.radius == 2 else 1
        self._coarser: tuple[SplineTransfer, Any, _Level, Array] | None = None
        self.is_exact = matrix.count <= _COARSEST or min(matrix.shape) <= _NARROW or _COARSEST_SHARE * 4**depth > 1

    def coarsen(self, freedom: Array) -> "_Level":
        """A membrane dips sharply at a data point, so its coarse functions do too. A plate's have to stay smooth."""
        matrix = self.matrix
        scale = freedom if matrix.radius == 1 else self._joined().astype(np.float32)
        transfer = SplineTransfer(scale.reshape(matrix.shape), matrix.radius)
        coarse = transfer.coarsened(matrix)
        change, seams = sparse.coo_array((self.size, coarse.count)), Seams.none(coarse.count)
        if len(self.seams.unknowns):
            change, seams = split_at_seams(matrix, self.seams, transfer, coarse)
        level = _Level(coarse, seams, self._depth + 1)
        self._coarser = transfer, change, level, np.zeros(level.size)
        return level

    def twin(self) -> "_Level":
        """With the same matrices, and vectors of its own."""
        twin = copy(self)
        twin._x, twin._residual = np.zeros(self.size), np.zeros(self.size)
        if self._coarser:
            transfer, change, level, _ = self._coarser
            twin._coarser = transfer, change, level.twin(), np.zeros(level.size)
        return twin

    def _joined(self) -> Array:
        """(count,) the nodes that have a neighbour."""
        matrix = self.matrix
        joined = np.zeros(matrix.count, bool)
        joined[self.seams.couplings.row[self.seams.couplings.row < matrix.count]] = True
        for band, offset in zip(matrix.bands[1:], matrix.offsets[1:], strict=True):
            present = band != 0
            joined |= present[: matrix.count] | present[offset : offset + matrix.count]
        return joined

    def factorize(self) -> None:
        """Pieces of one function are nearly dependent, so the strip along the seams is solved exactly."""
        couplings = self.seams.couplings
        self._strip = np.arange(self.size) if self.is_exact else np.union1d(couplings.row, self.seams.unknowns)
        if not self.is_exact:
            self._factor = GridFactor(self.matrix)
        if len(self._strip):
            self._strip_rows = self.matrix.rows(self._strip, self.size)
            if couplings.nnz:
                self._strip_rows += couplings.tocsr()[self._strip]
            self._strip_inverse = exact_inverse(self._strip_rows[:, self._strip], semidefinite=True)

    def _solve_strip(self, right_side: Array) -> None:
        if len(self._strip):
            self._x[self._strip] += self._strip_inverse(right_side[self._strip] - self._strip_rows @ self._x)

    def _update_residual(self, right_side: Array) -> Array:
        residual, count, couplings = self._residual, self.matrix.count, self.seams.couplings
        self.matrix.multiply(self._x, residual, subtract_from=right_side)
        residual[count:] = right_side[count:]
        _add_product(residual, -1, couplings.row, couplings.col, couplings.data, self._x)
        return residual

    def _smooth(self, right_side: Array, sweeps: int) -> None:
        for _ in range(sweeps):
            residual = self._update_residual(right_side)
            self._factor.solve(residual, residual)
            self._x[: self.matrix.count] += residual[: self.matrix.count]

    def cycle(self, right_side: Array) -> Array:
        if self.is_exact:
            return self._strip_inverse(right_side)
        self._factor.solve(right_side, x := self._x)
        x[self.matrix.count :] = 0
        self._smooth(right_side, self._sweeps - 1)
        self._solve_strip(right_side)
        if self._coarser:
            transfer, change, level, coarse_side = self._coarser
            residual = self._update_residual(right_side)
            transfer.restrict(residual, coarse_side)
            coarse_side[transfer.coarse_count :] = 0
            _add_product(coarse_side, 1, change.col, change.row, change.data, residual)
            correction = level.cycle(coarse_side)
            transfer.prolong(correction, x)
            _add_product(x, 1, change.row, change.col, change.data, correction)
            self._solve_strip(right_side)
        self._smooth(right_side, self._sweeps)
        return x


class Multilevel:
    """Applies an approximate inverse. The array that it returns is overwritten by the next call."""

    def __init__(self, matrix: GridMatrix) -> None:
        freedom = _freedom(matrix)
        self.levels = [level := _Level(matrix, find_seams(matrix, freedom), 0)]
        while not level.is_exact and freedom.max() > _NODAL:
            self.levels.append(level := level.coarsen(freedom))
            freedom = _freedom(level.matrix, level.seams.couplings)
        parallel_map(_Level.factorize, self.levels)

    def twin(self) -> "Multilevel":
        """For another thread."""
        twin = copy(self)
        twin.levels = [self.levels[0].twin()]
        return twin

    def __call__(self, residual: Array) -> Array:
        return self.levels[0].cycle(residual)
