"""A Python function over traced values, and what can be derived from it."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, update_wrapper
from typing import Annotated, Any, Generic, ParamSpec, Self, TypeVar, get_args, get_origin

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.fingerprint import digest, fingerprint
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_ranges
from resect.runtime.vectors import stack
from resect.symbolic.derivatives import jacobian, substitute
from resect.symbolic.program import GROUP, Program, Recipe, group_routine, routine
from resect.symbolic.scalar import ZERO, Scalar, scalar, total
from resect.symbolic.values import Value, Vector

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _inputs(argument: int, count: int) -> list[Scalar]:
    return [Scalar("input", value=(argument, component)) for component in range(count)]


def components_of(value: Any) -> tuple[Scalar, ...]:
    """The numbers of a traced value, of a plain number, or of a sequence of either."""
    if isinstance(value, Value):
        return value.components
    if isinstance(value, tuple | list):
        return tuple(component for item in value for component in components_of(item))
    return (scalar(value),)


@dataclass(frozen=True)
class Kind:
    """The type of a traced argument, and the shape of the array that stores one."""

    type: type[Value] | type[Scalar]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def freedom(self) -> int:
        return getattr(self.type, "FREEDOM", None) or self.size

    def symbol(self, argument: int) -> Any:
        inputs = _inputs(argument, self.size)
        return self.type.from_components(inputs, self.shape) if issubclass(self.type, Value) else inputs[0]

    def moved(self, value: Any, step: list[Scalar]) -> tuple[Scalar, ...]:
        return value.retract(Vector(*step)).components if isinstance(value, Value) else (value + step[0],)

    def tangent_basis(self, value: Any) -> list[list[Scalar]]:
        """[i][j] is the derivative of stored number i by degree of freedom j."""
        step = _inputs(-1, self.freedom)
        derivatives = [entry for row in jacobian(self.moved(value, step), step) for entry in row]
        flat = substitute(derivatives, dict.fromkeys(step, ZERO))
        return [flat[first : first + self.freedom] for first in range(0, len(flat), self.freedom)]

    def retraction(self) -> Program:
        """(value, step) to the moved value."""
        return _retraction(self)


@cache
def _retraction(kind: Kind) -> Program:
    return Program(kind.moved(kind.symbol(0), _inputs(1, kind.freedom)))


def kind_of(annotation: Any, shape: tuple[int, ...] | None = None) -> Kind:
    """The kind that an annotation names. A bare Vector or Matrix takes the given shape."""
    if get_origin(annotation) is Annotated:
        base, *sizes = get_args(annotation)
        return Kind(base, tuple(sizes))
    if annotation is Scalar:
        return Kind(Scalar, ())
    if isinstance(annotation, type) and issubclass(annotation, Value) and (known := annotation.SHAPE or shape):
        return Kind(annotation, known)
    raise InputError(f"{annotation} is not a traced type of known shape, such as Scalar, Vector3 or Pose3")


@dataclass(frozen=True)
class Rows:
    """An argument whose k-th value is table[index[k]], without making that copy."""

    table: Array
    index: Array

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, index=self.index[rows])


class Traced(Generic[Arguments, Result]):
    """A function of Scalars and Values. Other traced functions call it; `evaluate` runs it on arrays."""

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self.function, self.name = function, function.__name__
        update_wrapper(self, function)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.function(*args, **kwargs)

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        parameters = inspect.signature(self.function, eval_str=True).parameters
        return {name: kind_of(parameter.annotation) for name, parameter in parameters.items()}

    @cached_property
    def arguments(self) -> list[Any]:
        return [kind.symbol(argument) for argument, kind in enumerate(self.kinds.values())]

    @cached_property
    def result(self) -> Any:
        return self.function(*self.arguments)  # type: ignore[call-arg]

    @cached_property
    def outputs(self) -> tuple[Scalar, ...]:
        return components_of(self.result)

    @cached_property
    def program(self) -> Program:
        return Program(self.outputs)

    def jacobian(self, argument: int) -> list[list[Scalar]]:
        """[i][j] is the derivative of output i by the argument's j-th degree of freedom."""
        value = self.arguments[argument]
        basis = list(zip(*list(self.kinds.values())[argument].tangent_basis(value), strict=True))
        return [
            [total(a * b for a, b in zip(row, column, strict=True)) for column in basis]
            for row in jacobian(self.outputs, components_of(value))
        ]

    def recipe(self, derive: Callable[..., Sequence[Scalar]] | None = None, *options: Any) -> Recipe:
        """What to compile for the outputs, or else for the numbers `derive(self, *options)`."""
        if derive is None:
            return Recipe.of(self.program)
        # Tracing is quick and differentiating is not, so the key is made without any derivative.
        retractions = [kind.retraction().key for kind in self.kinds.values()]
        method = [fingerprint(part) for part in (derive, Traced.jacobian, Kind.tangent_basis)]
        return Recipe(
            digest(repr((self.program.key, retractions, method, options))), lambda: Program(derive(self, *options))
        )

    def routine(self) -> Any:
        """The function for kernels to call; see `program.routine`."""
        return routine(self.recipe())

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        evaluate, width = group_routine(self.recipe()), len(self.outputs)

        @kernel
        def evaluate_rows(start: int, stop: int, tables: tuple[Array, ...], index: Array, out: Array) -> None:
            group = stack((GROUP, width))
            for first in range(start, stop, GROUP):
                evaluate(tables, index, first, stop, group)
                for row in range(first, min(first + GROUP, stop)):
                    for k in range(width):
                        out[row, k] = group[row - first, k]

        return evaluate_rows

    def evaluate(self, *arguments: Any, compiled: bool = False) -> Array:
        """The function of each row. An argument is an array with a leading axis of rows, one value, or `Rows`.

        `compiled` pays a compilation once, to be many times faster on long arrays than NumPy is.
        """
        tables, indices, count = self.bind(arguments)
        out = np.empty((count, len(self.outputs)))
        if compiled:
            parallel_ranges(self._kernel, count, 20_000, tuple(tables), index_table(tables, indices, count), out)
        else:
            self.program.interpret([t if i is None else t[i] for t, i in zip(tables, indices, strict=True)], out)
        shape = self.result.shape if isinstance(self.result, Value) else () if isinstance(self.result, Scalar) else None
        return out if shape is None else out.reshape(count, *shape)

    def bind(self, arguments: Sequence[Any]) -> tuple[list[Array], list[Array | None], int]:
        """Checked arguments: a table (n, size) and an index or None for each, and the number of rows."""
        if len(arguments) != len(self.kinds):
            raise InputError(f"{self.name} takes {len(self.kinds)} arguments, but {len(arguments)} were given")
        tables, indices, counts = [], [], set()
        for (name, kind), argument in zip(self.kinds.items(), arguments, strict=True):
            table, index = (argument.table, argument.index) if isinstance(argument, Rows) else (argument, None)
            table = np.asarray(table, float)
            single = table.shape == kind.shape
            if not single and table.shape[1:] != kind.shape:
                raise InputError(f"{self.name}: `{name}` needs rows of shape {kind.shape}, not an array {table.shape}")
            tables.append(
                np.require(table.reshape(1 if single else len(table), kind.size), requirements=["C", "A", "W"])
            )
            indices.append(index)
            if index is not None:
                if len(index) and not 0 <= index.min() <= index.max() < len(tables[-1]):
                    row = np.flatnonzero((index < 0) | (index >= len(tables[-1])))[0]
                    raise InputError(f"{self.name}: in row {row}, `{name}` is number {index[row]} of {len(table)}")
                counts.add(len(index))
            elif not single:
                counts.add(len(table))
        if len(counts) > 1:
            raise InputError(f"{self.name}: the arguments have different numbers of rows, {sorted(counts)}")
        return tables, indices, counts.pop() if counts else 1


def index_table(tables: Sequence[Array], indices: Sequence[Array | None], count: int) -> Array:
    """(rows, arguments): the row of each bound table that each row of work reads."""
    table = np.empty((count, len(tables)), np.int32)
    for k, index in enumerate(indices):
        table[:, k] = index if index is not None else 0 if len(tables[k]) == 1 else np.arange(count, dtype=np.int32)
    return table
