"""Robust losses ρ(s) of a residual's squared norm s. The cost of a row is ρ(s) / 2, and ρ(s) ≈ s near zero."""

import math
from dataclasses import dataclass
from typing import ClassVar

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
def robustified(loss: tuple[int, float], squared: float) -> float:
    """ρ(s)."""
    code, scale = loss
    if code == _CAUCHY:
        return scale * scale * math.log(1 + squared / (scale * scale))
    if code == _HUBER and squared > scale * scale:
        return scale * (2 * math.sqrt(squared) - scale)
    return squared


@inline
def robust_weight(loss: tuple[int, float], squared: float) -> float:
    """ρ′(s), the weight of a row in the normal equations."""
    code, scale = loss
    if code == _CAUCHY:
        return scale * scale / (scale * scale + squared)
    if code == _HUBER and squared > scale * scale:
        return scale / math.sqrt(squared)
    return 1.0
