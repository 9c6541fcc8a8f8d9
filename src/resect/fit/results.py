"""What a fit returns."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from resect.runtime.arrays import Array

_STEP = 1e-6


class Fit:
    """Parameters and their uncertainty. Whatever costs time is computed when it is first read."""

    def __init__(
        self, parameters: Array, inliers: Array, freedom: int, errors: Callable[[], tuple[Array, float]],
        unit_covariance: Callable[[], Array], noise_is_known: bool = False,
    ) -> None:  # fmt: skip
        self.parameters = parameters
        self.inliers = inliers
        """(rows,) which rows it is fitted to."""
        self.freedom = freedom
        """How many more measurements than parameters they hold."""
        self._compute_errors, self._unit_covariance, self._noise_is_known = errors, unit_covariance, noise_is_known

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parameters.tolist()}, {self.inliers.sum()} of {len(self.inliers)} rows)"

    @cached_property
    def _errors(self) -> tuple[Array, float]:
        return self._compute_errors()

    @property
    def residuals(self) -> Array:
        """Of every row, in the data's unit."""
        return self._errors[0]

    @property
    def chi_square(self) -> float:
        """The inliers' sum of squares, in standard deviations if those were given."""
        return self._errors[1]

    @property
    def sigma(self) -> float:
        """√(χ² / freedom): the noise, or its ratio to the one given."""
        return math.sqrt(self.chi_square / self.freedom) if self.freedom > 0 else math.nan

    @property
    def probability(self) -> float:
        """Of a larger χ² if the model and the given noise are right. NaN if no noise was given."""
        if not self._noise_is_known or self.freedom <= 0:
            return math.nan
        from scipy.special import chdtrc

        return float(chdtrc(self.freedom, self.chi_square))

    @cached_property
    def covariance(self) -> Array:
        """Of `parameters.ravel()`, for the given noise, or else for `sigma`."""
        return self._unit_covariance() * (1 if self._noise_is_known else self.sigma**2)

    @property
    def deviations(self) -> Array:
        """Standard deviations, in the shape of the parameters."""
        return np.sqrt(np.abs(np.diag(self.covariance))).reshape(self.parameters.shape)


def propagated(function: Callable[[Array], Array], covariance: Array) -> Array:
    """The covariance of function(δ) about δ = 0, by central differences."""
    moves = np.eye(len(covariance)) * _STEP
    slopes = np.array([(function(move) - function(-move)).ravel() for move in moves]).T / (2 * _STEP)
    return slopes @ covariance @ slopes.T
