"""Gauss–Seidel sweeps and incomplete Cholesky, on compressed rows with sorted columns."""

from typing import Any

import numpy as np
from scipy import sparse

from resect.linear.conjugate_gradients import Operator
from resect.linear.factors import INDEFINITE
from resect.linear.grid_matrix import not_definite
from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel


@kernel
def _sweep(starts: Array, columns: Array, values: Array, right_side: Array, x: Array, backward: bool) -> None:
    for step in range(len(x)):
        row = len(x) - 1 - step if backward else step
        total, diagonal = right_side[row], 0.0
        for at in range(starts[row], starts[row + 1]):
            if columns[at] == row:
                diagonal = values[at]
            else:
                total -= values[at] * x[columns[at]]
        x[row] = total / diagonal if diagonal else 0.0


def sweep(matrix: Any, right_side: Array, x: Array, backward: bool = False) -> Array:
    """One Gauss–Seidel sweep, in place. On a triangular matrix it is the exact solve."""
    _sweep(matrix.indptr, matrix.indices, matrix.data, right_side, x, backward)
    return x


@kernel
def _factorize(starts: Array, columns: Array, values: Array, shift: float, dense_row: Array) -> bool:
    """A lower triangle to its incomplete factor, in place. False at a pivot that is not clearly positive."""
    for row in range(len(dense_row)):
        last = starts[row + 1] - 1
        pivot = values[last] * (1 + shift)
        for at in range(starts[row], last):
            column, entry = columns[at], values[at]
            for other in range(starts[column], starts[column + 1] - 1):
                entry -= values[other] * dense_row[columns[other]]
            values[at] = dense_row[column] = entry / values[starts[column + 1] - 1]
            pivot -= values[at] ** 2
        for at in range(starts[row], last):
            dense_row[columns[at]] = 0
        if not pivot > 1e-8 * values[last]:
            return False
        values[last] = np.sqrt(pivot)
    return True


def incomplete_inverse(matrix: Any) -> Operator:
    """Cholesky without fill. On a breakdown the diagonal is raised by a doubling share (Manteuffel 1980)."""
    triangle, count = sparse.tril(matrix, format="csr").sorted_indices(), matrix.shape[0]
    shift = 0.0
    while not _factorize(triangle.indptr, triangle.indices, factor := triangle.data.copy(), shift, np.zeros(count)):
        if shift > np.diff(matrix.indptr).max():  # by then any positive definite matrix is diagonally dominant
            raise not_definite(INDEFINITE)
        shift = max(2 * shift, 1e-3)
    lower = sparse.csr_array((factor, triangle.indices, triangle.indptr), matrix.shape)
    upper = lower.T.tocsr()
    return lambda residual: sweep(upper, sweep(lower, residual, np.zeros(count)), np.zeros(count), backward=True)
