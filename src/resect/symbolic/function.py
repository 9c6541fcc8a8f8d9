"""A Python function over traced values, and what can be derived from it."""

import inspect
import itertools
import math
import sys
import traceback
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
from resect.symbolic.grids import Grid
from resect.symbolic.program import GROUP, Program, Recipe, group_routine, routine
from resect.symbolic.scalar import ZERO, Scalar, in_evaluation_order, scalar, total
from resect.symbolic.values import Matrix, Value, Vector

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_first_equals: dict[tuple[Any, ...], Any] = {}

_NO_UFUNCS = "NumPy cannot compute with a traced number: use resect.optimize.math, or write a @batched residual"


def _inputs(argument: int, count: int) -> list[Scalar]:
    return [Scalar("input", value=(argument, component)) for component in range(count)]


def components_of(value: Any) -> tuple[Scalar, ...]:
    """The numbers of a traced value, of a plain number, or of a sequence of either."""
    if isinstance(value, Value):
        return value.components
    if isinstance(value, tuple | list):
        return tuple(component for item in value for component in components_of(item))
    if not isinstance(value, Scalar | int | float | np.number):
        raise InputError(f"a residual must return traced numbers or vectors, not {type(value).__name__}")
    return (value if isinstance(value, Scalar) else scalar(float(value)),)


@dataclass(frozen=True)
class Kind:
    """The type of a traced argument, and the shape of the array that stores one."""

    type: type[Value] | type[Scalar] | type[Grid]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def freedom(self) -> int:
        return getattr(self.type, "FREEDOM", None) or self.size

    @property
    def is_flat(self) -> bool:
        """Whether a step is simply added."""
        return getattr(self.type, "retract", Value.retract) is Value.retract

    def check(self, rows: Array, what: str) -> None:
        if not np.isfinite(rows).all():
            raise InputError(f"{what} is not finite in row {np.argwhere(~np.isfinite(rows))[0, 0]}")
        if issubclass(self.type, Value) and np.any(faults := self.type.fault(rows)):
            raise InputError(f"{what} is no {self.type.__name__} in row {np.argmax(faults)}")

    def symbol(self, argument: int) -> Any:
        if self.type is Grid:
            return Grid(argument, self.shape)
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
    if annotation in (Scalar, float):
        return Kind(Scalar, ())
    if annotation is Grid and shape and min(shape) > 0:
        return Kind(Grid, shape)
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

    def check(self, what: str) -> None:
        index = np.atleast_1d(self.index)
        if len(index) and not 0 <= index.min() <= index.max() < len(self.table):
            row = np.flatnonzero((index < 0) | (index >= len(self.table)))[0]
            raise InputError(f"{what} in row {row} is number {index[row]} of {len(self.table)}")


class Traced(Generic[Arguments, Result]):
    """A function of Scalars and Values. Other traced functions call it; `evaluate` runs it on arrays."""

    def __init__(
        self, function: Callable[Arguments, Result], kinds: dict[str, Kind] | None = None, name: str = ""
    ) -> None:
        self.function, self.name, self._kinds = function, name or function.__name__, kinds
        self._variants: dict[tuple[Kind, ...], Traced[Arguments, Result]] = {}
        self._programs: dict[tuple[int, ...], Program] = {}
        self._kernels: dict[tuple[int, ...], Callable[..., None]] = {}
        update_wrapper(self, function, updated=())

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if another process can import it, else by its function, which takes cloudpickle."""
        name = getattr(self, "__qualname__", "")
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Traced, (self.function, self._kinds or self.__dict__.get("kinds"), self.name)

    def first_equal(self) -> "Traced[Arguments, Result]":
        """One object for all copies, so that a worker loads its kernels once however many problems it is sent."""
        return _first_equals.setdefault((self.name, self.program.key, *self.kinds.items()), self)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function, eval_str=True).parameters
        return {name: parameter.annotation for name, parameter in parameters.items()}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return self._kinds or {name: self._kind(name, None) for name in self._annotations}

    def _kind(self, name: str, shape: tuple[int, ...] | None) -> Kind:
        try:
            return kind_of(self._annotations[name], shape)
        except InputError:
            raise InputError(f"{self.name}: annotate `{name}` with a type such as Scalar, Vector3 or Pose3") from None

    def specialized(self, given: Sequence[Kind | tuple[int, ...]]) -> "Traced[Arguments, Result]":
        """With whatever the annotations leave open settled by each argument's kind of variable, or its array's shape.

        A bare Vector, Matrix or Grid takes its size from there, and a bare Value is like the first variable.
        """
        if self._kinds or len(given) != len(self._annotations):
            return self
        kinds, first = {}, next((own for own in given if isinstance(own, Kind)), None)
        for (name, annotation), own in zip(self._annotations.items(), given, strict=True):
            shape = own.shape if isinstance(own, Kind) else own[-{Vector: 1, Matrix: 2}.get(annotation, 0) :]
            kinds[name] = first if annotation is Value and first else self._kind(name, shape)
            if isinstance(own, Kind) and own.shape == kinds[name].shape and issubclass(own.type, kinds[name].type):
                kinds[name] = own
        if (key := tuple(kinds.values())) not in self._variants:
            self._variants[key] = Traced(self.function, kinds, self.name)
        return self._variants[key]

    @cached_property
    def arguments(self) -> list[Any]:
        return [kind.symbol(argument) for argument, kind in enumerate(self.kinds.values())]

    @cached_property
    def result(self) -> Any:
        try:
            components_of(result := self.function(*self.arguments))  # type: ignore[call-arg]
        except (InputError, TypeError) as error:
            line = next((frame.lineno for frame in traceback.extract_tb(error.__traceback__)[1:]), None)
            cause = _NO_UFUNCS if "ufunc" in str(error) else error
            raise InputError(f"{self.name}{f', line {line}' if line else ''}: {cause}") from error
        return result

    @cached_property
    def outputs(self) -> tuple[Scalar, ...]:
        return components_of(self.result)

    def program_with_jacobian(self, arguments: tuple[int, ...]) -> Program:
        """The outputs, and then each one's derivatives by the freedoms of those arguments."""
        if arguments not in self._programs:
            self._programs[arguments] = Program(self._with_jacobian(arguments))
        return self._programs[arguments]

    def _with_jacobian(self, arguments: tuple[int, ...]) -> list[Scalar]:
        rows = zip(*map(self.jacobian, arguments), strict=True)
        return [*self.outputs, *(entry for row in rows for own in row for entry in own)]

    def kernel_with_jacobian(self, arguments: tuple[int, ...]) -> Callable[..., None]:
        """`kernel(start, stop, tables, index, out)`, which fills rows of `out` as `program_with_jacobian` would."""
        if arguments not in self._kernels:
            freedoms = sum(list(self.kinds.values())[k].freedom for k in arguments)
            recipe = self.recipe(Traced._with_jacobian, arguments) if arguments else self.recipe()
            self._kernels[arguments] = _rows_kernel(recipe, len(self.outputs) * (1 + freedoms))
        return self._kernels[arguments]

    def is_linear(self, argument: int) -> bool:
        """Whether the Jacobian by an argument is the same for all its values."""
        nodes = in_evaluation_order(entry for row in self.jacobian(argument) for entry in row)
        return list(self.kinds.values())[argument].is_flat and not any(
            node.op == "input" and node.value[0] == argument for node in nodes
        )

    def hessian(self, number: Scalar, arguments: tuple[int, ...]) -> tuple[list[Scalar], list[list[Scalar]]]:
        """The first and second derivatives of a number made from the outputs, by those arguments' freedoms in turn."""
        steps: list[Scalar] = []
        moved: dict[Scalar, Scalar] = {}
        for k in arguments:
            kind, value = list(self.kinds.values())[k], self.arguments[k]
            steps += (step := _inputs(-1 - k, kind.freedom))
            moved |= dict(zip(components_of(value), kind.moved(value, step), strict=True))
        gradient = jacobian(substitute([number], moved), steps)[0]
        flat = substitute([*gradient, *itertools.chain(*jacobian(gradient, steps))], dict.fromkeys(steps, ZERO))
        first, *rows = (flat[at : at + len(steps)] for at in range(0, len(flat), len(steps)))
        return first, rows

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
        retractions = [kind.is_flat or kind.retraction().key for kind in self.kinds.values()]
        method = [fingerprint(part) for part in (derive, Traced.jacobian, Kind.tangent_basis)]
        return Recipe(
            digest(repr((self.program.key, retractions, method, options))), lambda: Program(derive(self, *options))
        )

    def routine(self) -> Any:
        """The function for kernels to call; see `program.routine`."""
        return routine(self.recipe())

    def evaluate(self, *arguments: Any, compiled: bool = False) -> Array:
        """The function of each row. An argument is an array with a leading axis of rows, one value, or `Rows`.

        `compiled` pays a compilation once, to be many times faster on long arrays than NumPy is.
        """
        tables, indices, count = self.bind(arguments)
        out = np.empty((count, len(self.outputs)))
        if compiled:
            index = index_table(tables, indices, count)
            parallel_ranges(self.kernel_with_jacobian(()), count, 20_000, tuple(tables), index, out)
        else:
            self.program.interpret([t if i is None else t[i] for t, i in zip(tables, indices, strict=True)], out)
        shape = self.result.shape if isinstance(self.result, Value) else () if isinstance(self.result, Scalar) else None
        return out if shape is None else out.reshape(count, *shape)

    def bind(self, arguments: Sequence[Any]) -> tuple[list[Array], list[Array | None], int]:
        """Checked arguments: a table (n, size) and an index or None for each, and the number of rows."""
        if len(arguments) != len(self.kinds):
            raise InputError(f"{self.name} takes {len(self.kinds)} arguments, but {len(arguments)} were given")
        tables, indices = [], []
        counts: set[int] = set()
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
                Rows(tables[-1], index).check(f"{self.name}: `{name}`")
                counts.update(index.shape)
            elif not single:
                counts.add(len(table))
        if len(counts) > 1:
            raise InputError(f"{self.name}: the arguments have different numbers of rows, {sorted(counts)}")
        return tables, indices, counts.pop() if counts else 1


def _rows_kernel(recipe: Recipe, width: int) -> Callable[..., None]:
    evaluate = group_routine(recipe)

    @kernel
    def evaluate_rows(start: int, stop: int, tables: tuple[Array, ...], index: Array, out: Array) -> None:
        group = stack((GROUP, width))
        for first in range(start, stop, GROUP):
            evaluate(tables, index, first, stop, group)
            for row in range(first, min(first + GROUP, stop)):
                for k in range(width):
                    out[row, k] = group[row - first, k]

    return evaluate_rows


def index_table(tables: Sequence[Array], indices: Sequence[Array | None], count: int) -> Array:
    """(rows, arguments): the row of each bound table that each row of work reads."""
    table = np.empty((count, len(tables)), np.int32)
    for k, index in enumerate(indices):
        table[:, k] = index if index is not None else 0 if len(tables[k]) == 1 else np.arange(count, dtype=np.int32)
    return table
