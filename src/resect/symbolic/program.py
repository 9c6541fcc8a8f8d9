"""A traced graph as a straight-line program, which NumPy interprets or LLVM compiles into a kernel."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from resect.runtime.arrays import Array
from resect.runtime.fingerprint import digest
from resect.runtime.vectors import INT64, at, data_pointer, primitive
from resect.symbolic.scalar import OPERATIONS, Scalar, in_evaluation_order

_DOUBLE = ir.DoubleType()


def _call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *args: Any) -> Any:
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_DOUBLE, [_DOUBLE] * len(args)), name)
        return builder.call(function, args)

    return emit


# Every operation of scalar.OPERATIONS, as LLVM instructions.
_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda builder, a, b: builder.fadd(a, b),
    "sub": lambda builder, a, b: builder.fsub(a, b),
    "mul": lambda builder, a, b: builder.fmul(a, b),
    "div": lambda builder, a, b: builder.fdiv(a, b),
    "neg": lambda builder, a: builder.fneg(a),
    **{name: _call(f"llvm.{name}.f64") for name in ("sqrt", "exp", "log", "sin", "cos")},
    "atan2": _call("atan2"),
    "less": lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _DOUBLE),
    "equal": lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("==", a, b), _DOUBLE),
    "where": lambda builder, condition, a, b: builder.select(builder.fcmp_ordered("!=", condition, _DOUBLE(0)), a, b),
}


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

    def run(self, read: Callable[[int, int], Any], constant: Callable[[float], Any], operate: Any) -> list[Any]:
        """The outputs, given the meaning of an input (argument, component), a constant and each operation."""
        results: list[Any] = []
        for op, detail in self.steps:
            if op == "input":
                results.append(read(*detail))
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
                columns = self.run(lambda a, c, piece=piece: piece[a][:, c], float, lambda op, *x: OPERATIONS[op](*x))  # type: ignore[misc]
            for k, column in enumerate(columns):
                out[start : start + 4096, k] = column


class Recipe:
    """A program that is built only if it has to be compiled. `key` must determine it."""

    def __init__(self, key: str, build: Callable[[], Program]) -> None:
        self.key, self.build = key, build

    def __repr__(self) -> str:
        return self.key  # what the kernel cache sees


def routine(recipe: Recipe) -> Any:
    """`routine(tables, rows, out)` for kernels, which writes the program's outputs to the packed array `out`.

    Argument k is row `rows[k]` of `tables[k]`, a C-ordered float64 table. `rows` is a tuple or an integer array.
    """

    @primitive
    def evaluate(_: Any, tables: Any, rows: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointers = []
            for k, table_type in enumerate(tables):
                table = context.make_array(table_type)(context, builder, builder.extract_value(args[0], k))
                if isinstance(rows, types.Array):
                    row, row_type = builder.load(at(builder, data_pointer(context, builder, rows, args[1]), k)), rows.dtype
                else:
                    row, row_type = builder.extract_value(args[1], k), rows[k]
                row = context.cast(builder, row, row_type, types.int64)
                pointers.append(at(builder, table.data, builder.mul(row, builder.extract_value(table.shape, 1))))
            results = recipe.build().run(
                lambda argument, component: builder.load(at(builder, pointers[argument], component)),
                _DOUBLE,
                lambda op, *operands: _INSTRUCTIONS[op](builder, *operands),
            )
            target = data_pointer(context, builder, out, args[2])
            for k, result in enumerate(results):
                builder.store(result, at(builder, target, INT64(k)))
            return context.get_dummy_value()

        return types.void(tables, rows, out), generate

    return evaluate
