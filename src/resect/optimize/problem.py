"""Stating a problem, changing it, and solving it."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.constraints import Constraint, Penalty
from resect.optimize.levenberg_marquardt import Objective, Options, Reason, Run, minimize
from resect.optimize.likelihoods import Likelihood
from resect.optimize.losses import Loss
from resect.optimize.marginalization import marginal_prior, rows_using
from resect.optimize.partitioned import PartitionedObjective, in_parts
from resect.optimize.schur import SchurObjective
from resect.optimize.solution import NotConverged, Solution
from resect.optimize.strategies import Wiberg, is_absolute, objective_of
from resect.optimize.variables import State, VariableRows, Variables, as_rows
from resect.runtime.errors import InputError
from resect.symbolic.function import kind_of
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Matrix, Vector

_ROUNDS = 40  # of tightening constraints and estimating scales


class Problem:
    """Groups of variables, and batches of residuals over them. Each solve starts from the last one's result."""

    def __init__(self) -> None:
        self._variables: list[Variables] = []
        self._batches: list[Batch] = []
        self._constraints: list[Constraint] = []

    def variables(
        self, guess: Any, kind: Any = None, *, held: Any = False, lower: Any = -np.inf, upper: Any = np.inf
    ) -> Variables:
        """A group of unknowns, one for each row of `guess`.

        Args:
            kind: A type such as Pose3. By default Scalar, Vector or Matrix, by the shape of a row.
            held: What must not move: whole variables (n,), or degrees of freedom (n, freedom) or (1, freedom).
            lower: With `upper`, bounds for plain numbers, which no trial step crosses.
        """
        guess = np.asarray(guess, float)
        if not 1 <= guess.ndim <= 3:
            raise InputError(f"a guess needs one row for each variable, not shape {guess.shape}")
        group = Variables(kind_of(kind or (Scalar, Vector, Matrix)[guess.ndim - 1], guess.shape[1:]))
        group.extend(guess, held=held, lower=lower, upper=upper)
        self._variables.append(group)
        return group

    def _batch(self, function: Any, arguments: tuple[Any, ...], loss: Loss | None) -> Batch:
        batch = Batch.of(function, arguments, loss or Loss())
        if len(batch.arguments_from(self._variables)) != sum(isinstance(source, Variables) for source in batch.sources):
            raise InputError(f"{batch.function.name} uses variables of another problem")
        return batch

    def add(
        self,
        function: Any,
        *arguments: Any,
        loss: Loss | Likelihood | None = None,
        sigma: Any = None,
        covariance: Any = None,
        information: Any = None,
    ) -> Batch:
        """A batch of rows of one residual. The result can `update` its data, or be removed.

        Args:
            arguments: Each is `variables[index]`, a whole group, an array with a row for each row, or one value.
            loss: Applied to each row's whole residual, after the noise; L1 to each component.
            sigma: Standard deviations: one, or by component (m,), by row (rows,), or both (rows, m).
            covariance: Instead, (m, m) or (rows, m, m); or its inverse, `information`.
        """
        batch = self._batch(function, arguments, None if isinstance(loss, Likelihood) else loss)
        batch = batch.weighted(sigma, covariance, information)
        self._batches.append(loss.applied_to(batch) if isinstance(loss, Likelihood) else batch)
        return self._batches[-1]

    def constrain(
        self,
        function: Any,
        *arguments: Any,
        relation: Literal["==", "<="] = "==",
        method: Literal["multipliers", "penalty"] = "multipliers",
    ) -> Constraint:
        """Require every component of a residual to be zero, or at most zero."""
        if relation not in ("==", "<=") or method not in ("multipliers", "penalty"):
            raise InputError("the relation must be '==' or '<=', and the method 'multipliers' or 'penalty'")
        self._constraints.append(
            Constraint(self._batch(function, arguments, None), relation == "<=", method == "multipliers")
        )
        return self._constraints[-1]

    def remove(self, added: Batch | Constraint) -> None:
        if added not in (*self._batches, *self._constraints):
            raise InputError("that batch is not in this problem")
        self._batches = [own for own in self._batches if own is not added]
        self._constraints = [own for own in self._constraints if own is not added]

    def marginalize(self, *variables: Variables | VariableRows) -> None:
        """Replace some variables and their rows by a prior on their neighbours, linearised at the present values.

        They keep their numbers and their last values, and can no longer be used.
        """
        chosen = [as_rows(given) for given in variables]
        if any(rows_using(constraint.batch, chosen).any() for constraint in self._constraints):
            raise InputError("a variable under a constraint cannot be marginalised")
        if is_absolute([batch for batch in self._batches if rows_using(batch, chosen).any()]):
            raise InputError("a variable of an L1 row cannot be marginalised")
        prior = marginal_prior(self._variables, self._scaled(self._start()), chosen)
        for batch in self._batches:
            batch.index = batch.index[~rows_using(batch, chosen)]
        self._batches = [batch for batch in (*self._batches, prior) if batch and len(batch.index)]
        for rows in chosen:
            rows.variables.free = rows.variables.free.copy()
            rows.variables.free[rows.index], rows.variables.marginalized[rows.index] = False, True

    def _start(self) -> State:
        return {group: group.guess for group in self._variables}

    def _scaled(self, state: State) -> list[Batch]:
        """Copies of the batches that have rows, each with a scale for its loss."""
        return [
            replace(
                batch,
                loss=batch.loss.scaled_to(_finite_residuals(batch, state)) if batch.loss.needs_scale else batch.loss,
            )
            for batch in self._batches
            if len(batch.index)
        ]

    def solve(self, options: Options | None = None, *, callback: Callable[[Solution], Any] | None = None) -> Solution:
        """Warns with NotConverged if it runs out of iterations or stalls. Ctrl-C returns the best values so far.

        `callback` sees the solution after each accepted step, and stops the solve by returning True.
        """
        solution = self._solve(options or Options(), callback)
        if solution.reason in ("iteration limit", "stalled"):
            message = f"the solve did not converge: {solution.reason} after {solution.iterations} steps"
            warnings.warn(message, NotConverged, stacklevel=2)
        return solution

    def _solve(self, options: Options, callback: Callable[[Solution], Any] | None) -> Solution:
        run = Run(self._start())
        if not self._variables:
            raise InputError("the problem has no variables")
        originals, batches = [batch for batch in self._batches if len(batch.index)], self._scaled(run.state)
        plain = objective_of(self._variables, batches, options)
        if not math.isfinite(cost := plain.cost(run.state)):
            for batch in batches:
                _finite_residuals(batch, run.state)
            raise InputError("the cost overflows at the start")
        for constraint in self._constraints:
            _finite_residuals(constraint.batch, run.state)
        penalties = [Penalty(constraint, run.state, cost) for constraint in self._constraints]
        terms = batches + [penalty.batch for penalty in penalties]
        objective = objective_of(self._variables, terms, options) if penalties else plain
        if penalties and options.tolerance is None:
            options = replace(options, tolerance=min(objective.TOLERANCE, 1e-13))

        def solution(reason: Reason) -> Solution:
            return Solution(
                run,
                reason,
                plain.cost(run.state) if penalties or not run.history else run.history[-1][1],
                objective,
                terms,
                penalties,
            )

        def should_stop() -> Any:
            return callback and callback(solution("callback"))

        try:
            for _ in range(_ROUNDS):
                if isinstance(objective, Wiberg):
                    run.record(run.state, objective.cost(run.state))
                    run.state = objective.start(run.state)
                reason = _minimize(objective, run, options, should_stop if callback else None)
                rescaled = [
                    _rescale(batch, run.state)
                    for batch, original in zip(batches, originals, strict=True)
                    if original.loss.needs_scale
                ]
                met = [penalty.tighten(run.state) for penalty in penalties]
                if reason == "callback" or (all(met) and not any(rescaled)):
                    break
                options = replace(options, damping=min(options.damping, 1e-9))
            else:
                for penalty in penalties:
                    penalty.check_met()
                reason = "iteration limit"
        except KeyboardInterrupt:
            reason = "interrupted"
        for group in self._variables:
            group.guess = run.state[group]
        return solution(reason)


def _minimize(objective: Objective, run: Run, options: Options, should_stop: Callable[[], Any] | None = None) -> Reason:
    if isinstance(objective, PartitionedObjective):
        return objective.minimize(run, options, should_stop)
    return minimize(objective, run, options, should_stop)


def _finite_residuals(batch: Batch, state: State) -> np.ndarray:
    residuals = batch.evaluated(state)[0]
    if len(wrong := np.argwhere(~np.isfinite(residuals))):
        raise InputError(f"{batch.function.name} is {residuals[tuple(wrong[0])]} in row {wrong[0, 0]} at the start")
    return residuals


def _rescale(batch: Batch, state: State) -> bool:
    """Estimate the loss's scale again, and adopt it if it has changed."""
    loss = batch.loss.scaled_to(batch.evaluated(state)[0])
    if changed := abs(math.log(loss.data[1] / batch.loss.data[1])) > 0.01:
        batch.loss = loss
    return changed


def solve_quietly(problem: Problem, options: Options) -> Solution:
    """For a solve inside another function: silent at the iteration limit, and Ctrl-C ends the caller too."""
    if (solution := problem._solve(options, None)).reason == "interrupted":
        raise KeyboardInterrupt
    return solution


def solve_stage(problem: Problem, options: Options) -> Solution:
    """For a stage of a longer job: always compiled, silent at the iteration limit, and Ctrl-C ends the job."""
    run, groups, batches = Run(problem._start()), problem._variables, problem._batches
    objective = in_parts(groups, batches, options) or SchurObjective(
        groups, batches, options.linear_solver, options.eliminate
    )
    reason = _minimize(objective, run, options)
    return Solution(run, reason, run.history[-1][1], objective, problem._batches, [])
