"""Kernels that are compiled for each residual: its cost, and its terms of the normal equations."""

from collections.abc import Callable
from functools import cache
from typing import Any

from resect.optimize.losses import robust_weight, squared_norm, summed_loss
from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel
from resect.runtime.vectors import add_product, set_product, set_zero, stack
from resect.symbolic.function import Kind, Traced
from resect.symbolic.program import GROUP, Recipe, group_routine, routine
from resect.symbolic.scalar import ZERO, Scalar


@cache
def cost_kernel(function: Traced[..., Any]) -> Callable[..., float]:
    evaluate, height = group_routine(function.recipe()), len(function.outputs)

    @kernel
    def cost(start: int, stop: int, tables: tuple[Array, ...], index: Array, loss: tuple[int, float]) -> float:
        group, total = stack((GROUP, height)), 0.0
        for first in range(start, stop, GROUP):
            evaluate(tables, index, first, stop, group)
            total += summed_loss(loss, group, min(GROUP, stop - first), height)
        return total / 2

    return cost


def _jacobians_and_residual(function: Traced[..., Any], *arguments: tuple[int, int]) -> list[Scalar]:
    numbers: list[Scalar] = []
    for argument, width in arguments:
        for row in function.jacobian(argument):
            numbers += row + [ZERO] * (width - len(row))
    numbers += function.outputs
    return numbers + [ZERO] * (-len(numbers) % GROUP)


def linearization(function: Traced[..., Any], *arguments: tuple[int, int]) -> tuple[Any, int, int]:
    """A group routine whose rows hold the Jacobian for each (argument, padded width), and then the residual.

    Also returns where in a row the residual starts, and the row's length.
    """
    height = len(function.outputs)
    residual_at = height * sum(width for _, width in arguments)
    length = -(-(residual_at + height) // GROUP) * GROUP
    return group_routine(function.recipe(_jacobians_and_residual, *arguments)), residual_at, length


@cache
def linearize_kernel(
    function: Traced[..., Any], eliminated: int, inner: int, kept: tuple[int, ...], size: int, whitens: bool
) -> Callable[..., None]:
    """For a residual whose argument `eliminated` (−1: none) has `inner` freedoms, and `kept` ones fit `size`.

    A row's `slots` are its kept variables, then its links, then the block for each pair of its kept arguments.
    If it `whitens`, the Jacobian by each eliminated variable is multiplied by its matrix in `whiteners`.
    """
    height, count, eliminates = len(function.outputs), len(kept), eliminated >= 0
    layout = [(argument, size) for argument in kept] + [(eliminated, inner)] * eliminates
    evaluate, residual_at, length = linearization(function, *layout)
    stride, pairs_at, link_size = height * size, count * (1 + eliminates), inner * size
    whitened_size = height * inner

    @kernel
    def linearize(
        start: int, stop: int, tables: tuple[Array, ...], index: Array, slots: Array, loss: tuple[int, float],
        hessian: Array, gradient: Array, inner_hessian: Array, inner_gradient: Array, coupling: Array,
        cleared: int, last_link: int, whiteners: Array,
    ) -> None:  # fmt: skip
        # The couplings are the largest array, so they are zeroed on the way, while in cache: links `cleared` on.
        group, whitened = stack((GROUP, length)), stack(whitened_size)
        for row in range(start, stop):
            if (row - start) % GROUP == 0:
                evaluate(tables, index, row, stop, group)
            out = group[(row - start) % GROUP]
            residual, inner_jacobian = out[residual_at:], out[count * stride :]
            if whitens:
                for i in range(height):
                    matrix = whiteners[index[row, eliminated]]
                    set_product(whitened[i * inner :], 1.0, inner_jacobian[i * inner :], matrix, inner, 1, inner)
                inner_jacobian = whitened
            weight = robust_weight(loss, squared_norm(residual, height))
            for a in range(count):
                jacobian = out[a * stride :]
                add_product(gradient[slots[row, a]], weight, residual, jacobian, height, 1, size)
                for b in range(count):
                    if a == b or slots[row, a] >= slots[row, b]:
                        high, low = max(a, b), min(a, b)
                        block = slots[row, a if a == b else pairs_at + high * (high - 1) // 2 + low]
                        add_product(hessian[block], weight, jacobian, out[b * stride :], height, size, size)
                if eliminates:
                    link = slots[row, count + a]
                    while cleared <= link:
                        set_zero(coupling[cleared], link_size)
                        cleared += 1
                    add_product(coupling[link], weight, inner_jacobian, jacobian, height, inner, size)
            if eliminates:
                block = index[row, eliminated]
                add_product(inner_gradient[block], weight, residual, inner_jacobian, height, 1, inner)
                add_product(inner_hessian[block], weight, inner_jacobian, inner_jacobian, height, inner, inner)
        for link in range(cleared, last_link):
            set_zero(coupling[link], link_size)

    return linearize


@cache
def retract_kernel(kind: Kind) -> Callable[..., None]:
    retract = routine(Recipe.of(kind.retraction()))

    @kernel
    def move(values: Array, steps: Array, out: Array) -> None:
        for row in range(len(values)):
            retract((values, steps), (row, row), out[row])

    return move
