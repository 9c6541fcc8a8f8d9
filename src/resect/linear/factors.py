"""Exact and incomplete factorisations, as functions that apply the inverse."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from resect.linear.conjugate_gradients import Operator
from resect.linear.grid_kernels import factorize_bands, substitute
from resect.linear.grid_matrix import GridMatrix, not_definite
from resect.runtime.arrays import Array

INDEFINITE = "it has a negative or zero eigenvalue"
_SHIFTS = (1e-12, 1e-9, 1e-6)


def _definite_factor(matrix: Any) -> Any:
    try:
        factor = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # a pivot of zero
        return None
    return factor if np.all(factor.U.diagonal() > 0) and np.array_equal(factor.perm_r, factor.perm_c) else None


def exact_inverse(matrix: Any, semidefinite: bool = False) -> Operator:
    """By SuperLU. Rows of zeros give zero.

    Coarse functions may be linearly dependent. Then the diagonal is raised by the least share that outweighs rounding.
    """
    diagonal = matrix.diagonal()
    for shift in _SHIFTS if semidefinite else (0,):
        if factor := _definite_factor(matrix + sparse.diags_array(shift * diagonal + (diagonal == 0))):
            break
    else:
        raise not_definite(INDEFINITE)
    return lambda right_side: factor.solve(right_side * (diagonal != 0))


class GridFactor:
    """Incomplete Cholesky on a grid's own pattern.

    A heavy data point is a stiff term of rank one among a few neighbours. It stalls Gauss–Seidel, but lies within
    the pattern, and so is factorised exactly.
    """

    def __init__(self, matrix: GridMatrix) -> None:
        reach, self._matrix = matrix.reach, matrix
        band_of = {step: band for band, step in enumerate(reach)}
        targets = np.array([[band_of.get((a[0] - b[0], a[1] - b[1]), -1) for b in reach] for a in reach])
        self._near, self._factor = band_of.get((0, 2), 1), np.zeros(matrix.bands.shape, np.float32)
        if not factorize_bands(matrix.bands.copy(), matrix.diagonal(), matrix.offsets, targets, self._factor):
            raise not_definite(INDEFINITE)

    def solve(self, right_side: Array, out: Array) -> None:
        """`out` must be finite, and may be `right_side`."""
        matrix = self._matrix
        substitute(self._factor, matrix.offsets, self._near, matrix.shape[1], matrix.count, right_side, out)
