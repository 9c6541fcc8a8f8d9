"""One robust fit: the search, and whether chance could explain its result."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

import numpy as np

from resect.fit.arguments import floats
from resect.fit.ransac import Estimator, search_kernel
from resect.fit.scores import FINEST, MEDIAN, MIXTURE, PLAIN, TRUNCATED, log_false_alarms
from resect.runtime.arrays import Array, lengths
from resect.runtime.choices import RobustMethod, checked_choice
from resect.runtime.errors import InputError, NoModelError
from resect.runtime.kernel import kernel
from resect.runtime.seeds import wrapped

_MIN_SAMPLES, _LOOSE = 50, 1e6


@dataclass(frozen=True)
class Robust:
    """How outliers are told from inliers."""

    method: RobustMethod = "mixture"
    """Gaussian inliers among scattered outliers; or the least median of squares, for under half outliers."""
    threshold: float | None = None
    """The longest error of an inlier, in the data's unit, in place of either."""
    confidence: float = 0.999
    max_samples: int = 100_000
    ordered: bool = False
    """The rows are sorted best first, and are sampled so."""
    seed: int = 0

    def __post_init__(self) -> None:
        checked_choice("method", self.method, get_args(RobustMethod))
        if not 0 < self.confidence < 1 or self.max_samples < 1:
            raise InputError("the confidence must be between 0 and 1, and max_samples positive")
        if self.threshold is not None and not 0 < self.threshold < math.inf:
            raise InputError(f"the threshold must be a positive number, not {self.threshold}")


Robustness: TypeAlias = Robust | bool
"""True for the defaults, and False for least squares over every row."""
_DEFAULT = Robust()


def chosen(robust: Robustness) -> Robust | None:
    return robust if isinstance(robust, Robust) else _DEFAULT if robust else None


@dataclass(frozen=True)
class Consensus:
    model: Array
    inliers: Array
    count: int
    threshold: float
    cost: float
    """Of the search. Lower is better, among searches of the same rows in the same way. Only a mixture's is negative."""


def rows_of(given: Any, width: int | tuple[int, ...], name: str) -> Array:
    """A caller's points as (n, width) float64. OpenCV's (n, 1, width) will do."""
    rows = np.ascontiguousarray(floats(given, name))
    rows = rows[:, 0] if rows.ndim == 3 and rows.shape[1] == 1 else rows
    if rows.ndim != 2 or rows.shape[1] not in (width if isinstance(width, tuple) else (width,)):
        raise InputError(f"{name} must have shape (n, {width}), not {rows.shape}")
    if not math.isfinite(rows.sum()):
        raise InputError(f"{name} is not finite in row {np.argmin(np.isfinite(rows).all(axis=1))}")
    return rows


@kernel
def _prepare(sample_size: int, rows: Array, log_choices: Array) -> None:
    """Shuffled rows; and for 1 to n inliers, the logarithm of the ways to pick them and a sample among them."""
    total, state, ways = len(rows), 1, 0.0
    for k in range(total):
        state = state * 6364136223846793005 + 1442695040888963407
        other = (((state >> 33) & 0x7FFFFFFF) * (k + 1)) >> 31
        rows[k] = rows[other]
        rows[other] = k
        ways += math.log((total - k) / (k + 1 if k < sample_size else k + 1 - sample_size))
        log_choices[k] = ways


def search(
    estimator: Estimator, data: Array, spread: float, robust: Robust | None, unit: float = 1.0,
    guess: Array | None = None, samples: int | None = None,
) -> Consensus | None:  # fmt: skip
    """`spread` is the deviation of a wrong row's error, and `unit` the caller's unit in that of `data`."""
    if len(data) < estimator.sample_size:
        return None
    total, how, kind = len(data), robust or _DEFAULT, estimator.kind
    mode = TRUNCATED if how.threshold else MIXTURE if how.method == "mixture" else MEDIAN
    threshold = (how.threshold or 0.0) * unit
    if not robust or total == estimator.sample_size:
        mode, threshold = PLAIN, _LOOSE * spread
    most = how.max_samples if samples is None else min(samples, how.max_samples)
    if total < 30:  # a few rows have only so many samples
        most = min(most, 10 * math.comb(total, estimator.sample_size))
    rows, tables, outcome, inliers = (
        np.empty((2, total), np.int32),
        np.empty((2, total)),
        np.empty((1, 2)),
        np.zeros(total, bool),
    )
    model = np.full((1, kind.size), np.nan) if guess is None else guess.reshape(1, -1).copy()
    _prepare(estimator.sample_size, rows[0], tables[0])
    settings = (
        min(_MIN_SAMPLES, most),
        most,
        math.log1p(-how.confidence),
        wrapped(how.seed),
        how.ordered,
        mode,
        threshold,
    )
    problem = data, np.array([0, total]), np.array([spread])
    search_kernel(estimator, True)(0, 1, *problem, settings, rows[0], rows[1], tables, model, outcome, inliers)
    if (count := int(np.count_nonzero(inliers))) < estimator.sample_size:
        return None
    return Consensus(model.reshape(kind.shape), inliers, count, math.sqrt(outcome[0, 1]), outcome[0, 0])


def is_rare(total: int, count: int, sample_size: int, dimensions: int, variance: float, level: float = 0.01) -> bool:
    """Whether chance gives as good a set less often than `level`; see `log_false_alarms`."""
    if count <= sample_size:
        return False
    choices = (
        math.lgamma(total + 1)
        - math.lgamma(total - count + 1)
        - math.lgamma(count - sample_size + 1)
        - math.lgamma(sample_size + 1)
    )
    return log_false_alarms(choices, count - sample_size, dimensions, variance + 1e-24) < math.log(level)


def beats_chance(estimator: Estimator, data: Array, spread: float, found: Consensus) -> bool:
    size, dimensions = estimator.sample_size, estimator.dimensions or len(estimator.residual.outputs)
    if found.cost < -10 - dimensions * (found.count - size):  # even if chance were far likelier than it is taken to be
        return True
    if is_rare(len(data), found.count * 2 // 3, size, dimensions, (found.threshold / spread) ** 2 / 3 + FINEST**2):
        return True
    # It is close, so rows that nearly repeat each other must count once.
    rows = data[found.inliers]
    rows = rows[np.unique(np.round(rows / (FINEST * spread)), axis=0, return_index=True)[1]]
    if estimator.paired:  # and chance is measured, for this very model, on rows paired at random
        first, second = np.random.default_rng(0).integers(len(data), size=(2, 3000))
        mixed = np.hstack([data[first, :3], data[second, 3:]])[first != second]
        errors = lengths(estimator.residual.evaluate(found.model, mixed, compiled=True).reshape(len(mixed), -1))
        ball = 2 ** (-dimensions / 2) / math.gamma(dimensions / 2 + 1)  # a unit Gaussian's mass near its centre
        spread = min(spread, np.sort(errors)[len(errors) // 100] * (100 * ball) ** (1 / dimensions) + 1e-100)
    squares = np.sum(estimator.residual.evaluate(found.model, rows) ** 2) / spread**2
    return is_rare(len(data), len(rows), size, dimensions, squares / (dimensions * max(len(rows) - size, 1)))


def consensus(
    name: str,
    estimator: Estimator,
    data: Array,
    spread: float,
    robust: Robust | None,
    unit: float = 1.0,
    guess: Array | None = None,
) -> Consensus:
    """As `search`, but raises NoModelError with the reason. Without `robust`, it refines any `guess`."""
    found = search(estimator, data, spread, robust, unit, guess, None if robust else 50 if guess is None else 0)
    if found is None:
        raise NoModelError(f"no model: no {estimator.sample_size} of the {len(data)} rows determine {name}")
    if robust and len(data) > estimator.sample_size and not beats_chance(estimator, data, spread, found):
        raise NoModelError(f"no model: no more of the {len(data)} rows agree on {name} than would by chance")
    return found


def require_rows(count: int, least: int, name: str) -> None:
    if count < least:
        raise NoModelError(f"no model: {name} needs {least} rows, and there are {count}")
