"""Maximum likelihood: a function predicts, and a negative log-likelihood ℓ scores the prediction μ against data.

With ℓ″ = L Lᵀ, the residual L⁻¹ ℓ′ + Lᵀ (μ − μ₀) has the gradient of ℓ at μ₀, and the generalised Gauss–Newton matrix.
So every least-squares step, elimination and covariance serves a likelihood too.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.losses import Summed
from resect.optimize.residuals import extended
from resect.runtime.errors import InputError
from resect.symbolic.derivatives import jacobian
from resect.symbolic.function import Kind, Traced
from resect.symbolic.scalar import Scalar, frozen, log, sqrt, total, where
from resect.symbolic.values import Vector


class Likelihood:
    """A loss whose cost is `negative_log(prediction, *data)`, a traced function of what the row's function returns.

    Each of `data` is a number, or an array (rows,) or (rows, k), and reaches it as a Scalar or a Vector.
    """

    def __init__(self, negative_log: Callable[..., Scalar], *data: Any) -> None:
        self.negative_log, self.data = negative_log, [np.array(own, float, order="C", ndmin=1) for own in data]

    def applied_to(self, batch: Batch) -> Batch:
        names = list(inspect.signature(self.negative_log).parameters)[1:]
        if len(names) != len(self.data):
            raise InputError(f"the likelihood takes {len(names)} arrays of data, but {len(self.data)} were given")
        for name, own in zip(names, self.data, strict=True):
            if own.ndim > 2 or len(own) not in (1, len(batch.index)) or not np.isfinite(own).all():
                raise InputError(f"the likelihood's `{name}` needs {len(batch.index)} rows of finite numbers")
        kinds = tuple(
            (
                f"<{name}>" if name in batch.function.kinds else name,
                Kind(Vector if own.ndim == 2 else Scalar, own.shape[1:]),
            )
            for name, own in zip(names, self.data, strict=True)
        )
        cost, model = _cost_and_model(batch.function, self.negative_log, kinds)
        tables = (own.reshape(len(own), -1) for own in self.data)
        return replace(batch.with_arguments(model, *tables), loss=Summed(), likelihood=cost)


def _half_deviance(rate: Scalar, count: Scalar, weight: Scalar) -> Scalar:
    return weight * where(count > 0, rate - count - count * log(rate / count), where(rate < 0, np.inf, rate))


class Poisson(Likelihood):
    """For a function that returns the rate of each count. The cost is half the deviance, so zero for a perfect fit."""

    def __init__(self, counts: Any, weights: Any = 1.0) -> None:
        super().__init__(_half_deviance, counts, weights)
        if len(negative := np.argwhere(self.data[0] < 0)):
            raise InputError(
                f"count {negative[0, 0]} is {self.data[0][tuple(negative[0])]:g}, but counts cannot be negative"
            )

    def applied_to(self, batch: Batch) -> Batch:
        if len(batch.function.outputs) != 1 or any(own.ndim != 1 for own in self.data):
            raise InputError(f"{batch.function.name} must return one rate for each count")
        return replace(super().applied_to(batch), rate=batch.function)


@cache
def _cost_and_model(
    function: Traced[..., Any], negative_log: Callable[..., Scalar], kinds: tuple[tuple[str, Kind], ...]
) -> tuple[Traced[..., Any], Traced[..., Any]]:
    def cost(predicted: Vector, *data: Any) -> Scalar:
        if not isinstance(value := negative_log(predicted if len(predicted) > 1 else predicted[0], *data), Scalar):
            raise InputError("a negative log-likelihood must return one traced number")
        return value

    def model(predicted: Vector, *data: Any) -> Vector:
        anchor = [frozen(own) for own in predicted]
        slope = jacobian([cost(Vector(*anchor), *data)], anchor)[0]
        rest, residuals = jacobian(slope, anchor), []
        change = predicted - Vector(*anchor)
        for k in range(len(anchor)):
            # Where ℓ is not convex, the squared score stands in for its curvature (Berndt et al. 1974).
            root = sqrt(where(rest[k][k] > 1e-6 * slope[k] ** 2, rest[k][k], slope[k] ** 2) + 1e-100)
            column = [root if i == k else rest[i][k] / root * float(i > k) for i in range(len(anchor))]
            residuals.append(slope[k] / root + total(entry * own for entry, own in zip(column, change, strict=True)))
            slope = [own - entry * slope[k] / root for own, entry in zip(slope, column, strict=True)]
            rest = [
                [own - a * b for own, b in zip(row, column, strict=True)] for row, a in zip(rest, column, strict=True)
            ]
        return Vector(*residuals)

    return extended(function, dict(kinds), cost), extended(function, dict(kinds), model)
