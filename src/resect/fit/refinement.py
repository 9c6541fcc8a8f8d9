"""A model's last refinement and its covariance, by the optimiser."""

from collections.abc import Callable
from typing import Any

import numpy as np

from resect.fit.results import propagated
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.problem import Problem, solve_quietly
from resect.runtime.arrays import Array
from resect.symbolic.function import Kind, Traced

_TIGHT = Options(200, 1e-14, 1e-8, "qr")


def refined(error: Traced[..., Any], kind: Kind, model: Array, *data: Array) -> Array:
    """The least-squares model for error(model, *data)."""
    problem = Problem()
    unknown = problem.variables(model[None], kind.type)
    problem.add(error, unknown, *data)
    return solve_quietly(problem, _TIGHT)[unknown][0]


def unit_covariance(
    error: Traced[..., Any], kind: Kind, model: Array, parameters: Callable[[Array], Array], *data: Array
) -> Array:
    """Of parameters(model), for errors of unit variance. The model's numbers are of about unit size."""
    problem = Problem()
    unknown = problem.variables(model[None], kind.type)
    problem.add(error, unknown, *data)
    covariance = solve_quietly(problem, Options(0, linear_solver="qr")).covariance(unknown)[0]
    return propagated(lambda step: parameters(unknown.moved(unknown.guess, step[None]).reshape(kind.shape)), covariance)


def lengths_and_squares(errors: Array, inliers: Array) -> tuple[Array, float]:
    """As `Fit` takes them: a signed error for one component, and else the length."""
    errors = errors.reshape(len(inliers), -1)
    return errors[:, 0] if errors.shape[1] == 1 else np.linalg.norm(errors, axis=1), float(np.sum(errors[inliers] ** 2))
