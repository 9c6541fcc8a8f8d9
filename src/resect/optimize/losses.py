"""Robust losses ρ(s) of a residual's squared norm s. The cost of a row is ρ(s) / 2, and ρ(s) ≈ s near zero."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.kernel import inline, kernel

_SQUARED, _HUBER, _CAUCHY, _TUKEY, _TRUNCATED, _ABSOLUTE, _SUMMED = range(7)


@dataclass(frozen=True)
class Loss:
    """Plain least squares. Subclasses give way at residuals longer than `scale`; without one, it is estimated."""

    scale: float | None = None
    CODE: ClassVar[int] = _SQUARED
    DEVIATIONS: ClassVar[float] = math.inf
    """The scale at which it is about 95% as efficient as least squares on Gaussian noise."""

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise InputError(f"the scale of a loss must be a positive number, not {self.scale}")

    @property
    def data(self) -> tuple[int, float]:
        """As kernels take it, so that a change of loss compiles nothing."""
        return self.CODE, float(self.scale or 1)

    @property
    def is_robust(self) -> bool:
        """Whether it reweights rows."""
        return math.isfinite(self.DEVIATIONS)

    @property
    def needs_scale(self) -> bool:
        return self.scale is None and self.is_robust

    def scaled_to(self, residuals: Array) -> Self:
        """With the scale that the median of residuals (rows, m) suggests."""
        height, squares = residuals.shape[1], np.sum(residuals**2, axis=1)
        variance = np.median(squares) / (height * (1 - 2 / (9 * height)) ** 3)  # Wilson and Hilferty's median of χ²
        return replace(
            self, scale=math.sqrt(max(variance, 1e-24 * squares.max(), 1e-200) * (self.DEVIATIONS**2 + height - 1))
        )

    def cost(self, residuals: Array) -> float:
        """Of residuals (rows, m), without compiling."""
        if self.CODE == _SQUARED:
            return float(np.vdot(residuals, residuals)) / 2
        if self.CODE >= _ABSOLUTE:
            return float(np.sum(np.abs(residuals) if self.CODE == _ABSOLUTE else residuals))
        squares, (code, scale) = np.einsum("ni,ni->n", residuals, residuals), self.data
        rows = scale**2 * np.log1p(squares / scale**2) if code == _CAUCHY else _piecewise_loss(self.data, squares)
        return float(rows.sum()) / 2

    def weights(self, residuals: Array) -> Array:
        return np.ones(len(residuals)) * _robust_weight(self.data, np.einsum("ni,ni->n", residuals, residuals))


class Huber(Loss):
    """Linear beyond the scale; convex."""

    CODE, DEVIATIONS = _HUBER, 1.345


class Cauchy(Loss):
    """Logarithmic beyond the scale."""

    CODE, DEVIATIONS = _CAUCHY, 2.385


class Tukey(Loss):
    """Levels off smoothly at the scale, beyond which a row has no influence."""

    CODE, DEVIATIONS = _TUKEY, 4.685


class Truncated(Loss):
    """Quadratic up to the scale, and constant beyond."""

    CODE, DEVIATIONS = _TRUNCATED, 2.795


@dataclass(frozen=True)
class L1(Loss):
    """The sum of the components' absolute values, not halved. It is minimised by linear programming."""

    scale: None = field(default=None, init=False)
    CODE = _ABSOLUTE


class Summed(Loss):
    """For a function that returns a row's cost itself."""

    CODE = _SUMMED


@inline
def squared_norm(values: Array, count: int) -> float:
    squared = 0.0
    for k in range(count):
        squared += values[k] * values[k]
    return squared


def _piecewise_loss(loss: tuple[int, float], squared: Any) -> Any:
    """ρ(s) of the losses that change form at the scale, for a number or an array."""
    code, limit = loss[0], loss[1] * loss[1]
    inner = np.minimum(squared, limit)
    if code == _HUBER:
        return 2 * np.sqrt(inner) * np.sqrt(squared) - inner
    return inner * (1 - inner / limit * (1 - inner / (3 * limit))) if code == _TUKEY else inner


def _robust_weight(loss: tuple[int, float], squared: Any) -> Any:
    """ρ′(s), the weight of a row in the normal equations, for a number or an array."""
    code, limit = loss[0], loss[1] * loss[1]
    if code == _SQUARED or code >= _ABSOLUTE:
        return 1.0
    if code == _CAUCHY:
        return limit / (limit + squared)
    if code == _HUBER:
        return np.sqrt(limit / np.maximum(squared, limit))
    room = 1 - np.minimum(squared, limit) / limit
    return (squared <= limit) * (room * room if code == _TUKEY else 1.0)


piecewise_loss, robust_weight = inline(_piecewise_loss), inline(_robust_weight)


@inline
def summed_loss(loss: tuple[int, float], residuals: Array, rows: int, height: int) -> float:
    """Σ ρ(s) over a few rows of residuals. A NaN stays one."""
    code, limit, total = loss[0], loss[1] * loss[1], 0.0
    for row in range(rows):
        squared = 0.0
        for k in range(height):
            squared += residuals[row, k] * residuals[row, k]
        if code == _SQUARED:
            total += squared
        elif code >= _ABSOLUTE:
            for k in range(height):
                total += 2 * (abs(residuals[row, k]) if code == _ABSOLUTE else residuals[row, k])
        elif code == _CAUCHY:  # one logarithm for all rows: this is Π (1 + s / scale²) − 1
            total += (1 + total) * squared / limit
        else:
            total += piecewise_loss(loss, squared)
    return limit * math.log1p(total) if code == _CAUCHY else total


@kernel
def _each_row(loss: tuple[int, float], residuals: Array, costs: Array, weights: Array) -> None:
    for row in range(len(residuals)):
        costs[row] = summed_loss(loss, residuals[row:], 1, residuals.shape[1]) / 2
        weights[row] = robust_weight(loss, squared_norm(residuals[row], residuals.shape[1]))


def costs_and_weights(loss: Loss, residuals: Array) -> Array:
    """(2, rows) for residuals (rows, m), compiled."""
    _each_row(loss.data, np.ascontiguousarray(residuals), *(both := np.empty((2, len(residuals)))))
    return both
