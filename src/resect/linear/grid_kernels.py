"""Kernels for a symmetric matrix stored as bands: bands[k, i] = A[i, i − offsets[k]], with the diagonal first.

Inner loops run over slices from zero, which is the form that Numba vectorises.
"""

from typing import Any

from llvmlite import ir
from numba import types

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.vectors import primitive

_BLOCK = 1024  # nodes whose sums stay in the first-level cache
_DEPENDENT = 1e-11  # a pivot this small beside its diagonal entry is rounding


@primitive
def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c in that order, so that a recurrence through b waits for one instruction."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [args[0].type], shape), args)

    shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
    return types.float64(types.float64, types.float64, types.float64), generate


@inline
def _add_products(target: Array, scale: float, first: Array, second: Array) -> None:
    for i in range(len(target)):
        target[i] += scale * first[i] * second[i]


@inline
def add_scaled(target: Array, scale: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += scale * source[i]


@inline
def set_scaled(target: Array, scale: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] = scale * source[i]


@kernel
def multiply_bands(
    start: int, stop: int, bands: Array, offsets: Array, count: int, x: Array, sign: float, base: Array, out: Array
) -> None:
    """out = A x if sign is 1, and base − A x if it is −1."""
    for first in range(start, stop, _BLOCK):
        last = min(first + _BLOCK, stop)
        set_scaled(out[first:last], 0.5 - 0.5 * sign, base[first:last])
        for k in range(len(offsets)):
            offset = offsets[k]
            low, high = max(first, offset), max(min(last, count - offset), 0)
            _add_products(out[low:last], sign, bands[k][low:], x[low - offset :])
            if k:
                _add_products(out[first:high], sign, bands[k][first + offset :], x[first + offset :])


@kernel
def mark_offsets(start: int, stop: int, starts: Array, columns: Array, values: Array, used: Array) -> None:
    for row in range(start, stop):
        for at in range(starts[row], starts[row + 1]):
            offset = abs(row - columns[at])
            if not used[offset] and values[at] != 0:
                used[offset] = True


@kernel
def split_rows(
    start: int, stop: int, starts: Array, columns: Array, values: Array, band_of: Array, lower: Array, upper: Array
) -> None:
    """Compressed rows into the bands of their lower triangle, and those of their upper triangle's transpose."""
    for row in range(start, stop):
        for at in range(starts[row], starts[row + 1]):
            column = columns[at]
            if values[at] != 0 and column <= row:
                lower[band_of[row - column], row] += values[at]
            elif values[at] != 0:
                upper[band_of[column - row] - 1, column] += values[at]


@kernel
def factorize_bands(work: Array, diagonal: Array, offsets: Array, targets: Array, factor: Array) -> bool:
    """Incomplete L D Lᵀ, with D⁻¹ in the place of L's diagonal. False if the matrix is not positive semidefinite.

    `work` is a copy of the bands, longer by the largest offset. targets[a, b] is the band of the fill between the
    later neighbours a and b, or −1. Fill that has no band is added, as a magnitude, to both its diagonal entries
    (Ajiz and Jennings 1984). So L D Lᵀ ≥ A: the factorisation cannot break down, and as a smoother it converges.
    """
    for node in range(len(diagonal)):
        pivot = work[0, node]
        if not pivot > _DEPENDENT * diagonal[node]:
            if not pivot >= -1e-3 * diagonal[node]:
                return False
            continue
        inverse = 1 / pivot
        factor[0, node] = inverse
        for a in range(1, len(offsets)):
            row = node + offsets[a]
            entry = work[a, row]
            ratio = entry * inverse
            factor[a, row] = ratio
            loss = ratio * entry
            for b in range(1, a):
                column = node + offsets[b]
                fill = ratio * work[b, column]
                if targets[a, b] > 0:
                    work[targets[a, b], row] -= fill
                else:
                    loss -= abs(fill)
                    work[0, column] += abs(fill)
            work[0, row] -= loss
    return True


@kernel
def substitute(factor: Array, offsets: Array, near: int, width: int, count: int, source: Array, x: Array) -> None:
    """x = (L D Lᵀ)⁻¹ source. Bands 1 to `near` lie along a grid row; the others reach finished rows, as vectors."""
    far = 1.0 if near == 2 else 0.0
    for first in range(0, count, width):
        last = first + width
        row, next_to, beyond = x[first:last], factor[1][first:], factor[near][first:]
        set_scaled(row, 1.0, source[first:])
        for k in range(near + 1, len(offsets)):
            low = max(first, offsets[k])
            _add_products(x[low:last], -1.0, factor[k][low:], x[low - offsets[k] :])
        one = two = 0.0
        for i in range(width):
            one, two = _fused(-next_to[i], one, row[i] - far * beyond[i] * two), one
            row[i] = one
    for first in range(count - width, -1, -width):
        last = first + width
        row, next_to, beyond, inverse = (
            x[first:last],
            factor[1][first + 1 :],
            factor[near][first + 2 :],
            factor[0][first:],
        )
        for i in range(width):
            row[i] *= inverse[i]
        for k in range(near + 1, len(offsets)):
            high = max(min(last, count - offsets[k]), 0)
            _add_products(x[first:high], -1.0, factor[k][first + offsets[k] :], x[first + offsets[k] :])
        one = two = 0.0
        for i in range(width - 1, -1, -1):
            one, two = _fused(-next_to[i], one, row[i] - far * beyond[i] * two), one
            row[i] = one
