"""One part's share of a step. partitioned.py has the method and its symbols, and calls these in turn."""

from collections.abc import Sequence

import numpy as np

from resect.linear.conjugate_gradients import dot
from resect.optimize.batches import Batch
from resect.optimize.clusters import clusters_of
from resect.optimize.levenberg_marquardt import LinearSolver
from resect.optimize.part_levels import PartLevels
from resect.optimize.schur import SchurObjective
from resect.optimize.variables import Variables
from resect.runtime.arrays import Array


class Part(SchurObjective):
    """What comes and goes has a row for each shared variable, or for each cluster. All else stays here."""

    def __init__(
        self,
        groups: Sequence[Variables],
        batches: Sequence[Batch],
        eliminate: Variables | None,
        roles: dict[Variables, Array],
        linear_solver: LinearSolver,
    ) -> None:
        """`roles` (variables, 2) says of each kept one whether it is shared, and whether another part owns it."""
        for batch in batches:
            batch.function, batch.likelihood = (
                batch.function.first_equal(),
                batch.likelihood and batch.likelihood.first_equal(),
            )
        super().__init__(groups, batches, linear_solver, eliminate)
        numbers = np.arange(len(self.structure.free))[:, None]
        places = np.concatenate([self.structure.part(group, numbers, numbers)[:, 0] for group in roles])
        self._shared, self._foreign = (places[own] for own in np.concatenate(list(roles.values())).T)
        self._states, self._linearized = {0: {group: group.guess for group in groups}}, -1
        """By number: where the present step starts, and its last trial."""

    def survey(self) -> tuple[float, int, Array]:
        """Its first cost; how many clusters it owns; and their numbers from one, or zero for a foreign variable."""
        cluster, hubs = clusters_of(self.structure)
        self._hubs, cluster[self._foreign] = np.setdiff1d(hubs, self._foreign), -1
        self._cluster = np.unique(np.r_[-1, cluster], return_inverse=True)[1][1:]
        return self.cost(self._states[0]), int(self._cluster.max()), self._cluster[self._shared]

    def join(self, first: int, shared: Array) -> tuple[Array, Array, Array]:
        """Learn the clusters' numbers among all. Returns those that it touches, and where `begin`'s blocks lie."""
        cluster = self._cluster + first - 1
        cluster[self._shared] = shared
        numbers, own = np.unique(cluster, return_inverse=True)
        clusters = own.astype(np.int32), self._hubs
        self._levels = PartLevels(self.structure, self.pattern, self.implicit, clusters, self._shared, self._foreign)
        return numbers, *self._levels.places

    def values(self, number: int) -> list[Array]:
        return [self._states[number][group] for group in self._groups]

    def eliminate(self, number: int, damping: float) -> tuple[Array, Array] | None:
        """Its terms of r, and the rows of P that it owns. None, here and below, if S is not positive definite."""
        if number != self._linearized:
            self.linearize(self._states[number])
        self._linearized, self._damping = number, damping
        if (reduced := self._eliminate(damping)) is None:
            return None
        self._residual, self._added = -reduced[0], reduced[1]
        points = next((self._states[number][group] for group in self.structure.eliminated), self._inner_gradient)
        modes = self._levels.owned_modes(self._hessian, self._added, self._coupling, points)
        return None if modes is None else (self._residual[self._shared], modes)

    def begin(self, modes: Array) -> tuple[Array, Array, Array, float] | None:
        """Given P, its terms of Pᵀ S P, B, Pᵀ r and rᵀ B⁻¹ r."""
        cholesky = None if self._rough_first else self.cholesky
        if not (blocks := self._levels.terms(modes, self._reduced, self._coupling, self._inverses, cholesky)):
            return None
        self._step, self._direction, self._product, self._smoothed_product = np.zeros((4, *self._residual.shape))
        self._smoothed = self._levels.smoothed(self._residual)
        return *blocks, self._levels.restricted(self._residual), dot(self._residual, self._smoothed)

    def iterate(self, length: float, momentum: float, smoothed: Array, coarse: Array) -> tuple[Array, Array, Array]:
        """Move along the direction p, and turn it, given B⁻¹ r and (Pᵀ S P)⁻¹ Pᵀ r after that move.

        Returns its terms of q = S p, of Pᵀ q, and of (pᵀ q, rᵀ B⁻¹ r, qᵀ B⁻¹ r, qᵀ B⁻¹ q).
        """
        self._step += length * self._direction
        self._residual -= length * self._product
        self._smoothed -= length * self._smoothed_product
        self._direction = self._smoothed + self._levels.prolonged(coarse) + momentum * self._direction
        self._direction[self._shared] += smoothed
        self._product = product = self.multiply(self._direction)
        self._smoothed_product = self._levels.smoothed(product)
        numbers = [dot(self._direction, product), dot(self._residual, self._smoothed)]
        numbers += [dot(product, self._smoothed), dot(product, self._smoothed_product)]
        return product[self._shared], self._levels.restricted(product), np.array(numbers)

    def attempt(self, length: float, number: int) -> tuple[float, float]:
        """Move a last time, and take the step. Returns its terms of the predicted decrease and of the new cost."""
        step, inner_step = self._step + length * self._direction, np.empty_like(self._inner_gradient)
        predicted = self._back_substitute(self._damping, step, self._inner_gradient, inner_step)
        start = self._states[self._linearized]
        self._states = {self._linearized: start, number: self.retract(start, (step, inner_step))}
        return predicted + dot(step, self._added * step - self._gradient) / 2, self.cost(self._states[number])
