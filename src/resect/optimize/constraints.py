"""Constraints, met by solving a sequence of penalised problems (Nocedal and Wright 2006, chapter 17)."""

from dataclasses import dataclass

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.residuals import penalized
from resect.optimize.variables import State
from resect.runtime.errors import InfeasibleError

_TOLERANCE, _PENALTY_TOLERANCE = 1e-9, 1e-7


@dataclass(eq=False)
class Constraint:
    batch: Batch
    inequality: bool
    use_multipliers: bool


class Penalty:
    """A constraint's terms in one solve, with their multipliers λ and their stiffness μ."""

    def __init__(self, constraint: Constraint, state: State, cost: float) -> None:
        self.constraint, self.violations = constraint, constraint.batch.evaluated(state)[0]
        self.multipliers, self._last = np.zeros(self.violations.shape), np.inf
        self._shifts, self._root = np.zeros(self.violations.shape), np.ones((1, 1))
        self._root[:] = np.clip(10 * max(1, cost) / max(1, np.sum(self._excess() ** 2) / 2), 1e-4, 1e8) ** 0.5
        self.batch = constraint.batch.with_arguments(
            penalized(constraint.batch.function, constraint.inequality), self._shifts, self._root
        )

    def _excess(self) -> np.ndarray:
        return np.maximum(self.violations, 0) if self.constraint.inequality else np.abs(self.violations)

    def tighten(self, state: State) -> bool:
        """Prepare the next solve, in place. True if the constraint is met already."""
        self.violations, stiffness = self.constraint.batch.evaluated(state)[0], self._root[0, 0] ** 2
        shifted = (
            np.maximum(self.violations + self._shifts, 0)
            if self.constraint.inequality
            else self.violations + self._shifts
        )
        error, self.multipliers = np.abs(shifted - self._shifts).max(initial=0), stiffness * shifted
        met = error <= (_TOLERANCE if self.constraint.use_multipliers else _PENALTY_TOLERANCE)
        if not met and (error > 0.1 * self._last or not self.constraint.use_multipliers):
            self._root *= 10**0.5
        self._shifts[:], self._last = self.constraint.use_multipliers * self.multipliers / self._root[0, 0] ** 2, error
        return bool(met)

    def check_met(self) -> None:
        excess = self._excess().max(axis=1)
        if excess.max(initial=0) > 100 * _PENALTY_TOLERANCE:
            raise InfeasibleError(
                f"the constraints cannot all be met from this start: row {excess.argmax()} of "
                f"{self.batch.function.name} is still off by {excess.max():.3g}"
            )

    def stiffen(self) -> None:
        """Make the terms nearly rigid, for a covariance."""
        self._root *= 100
        self._shifts /= 100**2
