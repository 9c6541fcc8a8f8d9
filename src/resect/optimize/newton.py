"""A row's exact second derivatives, for Newton's method."""

from collections.abc import Callable
from functools import cache
from typing import Any

from resect.optimize.losses import robust_weight
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.vectors import set_zero, stack
from resect.symbolic.function import Traced
from resect.symbolic.program import GROUP, group_routine
from resect.symbolic.scalar import ZERO, Scalar, total


def _padded_derivatives(function: Traced[..., Any], squared: bool, *arguments: tuple[int, int]) -> list[Scalar]:
    """Rows as wide as all padded arguments: the Hessian, the gradient, and then the squared norm of the outputs."""
    squares = total(output * output for output in function.outputs)
    gradient, hessian = function.hessian(
        squares / 2 if squared else function.outputs[0], tuple(k for k, _ in arguments)
    )
    kinds, places, first = list(function.kinds.values()), [], 0
    for k, width in arguments:
        places += [*range(first, first + kinds[k].freedom), *[-1] * (width - kinds[k].freedom)]
        first += kinds[k].freedom
    rows = [*([*hessian, [ZERO] * first][place] for place in places), gradient]
    return [*([*row, ZERO][place] for row in rows for place in places), squares]


@inline
def _add_block(target: Array, weight: float, source: Array, first: int, width: int) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] += weight * source[first + i * width + j]


@cache
def newton_kernel(
    function: Traced[..., Any], eliminated: int, inner: int, kept: tuple[int, ...], size: int, squared: bool
) -> Callable[..., None]:
    """As `linearize_kernel`, for half the squared residual, or else for a function that returns its cost."""
    count, eliminates = len(kept), eliminated >= 0
    layout = [(argument, size) for argument in kept] + [(eliminated, inner)] * eliminates
    evaluate = group_routine(function.recipe(_padded_derivatives, squared, *layout))
    width, pairs_at, inner_at = count * size + inner * eliminates, count * (1 + eliminates), count * size
    length = width * (width + 1) + 1

    @kernel
    def linearize_exactly(
        start: int, stop: int, tables: tuple[Array, ...], index: Array, slots: Array, loss: tuple[int, float],
        hessian: Array, gradient: Array, inner_hessian: Array, inner_gradient: Array, coupling: Array,
        cleared: int, last_link: int, whiteners: Array,
    ) -> None:  # fmt: skip
        group = stack((GROUP, length))
        for link in range(cleared, last_link):
            set_zero(coupling[link], inner * size)
        for row in range(start, stop):
            if (row - start) % GROUP == 0:
                evaluate(tables, index, row, stop, group)
            out = group[(row - start) % GROUP]
            weight = robust_weight(loss, out[length - 1])
            for a in range(count):
                _add_block(gradient[slots[row, a] : slots[row, a] + 1], weight, out, width * width + a * size, 0)
                for b in range(count):
                    if a == b or slots[row, a] >= slots[row, b]:
                        high, low = max(a, b), min(a, b)
                        block = slots[row, a if a == b else pairs_at + high * (high - 1) // 2 + low]
                        _add_block(hessian[block], weight, out, (a * width + b) * size, width)
                if eliminates:
                    _add_block(coupling[slots[row, count + a]], weight, out, inner_at * width + a * size, width)
            if eliminates:
                block = index[row, eliminated]
                _add_block(inner_gradient[block : block + 1], weight, out, width * width + inner_at, 0)
                _add_block(inner_hessian[block], weight, out, inner_at * width + inner_at, width)

    return linearize_exactly
