"""Solving A x = b for a sparse symmetric positive definite A."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Literal

import numpy as np

from resect.linear.aggregation import smoothed_aggregation, v_cycle
from resect.linear.checks import checked_matrix, checked_rows
from resect.linear.conjugate_gradients import Operator, Step, descend, dot
from resect.linear.factors import INDEFINITE, exact_inverse
from resect.linear.grid_cycle import Multilevel
from resect.linear.grid_matrix import GridMatrix, not_definite
from resect.linear.relaxation import sweep
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError, ResectError

_DIRECT = 40_000  # unknowns without a grid that are simply factorised
_SINGULAR = 2e-16  # xᵀAx / xᵀDx at which rounding alone holds x


def default_inverse(matrix: Any) -> Operator:
    """The multilevel preconditioner of a checked matrix. It may reuse the array that it returns."""
    if isinstance(matrix, GridMatrix):
        return Multilevel(matrix)
    return exact_inverse(matrix) if matrix.shape[0] <= _DIRECT else v_cycle(matrix, smoothed_aggregation)


def as_function(preconditioner: Any) -> Operator:
    """From a LinearOperator or a matrix. None does nothing."""
    if preconditioner is not None and not hasattr(preconditioner, "__matmul__"):
        raise InputError(f"a preconditioner is an operator, such as linear.diagonal(matrix), not {preconditioner!r}")
    return np.copy if preconditioner is None else lambda residual: preconditioner @ residual


def _checked_vectors(vectors: Any, count: int, name: str) -> Array:
    vectors = np.asarray(vectors)
    if vectors.ndim not in (1, 2) or len(vectors) != count or vectors.dtype.kind not in "biuf":
        raise InputError(f"the {name} must be {count} rows of real numbers, not {vectors.dtype} {vectors.shape}")
    if not np.isfinite(vectors).all():
        raise InputError(f"the {name} holds NaN or infinity")
    return np.asarray(vectors, float)


def definite_steps(steps: Iterator[Step]) -> Iterator[Step]:
    for step in steps:
        if np.isnan(step.length):
            raise not_definite(INDEFINITE)
        yield step


def _error_left(moves: list[float]) -> float:
    """From how far each step moved x: the last fifth of the way, or less if the steps are shrinking fast."""
    if 3 <= len(moves) < 10 and min(moves) > 0:
        return moves[-1] * min(1, 3 * max(moves[-1] / moves[-2], moves[-2] / moves[-3]))
    return sum(moves[-max(len(moves) // 5, 1) :])


class Solver:
    """Conjugate gradients with a preconditioner that is set up once. Not for two threads at a time."""

    iterations = 0
    """Of the latest solve; the most that any of its columns took."""

    def __init__(self, matrix: Any, preconditioner: Any = None) -> None:
        """`matrix` is sparse or dense. The preconditioner is a LinearOperator, and `multilevel` by default."""
        self._matrix = checked_matrix(matrix)
        self._diagonal = self._matrix.diagonal()
        self._precondition = default_inverse(self._matrix) if preconditioner is None else as_function(preconditioner)
        self._product = np.empty(len(self._diagonal))

    def twin(self) -> "Solver":
        """For another thread, with the set-up shared. A preconditioner of your own must be safe for that."""
        twin = copy(self)
        twin._product = np.empty_like(self._product)
        twin._precondition = (
            self._precondition.twin() if isinstance(self._precondition, Multilevel) else self._precondition
        )
        return twin

    def _multiply(self, x: Array) -> Array:
        return self._matrix.multiply(x, self._product) if isinstance(self._matrix, GridMatrix) else self._matrix @ x

    def solve(
        self, right_side: Array, *, start: Array | None = None, tolerance: float = 1e-6, max_iterations: int = 10_000
    ) -> Array:
        """x for right sides (n,) or (n, k), with an estimated error below `tolerance` times its range."""
        sides = _checked_vectors(right_side, len(self._diagonal), "right side")
        if start is not None and (start := _checked_vectors(start, len(sides), "start")).shape != sides.shape:
            raise InputError(f"the start has shape {start.shape}, and the right side {sides.shape}")
        self.iterations = 0
        if sides.ndim == 1:
            return self._solve(np.ascontiguousarray(sides), start, tolerance, max_iterations)
        x = np.empty(sides.shape[::-1])
        for k, side in enumerate(sides.T):
            x[k] = self._solve(side.copy(), None if start is None else start[:, k], tolerance, max_iterations)
        return x.T

    def _solve(self, side: Array, start: Array | None, tolerance: float, max_iterations: int) -> Array:
        if start is not None:
            side = side - self._multiply(np.ascontiguousarray(start))
        x, moves, span = np.zeros(len(side)), [], np.inf
        for step in definite_steps(descend(self._multiply, side, self._precondition)):
            x = step.x
            moves.append(max(step.change.max(), -step.change.min()))
            left = _error_left(moves)
            if left <= tolerance * span:
                whole = x if start is None else x + start
                low, high = whole.min(), whole.max()
                if left <= tolerance * (span := max(high - low, 1e-4 * max(high, -low))):
                    break
            if len(moves) >= max_iterations:
                raise ResectError(f"conjugate gradients did not converge in {max_iterations} iterations")
        self.iterations = max(self.iterations, len(moves))
        if dot(x, side) < _SINGULAR * np.einsum("i,i,i", x, x, self._diagonal):
            raise not_definite(INDEFINITE)
        if isinstance(self._matrix, GridMatrix):
            x *= self._diagonal > 0
        return x if start is None else x + start


def solve(
    matrix: Any, right_side: Array, *, preconditioner: Any = None, start: Array | None = None, tolerance: float = 1e-6
) -> Array:
    """x with A x = b, for b of shape (n,) or (n, k). The estimated error is below `tolerance` times x's range.

    Raises:
        InputError: With the reason, if the matrix is not symmetric positive definite.
    """
    return Solver(matrix, preconditioner).solve(right_side, start=start, tolerance=tolerance)


Method = Literal["conjugate gradients", "steepest descent", "gauss-seidel"]


def iterates(
    matrix: Any, right_side: Array, method: Method = "conjugate gradients", preconditioner: Any = None
) -> Iterator[Array]:
    """x after each iteration from zero, for comparing methods. There is no preconditioner unless one is given."""
    rows = checked_rows(matrix)
    side = _checked_vectors(np.ravel(right_side), rows.shape[0], "right side")
    if method == "gauss-seidel" and preconditioner is None:
        return _sweeps(rows, side)
    if method not in ("conjugate gradients", "steepest descent"):
        raise InputError("choose conjugate gradients, steepest descent, or gauss-seidel without a preconditioner")
    steps = descend(rows.__matmul__, side, as_function(preconditioner), conjugate=method == "conjugate gradients")
    return (step.x.copy() for step in definite_steps(steps))


def _sweeps(rows: Any, side: Array) -> Iterator[Array]:
    x = np.zeros(len(side))
    while True:
        yield sweep(rows, side, x).copy()
