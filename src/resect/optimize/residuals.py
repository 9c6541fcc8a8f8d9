"""Ways to state a residual, and residuals that are made from others."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ParamSpec, TypeVar

from resect.symbolic.function import Kind, Traced, components_of
from resect.symbolic.scalar import Scalar, maximum
from resect.symbolic.values import Matrix, Value, Vector

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def residual(function: Callable[Arguments, Result]) -> Traced[Arguments, Result]:
    """Mark a function of annotated traced values, whose squared result is to be minimised."""
    return Traced(function)


@dataclass(frozen=True)
class Batched:
    function: Callable[..., Any]
    gives_jacobians: bool

    @property
    def names(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)


def batched(function: Callable[..., Any] | None = None, *, jacobians: bool = False) -> Any:
    """Mark a NumPy function of all rows at once, which returns residuals (rows,) or (rows, m).

    Variables reach it as arrays (rows, …), and other arguments as they were given. It is differentiated by central
    differences; or, with `jacobians`, it also returns a list with an array (rows, m, freedom) for each variable.
    """
    return Batched(function, jacobians) if function else lambda function: Batched(function, jacobians)


def _step(start: Any, end: Any) -> Vector:
    return start.local(end) if isinstance(start, Value) else Vector(end - start)


@residual
def prior(value: Value, expected: Value) -> Vector:
    """The step from the expected value to the value, for variables of any kind."""
    return _step(expected, value)


@residual
def between(first: Value, second: Value, measured: Value) -> Vector:
    """The step from the measured to the actual first⁻¹ · second; for plain numbers, to second − first."""
    ends: Any = first, second
    return _step(measured, ends[0].inverse() @ ends[1] if hasattr(first, "inverse") else ends[1] - ends[0])


def extended(function: Traced[..., Any], extra: dict[str, Kind], finish: Callable[..., Any]) -> Traced[..., Any]:
    count = len(function.kinds)

    def longer(*arguments: Any) -> Any:
        return finish(Vector(*components_of(function(*arguments[:count]))), *arguments[count:])

    return Traced(longer, function.kinds | extra, function.name)


@cache
def whitened(function: Traced[..., Any], full: bool) -> Traced[..., Any]:
    """With one more argument: a weight for each component, or a full square root of the information matrix."""
    height = len(function.outputs)
    if full:
        return extended(function, {"<weights>": Kind(Matrix, (height, height))}, lambda errors, root: root @ errors)
    return extended(function, {"<weights>": Kind(Vector, (height,))}, lambda errors, weights: errors * weights)


@cache
def penalized(function: Traced[..., Any], inequality: bool) -> Traced[..., Any]:
    """√μ (c + λ / μ), the least-squares form of a constraint's augmented Lagrangian; for c ≤ 0, only where positive."""

    def penalty(violations: Vector, shifts: Vector, weight: Scalar) -> Vector:
        return Vector(*(maximum(term, 0) if inequality else term for term in violations + shifts)) * weight

    return extended(
        function, {"<shifts>": Kind(Vector, (len(function.outputs),)), "<weight>": Kind(Scalar, ())}, penalty
    )


@cache
def linear_model(kinds: tuple[Kind, ...], height: int, name: str) -> Traced[..., Any]:
    """r + Σ J · (the step from an anchor to its variable). The arguments are the variables, their anchors, J and r."""
    count = len(kinds)

    def model(*arguments: Any) -> Vector:
        steps = [
            _step(anchor, value) for value, anchor in zip(arguments[:count], arguments[count : 2 * count], strict=True)
        ]
        return Vector(*(arguments[-2] @ Vector(*components_of(steps)) + arguments[-1]))

    tables = Kind(Matrix, (height, sum(kind.freedom for kind in kinds))), Kind(Vector, (height,))
    return Traced(model, {f"<{k}>": kind for k, kind in enumerate((*kinds, *kinds, *tables))}, name)
