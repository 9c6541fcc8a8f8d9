"""The sparse driver's outer loop. It sees only cost, linearise, solve and retract."""

import math
import time
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from resect.optimize.batches import State
from resect.optimize.damping import LARGEST_DAMPING, next_damping

LinearSolver: TypeAlias = Literal["auto", "cholesky", "cg"]
Reason: TypeAlias = Literal["converged", "iteration limit"]


@dataclass(frozen=True)
class Options:
    max_iterations: int = 100
    """Steps tried, whether accepted or not."""
    tolerance: float = 1e-8
    """Stop when a step changes the cost by less than this share of it."""
    damping: float = 1e-4
    """The first λ. Smaller suits a start that is close to the optimum."""
    linear_solver: LinearSolver = "auto"
    """For the reduced system. "auto" takes Cholesky unless its fill makes conjugate gradients cheaper."""


@dataclass(frozen=True)
class Summary:
    reason: Reason
    iterations: int
    history: list[tuple[float, float]]
    """(seconds, cost) at the start and after each accepted step."""

    @property
    def cost(self) -> float:
        """Half the sum of the losses."""
        return self.history[-1][1]


class Objective(Protocol):
    def cost(self, state: State) -> float: ...

    def linearize(self, state: State) -> None: ...

    def solve(self, damping: float) -> tuple[Any, float] | None:
        """A step from the last linearisation and the decrease that it predicts; None if there is none."""

    def retract(self, state: State, step: Any) -> State: ...


def minimize(objective: Objective, state: State, options: Options) -> tuple[State, Summary]:
    """The best state found."""
    start, cost = time.perf_counter(), objective.cost(state)
    history = [(time.perf_counter() - start, cost)]
    damping, growth, moved = options.damping, 2.0, True
    for iteration in range(1, options.max_iterations + 1):
        if moved:
            objective.linearize(state)
        moved, gain_ratio, settled = False, 0.0, False
        if solved := objective.solve(damping):
            step, predicted = solved
            trial = objective.retract(state, step)
            trial_cost = objective.cost(trial)
            decrease = cost - trial_cost if math.isfinite(trial_cost) else -math.inf
            settled = max(decrease, predicted) <= options.tolerance * cost
            if moved := decrease > 0 and predicted > 0:
                state, cost, gain_ratio = trial, trial_cost, decrease / predicted
                history.append((time.perf_counter() - start, cost))
        damping, growth = next_damping(damping, growth, gain_ratio)
        if settled or damping > LARGEST_DAMPING:
            return state, Summary("converged", iteration, history)
    return state, Summary("iteration limit", options.max_iterations, history)
