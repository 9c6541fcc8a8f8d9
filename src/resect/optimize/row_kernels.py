"""Kernels that are compiled for each residual: its cost, and its terms of the normal equations."""

from collections.abc import Callable
from functools import cache
from typing import Any

from resect.optimize.losses import robust_weight, robustified
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.vectors import add_product, set_zero, stack
from resect.symbolic.function import Traced
from resect.symbolic.scalar import ZERO, Scalar


@inline
def squared_norm(values: Array, count: int) -> float:
    squared = 0.0
    for k in range(count):
        squared += values[k] * values[k]
    return squared


@cache
def cost_kernel(function: Traced[..., Any]) -> Callable[..., float]:
    evaluate, height = function.routine(), len(function.outputs)

    @kernel
    def cost(start: int, stop: int, tables: tuple[Array, ...], index: Array, loss: tuple[int, float]) -> float:
        out, total = stack(height), 0.0
        for row in range(start, stop):
            evaluate(tables, index[row], out)
            total += robustified(loss, squared_norm(out, height))
        return total / 2

    return cost


def residual_and_jacobians(function: Traced[..., Any], *arguments: tuple[int, int]) -> list[Scalar]:
    """The residual, then for each (argument, width) its Jacobian by rows, padded with zeros to that width."""
    numbers = list(function.outputs)
    for argument, width in arguments:
        for row in function.jacobian(argument):
            numbers += row + [ZERO] * (width - len(row))
    return numbers


@cache
def linearize_kernel(
    function: Traced[..., Any], eliminated: int, inner: int, kept: tuple[int, ...], size: int
) -> Callable[..., None]:
    """For a residual whose argument `eliminated` (−1: none) has `inner` freedoms, and `kept` ones fit `size`.

    A row's `slots` are its kept variables, then its links, then the block for each pair of its kept arguments.
    """
    layout = [(argument, size) for argument in kept] + [(eliminated, inner)] * (eliminated >= 0)
    evaluate = function.routine(residual_and_jacobians, *layout)
    height, count = len(function.outputs), len(kept)
    stride, eliminates = height * size, eliminated >= 0
    inner_at, pairs_at = height + count * stride, count * (1 + eliminates)
    length, link_size = inner_at + height * inner, inner * size

    @kernel
    def linearize(
        start: int, stop: int, tables: tuple[Array, ...], index: Array, slots: Array, loss: tuple[int, float],
        hessian: Array, gradient: Array, inner_hessian: Array, inner_gradient: Array, coupling: Array,
        cleared: int, last_link: int,
    ) -> None:  # fmt: skip
        # The couplings are the largest array, so they are zeroed on the way, while in cache: links `cleared` on.
        out = stack(length)
        for row in range(start, stop):
            evaluate(tables, index[row], out)
            weight = robust_weight(loss, squared_norm(out, height))
            for a in range(count):
                jacobian = out[height + a * stride :]
                add_product(gradient[slots[row, a]], weight, out, jacobian, height, 1, size)
                for b in range(count):
                    if a == b or slots[row, a] >= slots[row, b]:
                        high, low = max(a, b), min(a, b)
                        block = slots[row, a if a == b else pairs_at + high * (high - 1) // 2 + low]
                        add_product(hessian[block], weight, jacobian, out[height + b * stride :], height, size, size)
                if eliminates:
                    link = slots[row, count + a]
                    while cleared <= link:
                        set_zero(coupling[cleared], link_size)
                        cleared += 1
                    add_product(coupling[link], weight, out[inner_at:], jacobian, height, inner, size)
            if eliminates:
                block = index[row, eliminated]
                add_product(inner_gradient[block], weight, out, out[inner_at:], height, 1, inner)
                add_product(inner_hessian[block], weight, out[inner_at:], out[inner_at:], height, inner, inner)
        for link in range(cleared, last_link):
            set_zero(coupling[link], link_size)

    return linearize
