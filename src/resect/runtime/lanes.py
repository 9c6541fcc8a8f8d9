"""Sixteen float32 or int32 numbers as one value, for the kernels whose loops LLVM does not vectorise by itself.

Operators work lane by lane, and take a plain number on the right or left. A comparison gives a mask.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from resect.runtime.vectors import (
    INT32,
    at,
    call_on_vectors,
    data_pointer,
    load_vector,
    primitive,
    shuffle,
    splat,
    store_vector,
)

WIDTH = 16


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


FLOATS, INTEGERS, MASK = Lanes(types.float32), Lanes(types.int32), Lanes(types.boolean)
_VECTORS = {
    lanes: ir.VectorType(element, WIDTH)
    for lanes, element in ((FLOATS, ir.FloatType()), (INTEGERS, INT32), (MASK, ir.IntType(1)))
}
register_model(Lanes)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _VECTORS[lanes]))


def _as_lanes(context: Any, builder: Any, lanes: Lanes, value_type: Any, value: Any) -> Any:
    if isinstance(value_type, Lanes):
        return value
    return splat(builder, context.cast(builder, value, value_type, lanes.element), WIDTH)


def _define(function: Any, on_floats: Callable[..., Any], on_integers: Callable[..., Any], mask: bool = False) -> None:
    def result_type(a: Any, b: Any) -> Lanes | None:
        lanes = a if isinstance(a, Lanes) else b
        fitting = isinstance(lanes, Lanes) and all(x == lanes or isinstance(x, types.Number) for x in (a, b))
        return (MASK if mask else lanes) if fitting else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = next(given for given in signature.args if isinstance(given, Lanes))
        operands = [_as_lanes(context, builder, lanes, *pair) for pair in zip(signature.args, args, strict=True)]
        return (on_floats if lanes == FLOATS else on_integers)(builder, *operands)

    type_callable(function)(lambda _: result_type)
    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *pair)(generate)


_Builder = ir.IRBuilder
for _name, _pair in {
    "add": (_Builder.fadd, _Builder.add),
    "sub": (_Builder.fsub, _Builder.sub),
    "mul": (_Builder.fmul, _Builder.mul),
    "truediv": (_Builder.fdiv, _Builder.sdiv),
    "and": (_Builder.and_, _Builder.and_),
    "or": (_Builder.or_, _Builder.or_),
    "lshift": (_Builder.shl, _Builder.shl),
    "rshift": (_Builder.ashr, _Builder.ashr),
}.items():
    _define(getattr(operator, f"__{_name}__"), *_pair)
    _define(getattr(operator, f"__i{_name}__"), *_pair)
for _function, _symbol in ((operator.lt, "<"), (operator.gt, ">"), (operator.le, "<="), (operator.ge, ">=")):
    _define(
        _function,
        lambda builder, a, b, symbol=_symbol: builder.fcmp_ordered(symbol, a, b),
        lambda builder, a, b, symbol=_symbol: builder.icmp_signed(symbol, a, b),
        mask=True,
    )


def larger(a: Any, b: Any) -> Any:
    """The maximum of each lane. For kernels only, as is everything here."""


def smaller(a: Any, b: Any) -> Any:
    """The minimum of each lane."""


for _function, _symbol in ((larger, ">"), (smaller, "<")):
    _define(
        _function,
        lambda builder, a, b, symbol=_symbol: builder.select(builder.fcmp_ordered(symbol, a, b), a, b),
        lambda builder, a, b, symbol=_symbol: builder.select(builder.icmp_signed(symbol, a, b), a, b),
    )


def _unary(result: Any, emit: Callable[[Any, Any], Any]) -> Any:
    return primitive(lambda _, x: (result(x), lambda context, builder, signature, args: emit(builder, args[0])))


root = _unary(FLOATS, lambda builder, x: call_on_vectors(builder, "sqrt", x))
magnitude = _unary(FLOATS, lambda builder, x: call_on_vectors(builder, "fabs", x))
truncated = _unary(INTEGERS, lambda builder, x: builder.fptosi(x, _VECTORS[INTEGERS]))
as_floats = _unary(FLOATS, lambda builder, x: builder.sitofp(x, _VECTORS[FLOATS]))
mask_bits = _unary(types.int64, lambda builder, x: builder.zext(builder.bitcast(x, ir.IntType(WIDTH)), ir.IntType(64)))
"""A mask as an integer, with lane k in bit k."""


@primitive
def filled(_: Any, value: Any) -> Any:
    """A number in every lane."""
    lanes = FLOATS if isinstance(value, types.Float) else INTEGERS
    return lanes(value), lambda context, builder, _, args: _as_lanes(context, builder, lanes, value, args[0])


@primitive
def choose(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return if_true(mask, if_true, if_true), lambda context, builder, _, args: builder.select(*args)


@primitive
def load(_: Any, array: Any, offset: Any) -> Any:
    """The elements of a packed array from a flat offset on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return load_vector(builder, at(builder, data_pointer(context, builder, array, args[0]), args[1]), WIDTH)

    return Lanes(array.dtype)(array, types.int64), generate


@primitive
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        store_vector(builder, at(builder, data_pointer(context, builder, array, args[0]), args[1]), args[2])
        return context.get_dummy_value()

    return types.void(array, types.int64, Lanes(array.dtype)), generate


@primitive
def gather_neighbors(_: Any, array: Any, offsets: Any) -> Any:
    """The float32 elements at flat offsets, and those that follow them. Each pair is one load."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base, pair_type = data_pointer(context, builder, array, args[0]), ir.IntType(64)
        pairs = ir.VectorType(pair_type, WIDTH)(ir.Undefined)
        for lane in map(INT32, range(WIDTH)):
            address = builder.bitcast(at(builder, base, builder.extract_element(args[1], lane)), pair_type.as_pointer())
            pairs = builder.insert_element(pairs, builder.load(address, align=4), lane)
        floats = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * WIDTH))
        return cgutils.pack_array(builder, [shuffle(builder, floats, range(side, 2 * WIDTH, 2)) for side in (0, 1)])

    return types.UniTuple(FLOATS, 2)(array, INTEGERS), generate


@primitive
def dot_halves(_: Any, a: Any, b: Any) -> Any:
    """Each int32 lane read as two int16: a₀b₀ + a₁b₁. Spelt so that LLVM finds x86's single instruction for it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves, wide = ir.VectorType(ir.IntType(16), 2 * WIDTH), ir.VectorType(INT32, 2 * WIDTH)
        products = builder.mul(*(builder.sext(builder.bitcast(arg, halves), wide) for arg in args))
        return builder.add(*(shuffle(builder, products, range(side, 2 * WIDTH, 2)) for side in (0, 1)))

    return INTEGERS(INTEGERS, INTEGERS), generate
