"""Which objective the outer loop is given: all groups at once, each in turn, or some as a function of the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.blockwise import BlockSolver
from resect.optimize.expectation import expected_maximum
from resect.optimize.levenberg_marquardt import Objective, Options, Run, minimize
from resect.optimize.losses import L1
from resect.optimize.partitioned import in_parts
from resect.optimize.qr import QrObjective
from resect.optimize.schur import SchurObjective
from resect.optimize.structure import is_independent
from resect.optimize.variables import State, Variables
from resect.runtime.errors import InputError

_TINY_UNKNOWNS, _TINY_ENTRIES, _MAX_DENSE_ENTRIES = 60, 200_000, 10**8
_Solver: TypeAlias = Callable[[State, State | None], State]
"""Takes some groups to their optimum, given the state and perhaps an earlier one."""


class Wiberg:
    """f(U, V(U)). Its Gauss–Newton step is the joint one with V undamped, after which V is solved for again."""

    ITERATIONS, TOLERANCE = 300, 1e-6

    def __init__(
        self, groups: Sequence[Variables], batches: Sequence[Batch], options: Options, inner: Sequence[Variables]
    ) -> None:
        self.inner, self._solve_inner = inner, _solver(inner, batches, options)
        self._joint = joint_objective(groups, batches, options, inner)
        if isinstance(self._joint, SchurObjective) and any(batch.arguments_from(inner[-1:]) for batch in batches):
            innermost = self._solve_inner if len(inner) == 1 else _solver(inner[-1:], batches, options)
            self._joint.whiteners = cast(BlockSolver, innermost).whiteners

    def cost(self, state: State) -> float:
        return self._joint.cost(state)

    def linearize(self, state: State) -> None:
        self._joint.linearize(state)

    def solve(self, damping: float) -> tuple[Any, float] | None:
        return self._joint.solve(damping)

    def start(self, state: State) -> State:
        return self._solve_inner(state, None)

    def retract(self, state: State, step: Any) -> State:
        return self._solve_inner(self._joint.retract(state, step), state)


class Alternation:
    """A step is one sweep over the groups."""

    ITERATIONS, TOLERANCE = 1000, 1e-6

    def __init__(self, groups: Sequence[Variables], batches: Sequence[Batch], options: Options) -> None:
        self._batches = batches
        self._solvers = {group: _solver([group], batches, options) for group in groups if group.free.any()}

    def cost(self, state: State) -> float:
        return sum(batch.cost(state, compiled=True) for batch in self._batches)

    def linearize(self, state: State) -> None:
        self._state = state

    def solve(self, damping: float) -> tuple[State, float]:
        state = self._state
        for group, solver in self._solvers.items():
            state = expected_maximum(group, self._batches, state) or solver(state, None)
        return state, 1e-300  # a sweep promises nothing

    def retract(self, state: State, step: State) -> State:
        return step


def is_absolute(batches: Sequence[Batch]) -> bool:
    return any(isinstance(batch.loss, L1) for batch in batches)


def _inner_groups(groups: Sequence[Variables], batches: Sequence[Batch], wanted: Any) -> list[Variables]:
    """For Wiberg, innermost last."""
    if wanted == "auto":
        independent = [group for group in groups if is_independent(group, batches)]
        wanted = max(independent, key=lambda group: np.count_nonzero(group.free), default=None)
    inner = list(wanted) if isinstance(wanted, tuple | list) else [wanted]
    if not (0 < len(set(inner)) == len(inner) and set(inner) < set(groups) and is_independent(inner[-1], batches)):
        raise InputError(
            "Wiberg needs a group to keep and one to eliminate, of which no row uses two variables; "
            "each is a call of `problem.variables`"
        )
    return inner


def _tolerance(options: Options) -> float:
    return Wiberg.TOLERANCE if options.tolerance is None else options.tolerance


def joint_objective(
    groups: Sequence[Variables], batches: Sequence[Batch], options: Options, inner: Sequence[Variables] = ()
) -> Objective:
    """Steps in all those groups at once."""
    unknowns = sum(int(np.count_nonzero(group.free)) for group in groups)
    entries = unknowns * (unknowns + sum(len(batch.index) * len(batch.function.outputs) for batch in batches))
    tiny = unknowns <= _TINY_UNKNOWNS and entries <= _TINY_ENTRIES and options.eliminate == "auto" and not inner
    solver = options.linear_solver
    if is_absolute(batches):
        from resect.optimize.absolute import AbsoluteObjective

        if solver not in ("auto", "cholesky", "highs"):
            raise InputError(f"the linear solver of L1 is cholesky or highs, not {solver}")
        highs = solver == "highs" or (solver == "auto" and tiny and all(isinstance(own.loss, L1) for own in batches))
        return AbsoluteObjective(groups, batches, highs, not tiny, inner, _tolerance(options))
    if solver == "highs" or (solver == "qr" and (inner or options.hessian == "exact")):
        raise InputError("highs is for L1 only, and qr for Gauss–Newton steps without Wiberg")
    if solver == "qr" and entries > _MAX_DENSE_ENTRIES:
        raise InputError(f"dense QR of {unknowns} unknowns would take {8 * entries / 1e9:.1f} GB; use another solver")
    if solver == "qr" or (solver == "auto" and tiny and options.hessian != "exact"):
        return QrObjective(groups, batches)
    newton = options.hessian == "exact" or (
        options.hessian == "auto" and not inner and any(batch.likelihood for batch in batches)
    )
    eliminate = options.eliminate[-1] if isinstance(options.eliminate, tuple | list) else options.eliminate
    return SchurObjective(groups, batches, solver, inner[-1] if inner else eliminate, inner, newton)


def _solver(groups: Sequence[Variables], batches: Sequence[Batch], options: Options) -> _Solver:
    """For the first of some nested groups, and through it the others."""
    batches = [batch for batch in batches if batch.arguments_from(groups)]
    options = replace(options, tolerance=_tolerance(options) / 10, max_iterations=30, damping=1e-9, eliminate="auto")
    if len(groups) == 1 and is_independent(groups[0], batches):
        return BlockSolver(groups[0], batches, _tolerance(options))
    objective = (
        Wiberg(groups, batches, options, groups[1:]) if groups[1:] else joint_objective(groups, batches, options)
    )

    def solve(state: State, earlier: State | None) -> State:
        minimize(objective, run := Run(objective.start(state) if isinstance(objective, Wiberg) else state), options)
        return run.state

    return solve


def objective_of(groups: Sequence[Variables], batches: Sequence[Batch], options: Options) -> Objective:
    if partitioned := in_parts(groups, batches, options):
        return partitioned
    if options.strategy == "wiberg":
        return Wiberg(groups, batches, options, _inner_groups(groups, batches, options.eliminate))
    if options.strategy == "simultaneous":
        return joint_objective(groups, batches, options)
    return Alternation(groups, batches, options)
