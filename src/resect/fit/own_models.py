"""A user's own model in the RANSAC loop, and many fits at once."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from resect.fit.algebra import reduce_rows
from resect.fit.arguments import floats
from resect.fit.consensus import Robust, Robustness, chosen, consensus, require_rows, rows_of
from resect.fit.ransac import Estimator, from_rows
from resect.fit.refinement import lengths_and_squares, unit_covariance
from resect.fit.results import Fit
from resect.fit.scatter import center_and_scatter
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError, NoModelError
from resect.runtime.kernel import inline
from resect.runtime.threads import parallel_map, using_threads
from resect.runtime.vectors import stack
from resect.symbolic.function import Kind, Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector

Result = TypeVar("Result")


@cache
def _estimator(error: Traced[..., Any], solve: Traced[..., Any]) -> Estimator:
    if len(error.kinds) != 2 or len(solve.outputs) != (size := next(iter(error.kinds.values())).size):
        raise InputError(f"{error.name} must take a model and a row, and {solve.name} return one such model")
    if any(kind.size != list(error.kinds.values())[1].size for kind in solve.kinds.values()) or not size:
        raise InputError(f"{solve.name} must take rows like the one that {error.name} takes")
    return Estimator(error, len(solve.kinds), from_rows(solve), 1)


def custom(error: Any, solve: Any, data: Any, *, robust: Robustness = True, spread: float | None = None) -> Fit:
    """Any model, from two @residual functions and rows of data (n, k).

    Args:
        error: Of a model and a row.
        solve: From the fewest rows that determine a model, each an argument, to that model.
        spread: About how long the error of a wrong row is. By default, the deviation of the widest column.
    """
    if not (isinstance(error, Traced) and isinstance(solve, Traced)):
        raise InputError("the error and the solver must be marked @residual")
    data = floats(data, "the data")
    data = rows_of(data[:, None] if data.ndim == 1 else data, data.shape[1] if data.ndim > 1 else 1, "the data")
    row = data.shape[1:]
    solve = solve.specialized([row] * solve.function.__code__.co_argcount)
    estimator = _estimator(error := error.specialized([(len(solve.outputs),), row]), solve)
    if (kind := list(error.kinds.values())[1]).size != row[0]:
        raise InputError(f"{error.name} takes rows of {kind.size} numbers, not of {row[0]}")
    require_rows(len(data), estimator.sample_size, "this model")
    spread = spread or float(np.sqrt(center_and_scatter(data)[1].diagonal().max())) or 1.0
    found, rows = consensus("a model", estimator, data, spread, chosen(robust)), data.reshape(-1, *kind.shape)
    return Fit(
        found.model,
        found.inliers,
        found.count * len(error.outputs) - estimator.kind.freedom,
        lambda: lengths_and_squares(error.evaluate(found.model, rows), found.inliers),
        lambda: unit_covariance(error, estimator.kind, found.model, np.asarray, rows[found.inliers]),
    )


@cache
def _regression(size: int) -> Estimator:
    width = size + 1

    def error(parameters: Vector, row: Vector) -> Scalar:
        return parameters.dot(row[:size]) - row[size]

    @inline
    def solve(data: Array, sample: Array, models: Array) -> int:
        system = stack((size, width))
        for i in range(size):
            for j in range(width):
                system[i, j] = data[sample[i], j]
        reduce_rows(system)
        for i in range(size):
            models[0, i] = system[i, size]
        return 1

    return Estimator(
        Traced(error, {"parameters": Kind(Vector, (size,)), "row": Kind(Vector, (width,))}), size, solve, 1
    )


def regression_inliers(system: Array, robust: Robustness) -> Array:
    """Of weighted rows [A | b]."""
    spread = float(np.sqrt(center_and_scatter(np.ascontiguousarray(system[:, -1:]))[1][0, 0]))
    rows = np.ascontiguousarray(system)
    rows[:, :-1] = np.linalg.qr(rows[:, :-1])[0] * (np.sqrt(len(rows)) * spread)
    try:
        return consensus("a model", _regression(rows.shape[1] - 1), rows, spread or 1.0, chosen(robust)).inliers
    except NoModelError:
        if isinstance(robust, Robust) and robust.threshold:
            raise
        return np.ones(len(rows), bool)  # no part stands out, and the covariance will say how little all of them tell


def many(
    function: Callable[..., Result], problems: Iterable[tuple[Any, ...]], *, threads: int | None = None, **options: Any
) -> list[Result | NoModelError]:
    """`function(*problem, **options)` for each, on all cores. A problem with no model gives its error as its result."""

    def attempt(problem: tuple[Any, ...]) -> Result | NoModelError:
        try:
            return function(*problem, **options)
        except NoModelError as error:
            return error

    with using_threads(threads):
        return parallel_map(attempt, list(problems))
