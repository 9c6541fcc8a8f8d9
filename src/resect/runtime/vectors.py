"""What kernels need and Numba lacks: arrays on the stack, and small matrix products in vector registers.

Sizes are compile-time constants. LLVM splits a vector into whatever registers the processor has.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT32, INT64 = ir.IntType(32), ir.IntType(64)
_UNROLLED = 200  # multiply-adds; a larger product keeps its loop over rows


def primitive(definition: Callable[..., Any]) -> Any:
    """A kernel operation written as LLVM instructions. Integer constants reach it as literals."""
    return intrinsic(prefer_literal=True)(definition)


def literals(*sizes: Any) -> list[int] | None:
    if all(isinstance(size, types.IntegerLiteral) for size in sizes):
        return [size.literal_value for size in sizes]
    return None


def data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [INT64(offset) if isinstance(offset, int) else offset], inbounds=True)


def load_vector(builder: Any, pointer: Any, width: int) -> Any:
    return builder.load(builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, width).as_pointer()), align=1)


def store_vector(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(lanes))(lanes))


def splat(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, INT32(0))
    return shuffle(builder, single, [0] * width)


def call_on_vectors(builder: Any, name: str, *args: Any) -> Any:
    """An LLVM function whose arguments and result are vectors of one type."""
    vector = args[0].type
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * len(args)), name), args
    )


def _stack(shape: Any, element: Any) -> Any:
    sizes = literals(*(shape.types if isinstance(shape, types.BaseTuple) else [shape]))
    if sizes is None:
        return None
    array_type = types.Array(element, len(sizes), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = context.get_data_type(element)
        with builder.goto_entry_block():
            memory = builder.alloca(item, max(1, math.prod(sizes)))
            memory.align = 64
        array, width = context.make_array(array_type)(context, builder), context.get_abi_sizeof(item)
        strides = [INT64(width * math.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]
        extents = [INT64(size) for size in sizes]
        context.populate_array(array, data=memory, shape=extents, strides=strides, itemsize=INT64(width), meminfo=None)
        return array._getvalue()

    return array_type(shape), generate


stack = primitive(lambda _, shape: _stack(shape, types.float64))
"""`stack(shape)`: an uninitialised float64 array that lives until the function returns."""

float32_stack = primitive(lambda _, shape: _stack(shape, types.float32))
int32_stack = primitive(lambda _, shape: _stack(shape, types.int32))


def _pieces(columns: int) -> Iterator[tuple[int, int]]:
    """Cut a row into (first column, width), each width a power of two up to 8."""
    first = 0
    while first < columns:
        width = min(8, 1 << (columns - first).bit_length() - 1)
        yield first, width
        first += width


def _product(accumulate: bool) -> Any:
    @primitive
    def product(_: Any, target: Any, scale: Any, left: Any, right: Any, depth: Any, rows: Any, columns: Any) -> Any:
        sizes = literals(depth, rows, columns)
        if sizes is None:
            return None
        deep, high, wide = sizes

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            out, lhs, rhs = (data_pointer(context, builder, signature.args[k], args[k]) for k in (0, 2, 3))
            pieces = list(_pieces(wide))
            rights = [
                [load_vector(builder, at(builder, rhs, k * wide + first), width) for k in range(deep)]
                for first, width in pieces
            ]

            def emit_row(i: Any) -> None:
                lefts = [builder.load(at(builder, at(builder, lhs, i), k * high)) for k in range(deep)]
                for (first, width), vectors in zip(pieces, rights, strict=True):
                    row = at(builder, at(builder, out, builder.mul(i, INT64(wide))), first)
                    total = load_vector(builder, row, width) if accumulate else vectors[0].type(None)
                    for entry, vector in zip(lefts, vectors, strict=True):
                        scaled = builder.fmul(splat(builder, args[1], width), vector)
                        total = call_on_vectors(builder, "fmuladd", splat(builder, entry, width), scaled, total)
                    store_vector(builder, row, total)

            if high * deep * len(pieces) <= _UNROLLED:
                for i in range(high):
                    emit_row(INT64(i))
            else:
                with cgutils.for_range(builder, INT64(high)) as loop:
                    emit_row(loop.index)
            return context.get_dummy_value()

        return types.void(target, types.float64, left, right, depth, rows, columns), generate

    return product


add_product = _product(accumulate=True)
"""`add_product(target, scale, left, right, depth, rows, columns)`: target += scale · leftᵀ right.

Each array is read from its first element on as a packed float64 matrix: target (rows, columns), left (depth, rows)
and right (depth, columns). `target` may be `right`, but not `left`.
"""

set_product = _product(accumulate=False)
"""As `add_product`, with = for +=."""


@primitive
def add_times_vector(_: Any, target: Any, scale: Any, matrix: Any, vector: Any, rows: Any, columns: Any) -> Any:
    """target += scale · matrix vector, for packed arrays as in `add_product`."""
    sizes = literals(rows, columns)
    if sizes is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out, lhs, rhs = (data_pointer(context, builder, signature.args[k], args[k]) for k in (0, 2, 3))
        with cgutils.for_range(builder, INT64(sizes[0])) as loop:
            row, total = at(builder, lhs, builder.mul(loop.index, INT64(sizes[1]))), ir.DoubleType()(0)
            for first, width in _pieces(sizes[1]):
                terms = builder.fmul(*(load_vector(builder, at(builder, side, first), width) for side in (row, rhs)))
                while (half := terms.type.count // 2) > 0:
                    terms = builder.fadd(
                        shuffle(builder, terms, range(half)), shuffle(builder, terms, range(half, 2 * half))
                    )
                total = builder.fadd(total, builder.extract_element(terms, INT32(0)))
            entry = at(builder, out, loop.index)
            builder.store(builder.fadd(builder.load(entry), builder.fmul(args[1], total)), entry)
        return context.get_dummy_value()

    return types.void(target, types.float64, matrix, vector, rows, columns), generate


@primitive
def prefetch(_: Any, array: Any) -> Any:
    """Start loading the cache line of an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(data_pointer(context, builder, array, args[0]), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, INT32(0), INT32(3), INT32(1)])
        return context.get_dummy_value()

    return types.void(array), generate


@primitive
def set_zero(_: Any, array: Any, count: Any) -> Any:
    """Zero `count` elements of a packed array, from its first on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = INT64(context.get_abi_sizeof(context.get_data_type(array.dtype)))
        cgutils.memset(builder, data_pointer(context, builder, array, args[0]), builder.mul(args[1], width), 0)
        return context.get_dummy_value()

    return types.void(array, types.int64), generate
