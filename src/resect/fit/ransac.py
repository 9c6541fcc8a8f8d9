"""The one RANSAC loop: minimal samples, local refinement, and many problems in a call. scores.py judges the models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from resect.fit.scores import PLAIN, Score, has_heavy_tails, measured_score, truncated_score
from resect.optimize.dense import dense_solver
from resect.optimize.losses import Cauchy
from resect.runtime.arrays import Array, count_per_group
from resect.runtime.kernel import inline, kernel
from resect.runtime.seeds import wrapped
from resect.runtime.threads import parallel_ranges
from resect.runtime.vectors import int32_stack, stack
from resect.symbolic.function import Kind, Traced

_LOCAL_ROWS, _FINAL_ROWS = 48, 400  # refinement uses at most so many inliers, evenly spread
_MAX_REFINEMENTS = 4  # of one model, each on the inliers of the last, while they grow
_USABLE = 0.88  # of inliers: some are too noisy for a minimal sample that has them to lead anywhere
_CAUCHY = Cauchy.CODE


@inline
def _draw(state: int, start: int, count: int, sample: Array) -> int:
    """Distinct rows from start to start + count, by a linear congruential generator with Knuth's constants."""
    drawn = 0
    while drawn < len(sample):
        state = state * 6364136223846793005 + 1442695040888963407
        sample[drawn], fresh = start + ((((state >> 33) & 0x7FFFFFFF) * count) >> 31), True
        for earlier in range(drawn):
            fresh &= sample[earlier] != sample[drawn]
        drawn += fresh
    return state


def from_rows(function: Traced[..., Any], solutions: int = 1) -> Callable[[Array, Array, Array], int]:
    """A minimal solver, from a traced function of a few rows of data to their models, NaN where there is none."""

    evaluate = function.routine()

    @inline
    def solve(data: Array, sample: Array, models: Array) -> int:
        evaluate(data, sample, models)
        found = 0
        for k in range(solutions):
            for i in range(models.shape[1] if found < k else 0):
                models[found, i] = models[k, i]
            found += not math.isnan(models[k, 0])
        return found

    return solve


@dataclass(frozen=True)
class Fits:
    """The outcome of many problems."""

    models: Array
    """(problems, …); NaN where there is none."""
    costs: Array
    """(problems,) Σ min(error², threshold²)."""
    inliers: Array
    """(rows,) bool."""
    counts: Array
    """(problems,) inliers."""


@dataclass(frozen=True, eq=False)
class Estimator:
    """What RANSAC needs to know of a model."""

    residual: Traced[..., Any]
    """(model, datum) to its error. Scores and refines."""
    sample_size: int
    solve: Callable[[Array, Array, Array], int]
    """An inline function (data, sample, models) that fills models (max_solutions, size), and returns how many."""
    max_solutions: int
    dimensions: int = 0
    """In how many directions an error can lie, if the residual has more components than that."""
    paired: bool = False
    """Whether a row is a match of its first three numbers to its last three."""

    def fit(
        self,
        data: Array,
        starts: Array,
        thresholds: Array | float,
        *,
        samples: tuple[int, int] = (0, 1000),
        guesses: Array | None = None,
        seed: int = 0,
    ) -> Fits:
        """Fit problem p to data[starts[p]:starts[p + 1]], drawing between samples[0] and samples[1] times."""
        kind, count = self.kind, len(starts) - 1
        models = np.full((count, kind.size), np.nan)
        if guesses is not None:
            models[:] = guesses.reshape(count, kind.size)
        outcomes, inliers, rows = np.empty((count, 2)), np.zeros(len(data), bool), np.arange(len(data), dtype=np.int32)
        problems = np.ascontiguousarray(data, float), starts, np.full(count, thresholds, float)
        settings = *samples, math.log(1e-4), wrapped(seed), False, 0, 0.0
        arrays = rows, rows.copy(), np.empty((2, 0)), models, outcomes, inliers
        parallel_ranges(
            search_kernel(self, False), count, count * 2000 // max(len(data), 1), *problems, settings, *arrays
        )
        return Fits(models.reshape(count, *kind.shape), outcomes[:, 0], inliers, count_per_group(inliers, starts))

    @property
    def kind(self) -> Kind:
        return next(iter(self.residual.kinds.values()))


@inline
def _samples_needed(share: float, sample_size: int, log_failure: float) -> float:
    return log_failure / math.log(min(max(1 - share**sample_size, 1e-30), 1 - 1e-12))


@cache
def search_kernel(estimator: Estimator, thorough: bool) -> Callable[..., None]:
    """The pipeline's thousands of easy problems take the quick form, with a known threshold.

    The `thorough` one has every score, refines each sample that beats all earlier samples, and ends on all inliers:
    in least squares, unless their errors have heavy tails.
    """
    solve, sample_size, max_solutions = estimator.solve, estimator.sample_size, estimator.max_solutions
    dimensions, size = estimator.dimensions or len(estimator.residual.outputs), estimator.kind.size
    score: Score = (
        measured_score(estimator.residual, sample_size, dimensions) if thorough else truncated_score(estimator.residual)
    )
    refine = dense_solver(estimator.residual)

    @kernel
    def search(
        first: int, last: int, data: Array, starts: Array, scales: Array, settings: tuple[Any, ...], rows: Array,
        scratch: Array, tables: Array, models: Array, outcomes: Array, inliers: Array,
    ) -> None:  # fmt: skip
        """An outcome is the cost, and the squared threshold. `ordered` rows are sampled best first."""
        min_samples, max_samples, log_failure, seed, ordered, mode, threshold = settings
        candidates, sample = stack((max_solutions, size)), int32_stack(sample_size)
        for problem in range(first, last):
            start, stop, best = starts[problem], starts[problem + 1], models[problem : problem + 1]
            state, own_rows, total = (seed << 32) + problem, scratch[start:stop], stop - start
            cost, record, limit, share, pool = math.inf, math.inf, 0.0, 0.0, total
            needed, judge = max_samples if total >= sample_size else 0, (mode, threshold, scales[problem])
            # Sampling is framed by two rounds whose one candidate is the best so far: a guess, and a last polish.
            for round_ in range(-1, max_samples + 1):
                final, found = round_ >= needed, 1
                if round_ < 0 or final:
                    for k in range(size):
                        candidates[0, k] = best[0, k]
                    found = 0 if math.isnan(best[0, 0]) else 1
                else:
                    if thorough and ordered:  # the growth of Chum and Matas (2005)
                        grown = sample_size + int(total * (2 * (round_ + 1) / max_samples) ** (1 / sample_size))
                        pool = min(sample_size + round_, grown, total)
                    state = _draw(state, start, pool, sample)
                    found = solve(data, sample, candidates)
                for index in range(found):
                    model, previous, bound = candidates[index : index + 1], 0, record if thorough else cost
                    for refinements in range(_MAX_REFINEMENTS + 1):
                        bound, rival = math.inf if final else bound, (limit, share if refinements == 0 else 0.0, final)
                        model_cost, count, own_limit, sure = score(
                            model, data, rows[start:stop], judge, rival, bound, own_rows, tables
                        )
                        if not model_cost < bound or count == 0:
                            break
                        bound, record = model_cost, model_cost if refinements == 0 and round_ >= 0 else record
                        if model_cost < cost or final:
                            cost, limit, share = model_cost, own_limit, sure / total
                            for k in range(size):
                                best[0, k] = model[0, k]
                            clean = share
                            if thorough and ordered:
                                top, leading = min(max(pool, 10 * sample_size) + min_samples, total), -sample_size
                                for k in range(count):
                                    leading += own_rows[k] < start + top
                                clean = max(clean, leading / top * sure / count)
                            needed = int(
                                min(
                                    max(
                                        _samples_needed(clean * (_USABLE if thorough else 1), sample_size, log_failure),
                                        min_samples,
                                    ),
                                    needed,
                                )
                            )
                        exact = thorough and final
                        settled = count == previous if exact else count <= 1.02 * previous
                        if settled or refinements == _MAX_REFINEMENTS or not (final or needed):
                            for k in range(count if final else 0):
                                inliers[own_rows[k]] = True
                            break
                        taken, previous = count if exact else min(count, _FINAL_ROWS if final else _LOCAL_ROWS), count
                        for k in range(taken if taken < count else 0):
                            own_rows[k] = own_rows[k * count // taken]
                        plain = exact and not (
                            mode != PLAIN and has_heavy_tails(tables[1], own_limit / scales[problem] ** 2, dimensions)
                        )
                        loss = (0 if plain else _CAUCHY, math.sqrt(own_limit) * (0.25 if thorough else 0.5))
                        refine(
                            model,
                            data,
                            own_rows[:taken],
                            loss,
                            30 if exact else 10 if final else 2 if thorough else 4,
                            1e-3 / taken if exact else 1e-3,
                        )
                if final:
                    break
            outcomes[problem, 0], outcomes[problem, 1] = cost, limit

    return search
