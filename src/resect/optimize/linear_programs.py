"""One large program: min Σ |r + A x| within a box, where some rows may be halved squares instead."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import bsr_array

from resect.linear.blocks import BlockMatrix, aligned_empty
from resect.linear.cholesky import Cholesky
from resect.optimize.schur_kernels import reduce_kernel
from resect.optimize.structure import reduced_pattern
from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.errors import InputError
from resect.runtime.grouping import group_by
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_ranges
from resect.runtime.vectors import add_product, add_times_vector

_ITERATIONS, _SLACK, _GRAIN = 80, 0.02, 30_000


@dataclass(frozen=True)
class LinearProgram:
    matrix: bsr_array
    """In blocks of one row and one variable; a row's blocks are distinct and in order."""
    residuals: Array
    absolute: int
    """The rows before this one count as |e|, the others as e² / 2."""
    room: Array
    """(2, variables, size) the least and the greatest x, both finite, with zero between them."""

    def cost(self, errors: Array) -> float:
        return float(np.abs(errors[: self.absolute]).sum() + np.square(errors[self.absolute :]).sum() / 2)


def by_highs(program: LinearProgram) -> Array | None:
    """Through the dual, max rᵀy + Σ min(low · g, high · g) with g = Aᵀy and |y| ≤ 1, which has few constraints."""
    from scipy.optimize import linprog
    from scipy.sparse import eye_array, hstack

    if program.absolute < len(program.residuals):
        raise InputError("HiGHS takes only L1 rows; use another linear solver")
    # Its tolerances are absolute, so residuals and columns are scaled to one.
    scale, matrix = np.abs(program.residuals).mean() + 1e-300, program.matrix.tocsr()
    reach = np.maximum(abs(matrix).sum(axis=0), 1e-100)
    low, high = np.clip(program.room.reshape(2, -1) * reach / scale, -1e12, 1e12)
    bounds = np.repeat([[-1, 1], [0, np.inf]], [matrix.shape[0], 2 * len(low)], axis=0)
    sides = hstack([(matrix / reach).T, -eye_array(len(low)), eye_array(len(low))])
    result = linprog(np.hstack([-program.residuals / scale, -low, high]), A_eq=sides, b_eq=0 * low, bounds=bounds)
    if not result.success:
        return None
    return np.clip((result.eqlin.marginals * scale / reach).reshape(program.room.shape[1:]), *program.room)


@cache
def _product_kernels(size: int) -> tuple[Callable[..., None], Callable[..., None]]:
    @kernel
    def times(start: int, stop: int, starts: Array, columns: Array, blocks: Array, x: Array, out: Array) -> None:
        for row in range(start, stop):
            out[row] = 0.0
            for at in range(starts[row], starts[row + 1]):
                add_times_vector(out[row:], 1.0, blocks[at], x[columns[at]], 1, size)

    @kernel
    def transposed_times(
        start: int, stop: int, starts: Array, columns: Array, blocks: Array, y: Array, out: Array
    ) -> None:
        for row in range(start, stop):
            for at in range(starts[row], starts[row + 1]):
                add_product(out[columns[at]], 1.0, y[row:], blocks[at], 1, 1, size)

    return times, transposed_times


class _NormalEquations:
    """Aᵀ diag(w) A is the fill of a Schur complement whose eliminated variables are the rows, with V⁻¹ = −w."""

    def __init__(self, matrix: bsr_array, free: Array) -> None:
        (count, self._size), starts, columns = (
            free.shape,
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32),
        )
        self._links = starts, columns, group_of_rows(starts), *group_by(columns, count)
        self._direct, self._free, self._blocks = (
            (np.zeros(count + 1, np.int64), np.empty(0, np.int32)),
            free,
            matrix.data,
        )
        pattern = reduced_pattern(self._links, self._direct)
        self._matrix = BlockMatrix(pattern, aligned_empty(len(pattern.columns), self._size, self._size))
        self.cholesky, self._zeros = Cholesky(pattern, self._size), np.zeros((count, self._size, self._size))

    def times(self, x: Array) -> Array:
        out = np.empty(len(self._links[0]) - 1)
        parallel_ranges(_product_kernels(self._size)[0], len(out), _GRAIN, *self._links[:2], self._blocks, x, out)
        return out

    def transposed_times(self, y: Array) -> Array:
        def part(start: int, stop: int) -> Array:
            _product_kernels(self._size)[1](
                start, stop, *self._links[:2], self._blocks, y, out := np.zeros_like(self._free)
            )
            return out

        return sum(parallel_ranges(part, len(y), max(_GRAIN, 2 * self._free.size))) * self._free

    def factorize(self, weights: Array, added: Array) -> bool:
        pattern, blocks, unused = self._matrix.pattern, self._matrix.blocks, np.zeros_like(added)
        shape = self._links, self._direct[0], pattern.starts, pattern.columns
        terms = self._zeros, self._blocks, -weights.reshape(-1, 1, 1), weights[:, None], self._free, added, True

        def reduce(start: int, stop: int) -> None:
            reduce_kernel(1, self._size)(start, stop, *shape, *terms, np.empty(len(pattern), np.int32), blocks, unused)

        parallel_ranges(reduce, len(pattern), len(pattern) * _GRAIN // max(len(self._blocks), 1))
        diagonal = pattern.diagonal[:, None], np.arange(self._size), np.arange(self._size)
        for shift in (1e-14, 1e-11, 1e-8):  # near a vertex the weights span more than float64 does
            blocks[diagonal] *= 1 + shift
            if self.cholesky.factorize(self._matrix):
                return True
        return False


def by_interior_point(program: LinearProgram, tolerance: float) -> Array:
    """Mehrotra's (1992) predictor–corrector. It stops within a fiftieth of the best gain, or `tolerance` of the cost.

    With e = r + A x = p − n and multipliers y, the complementary pairs are `slack` = (p, n, x − low, high − x) and
    `price` = (1 − y, 1 + y, z_low, z_high). Eliminating all but x leaves a weighted least-squares problem.
    """
    free, count = program.room[0] < program.room[1], program.absolute
    system, (low, high) = _NormalEquations(program.matrix, free.astype(float)), program.room[:, free]
    x, first_cost = np.zeros(free.shape), program.cost(program.residuals)
    x[free] = np.clip(0, low + 0.01 * (high - low), high - 0.01 * (high - low))
    errors = program.residuals + system.times(x)
    spread = np.abs(errors).mean() + 1e-100
    slack = np.hstack(
        [np.maximum(errors[:count], 0) + spread, np.maximum(-errors[:count], 0) + spread, x[free] - low, high - x[free]]
    )
    price = np.hstack([np.ones(2 * count), spread / slack[2 * count :]])
    plus, minus, box = slice(count), slice(count, 2 * count), slice(2 * count, None)

    def direction(target: Array) -> tuple[Array, Array, Array, Array]:
        """The Newton step towards slack · price = target, in x, the errors, the slacks and the prices."""
        aimed, pushed = target / price, (target[box] / slack[box]).reshape(2, -1)
        shift = (errors[:count] - aimed[plus] + aimed[minus]) * weights[:count]
        side = -system.transposed_times(np.hstack([price[minus] - 1 + shift, errors[count:]]))
        side[free] += pushed[0] - pushed[1]
        change = system.times(step := system.cholesky.solve(side))
        dual, moves = change[:count] * weights[:count] + shift, np.hstack([step[free], -step[free]])
        prices = np.hstack([-dual, dual, pushed.ravel() - price[box] - moves / ratio[box]])
        slacks = aimed - slack - ratio * prices
        slacks[box] = moves
        return step, change, slacks, prices

    def longest(slacks: Array, prices: Array) -> tuple[float, float]:
        primal, dual = (1 / max(1.0, -np.min(own) / 0.995) for own in (slacks / slack, prices / price))
        return (primal, dual) if count == len(errors) else (min(primal, dual),) * 2

    weights, added = np.ones(len(errors)), np.ones(free.shape)
    for iteration in range(_ITERATIONS):
        gap, cost = slack @ price, program.cost(errors)
        if iteration and gap <= max(_SLACK * min(first_cost - cost, cost), tolerance * first_cost):
            break
        ratio = slack / price
        weights[:count], added[free] = 1 / (ratio[plus] + ratio[minus]), (1 / ratio[box]).reshape(2, -1).sum(axis=0)
        if not system.factorize(weights, added):
            break
        slacks, prices = direction(np.zeros_like(slack))[2:]
        primal, dual = longest(slacks, prices)
        centering = ((slack + primal * slacks) @ (price + dual * prices) / gap) ** 3
        step, change, slacks, prices = direction(centering * gap / len(slack) - slacks * prices)
        primal, dual = longest(slacks, prices)
        x, errors, slack, price = (
            x + primal * step,
            errors + primal * change,
            slack + primal * slacks,
            price + dual * prices,
        )
    return x
