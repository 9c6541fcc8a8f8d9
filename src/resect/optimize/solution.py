"""The outcome of a solve, and its uncertainty."""

from functools import cached_property
from typing import Any

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.constraints import Constraint, Penalty
from resect.optimize.levenberg_marquardt import Reason, Run
from resect.optimize.partitioned import PartitionedObjective
from resect.optimize.qr import QrObjective
from resect.optimize.schur import SchurObjective
from resect.optimize.strategies import Wiberg, is_absolute
from resect.optimize.uncertainty import DenseCurvature, Modes, SparseCurvature, Uncertainty
from resect.optimize.variables import VariableRows, Variables, as_rows
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.residents import Traffic


class NotConverged(RuntimeWarning):
    """A solve ran out of iterations, or stalled short of an optimum."""


class Solution:
    """`solution[variables]` and `solution[variables[index]]` are their values."""

    def __init__(
        self, run: Run, reason: Reason, cost: float, objective: Any, batches: list[Batch], penalties: list[Penalty]
    ) -> None:
        self.reason, self.iterations, self.started = reason, run.iterations, run.start
        self.cost = cost
        """Half the sum of the losses, and the whole of L1 and likelihoods, without any constraint's penalty."""
        self.history = list(run.history)
        """(seconds since `started` on time.perf_counter, cost) at the start and after each accepted step."""
        self._state, self._objective, self._penalties = run.state, objective, penalties
        self._batches, self._marginalized = batches, {group: group.marginalized.sum() for group in run.state}

    def __repr__(self) -> str:
        return f"Solution({self.reason} after {self.iterations} steps, cost {self.cost:.6g})"

    def __getitem__(self, chosen: Variables | VariableRows) -> Array:
        group = chosen if isinstance(chosen, Variables) else chosen.variables
        values = self._state[group].reshape(len(self._state[group]), *group.kind.shape)
        return (values if isinstance(chosen, Variables) else values[chosen.index]).copy()

    @property
    def converged(self) -> bool:
        return self.reason == "converged"

    @property
    def traffic(self) -> Traffic:
        """What a solve in parts exchanged with a cluster's workers."""
        return self._objective.traffic if isinstance(self._objective, PartitionedObjective) else Traffic()

    def multipliers(self, constraint: Constraint) -> Array:
        """(rows, m) the Lagrange multipliers λ, for which ∇cost + Σ λ ∇c = 0."""
        return next(penalty.multipliers for penalty in self._penalties if penalty.constraint is constraint)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        if any(
            len(group) != len(values) or group.marginalized.sum() != self._marginalized[group]
            for group, values in self._state.items()
        ):
            raise InputError("the problem's variables have changed since this solution; solve it again")
        for penalty in self._penalties:
            penalty.stiffen()
        if is_absolute(self._batches):
            raise InputError("an L1 cost has no curvature, and so no covariance; solve again with a smooth loss")
        # A user's likelihood need not be convex in each row, and then only its exact Hessian is the information.
        exact = any(batch.likelihood and not batch.rate for batch in self._batches)
        if isinstance(objective := self._objective, QrObjective) and not exact:
            return Uncertainty(DenseCurvature(objective, self._state))
        if exact or not (isinstance(objective, SchurObjective) and objective.is_plain):
            objective = SchurObjective(list(self._state), self._batches, "cholesky", newton=exact)
        return Uncertainty(SparseCurvature(objective, self._state))

    def derivative(self, of: Variables, by: Variables | VariableRows) -> Array:
        """(n, freedom, m, freedom) after a Wiberg solve: how an eliminated group's optimum moves with kept variables.

        In L1 it is that of the optimal basis. That is inexact at a degenerate vertex, or off any vertex.
        """
        from resect.optimize.sensitivity import inner_derivatives

        inner, rows = self._objective.inner if isinstance(self._objective, Wiberg) else [], as_rows(by)
        if of not in inner or rows.variables in inner:
            raise InputError("a derivative is of a group that a Wiberg solve eliminated, by one that it kept")
        steps = inner_derivatives(self._batches, self._state, inner, rows)[of]
        return steps.reshape(*of.free.shape, len(rows.index), rows.variables.kind.freedom)

    @property
    def gauge_freedoms(self) -> int:
        """In how many directions the cost does not change. Covariances leave those out; see `covariance`."""
        return int(self._uncertainty.null.shape[1])

    def covariance(self, variables: Variables | VariableRows) -> Array:
        """(n, freedom, freedom) marginal covariances of steps, for residuals of unit variance.

        With gauge freedoms, the gauge is the one that moves the variables least, in the sum of their squared steps; an
        eliminated group is left out of that sum. To choose another, hold variables or add a prior.
        """
        rows = as_rows(variables)
        blocks = self._uncertainty.blocks(rows.variables)[rows.index]
        return blocks[0] if isinstance(variables, VariableRows) and variables.index.ndim == 0 else blocks

    def joint_covariance(self, *variables: Variables | VariableRows) -> Array:
        """One matrix over the freedoms of a few variables, in the order given."""
        layout = self._uncertainty.curvature.layout
        return self._uncertainty.joint(
            np.concatenate([layout.columns(rows.variables, rows.index).ravel() for rows in map(as_rows, variables)])
        )

    def weakest_modes(self, count: int = 1) -> Modes:
        """The directions that the residuals determine least, gauge freedoms first."""
        return self._uncertainty.curvature.weakest(count)
