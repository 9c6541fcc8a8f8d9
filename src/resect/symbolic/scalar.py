"""The number that a traced function computes with: a node in the graph of its operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from resect.runtime.errors import InputError

# Every operation, as NumPy evaluates it. Conditions are the numbers 0 and 1.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "atan2": np.arctan2,
    "floor": np.floor,
    "frozen": lambda a: a,
    "less": lambda a, b: np.less(a, b).astype(float),
    "equal": lambda a, b: np.equal(a, b).astype(float),
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
}


class Scalar:
    """One traced number. Use `where` to branch on it: it has no value while the function is traced."""

    __slots__ = ("args", "op", "value")
    __array_ufunc__ = None  # so that NumPy's numbers leave arithmetic to us

    def __init__(self, op: str, args: tuple[Scalar, ...] = (), value: Any = None) -> None:
        self.op = op  # a key of OPERATIONS, "constant", "input", or "lookup" of (an array's first input, a flat index)
        self.args = args
        self.value = value  # a constant's number; an input's (argument, component)

    def __repr__(self) -> str:
        return f"Scalar({self.op}, {self.value})"

    def __bool__(self) -> bool:
        raise InputError("a traced number has no truth value: write where(condition, a, b) for `if`, `min` or `max`")

    def __float__(self) -> float:
        raise InputError("a traced number is no float: take sqrt, sin, exp and so on from resect.optimize.math")

    __hash__ = object.__hash__

    def __add__(self, other: Number) -> Scalar:
        return _binary("add", self, other)

    def __radd__(self, other: Number) -> Scalar:
        return _binary("add", other, self)

    def __sub__(self, other: Number) -> Scalar:
        return _binary("sub", self, other)

    def __rsub__(self, other: Number) -> Scalar:
        return _binary("sub", other, self)

    def __mul__(self, other: Number) -> Scalar:
        return _binary("mul", self, other)

    def __rmul__(self, other: Number) -> Scalar:
        return _binary("mul", other, self)

    def __truediv__(self, other: Number) -> Scalar:
        return _binary("div", self, other)

    def __rtruediv__(self, other: Number) -> Scalar:
        return _binary("div", other, self)

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __abs__(self) -> Scalar:
        return where(self < 0, -self, self)

    def __rpow__(self, base: float) -> Scalar:
        return exp(self * log(base))

    def __pos__(self) -> Scalar:
        return self

    def __pow__(self, exponent: Number) -> Scalar:
        if isinstance(exponent, Scalar) or exponent != int(exponent):
            return where(self == 0, where(scalar(exponent) > 0, 0, math.inf), exp(exponent * log(self)))
        if exponent <= 0:
            return 1 / self**-exponent if exponent else ONE
        half = self ** (int(exponent) // 2)
        return half * half * self if exponent % 2 else half * half

    def __lt__(self, other: Number) -> Scalar:
        return _binary("less", self, other)

    def __gt__(self, other: Number) -> Scalar:
        return _binary("less", other, self)

    def __le__(self, other: Number) -> Scalar:
        return (self < other) | (self == other)

    def __ge__(self, other: Number) -> Scalar:
        return (self > other) | (self == other)

    def __eq__(self, other: Number) -> Scalar:  # type: ignore[override]
        return _binary("equal", self, other)

    def __ne__(self, other: Number) -> Scalar:  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> Scalar:
        return where(self, 0, 1)

    def __and__(self, other: Scalar) -> Scalar:
        return where(self, other, 0)

    def __or__(self, other: Scalar) -> Scalar:
        return where(self, 1, other)


Number: TypeAlias = Scalar | float
ZERO, ONE = Scalar("constant", value=0.0), Scalar("constant", value=1.0)


def scalar(number: Number) -> Scalar:
    if isinstance(number, Scalar):
        return number
    return ZERO if number == 0 else ONE if number == 1 else Scalar("constant", value=float(number))


def _binary(op: str, a: Any, b: Any) -> Any:
    if type(a) is not Scalar or type(b) is not Scalar:
        if not all(isinstance(number, Scalar | int | float | np.number) for number in (a, b)):
            return NotImplemented
        a, b = scalar(a), scalar(b)
    return apply(op, a, b)


def apply(op: str, *args: Scalar) -> Scalar:
    """A new node, unless zeros, ones or constants make it needless. Derivatives are full of those."""
    a, b = args[0], args[-1]
    if op == "where":
        if a.op == "constant" or args[1] is b:
            return args[1] if a.value else b
    elif a.op == "constant" and b.op == "constant":
        with np.errstate(all="ignore"):  # in a branch that may never be taken
            return scalar(float(OPERATIONS[op](*(arg.value for arg in args))))
    elif op == "mul":
        if a is ZERO or b is ONE:
            return a
        if b is ZERO or a is ONE:
            return b
    elif op == "add" and a is ZERO:
        return b
    elif op == "sub" and a is ZERO:
        return -b
    elif (op in ("add", "sub") and b is ZERO) or (op == "div" and (a is ZERO or b is ONE)):
        return a
    return Scalar(op, args)


def where(condition: Number, if_true: Number, if_false: Number) -> Scalar:
    """One of two numbers. The other may be infinite or NaN: it reaches neither the value nor its derivative."""
    return apply("where", scalar(condition), scalar(if_true), scalar(if_false))


def maximum(a: Number, b: Number) -> Scalar:
    return where(scalar(a) < b, b, a)


def minimum(a: Number, b: Number) -> Scalar:
    return where(scalar(a) > b, b, a)


def sqrt(x: Number) -> Scalar:
    return apply("sqrt", scalar(x))


def exp(x: Number) -> Scalar:
    return apply("exp", scalar(x))


def log(x: Number) -> Scalar:
    return apply("log", scalar(x))


def sin(x: Number) -> Scalar:
    return apply("sin", scalar(x))


def cos(x: Number) -> Scalar:
    return apply("cos", scalar(x))


def atan2(y: Number, x: Number) -> Scalar:
    return apply("atan2", scalar(y), scalar(x))


def floor(x: Number) -> Scalar:
    return apply("floor", scalar(x))


def frozen(x: Scalar) -> Scalar:
    """The same number, with no derivative."""
    return Scalar("frozen", (x,))


def wrap_angle(radians: Number) -> Scalar:
    """The same angle in [−π, π)."""
    return radians - math.tau * floor(scalar(radians) / math.tau + 0.5)


def angle_over_radius(squared_radius: Scalar, height: Scalar) -> Scalar:
    """atan2(r, h) / r, by its series on the axis (r = 0, h > 0), where the quotient is 0 / 0."""
    radius, ratio = sqrt(squared_radius), squared_radius / (height * height)
    return where((ratio < math.ulp(1) ** 0.5) & (height > 0), (1 - ratio / 3) / height, atan2(radius, height) / radius)


def total(terms: Iterable[Number]) -> Scalar:
    return sum(map(scalar, terms), ZERO)


def in_evaluation_order(outputs: Iterable[Scalar]) -> list[Scalar]:
    """Every node that the outputs depend on, each after its arguments."""
    done: dict[Scalar, None] = {}
    pending = list(outputs)[::-1]
    while pending:
        node = pending[-1]
        waiting = [arg for arg in node.args if arg not in done]
        if waiting:
            pending += waiting[::-1]
        else:
            done[pending.pop()] = None
    return list(done)
