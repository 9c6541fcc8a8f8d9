"""Approximate inverses of a symmetric positive definite matrix, as SciPy's iterative solvers take them."""

from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from resect.linear.aggregation import v_cycle
from resect.linear.checks import checked_matrix, checked_rows
from resect.linear.conjugate_gradients import Operator
from resect.linear.relaxation import incomplete_inverse
from resect.linear.solver import default_inverse
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

Interpolation = Literal["bilinear", "cubic"]
_TAPS = {"bilinear": (-1, 1), "cubic": (-3, -1, 1, 3)}


def _operator(apply: Operator, count: int) -> Any:
    def matvec(vector: Array) -> Array:
        return np.array(apply(np.array(vector, float).ravel()))

    return LinearOperator((count, count), matvec, rmatvec=matvec, dtype=float)


def multilevel(matrix: Any) -> Any:
    """The default. It finds the grid, the tears and the data in the matrix, and chooses its own levels."""
    checked = checked_matrix(matrix)
    return _operator(default_inverse(checked), len(checked.diagonal()))


def diagonal(matrix: Any) -> Any:
    """Jacobi's."""
    entries = checked_rows(matrix).diagonal()
    return _operator(lambda residual: residual / entries, len(entries))


def incomplete_cholesky(matrix: Any) -> Any:
    """Without fill, and with the diagonal raised if it breaks down."""
    rows = checked_rows(matrix)
    return _operator(incomplete_inverse(rows), rows.shape[0])


def _line_interpolation(nodes: Array, joined: Array, step: int, taps: tuple[int, ...], count: int) -> Any:
    """Sparse (count, count): the odd columns of `nodes` from the even ones, by Lagrange's polynomial.

    It uses the nodes that can be reached along the row. `joined` (count,) tells whether a node is joined to the
    one before it, which is `step` unknowns back.
    """
    running = np.zeros((len(nodes), (nodes.shape[1] - 1) * step + 1), int)
    running[:] = nodes[:, :1] + np.arange(running.shape[1]) * ((nodes[0, 1] - nodes[0, 0]) // step)
    pieces = np.cumsum(~joined[running], axis=1)[:, ::step]
    odd = np.arange(1, nodes.shape[1], 2)
    ends = [np.clip(odd + tap, 0, nodes.shape[1] - 1) for tap in taps]
    usable = [(pieces[:, end] == pieces[:, odd]) & (end == odd + tap) for tap, end in zip(taps, ends, strict=True)]
    weights = [
        usable[k]
        * np.prod([np.where(usable[j], other / (other - tap), 1) for j, other in enumerate(taps) if j != k], 0)
        for k, tap in enumerate(taps)
    ]
    at = np.ravel([nodes[:, odd]] * len(taps)), np.ravel([nodes[:, end] for end in ends])
    return sparse.csr_array((np.ravel(weights), at), shape=(count, count))


def _refinements(rows: Any, shape: tuple[int, int], levels: int | None, kind: Interpolation, weighted: bool) -> Any:
    """For each level but the coarsest, finest first: its nodes, and the matrix that adds their interpolated values."""
    count = rows.shape[0]
    if len(shape) != 2 or shape[0] * shape[1] != count or min(shape) < 1:
        raise InputError(f"a grid of shape {shape} does not have the matrix's {count} nodes")
    if kind not in _TAPS or (levels is not None and levels < 1):
        raise InputError("give one level or more, and an interpolation that is bilinear or cubic")
    grid, identity = np.arange(count).reshape(shape), sparse.eye_array(count, format="csr")
    left, up = (np.append(np.ones(back, bool), (rows.diagonal(back) != 0) | (not weighted)) for back in (1, shape[1]))
    most = (max(shape) - 1).bit_length() + 1
    for level in range(min(levels or most - 1, most) - 1):
        nodes, refine = grid[:: 2**level, :: 2**level], identity
        for lines, joined in ((nodes[::2], left), (nodes.T, up)):
            if lines.shape[1] > 1:
                refine = (identity + _line_interpolation(lines, joined, 2**level, _TAPS[kind], count)) @ refine
        yield nodes, refine


def hierarchical_basis(
    matrix: Any,
    shape: tuple[int, int],
    *,
    levels: int | None = None,
    interpolation: Interpolation = "bilinear",
    weighted: bool = False,
) -> Any:
    """S D⁻¹ Sᵀ, where S takes hierarchical coefficients to nodes (Yserentant 1986; Szeliski 1990), and D = diag SᵀAS.

    Args:
        shape: The grid's (height, width).
        levels: 1 is the nodal basis. By default, down to a grid of two or three nodes a side.
        weighted: Interpolate from no node beyond a discontinuity (Zhang et al. 2002), which the matrix shows.
    """
    rows = checked_rows(matrix)
    basis = sparse.eye_array(rows.shape[0], format="csr")
    for _, refine in _refinements(rows, shape, levels, interpolation, weighted):
        basis = basis @ refine
    energies, transposed = basis.multiply(rows @ basis).sum(axis=0), basis.T.tocsr()
    return _operator(lambda residual: basis @ (transposed @ residual / energies), len(energies))


def multigrid(
    matrix: Any, shape: tuple[int, int], *, levels: int | None = None, interpolation: Interpolation = "bilinear"
) -> Any:
    """A geometric V-cycle with Gauss–Seidel sweeps. Its interpolation knows nothing of data or tears."""
    rows = checked_rows(matrix)
    interpolations = (
        refine[nodes.ravel()][:, nodes[::2, ::2].ravel()]
        for nodes, refine in _refinements(rows, shape, levels, interpolation, weighted=False)
    )
    return _operator(v_cycle(rows, lambda _: next(interpolations, None)), rows.shape[0])
