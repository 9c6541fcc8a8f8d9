"""A problem's cost, linearisation and damped step, by elimination onto the kept variables."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from resect.linear.blocks import BlockMatrix, aligned_empty
from resect.linear.cholesky import Cholesky
from resect.linear.conjugate_gradients import block_jacobi, conjugate_gradients
from resect.optimize.batches import Batch
from resect.optimize.damping import SMALLEST_CURVATURE, SMALLEST_DAMPING
from resect.optimize.levenberg_marquardt import LinearSolver
from resect.optimize.newton import newton_kernel
from resect.optimize.row_kernels import cost_kernel, linearize_kernel
from resect.optimize.schur_kernels import (
    back_substitute_kernel,
    covariance_kernel,
    fill_product_kernel,
    invert_kernel,
    reduce_kernel,
)
from resect.optimize.structure import Structure, reduced_pattern
from resect.optimize.two_level import TwoLevel
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array
from resect.runtime.threads import parallel_map, parallel_ranges

_GRAIN = 8000
_LONG_TRACKS = 500  # kept unknowns for each eliminated variable, from which forming S outlasts conjugate gradients
_MANY_KEPT = 400  # from which a large S fills in too much to be worth ordering
_FEW_KEPT = 200  # up to which the diagonal blocks precondition well enough
_TRIAL_IMPLICIT, _TRIAL_FORMED = 20, 70  # iterations that cost about as much as preparing a second level
CG_TOLERANCE, CG_ITERATIONS, _SLOW_CG = 0.02, 500, 40


class SchurObjective:
    """Implements `levenberg_marquardt.Objective`. structure.py names the blocks."""

    ITERATIONS, TOLERANCE = 100, 1e-6

    def __init__(
        self,
        groups: Sequence[Variables],
        batches: Sequence[Batch],
        linear_solver: LinearSolver,
        eliminate: Any = "auto",
        undamped: Sequence[Variables] = (),
        newton: bool = False,
    ) -> None:
        """Variables of other groups stay as they are."""
        self.structure = structure = Structure(groups, batches, eliminate)
        self._groups, self._undamped, self._newton = groups, undamped, newton
        self._exact_at: State | None = None
        self._first_curvature: Array | None = None
        self.whiteners: Callable[[State], Array] | None = None
        """Gives a change of basis for each undamped eliminated variable, in which its block of V is the identity."""
        self._damped = np.ones((len(structure.free), 1))
        for group in set(undamped) & set(structure.kept):
            structure.part(group, self._damped, self._damped)[:] = 0
        tracks = np.diff(structure.links[0])
        self.implicit = linear_solver == "implicit" or (
            linear_solver == "auto" and structure.size * (tracks @ tracks) > max(_LONG_TRACKS * tracks.sum(), 1e7)
        )
        """Whether Wᵀ V⁻¹ W is only applied, and never formed."""
        self.pattern = reduced_pattern(structure.links, structure.direct, not self.implicit)
        (count, size), (inner_count, inner) = structure.free.shape, structure.inner_free.shape
        self._least_cost, self._rough_first, self._slow = np.inf, False, False
        self.cholesky = Cholesky(self.pattern, size) if linear_solver == "cholesky" else None
        # On a large graph with many edges at each node, even finding an order can outlast conjugate gradients.
        well_connected = not structure.eliminated and len(self.pattern.columns) > 12 * count
        self._undecided = linear_solver == "auto" and not self.implicit
        # Without a factor S is only multiplied by, which W does sooner unless it is much the larger.
        formed = size * len(self.pattern.columns) / max(inner * tracks.sum(), 1) * bool(structure.eliminated)
        if self._undecided and not (well_connected and count > 100):
            if formed < 0.5 or count < _MANY_KEPT:
                self._consider_cholesky()
            if not self.cholesky and formed > 1 / 3:
                self.implicit, self._undecided = True, False
                self.pattern = reduced_pattern(structure.links, structure.direct, fills=False)
        parts = len(structure.part_bounds) - 1
        self._hessians = aligned_empty(parts, count + len(structure.direct[1]), size, size)
        self._gradients = aligned_empty(parts, count, size)
        self._inner_hessian, self._inverses = np.empty((2, inner_count, inner, inner))
        self._inner_gradient = np.empty((inner_count, inner))
        self._coupling = aligned_empty(len(structure.links[1]), inner, size)
        self._reduced = BlockMatrix(self.pattern, aligned_empty(len(self.pattern.columns), size, size))

    @property
    def is_plain(self) -> bool:
        """Whether its reduced matrix is all of Gauss and Newton's, as a covariance needs."""
        return not (self.implicit or self._newton or self._undamped)

    def _consider_cholesky(self) -> None:
        """A block product takes as long as one block of a matrix–vector product, of which CG may need hundreds."""
        cholesky, blocks = Cholesky(self.pattern, self.structure.size), len(self.pattern.columns)
        self.cholesky, self._undecided = cholesky if cholesky.block_products <= max(2e6, 300 * blocks) else None, False
        # Far from the optimum a rough step will do, so a dear factorisation waits until little is left to gain.
        self._rough_first = self.cholesky is not None and cholesky.block_products > max(2e6, 60 * blocks)

    def cost(self, state: State) -> float:
        total = 0.0
        for batch, index in ((placed.batch, placed.index) for placed in self.structure.batches):
            arguments = batch.tables(state), index, batch.loss.data
            total += sum(parallel_ranges(cost_kernel(batch.costed), len(index), 2 * _GRAIN, *arguments))
        self._least_cost = min(self._least_cost, total)
        return total

    def linearize(self, state: State) -> None:
        self._linearize(state, self._newton)

    def _linearize(self, state: State, exact: bool) -> None:
        self._exact_at, self._state = state if exact else None, state
        structure, inner = self.structure, self.structure.inner_free.shape[1]
        whitens = self.whiteners is not None and not exact
        self._whiteners = self.whiteners(state) if self.whiteners and whitens else np.empty((0, 1, 1))
        kernels = []
        for placed in structure.batches:
            batch, layout = placed.batch, (placed.eliminated, inner, placed.kept, structure.size)
            kernels.append(
                newton_kernel(batch.costed, *layout, batch.likelihood is None)
                if exact
                else linearize_kernel(batch.function, *layout, whitens and placed.eliminated >= 0)
            )
        tables = [placed.batch.tables(state, derivatives=True) for placed in structure.batches]

        def linearize_part(part: int) -> None:
            first, last = structure.part_bounds[part : part + 2]
            sums = self._hessians[part], self._gradients[part], self._inner_hessian, self._inner_gradient
            for array in (*sums[:2], self._inner_hessian[first:last], self._inner_gradient[first:last]):
                array.fill(0)
            cleared, last_link = structure.links[0][[first, last]].tolist()
            for linearize, placed, own in zip(kernels, structure.batches, tables, strict=True):
                rows, inputs = placed.bounds[part : part + 2], (own, placed.index, placed.slots, placed.batch.loss.data)
                linearize(*rows, *inputs, *sums, self._coupling, cleared, last_link, self._whiteners)
                cleared = last_link

        parallel_map(linearize_part, range(len(self._hessians)))
        self._hessian, self._gradient = self._hessians.sum(axis=0), self._gradients.sum(axis=0)
        for group in (group for group in (structure.kept if whitens else self._groups) if group.bounds is not None):
            gradient = structure.part(group, self._gradient, self._inner_gradient)
            structure.part(group, structure.free, structure.inner_free)[:] = group.movable(state[group], gradient)

    def diagonals(self) -> tuple[Array, Array]:
        """The damping's D for the kept and the eliminated variables; zero where they are held."""
        structure = self.structure
        blocks = (self._hessian[: len(structure.free)], structure.free), (self._inner_hessian, structure.inner_free)
        kept, inner = (np.maximum(np.einsum("nii->ni", own), SMALLEST_CURVATURE) * free for own, free in blocks)
        return kept, inner

    def _inner_damping(self, damping: float) -> float:
        return (
            SMALLEST_DAMPING
            if self.structure.eliminated and self.structure.eliminated[0] in self._undamped
            else damping
        )

    def _eliminate(self, damping: float) -> tuple[Array, Array] | None:
        """Fill the reduced matrix. Returns the reduced gradient, and what was added to the diagonal."""
        structure, (inner_count, inner) = self.structure, self.structure.inner_free.shape
        inverted = self._inner_damping(damping), self._inner_hessian, structure.inner_free, self._inverses
        if inner_count and not all(parallel_ranges(invert_kernel(inner), inner_count, _GRAIN // 2, *inverted)):
            return None
        curvature = np.maximum(np.einsum("nii->ni", self._hessian[: len(structure.free)]), SMALLEST_CURVATURE)
        if self._undamped:
            # An inner variable far away adds much to H's diagonal, and as much to Wᵀ V⁻¹ W. Damping by it would freeze
            # the variables that it touches, so Wiberg's D is one number for each freedom of a group, set at the start.
            if self._first_curvature is None:
                self._first_curvature = curvature.copy()
                for own in (structure.part(group, self._first_curvature, curvature) for group in structure.kept):
                    own[:] = own.mean(axis=0)
            curvature = np.where(self._damped, self._first_curvature, curvature)
        # Held and padded rows read 1 · δ = 0.
        added = np.where(structure.free > 0, np.where(self._damped, damping, SMALLEST_DAMPING) * curvature, 1.0)
        return self._reduce(added), added

    def _back_substitute(self, damping: float, step: Array, inner_gradient: Array, inner_step: Array) -> float:
        structure, (inner_count, inner) = self.structure, self.structure.inner_free.shape
        blocks = self._coupling, self._inner_hessian, inner_gradient, self._inverses
        arguments = damping, *structure.links[:2], *blocks, step, inner_step
        return (
            sum(parallel_ranges(back_substitute_kernel(inner, structure.size), inner_count, _GRAIN // 2, *arguments))
            if inner_count
            else 0
        )

    def solve(self, damping: float) -> tuple[tuple[Array, Array], float] | None:
        if not (reduced := self._eliminate(damping)) or (step := self._solve_reduced(*reduced)) is None:
            if self._exact_at is None:
                return None
            self._linearize(
                self._exact_at, False
            )  # the exact Hessian is indefinite here, and Gauss and Newton's never is
            return self.solve(damping)
        predicted = self._back_substitute(
            self._inner_damping(damping), step, self._inner_gradient, inner_step := np.empty_like(self._inner_gradient)
        )
        predicted += float(np.vdot(step, reduced[1] * step - self._gradient)) / 2
        if self._rough_first and predicted < 1e-3 * self._least_cost:
            self._rough_first = False
            return self.solve(damping)
        if len(self._whiteners):
            inner_step = np.einsum("eij,ej->ei", self._whiteners, inner_step)
        return (step, inner_step), predicted

    def factorize(self, damping: float, cholesky: Cholesky) -> bool:
        """Prepare the three methods below, which apply the inverse of the damped Hessian to other right sides."""
        return self._eliminate(damping) is not None and cholesky.factorize(self._reduced)

    def factorize_roughly(self, damping: float) -> bool:
        """The same with `two_level` in place of a Cholesky factor."""
        return (reduced := self._eliminate(damping)) is not None and self._factorize_two_level(reduced[1])

    def conditional_variances(self) -> Array:
        """Of the eliminated variables, given the kept ones: the diagonal of V⁻¹."""
        return np.einsum("eii->ei", self._inverses).copy()

    def reduce_sides(self, kept: Array, inner: Array) -> Array:
        """bk − Wᵀ V⁻¹ be, for a stack of right sides."""
        link_kept, link_eliminated = self.structure.links[1:3]
        for side, own in zip(kept := kept.copy(), inner, strict=True):
            if own.any():
                solved = np.einsum("eij,ej->ei", self._inverses, own)[link_eliminated]
                np.subtract.at(side, link_kept, np.einsum("lij,li->lj", self._coupling, solved))
        return kept

    def complete(self, kept: Array, inner_sides: Array | None = None) -> tuple[Array, Array]:
        """A stack of the kept variables' solutions, with the eliminated ones' V⁻¹ (be − W xk)."""
        inner, kept = np.empty((len(kept), *self._inner_gradient.shape)), np.ascontiguousarray(kept)
        for step, side, out in zip(
            kept, np.zeros_like(inner) if inner_sides is None else -inner_sides, inner, strict=True
        ):
            self._back_substitute(0.0, step, side, out)
        return kept, inner

    def eliminated_covariances(self, inverse: Array) -> Array:
        """V⁻¹ + V⁻¹ W S⁻¹ Wᵀ V⁻¹, given the blocks of S⁻¹ that S has."""
        structure, halves = self.structure, np.zeros_like(self._inverses)
        if len(halves):
            shape = structure.links, self.pattern.starts, self.pattern.columns
            covariance_kernel(halves.shape[1], structure.size)(
                *shape, self._coupling, inverse, np.empty(len(structure.free), np.int32), halves
            )
        return self._inverses + self._inverses @ (halves + halves.swapaxes(1, 2)) @ self._inverses

    def _reduce(self, added: Array) -> Array:
        """Fill the reduced matrix, and return the reduced gradient."""
        structure, pattern, gradient = self.structure, self.pattern, self._gradient.copy()
        reduce_rows = reduce_kernel(structure.inner_free.shape[1], structure.size)
        shape = structure.links, structure.direct[0], pattern.starts, pattern.columns
        blocks = self._hessian, self._coupling, self._inverses, self._inner_gradient, structure.free, added

        def reduce_range(start: int, stop: int) -> None:
            slot = np.empty(len(pattern), np.int32)
            reduce_rows(start, stop, *shape, *blocks, not self.implicit, slot, self._reduced.blocks, gradient)

        work = len(self._coupling) + len(pattern.columns)
        parallel_ranges(reduce_range, len(pattern), len(pattern) * _GRAIN // max(work, 1))
        return gradient

    def multiply(self, x: Array) -> Array:
        """S x."""
        if not self.implicit:
            return self._reduced @ x
        structure, multiply = self.structure, fill_product_kernel(self._inverses.shape[1], self.structure.size)

        def fill(start: int, stop: int) -> Array:
            multiply(start, stop, *structure.links[:2], self._coupling, self._inverses, x, y := np.zeros_like(x))
            return y

        grain = len(self._inverses) * max(500_000, 40 * x.size) // max(self._coupling.size, 1)  # each piece has its y
        return self._reduced @ x + sum(parallel_ranges(fill, len(self._inverses), grain)) * structure.free

    def hessian(self) -> BlockMatrix:
        """Undamped, of the last linearisation, with nothing eliminated."""
        self._reduce(1 - self.structure.free)
        return self._reduced

    @cached_property
    def two_level(self) -> TwoLevel:
        return TwoLevel(self.structure, self.pattern, self.implicit)

    def _factorize_two_level(self, added: Array) -> bool:
        points = next((self._state[group] for group in self.structure.eliminated), self._inner_gradient)
        return self.two_level.factorize(self._reduced, self._hessian, added, self._coupling, self._inverses, points)

    def _solve_reduced(self, gradient: Array, added: Array) -> Array | None:
        matrix = self._reduced
        if self.cholesky and not self._rough_first:
            return self.cholesky.solve(-gradient) if self.cholesky.factorize(matrix) else None
        on_trial = not self._slow and len(added) > _FEW_KEPT
        precondition = self.two_level if self._slow and self._factorize_two_level(added) else block_jacobi(matrix)
        limit = (_TRIAL_IMPLICIT if self.implicit else _TRIAL_FORMED) if on_trial else CG_ITERATIONS
        step, iterations = conjugate_gradients(self.multiply, -gradient, precondition, CG_TOLERANCE, limit)
        if on_trial and iterations == limit:
            self._slow = True
            return self._solve_reduced(gradient, added)
        if self._undecided and iterations > _SLOW_CG:
            self._consider_cholesky()
        return step

    def retract(self, state: State, step: tuple[Array, Array]) -> State:
        return state | {
            group: group.moved(state[group], self.structure.part(group, *step), compiled=True) for group in self._groups
        }
