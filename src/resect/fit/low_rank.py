"""A matrix with gaps as the product of two thin ones."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from resect.fit.alternation import easy_factors
from resect.fit.arguments import floats, whole
from resect.fit.restarts import best_of
from resect.fit.truncation import leading_triplets
from resect.optimize import L1, Huber, Options, Poisson, Problem, Scalar, Vector, residual
from resect.optimize.losses import Loss
from resect.optimize.problem import solve_quietly
from resect.runtime.arrays import Array
from resect.runtime.choices import MatrixLoss, Strategy, checked_choice
from resect.runtime.errors import InputError
from resect.runtime.seeds import generator
from resect.runtime.threads import using_threads

_MAX_RANK, _MAX_COUPLINGS = 40, 300_000_000
_LEAST_DENSITY = 0.01  # for dense products to pay


@dataclass(frozen=True)
class Factorization:
    left: Array
    """(rows, rank); NaN in a row that is not determined."""
    right: Array
    """(rank, columns); likewise."""
    matrix: Array
    """`left @ right`. Where that is not determined, the given entry, or NaN."""
    rms: float
    """Over the observed entries, unweighted."""
    cost: float
    """Σ w e² / 2, Σ w |e|, or half the weighted Poisson deviance."""
    undetermined_rows: Array
    """Those with fewer entries than the rank, once others like them are set aside."""
    undetermined_columns: Array
    starts: int
    agreeing: int
    """How many of the starts ended at this cost. One is no evidence that it is the least."""


@dataclass(frozen=True)
class Entries:
    row: Array
    column: Array
    value: Array
    weight: Array
    shape: tuple[int, int]


@residual
def entry_error(left: Vector, right: Vector, value: Scalar, weight: Scalar) -> Scalar:
    return (left.dot(right) - value) * weight


@residual
def entry(left: Vector, right: Vector) -> Scalar:
    return left.dot(right)


@residual
def shrunk(factor: Vector, weight: Scalar) -> Vector:
    return factor * weight


def solved(entries: Entries, factors: Any, loss: Loss | Poisson, options: Options, ridge: float = 0) -> tuple[Any, Any]:
    """The solution from those two factors, each with a row for each variable, and its factors."""
    problem = Problem()
    left, right = (problem.variables(own, lower=0 if isinstance(loss, Poisson) else -np.inf) for own in factors)
    if isinstance(loss, Poisson):
        problem.add(entry, left[entries.row], right[entries.column], loss=loss)
    else:
        weight = entries.weight if isinstance(loss, L1) else np.sqrt(entries.weight)
        problem.add(entry_error, left[entries.row], right[entries.column], entries.value, weight, loss=loss)
    for group in (left, right) if ridge else ():
        problem.add(shrunk, group, np.sqrt(ridge * entries.weight.sum() / np.sqrt(np.prod(entries.shape))))
    solution = solve_quietly(problem, options)
    return solution, (solution[left], solution[right])


def balanced(factors: Any, rank: int) -> tuple[Array, Array]:
    """The strongest components of left rightᵀ, orthogonal and in order, with their strength shared equally."""
    (first, a), (second, b) = map(np.linalg.qr, factors)
    u, strengths, vt = np.linalg.svd(a @ b.T)
    return (first @ u * np.sqrt(strengths))[:, :rank], (second @ vt.T * np.sqrt(strengths))[:, :rank]


def relaxed_start(entries: Entries, rank: int, loss: Loss, rng: np.random.Generator) -> tuple[Array, Array]:
    """From random factors, for values of about one.

    A ridge on both factors is the nuclear norm, which is convex if the rank has room to spare. So one more component
    and a fading ridge lead to the best optimum far more often than the plain problem does.
    """
    factors: Any = [rng.normal(size=(count, min(rank + 1, *entries.shape))) for count in entries.shape]
    for step, ridge in enumerate(10 ** np.arange(rng.uniform(-2.5, -1.5), -5.3, -1.0)):  # each start by another path
        options = Options(tolerance=1e-3, damping=1e-4 if step else 1.0, strategy="wiberg")
        factors = solved(entries, factors, loss, options, ridge * (loss.scale or 1))[1]
    return balanced(factors, rank)


def _attempt(
    entries: Entries, rank: int, loss: MatrixLoss, options: Options, rng: np.random.Generator
) -> tuple[float, Any]:
    if loss == "poisson":
        counts = Poisson(entries.value, entries.weight)
        factors: Any = [
            rng.uniform(0.2, 1.8, (count, rank)) * np.sqrt(entries.value.mean() / rank) for count in entries.shape
        ]
        factors = solved(entries, factors, counts, Options(30, strategy="alternating"))[1]
        solution, factors = solved(entries, factors, counts, replace(options, tolerance=1e-7))
    elif loss == "l1":
        factors = relaxed_start(entries, rank, Huber(0.1), rng)
        factors = solved(entries, factors, Huber(), replace(options, tolerance=1e-3))[1]
        solution, factors = solved(entries, balanced(factors, rank), L1(), replace(options, max_iterations=20))
    else:
        factors = relaxed_start(entries, rank, Loss(), rng)
        solution, factors = solved(entries, factors, Loss(), replace(options, tolerance=1e-9, max_iterations=500))
    return solution.cost, factors


def _easy(entries: Entries, rank: int, seed: int) -> tuple[Array, Array] | None:
    if len(entries.value) < _LEAST_DENSITY * np.prod(entries.shape):
        return None
    values, weights = np.zeros((2, *entries.shape))
    values[entries.row, entries.column], weights[entries.row, entries.column] = entries.value, entries.weight
    return easy_factors(values, weights, rank, generator(seed))


def determined(observed: Array, least_in_row: int, least_in_column: int) -> tuple[Array, Array]:
    """Which rows and columns have enough entries in each other."""
    rows, columns = np.ones(observed.shape[0], bool), np.ones(observed.shape[1], bool)
    in_row, in_column = observed.sum(axis=1), observed.sum(axis=0)
    while (weak_rows := rows & (in_row < least_in_row)).any() | (weak := columns & (in_column < least_in_column)).any():
        in_row, in_column = in_row - observed[:, weak].sum(axis=1), in_column - observed[weak_rows].sum(axis=0)
        rows, columns = rows & ~weak_rows, columns & ~weak
    return rows, columns


def _checked(matrix: Any, rank: int, loss: str, weights: Any) -> tuple[Array, Array]:
    matrix = floats(matrix, "the matrix")
    weights = np.ones(matrix.shape) if weights is None else floats(weights, "the weights")
    checked_choice("loss", loss, get_args(MatrixLoss))
    if matrix.ndim != 2 or weights.shape != matrix.shape:
        raise InputError(
            f"the matrix must have two axes and its weights the same shape, not {matrix.shape} and {weights.shape}"
        )
    if not 1 <= whole(rank, "the rank") <= min(matrix.shape):
        raise InputError(
            f"the rank of a {matrix.shape[0]} × {matrix.shape[1]} matrix is from 1 to {min(matrix.shape)}, not {rank}"
        )
    matrix = np.where(weights > 0, matrix, np.nan)
    for wrong, fault in (
        (~(weights >= 0) | np.isinf(weights), "has a weight that is negative or not finite"),
        (np.isinf(matrix), "is infinite"),
        ((matrix < 0) & (loss == "poisson"), "is negative, which no count can be"),
    ):
        if wrong.any():
            row, column = np.argwhere(wrong)[0] + 1
            raise InputError(f"the entry in row {row}, column {column} (counting from 1) {fault}")
    return matrix, weights


def factorize(
    matrix: Any,
    rank: int,
    *,
    loss: MatrixLoss = "l2",
    weights: Any = None,
    strategy: Strategy = "wiberg",
    starts: int | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Factorization:
    """The best product of that rank, over the entries that are not NaN and have a positive weight.

    Args:
        loss: "l1" resists outliers. "poisson" takes counts, and gives non-negative factors of their rates.
        starts: By default it restarts until the best optimum repeats, at most 20 times, or 8 under L1.
    """
    matrix, weights = _checked(matrix, rank, loss, weights)
    observed = ~np.isnan(matrix)
    rows, columns = determined(observed, rank, rank)
    if not rows.any():
        raise InputError(f"too few entries are given for rank {rank}: each row and each column needs {rank}")
    core = np.ix_(rows, columns)
    row, column = np.nonzero(observed[core])
    values, weight = matrix[core][row, column], weights[core][row, column]
    magnitude = np.sqrt(np.mean(values**2)) if loss == "l2" else np.quantile(np.abs(values), 0.75)
    scale = magnitude or np.abs(values).max() or 1.0
    entries = Entries(row, column, values / scale, weight / weight.mean(), (int(rows.sum()), int(columns.sum())))
    if loss == "l2" and observed[core].all() and np.ptp(weight) == 0:
        u, strengths, vt = leading_triplets(entries.value.reshape(entries.shape), rank)
        factors, tries, agreeing = (u[:, :rank] * strengths[:rank], vt[:rank].T), 1, 1
    elif rank > _MAX_RANK or len(values) * (rank + 1) ** 2 > _MAX_COUPLINGS:
        raise InputError(
            f"rank {rank} with {len(values):,} entries is past the limits: rank {_MAX_RANK}, "
            f"and entries × (rank + 1)² of {_MAX_COUPLINGS:,}"
        )
    elif loss == "l2" and strategy == "wiberg" and starts is None and (easy := _easy(entries, rank, seed)):
        factors, tries, agreeing = easy, 2, 2
    else:
        options, close = Options(strategy=strategy), 1e-6 if loss == "l2" else 1e-3
        with using_threads(threads):
            best = best_of(
                lambda rng: _attempt(entries, rank, loss, options, rng),
                starts,
                seed,
                close,
                1e-12 * len(row),
                8 if loss == "l1" else 20,
            )
            factors, tries, agreeing = best.result, best.starts, best.agreeing
            if loss == "l1":  # its last steps are many and small, so only the best start takes them
                factors = solved(entries, factors, L1(), replace(options, max_iterations=100))[1]
    left, right = np.full((len(rows), rank), np.nan), np.full((len(columns), rank), np.nan)
    factors = factors[0] * np.sqrt(scale), factors[1] * np.sqrt(scale)
    left[rows], right[columns] = factors if loss == "poisson" else balanced(factors, rank)
    product = left @ right.T
    product[core] = np.where(connected(observed[core]), product[core], np.nan)
    product = np.where(np.isnan(product), matrix, product)
    errors, weight = (product - matrix)[observed], weights[observed]
    if loss == "poisson":
        counts = matrix[observed]
        costs = errors - counts * np.log(np.where(counts > 0, product[observed], 1) / np.where(counts > 0, counts, 1))
    else:
        costs = np.abs(errors) if loss == "l1" else errors**2 / 2
    undetermined = np.flatnonzero(~rows), np.flatnonzero(~columns)
    rms = float(np.sqrt(np.mean(errors**2)))
    return Factorization(left, right.T, product, rms, float(weight @ costs), *undetermined, tries, agreeing)


def connected(observed: Array) -> Array:
    """Which entries the observed ones tie to each other. Between two blocks that share nothing, none is."""
    labels = np.arange(len(observed))
    while True:
        columns = np.where(observed, labels[:, None], len(labels)).min(axis=0)
        lowest = np.where(observed, columns, len(labels)).min(axis=1)
        if np.array_equal(lowest, labels):
            return labels[:, None] == columns
        while not np.array_equal(lowest, labels := lowest[lowest]):
            lowest = labels
