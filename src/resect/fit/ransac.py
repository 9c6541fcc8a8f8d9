"""The one RANSAC loop: truncated-quadratic scores, local refinement, and many problems in a call."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from resect.optimize.dense import dense_solver
from resect.optimize.losses import Cauchy, squared_norm
from resect.runtime.arrays import Array, count_per_group
from resect.runtime.kernel import inline, kernel
from resect.runtime.threads import parallel_ranges
from resect.runtime.vectors import int32_stack, stack
from resect.symbolic.function import Traced
from resect.symbolic.program import GROUP, group_routine

_FAILURE_CHANCE = 1e-4
_LOCAL_ROWS, _FINAL_ROWS = 48, 400  # refinement uses at most so many inliers, evenly spread
_MAX_REFINEMENTS = 4  # of one model, each on the inliers of the last, while they grow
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


def from_two_rows(function: Traced[..., Any]) -> Callable[[Array, Array, Array], int]:
    """A minimal solver, from a traced function of two rows of data to their one model."""
    evaluate = function.routine()

    @inline
    def solve(data: Array, sample: Array, models: Array) -> int:
        evaluate((data, data), sample, models)
        return 1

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


@dataclass(frozen=True)
class Estimator:
    """What RANSAC needs to know of a model."""

    residual: Traced[..., Any]
    """(model, datum) to its error. Scores and refines."""
    sample_size: int
    solve: Callable[[Array, Array, Array], int]
    """An inline function (data, sample, models) that fills models (max_solutions, size), and returns how many."""
    max_solutions: int

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        solve, sample_size, max_solutions = self.solve, self.sample_size, self.max_solutions
        evaluate, refine = group_routine(self.residual.recipe()), dense_solver(self.residual)
        size, height = next(iter(self.residual.kinds.values())).size, len(self.residual.outputs)

        @inline
        def score(
            model: Array, data: Array, rows: Array, limit: float, bound: float, inliers: Array
        ) -> tuple[float, int]:
            """The cost, and how many rows it lists as inliers. Gives up once the cost passes the bound."""
            group, cost, count = stack((GROUP, height)), 0.0, 0
            for first in range(0, len(rows), GROUP):
                evaluate((model, data), rows, first, len(rows), group)
                for lane in range(min(GROUP, len(rows) - first)):
                    squared = squared_norm(group[lane], height)
                    inliers[count] = rows[first + lane]
                    count += squared < limit
                    cost += squared if squared < limit else limit
                if cost > bound:
                    break
            return cost, count

        @kernel
        def search(
            first: int, last: int, data: Array, starts: Array, thresholds: Array, min_samples: int, max_samples: int,
            seed: int, rows: Array, scratch: Array, models: Array, costs: Array, inliers: Array,
        ) -> None:  # fmt: skip
            candidates, sample = stack((max_solutions, size)), int32_stack(sample_size)
            for problem in range(first, last):
                start, stop, best = starts[problem], starts[problem + 1], models[problem : problem + 1]
                limit, state, own_rows = thresholds[problem] ** 2, (seed << 32) + problem, scratch[start:stop]
                cost, needed = math.inf, max_samples if stop - start >= sample_size else 0
                # Sampling is framed by two rounds whose one candidate is the best so far: a guess, and a last polish.
                for round_ in range(-1, max_samples + 1):
                    final, found = round_ >= needed, 1
                    if round_ < 0 or final:
                        for k in range(size):
                            candidates[0, k] = best[0, k]
                        found = 0 if math.isnan(best[0, 0]) else 1
                    else:
                        state = _draw(state, start, stop - start, sample)
                        found = solve(data, sample, candidates)
                    for index in range(found):
                        model, previous = candidates[index : index + 1], 0
                        for refinements in range(_MAX_REFINEMENTS + 1):
                            bound = math.inf if final else cost
                            model_cost, count = score(model, data, rows[start:stop], limit, bound, own_rows)
                            if model_cost >= bound or count == 0:
                                break
                            cost, clean = model_cost, (count / (stop - start)) ** sample_size
                            for k in range(size):
                                best[0, k] = model[0, k]
                            enough = math.log(_FAILURE_CHANCE) / math.log(min(max(1 - clean, 1e-30), 1 - 1e-12))
                            needed = int(min(max(enough, min_samples), needed))
                            if count <= 1.02 * previous or refinements == _MAX_REFINEMENTS or not (final or needed):
                                for k in range(count if final else 0):
                                    inliers[own_rows[k]] = True
                                break
                            taken, previous = min(count, _FINAL_ROWS if final else _LOCAL_ROWS), count
                            for k in range(taken if taken < count else 0):
                                own_rows[k] = own_rows[k * count // taken]
                            refine(
                                model, data, own_rows[:taken], (_CAUCHY, thresholds[problem] / 2), 10 if final else 4
                            )
                    if final:
                        break
                costs[problem] = cost

        return search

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
        kind, count = next(iter(self.residual.kinds.values())), len(starts) - 1
        models = np.full((count, kind.size), np.nan)
        if guesses is not None:
            models[:] = guesses.reshape(count, kind.size)
        costs, inliers, rows = np.empty(count), np.zeros(len(data), bool), np.arange(len(data), dtype=np.int32)
        problems = np.ascontiguousarray(data, float), starts, np.full(count, thresholds, float)
        grain = count * 2000 // max(len(data), 1)
        parallel_ranges(
            self._kernel, count, grain, *problems, *samples, seed % 2**31, rows, rows.copy(), models, costs, inliers
        )
        return Fits(models.reshape(count, *kind.shape), costs, inliers, count_per_group(inliers, starts))
