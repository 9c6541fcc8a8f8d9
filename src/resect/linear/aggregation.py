"""V-cycles on compressed rows, and the interpolation for a matrix without a grid."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from resect.linear.conjugate_gradients import Operator
from resect.linear.factors import exact_inverse
from resect.linear.relaxation import sweep
from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.kernel import kernel

_COARSEST = 1500
_STRONG = 0.1  # of the largest coupling in the row


def v_cycle(matrix: Any, interpolation_of: Callable[[Any], Any], finest: bool = True) -> Operator:
    """Gauss–Seidel down and up, with Galerkin's coarse matrices. A level without an interpolation is solved exactly."""
    if (interpolation := interpolation_of(matrix)) is None:
        return exact_inverse(matrix, semidefinite=not finest)
    restriction = interpolation.T.tocsr()
    coarser = v_cycle(restriction @ (matrix @ interpolation), interpolation_of, finest=False)

    def cycle(right_side: Array) -> Array:
        x = sweep(matrix, right_side, np.zeros(len(right_side)))
        x += interpolation @ coarser(restriction @ (right_side - matrix @ x))
        return sweep(matrix, right_side, x, backward=True)

    return cycle


@kernel
def _aggregate(starts: Array, columns: Array, groups: Array) -> int:
    """A node whose neighbours are all free founds a group with them; the rest join a neighbour's."""
    count = 0
    for node in range(len(groups)):
        free = starts[node + 1] - starts[node] > 1
        for at in range(starts[node], starts[node + 1]):
            free &= groups[columns[at]] == -1
        if free:
            for at in range(starts[node], starts[node + 1]):
                groups[columns[at]] = count
            count += 1
    for node in range(len(groups)):
        for at in range(starts[node], starts[node + 1]):
            if groups[node] == -1 and groups[columns[at]] >= 0:
                groups[node] = -2 - groups[columns[at]]  # marked, so that nobody joins through it
    return count


def smoothed_aggregation(matrix: Any) -> Any:
    """Groups of strongly coupled unknowns, blurred by a Jacobi step (Vaněk, Mandel and Brezina 1996)."""
    if (size := matrix.shape[0]) <= _COARSEST:
        return None
    row, diagonal = group_of_rows(matrix.indptr), matrix.diagonal()
    pull, strongest = np.abs(matrix.data) * (row != matrix.indices), np.zeros(size)
    np.maximum.at(strongest, row, pull)
    strong = (pull > _STRONG * np.maximum(strongest[row], strongest[matrix.indices])) | (row == matrix.indices)
    kept = sparse.csr_array((matrix.data[strong], (row[strong], matrix.indices[strong])), matrix.shape)
    count = _aggregate(kept.indptr, kept.indices, groups := np.full(size, -1))
    if count == 0:
        return None
    nodes = np.flatnonzero(groups != -1)
    at = nodes.astype(np.int32), np.maximum(groups, -2 - groups)[nodes].astype(np.int32)
    plain = sparse.csr_array((np.ones(len(nodes)), at), shape=(size, count))
    kept += sparse.diags_array(np.bincount(row[~strong], matrix.data[~strong], size), dtype=float)  # keeps the row sums
    reach = np.maximum(abs(kept).sum(axis=1), diagonal)  # Gershgorin's bound
    return plain - sparse.diags_array(np.divide(1.5, reach, out=np.zeros(size), where=reach > 0)) @ (kept @ plain)
