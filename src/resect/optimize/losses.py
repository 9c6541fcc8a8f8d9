"""Robust losses ρ(s) of a residual's squared norm s. The cost of a row is ρ(s) / 2, and ρ(s) ≈ s near zero."""

import math
from dataclasses import dataclass
from typing import ClassVar

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.kernel import inline

_SQUARED, _HUBER, _CAUCHY = range(3)


@dataclass(frozen=True)
class Loss:
    """Plain least squares. Subclasses give way at residuals longer than `scale`."""

    scale: float = 1.0
    CODE: ClassVar[int] = _SQUARED

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise InputError(f"the scale of a loss must be a positive number, not {self.scale}")

    @property
    def data(self) -> tuple[int, float]:
        """As kernels take it, so that a change of loss compiles nothing."""
        return self.CODE, float(self.scale)


class Huber(Loss):
    """Linear beyond the scale; convex."""

    CODE = _HUBER


class Cauchy(Loss):
    """Logarithmic beyond the scale."""

    CODE = _CAUCHY


@inline
def squared_norm(values: Array, count: int) -> float:
    squared = 0.0
    for k in range(count):
        squared += values[k] * values[k]
    return squared


@inline
def summed_loss(loss: tuple[int, float], residuals: Array, rows: int, height: int) -> float:
    """Σ ρ(s) over a few rows of residuals."""
    (code, scale), total = loss, 0.0
    for row in range(rows):
        squared = squared_norm(residuals[row], height)
        if code == _CAUCHY:  # one logarithm for all rows: this is Π (1 + s / scale²) − 1
            total += (1 + total) * squared / (scale * scale)
        elif code == _HUBER and squared > scale * scale:
            total += scale * (2 * math.sqrt(squared) - scale)
        else:
            total += squared
    return scale * scale * math.log1p(total) if code == _CAUCHY else total


@inline
def robust_weight(loss: tuple[int, float], squared: float) -> float:
    """ρ′(s), the weight of a row in the normal equations."""
    code, scale = loss
    if code == _CAUCHY:
        return scale * scale / (scale * scale + squared)
    if code == _HUBER and squared > scale * scale:
        return scale / math.sqrt(squared)
    return 1.0
