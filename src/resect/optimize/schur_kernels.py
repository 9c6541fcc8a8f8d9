"""Kernels that depend only on the block sizes: eliminating, and substituting back. See structure.py for the names."""

from collections.abc import Callable
from functools import cache

from resect.linear.small import invert
from resect.optimize.damping import SMALLEST_CURVATURE
from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel
from resect.runtime.vectors import add_product, add_times_vector, prefetch, set_product, set_zero, stack

_LOOK_AHEAD = 4  # links; a row visits eliminated variables in an order that the processor cannot guess


@cache
def invert_kernel(inner: int) -> Callable[..., bool]:
    @kernel
    def invert_blocks(start: int, stop: int, damping: float, hessian: Array, free: Array, inverses: Array) -> bool:
        """(V + λD)⁻¹, with zero rows and columns where a variable is held."""
        block, factor, definite = stack((inner, inner)), stack((inner, inner)), True
        for e in range(start, stop):
            for i in range(inner):
                for j in range(inner):
                    block[i, j] = hessian[e, i, j] * free[e, i] * free[e, j]
                block[i, i] += damping * max(block[i, i], SMALLEST_CURVATURE)
            definite &= invert(block, factor, inner)
            for i in range(inner):
                for j in range(inner):
                    inverses[e, i, j] = block[i, j] * free[e, i] * free[e, j]
        return definite

    return invert_blocks


@cache
def reduce_kernel(inner: int, size: int) -> Callable[..., None]:
    @kernel
    def reduce_rows(
        start: int, stop: int, links: tuple[Array, ...], direct_starts: Array, starts: Array, columns: Array,
        hessian: Array, coupling: Array, inverses: Array, inner_gradient: Array, free: Array, added: Array,
        fills: bool, slot: Array, blocks: Array, gradient: Array,
    ) -> None:  # fmt: skip
        """Rows of S = H + added − Wᵀ V⁻¹ W and of gk − Wᵀ V⁻¹ ge. A row has one writer, and stays in its cache.

        Unless it `fills`, S is left without its last term.
        """
        link_starts, link_kept, link_eliminated, kept_starts, kept_links = links
        solved, last = stack((inner, size)), len(kept_links) - 1
        for a in range(start, stop):
            for at in range(starts[a], starts[a + 1]):
                slot[columns[at]] = at
                set_zero(blocks[at], size * size)
            for at in range(kept_starts[a], kept_starts[a + 1]):
                ahead = kept_links[min(at + _LOOK_AHEAD, last)]
                for i in range(inner):
                    prefetch(coupling[ahead, i])
                    prefetch(coupling[link_starts[link_eliminated[ahead]], i])
                prefetch(inverses[link_eliminated[ahead]])
                link = kept_links[at]
                e = link_eliminated[link]
                set_product(solved, -1.0, inverses[e], coupling[link], inner, inner, size)
                add_product(gradient[a], 1.0, inner_gradient[e], solved, inner, 1, size)
                for other in range(link_starts[e], (link + 1) * fills):
                    add_product(blocks[slot[link_kept[other]]], 1.0, solved, coupling[other], inner, size, size)
            for at in range(starts[a], starts[a + 1]):
                rank = at - starts[a]
                direct = rank <= direct_starts[a + 1] - direct_starts[a]
                source = hessian[len(free) + direct_starts[a] + rank - 1 if direct and rank else a]
                block, other_free = blocks[at], free[columns[at]]
                for i in range(size):
                    for j in range(size):
                        block[i, j] = (block[i, j] + source[i, j] * direct) * free[a, i] * other_free[j]
            for i in range(size):
                blocks[starts[a], i, i] += added[a, i]
                gradient[a, i] *= free[a, i]

    return reduce_rows


@cache
def fill_product_kernel(inner: int, size: int) -> Callable[..., None]:
    @kernel
    def multiply_fill(
        start: int,
        stop: int,
        link_starts: Array,
        link_kept: Array,
        coupling: Array,
        inverses: Array,
        x: Array,
        y: Array,
    ) -> None:
        """y −= Wᵀ V⁻¹ W x."""
        linked, solved = stack(inner), stack(inner)
        for e in range(start, stop):
            set_zero(linked, inner)
            for link in range(link_starts[e], link_starts[e + 1]):
                add_times_vector(linked, 1.0, coupling[link], x[link_kept[link]], inner, size)
            set_product(solved, -1.0, linked, inverses[e], inner, 1, inner)
            for link in range(link_starts[e], link_starts[e + 1]):
                add_product(y[link_kept[link]], 1.0, solved, coupling[link], inner, 1, size)

    return multiply_fill


@cache
def back_substitute_kernel(inner: int, size: int) -> Callable[..., float]:
    @kernel
    def back_substitute(
        start: int, stop: int, damping: float, link_starts: Array, link_kept: Array, coupling: Array,
        hessian: Array, gradient: Array, inverses: Array, kept_step: Array, step: Array,
    ) -> float:  # fmt: skip
        """δe = −V⁻¹ (ge + W δk). Returns these variables' share of the predicted decrease."""
        rest, predicted = stack(inner), 0.0
        for e in range(start, stop):
            for i in range(inner):
                rest[i] = gradient[e, i]
            for link in range(link_starts[e], link_starts[e + 1]):
                add_times_vector(rest, 1.0, coupling[link], kept_step[link_kept[link]], inner, size)
            set_product(step[e], -1.0, rest, inverses[e], inner, 1, inner)
            for i in range(inner):
                predicted += step[e, i] * (
                    damping * max(hessian[e, i, i], SMALLEST_CURVATURE) * step[e, i] - gradient[e, i]
                )
        return predicted / 2

    return back_substitute


@cache
def covariance_kernel(inner: int, size: int) -> Callable[..., None]:
    @kernel
    def propagate(
        links: tuple[Array, ...],
        starts: Array,
        columns: Array,
        coupling: Array,
        inverse: Array,
        slot: Array,
        halves: Array,
    ) -> None:
        """Each eliminated variable's W S⁻¹ Wᵀ is its half plus that transposed."""
        link_starts, link_kept, link_eliminated, kept_starts, kept_links = links
        flipped, product = stack((size, inner)), stack((inner, size))
        for a in range(len(slot)):
            for at in range(starts[a], starts[a + 1]):
                slot[columns[at]] = at
            for link in kept_links[kept_starts[a] : kept_starts[a + 1]]:
                for i in range(inner):
                    for j in range(size):
                        flipped[j, i] = coupling[link, i, j]
                for other in range(link_starts[link_eliminated[link]], link + 1):
                    set_product(
                        product,
                        0.5 if other == link else 1.0,
                        flipped,
                        inverse[slot[link_kept[other]]],
                        size,
                        inner,
                        size,
                    )
                    for i in range(inner):
                        add_times_vector(
                            halves[link_eliminated[link], i], 1.0, coupling[other], product[i], inner, size
                        )

    return propagate
