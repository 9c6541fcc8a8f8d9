"""A traced graph as a straight-line program, which NumPy interprets or LLVM compiles into a kernel."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from resect.runtime.arrays import Array
from resect.runtime.fingerprint import digest
from resect.runtime.vectors import INT32, INT64, at, call_on_vectors, data_pointer, primitive, store_vector
from resect.symbolic.scalar import OPERATIONS, Scalar, in_evaluation_order

GROUP = 8
"""Rows that a group routine evaluates at once, one in each lane of a vector."""
_DOUBLE = ir.DoubleType()


def _instruction(builder: Any, op: str, *args: Any) -> Any:
    """An operation of scalar.OPERATIONS, on vectors."""
    if op in ("add", "sub", "mul", "div", "neg"):
        return getattr(builder, f"f{op}")(*args)
    if op in ("less", "equal"):
        return builder.uitofp(builder.fcmp_ordered("<" if op == "less" else "==", *args), args[0].type)
    if op == "where":
        return builder.select(builder.fcmp_ordered("!=", args[0], args[0].type(None)), *args[1:])
    return call_on_vectors(builder, op, *args)


def _read_column(tables: Sequence[Array], argument: int, component: Any) -> Array:
    table = tables[argument]
    return table[:, component] if isinstance(component, int) else table[0, np.asarray(component, int)]


class Program:
    """The steps that compute some outputs, each common subexpression once."""

    def __init__(self, outputs: Sequence[Scalar]) -> None:
        numbering: dict[tuple[str, Any], int] = {}
        step_of: dict[Scalar, int] = {}
        for node in in_evaluation_order(outputs):
            operands = [step_of[arg] for arg in node.args]
            if node.op in ("add", "mul"):
                operands.sort()
            step_of[node] = numbering.setdefault((node.op, tuple(operands) or node.value), len(numbering))
        self.steps = list(numbering)
        self.outputs = [step_of[output] for output in outputs]

    @cached_property
    def key(self) -> str:
        return digest(repr((self.steps, self.outputs)))

    def run(self, read: Callable[[int, Any], Any], constant: Callable[[float], Any], operate: Any) -> list[Any]:
        """The outputs, given the meaning of an input (argument, component), a constant and each operation."""
        results: list[Any] = []
        for op, detail in self.steps:
            if op == "input":
                results.append(read(*detail))
            elif op == "lookup":
                results.append(read(self.steps[detail[0]][1][0], results[detail[1]]))
            elif op == "frozen":
                results.append(results[detail[0]])
            elif op == "constant":
                results.append(constant(detail))
            else:
                results.append(operate(op, *[results[step] for step in detail]))
        return [results[step] for step in self.outputs]

    def interpret(self, tables: Sequence[Array], out: Array) -> None:
        """Fill out (rows, outputs) from a table (rows or 1, components) for each argument, compiling nothing."""
        for start in range(0, len(out), 4096):  # every step's result is kept, so bound their size
            piece = [table if len(table) == 1 else table[start : start + 4096] for table in tables]
            with np.errstate(all="ignore"):  # branches that are not taken are evaluated too
                columns = self.run(partial(_read_column, piece), float, lambda op, *operands: OPERATIONS[op](*operands))
            for k, column in enumerate(columns):
                out[start : start + 4096, k] = column


class Recipe:
    """A program that is built only if it has to be compiled. `key` must determine it."""

    def __init__(self, key: str, build: Callable[[], Program]) -> None:
        self.key, self.build = key, build

    @classmethod
    def of(cls, program: Program) -> "Recipe":
        return cls(program.key, lambda: program)

    def __repr__(self) -> str:
        return self.key  # what the kernel cache sees


def _emit(
    context: Any, builder: Any, recipe: Recipe, table_types: Any, tables: Any, rows: list[list[Any]]
) -> list[Any]:
    """The outputs as vectors. Lane l reads argument k from row rows[l][k] of table k."""
    vector, pointers = ir.VectorType(_DOUBLE, len(rows)), []
    for k, table_type in enumerate(table_types):
        table = context.make_array(table_type)(context, builder, builder.extract_value(tables, k))
        width = builder.extract_value(table.shape, 1)
        pointers.append([at(builder, table.data, builder.mul(lane[k], width)) for lane in rows])

    def read(argument: int, component: Any) -> Any:
        value = vector(ir.Undefined)
        for lane, pointer in enumerate(pointers[argument]):
            offset = (
                component
                if isinstance(component, int)
                else builder.fptosi(builder.extract_element(component, INT32(lane)), INT64)
            )
            value = builder.insert_element(value, builder.load(at(builder, pointer, offset)), INT32(lane))
        return value

    return recipe.build().run(read, lambda number: vector([number] * len(rows)), partial(_instruction, builder))


def _store_by_lane(builder: Any, results: list[Any], targets: list[Any]) -> None:
    """Write lane l of every result to consecutive places from targets[l] on."""
    lanes = len(targets)
    for first in range(0, len(results), lanes):
        tile = results[first : first + lanes]
        if len(tile) < lanes:
            for (k, result), lane in itertools.product(enumerate(tile), range(lanes)):
                builder.store(builder.extract_element(result, INT32(lane)), at(builder, targets[lane], first + k))
            continue
        for bit in (1 << power for power in range(lanes.bit_length() - 1)):  # a transposition, by swapping blocks
            picks = [[lane & ~bit | side | (lanes if lane & bit else 0) for lane in range(lanes)] for side in (0, bit)]
            masks = [ir.VectorType(INT32, lanes)(pick) for pick in picks]
            tile = [builder.shuffle_vector(tile[k & ~bit], tile[k | bit], masks[bool(k & bit)]) for k in range(lanes)]
        for target, row in zip(targets, tile, strict=True):
            store_vector(builder, at(builder, target, first), row)


def routine(recipe: Recipe) -> Any:
    """`routine(tables, rows, out)` for kernels, which writes the program's outputs to the packed array `out`.

    Argument k is row `rows[k]` of `tables[k]`, a C-ordered float64 table. `rows` is a tuple or an int32 array.
    One table in place of the tuple serves all arguments.
    """

    @primitive
    def evaluate(_: Any, tables: Any, rows: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            table_types, values = tables, args[0]
            if isinstance(tables, types.Array):
                count = 1 + max(detail[0] for op, detail in recipe.build().steps if op == "input")
                table_types = types.UniTuple(tables, count)
                values = context.make_tuple(builder, table_types, [values] * count)
            if isinstance(rows, types.Array):
                numbers = [
                    _index(builder, data_pointer(context, builder, rows, args[1]), k) for k in range(len(table_types))
                ]
            else:
                numbers = [
                    context.cast(builder, builder.extract_value(args[1], k), row, types.int64)
                    for k, row in enumerate(rows)
                ]
            results = _emit(context, builder, recipe, table_types, values, [numbers])
            _store_by_lane(builder, results, [data_pointer(context, builder, out, args[2])])
            return context.get_dummy_value()

        return types.void(tables, rows, out), generate

    return evaluate


def group_routine(recipe: Recipe) -> Any:
    """`routine(tables, index, first, stop, out)`: as `routine`, for index[first], index[first + 1] and so on.

    It fills all GROUP rows of `out`, repeating index[stop − 1] if need be. `index` is int32, (rows, arguments); or
    (rows,) for the last argument, while the others have one row.
    """

    @primitive
    def evaluate(_: Any, tables: Any, index: Any, first: Any, stop: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            indexed, rows = len(tables) if index.ndim == 2 else 1, []
            numbers, last = data_pointer(context, builder, index, args[1]), builder.sub(args[3], INT64(1))
            for lane in range(GROUP):
                row = builder.add(args[2], INT64(lane))
                row = builder.select(builder.icmp_signed("<", row, last), row, last)
                own = at(builder, numbers, builder.mul(row, INT64(indexed)))
                rows.append([INT64(0)] * (len(tables) - indexed) + [_index(builder, own, k) for k in range(indexed)])
            target = context.make_array(out)(context, builder, args[4])
            width = builder.extract_value(target.shape, 1)
            targets = [at(builder, target.data, builder.mul(width, INT64(lane))) for lane in range(GROUP)]
            _store_by_lane(builder, _emit(context, builder, recipe, tables, args[0], rows), targets)
            return context.get_dummy_value()

        return types.void(tables, index, types.int64, types.int64, out), generate

    return evaluate


def _index(builder: Any, numbers: Any, k: int) -> Any:
    return builder.sext(builder.load(at(builder, numbers, k)), INT64)
