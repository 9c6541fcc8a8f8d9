"""A caller's matrix, in the form that the solvers take, or the reason why they cannot."""

from typing import Any

import numpy as np
from scipy import sparse

from resect.linear.grid_matrix import GridMatrix, not_definite
from resect.runtime.errors import InputError


def _compressed(matrix: Any) -> Any:
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise not_definite(f"its shape is {shape}")
    rows = sparse.csr_array(matrix)
    if rows.dtype.kind == "c":
        raise InputError("the matrix is complex; only real systems are solved")
    return rows.astype(float, copy=False)


def _check_entries(values: Any, diagonal: Any) -> None:
    if not np.isfinite(values.sum()):
        raise not_definite("it holds NaN or infinity")
    if not diagonal.min() > 0:
        raise not_definite(f"diagonal entry {diagonal.argmin()} is {diagonal.min():g}")


def checked_rows(matrix: Any) -> Any:
    """As compressed rows with sorted columns. What only a factorisation reveals is left to the solver."""
    if isinstance(matrix, GridMatrix):
        matrix = matrix.tocsr()
    rows = _compressed(matrix).copy()
    rows.sum_duplicates()
    _check_entries(rows.data, diagonal := rows.diagonal())
    gaps = (rows - rows.T).tocoo()
    if len(wrong := gaps.row[np.abs(gaps.data) > 1e-10 * np.maximum(diagonal[gaps.row], diagonal[gaps.col])]):
        raise not_definite(f"row {wrong[0]} differs from column {wrong[0]}")
    return rows


def checked_matrix(matrix: Any) -> Any:
    """A GridMatrix if the pattern is a grid's, and compressed rows otherwise."""
    if isinstance(matrix, GridMatrix):
        return matrix
    rows = _compressed(matrix)
    if (grid := GridMatrix.recognized(rows)) is None:
        return checked_rows(rows)
    _check_entries(grid.bands, grid.diagonal())
    return grid
