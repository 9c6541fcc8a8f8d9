"""How RANSAC judges a model.

A score is an inline function (model, data, rows, judge, rival, bound, inliers, tables). `judge` is the mode, the
threshold and the scale; `rival` is the best model's squared threshold and share of inliers, and whether sampling is
over. It returns the cost, how many rows it lists in `inliers`, the squared threshold, and how many rows are beyond
doubt. It may give up once the cost cannot be below `bound`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from resect.optimize.losses import squared_norm
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline
from resect.runtime.selection import weighted_rank
from resect.runtime.vectors import set_zero, stack
from resect.symbolic.function import Traced
from resect.symbolic.program import GROUP, group_routine

Score: TypeAlias = Callable[..., tuple[float, int, float, int]]
TRUNCATED, PLAIN, MIXTURE, MEDIAN = range(4)
FINEST = 3e-3
"""Of the scale. While sampling, finer noise earns nothing more, or rounded rows would outweigh the rest."""
_BINS = 24  # octaves of the squared error, up to the squared scale
_PLACES = _BINS + 1
_WIDER = 9.0  # in squared error: local refinement also sees the rows that a better model might win
_CERTAIN = 0.03  # of the scale: rows beyond it may fit by looseness, and do not shorten the sampling


def truncated_score(residual: Traced[..., Any]) -> Score:
    """Σ min(error², scale²)."""
    evaluate, height = group_routine(residual.recipe()), len(residual.outputs)

    @inline
    def score(
        model: Array, data: Array, rows: Array, judge: Any, rival: Any, bound: float, inliers: Array, tables: Array
    ) -> tuple[float, int, float, int]:
        group, cost, count, limit = stack((GROUP, height)), 0.0, 0, judge[2] * judge[2]
        for first in range(0, len(rows), GROUP):
            evaluate((model, data), rows, first, len(rows), group)
            for lane in range(min(GROUP, len(rows) - first)):
                squared = squared_norm(group[lane], height)
                inliers[count] = rows[first + lane]
                count += squared < limit
                cost += squared if squared < limit else limit
            if cost > bound:
                break
        return cost, count, limit, count

    return score


def log_false_alarms(choices: float, spare: float, dimensions: int, variance: float) -> float:
    """The logarithm of how many sets as good as this one chance would give (after Moisan and Stival 2004).

    `choices` is the logarithm of the ways to pick it and its sample. Its `spare` other rows are Gaussian with that
    variance, while chance has the density at the centre of a Gaussian of variance one.
    """
    return choices + spare * dimensions / 2 * (math.log(variance) + 1)


_log_false_alarms = inline(log_false_alarms)


@inline
def _even_odds(variance: float, count: float, total: int, dimensions: int) -> float:
    """The squared error at which a row is as likely an inlier as not."""
    return variance * max(2 * math.log(count / (total - count + 1)) - dimensions * math.log(variance), 6.0 + dimensions)


@inline
def _by_histogram(errors: Array, choices: Array, sample_size: int, dimensions: int) -> tuple[float, float, float]:
    """The least `log_false_alarms` over thresholds an octave apart, with its variance and count."""
    bins = stack((2, _PLACES))
    set_zero(bins, 2 * _PLACES)
    for squared in errors:
        place = min(max((np.float64(squared).view(np.int64) >> 52) - (1023 - _BINS), 0), _BINS)
        bins[0, place] += 1
        bins[1, place] += squared
    cost, best_variance, best_count, count, squares = math.inf, 1.0, 0.0, 0.0, 0.0
    for place in range(_BINS):
        count += bins[0, place]
        squares += bins[1, place]
        if bins[0, place] > 0 and count > sample_size:
            variance = squares / (dimensions * (count - sample_size)) + FINEST * FINEST
            own = _log_false_alarms(choices[int(count) - 1], count - sample_size, dimensions, variance)
            if own < cost:
                cost, best_variance, best_count = own, variance, count
    return cost, best_variance, best_count


@inline
def _by_expectation(
    errors: Array, variance: float, count: float, sample_size: int, dimensions: int
) -> tuple[float, float]:
    """The variance and the number of the inliers, by expectation–maximisation of the mixture."""
    for _ in range(20):
        even, previous = _even_odds(variance, count, len(errors), dimensions), variance
        count, squares = 0.0, 0.0
        for squared in errors:
            exponent = (squared - even) / (2 * variance)
            if exponent < 8:
                weight = 1 / (1 + math.exp(exponent)) if exponent > -8 else 1.0
                count += weight
                squares += weight * squared
        variance = squares / (dimensions * max(count - sample_size, 0.5)) + 1e-20
        if abs(variance - previous) < 0.02 * variance:
            break
    return variance, count


@inline
def has_heavy_tails(errors: Array, limit: float, dimensions: int) -> bool:
    """Whether the inliers' mean error is clearly less, for their mean square, than a Gaussian's (Geary 1935)."""
    count, lengths, squares = 0, 0.0, 0.0
    for squared in errors:
        if squared < limit:
            count, lengths, squares = count + 1, lengths + math.sqrt(squared), squares + squared
    gaussian = 0.798 if dimensions == 1 else 0.886 if dimensions == 2 else 0.921
    return lengths < (gaussian - 1.6 * (1 - gaussian) / math.sqrt(count)) * math.sqrt(count * squares)


def measured_score(residual: Traced[..., Any], sample_size: int, dimensions: int) -> Score:
    """Any of the modes, of which PLAIN is TRUNCATED with a threshold that all rows meet.

    `rows` must be in no meaningful order, and `tables` (2, rows) start with `log_choices`.

    The scale is how widely the errors of wrong rows spread.
    """
    evaluate, height = group_routine(residual.recipe()), len(residual.outputs)
    median_of_chi_square = dimensions * (1 - 2 / (9 * dimensions)) ** 3

    @inline
    def score(
        model: Array, data: Array, rows: Array, judge: Any, rival: Any, bound: float, inliers: Array, tables: Array
    ) -> tuple[float, int, float, int]:
        (mode, threshold, scale), (rival_limit, share, final) = judge, rival
        group, errors, total, unit = stack((GROUP, height)), tables[1], len(rows), 1 / (scale * scale)
        near, lenient, expected = 0, max(4 * rival_limit * unit, _CERTAIN * _CERTAIN), 0.0 if final else share / 2
        for first in range(0, total, GROUP):
            evaluate((model, data), rows, first, total, group)
            for lane in range(min(GROUP, total - first)):
                squared = squared_norm(group[lane], height) * unit
                errors[first + lane] = squared if squared < 1e30 else 1e30
                near += squared < lenient
            shortfall = expected * first - near  # three deviations below half the rival's share (Capel 2005)
            if shortfall > 0 and shortfall * shortfall > 9 * expected * first:
                return math.inf, 0, 0.0, 0
        if mode == MIXTURE:
            cost, variance, weight = _by_histogram(errors, tables[0], sample_size, dimensions)
            if not cost < bound:
                return cost, 0, 0.0, 0
            if final:
                variance, weight = _by_expectation(errors, variance, weight, sample_size, dimensions)
            limit = _even_odds(variance, weight, total, dimensions)
        elif mode == MEDIAN:
            for k in range(total):
                inliers[k] = k
            cost = errors[weighted_rank(errors, errors[:0], inliers, total, (total + sample_size + 1) // 2)]
            widening = 1 + 5 / max(total - sample_size, 1)  # Rousseeuw and Leroy 1987
            limit = (7 + 2 * dimensions) * widening * widening * cost / median_of_chi_square + 1e-20
        else:
            cost, limit = 0.0, threshold * threshold * unit
            for squared in errors:
                cost += min(squared, limit)
        count, within, sure = 0, 0, 0
        listed, certain = (
            limit if final else _WIDER * limit,
            limit if mode <= PLAIN else min(limit, _CERTAIN * _CERTAIN),
        )
        for k in range(total if cost < bound else 0):
            inliers[count] = rows[k]
            count += errors[k] < listed
            within += errors[k] < limit
            sure += errors[k] < certain
        return cost, count, limit / unit, max(sure, within // 3) if mode != MEDIAN else min(within, total // 2)

    return score
