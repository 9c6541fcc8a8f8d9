"""The outer loop. It sees only cost, linearise, solve and retract."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal, Protocol, TypeAlias, get_args

from resect.optimize.damping import LARGEST_DAMPING, next_damping
from resect.optimize.variables import State, Variables
from resect.runtime.choices import Strategy, checked_choice
from resect.runtime.errors import InputError

LinearSolver: TypeAlias = Literal["auto", "qr", "cholesky", "cg", "implicit", "highs"]
Hessian: TypeAlias = Literal["auto", "gauss-newton", "exact"]
Reason: TypeAlias = Literal["converged", "iteration limit", "stalled", "interrupted", "callback"]


@dataclass(frozen=True)
class Options:
    max_iterations: int | None = None
    """Steps tried, whether accepted or not. By default 100, or 5,000 for QR."""
    tolerance: float | None = None
    """Stop when a step changes the cost by less than this share of it. By default 10⁻⁶, or 10⁻¹⁵ for QR."""
    damping: float = 1e-4
    """The first λ. Smaller suits a start that is close to the optimum."""
    linear_solver: LinearSolver = "auto"
    """"auto" takes dense QR for a tiny problem, else Cholesky unless its fill makes conjugate gradients cheaper."""
    eliminate: Variables | tuple[Variables, ...] | Literal["auto"] | None = "auto"
    """The group that the Schur complement removes, and that Wiberg solves for; to nest, several, the innermost last.

    "auto" takes an independent one that holds most unknowns.
    """
    strategy: Strategy = "simultaneous"
    """All groups in one step; each in turn; or the eliminated ones as a function of the others."""
    hessian: Hessian = "auto"
    """"exact" takes Newton's steps wherever they descend; "auto" does so for a simultaneous likelihood."""
    parts: int | None = None
    """Into how many the problem is cut, to be solved in parallel. By default one; on a cluster, by its size."""

    def __post_init__(self) -> None:
        if self.parts is not None and not (isinstance(self.parts, Integral) and self.parts >= 1):
            raise InputError(f"parts must be a whole number from 1 up, not {self.parts!r}")
        for name, choices in (("linear_solver", LinearSolver), ("strategy", Strategy), ("hessian", Hessian)):
            checked_choice(name.replace("_", " "), getattr(self, name), get_args(choices))


@dataclass
class Run:
    """A minimisation so far. It always holds the best state, so that an interruption loses nothing."""

    state: State
    start: float = field(default_factory=time.perf_counter)
    history: list[tuple[float, float]] = field(default_factory=list)
    """(seconds, cost) at the start and after each accepted step."""
    iterations: int = 0
    reason: Reason = "interrupted"

    def record(self, state: State, cost: float) -> None:
        self.state = state
        self.history.append((time.perf_counter() - self.start, cost))


class Objective(Protocol):
    ITERATIONS: int
    TOLERANCE: float

    def cost(self, state: State) -> float: ...

    def linearize(self, state: State) -> None: ...

    def solve(self, damping: float) -> tuple[Any, float] | None:
        """A step from the last linearisation and the decrease that it predicts; None if there is none."""

    def retract(self, state: State, step: Any) -> State: ...


def minimize(objective: Objective, run: Run, options: Options, should_stop: Callable[[], Any] | None = None) -> Reason:
    """Advances the run. `should_stop` is asked after each accepted step."""
    tolerance = objective.TOLERANCE if options.tolerance is None else options.tolerance
    run.record(run.state, cost := objective.cost(run.state))
    damping, growth, moved, promised, negligible = options.damping, 2.0, True, 0.0, 1e-20 * abs(cost) + 1e-25
    for _ in range(objective.ITERATIONS if options.max_iterations is None else options.max_iterations):
        if moved:
            objective.linearize(run.state)
            promised = 0.0
        run.iterations += 1
        moved, gain_ratio, settled = False, 0.0, False
        if solved := objective.solve(damping):
            step, predicted = solved
            trial = objective.retract(run.state, step)
            trial_cost, promised = objective.cost(trial), promised or predicted
            decrease = cost - trial_cost if math.isfinite(trial_cost) else -math.inf
            settled = max(predicted, decrease) <= tolerance * abs(cost)
            if moved := decrease > 0 and predicted > 0:
                cost, gain_ratio = trial_cost, decrease / predicted
                run.record(trial, cost)
                if should_stop and should_stop():
                    return "callback"
        if damping > LARGEST_DAMPING and abs(cost) > negligible:
            return "stalled"
        if settled or damping > LARGEST_DAMPING:
            # Damping makes any step small. That is no optimum if a bolder one had promised much more.
            return (
                "stalled"
                if damping > 1 and promised > max(1e-6, 1e3 * tolerance) * abs(cost) and abs(cost) > negligible
                else "converged"
            )
        damping, growth = next_damping(damping, growth, gain_ratio)
    return "iteration limit"
