"""A problem's cost, linearisation and damped step, by elimination onto the kept variables."""

from collections.abc import Sequence

import numpy as np

from resect.linear.blocks import BlockMatrix, aligned_empty
from resect.linear.cholesky import Cholesky
from resect.linear.conjugate_gradients import block_jacobi, conjugate_gradients
from resect.optimize.batches import Batch, State, Variables
from resect.optimize.damping import SMALLEST_CURVATURE
from resect.optimize.levenberg_marquardt import LinearSolver
from resect.optimize.row_kernels import cost_kernel, linearize_kernel
from resect.optimize.schur_kernels import back_substitute_kernel, invert_kernel, reduce_kernel
from resect.optimize.structure import Structure
from resect.runtime.arrays import Array
from resect.runtime.threads import parallel_map, parallel_ranges

_GRAIN = 8000
_CG_TOLERANCE, _CG_ITERATIONS = 0.02, 500


class SchurObjective:
    """Implements `levenberg_marquardt.Objective`. structure.py names the blocks."""

    def __init__(self, groups: Sequence[Variables], batches: Sequence[Batch], linear_solver: LinearSolver) -> None:
        self.structure = structure = Structure(groups, batches)
        (count, size), (inner_count, inner) = structure.free.shape, structure.inner_free.shape
        parts = len(structure.part_bounds) - 1
        self._hessians = aligned_empty(parts, count + len(structure.direct[1]), size, size)
        self._gradients = aligned_empty(parts, count, size)
        self._inner_hessian, self._inverses = np.empty((2, inner_count, inner, inner))
        self._inner_gradient = np.empty((inner_count, inner))
        self._coupling = aligned_empty(len(structure.links[1]), inner, size)
        self._reduced = BlockMatrix(structure.pattern, aligned_empty(len(structure.pattern.columns), size, size))
        self._cholesky = None if linear_solver == "cg" else Cholesky(structure.pattern, size)
        blocks = len(structure.pattern.columns)
        # A block product takes about as long as one block of a matrix–vector product, which waits for memory.
        # Conjugate gradients need hundreds of those after an elimination, but tens on a graph that fills in.
        budget = max(2e6, 300 * blocks) if structure.eliminated else max(1e4, 30 * blocks)
        if linear_solver == "auto" and self._cholesky and self._cholesky.block_products > budget:
            self._cholesky = None

    def cost(self, state: State) -> float:
        total = 0.0
        for batch in (placed.batch for placed in self.structure.batches):
            arguments = batch.tables(state), batch.index, batch.loss.data
            total += sum(parallel_ranges(cost_kernel(batch.function), len(batch.index), 2 * _GRAIN, *arguments))
        return total

    def linearize(self, state: State) -> None:
        structure, inner = self.structure, self.structure.inner_free.shape[1]
        kernels = [
            linearize_kernel(placed.batch.function, placed.eliminated, inner, placed.kept, structure.size)
            for placed in structure.batches
        ]

        def linearize_part(part: int) -> None:
            first, last = structure.part_bounds[part : part + 2]
            sums = self._hessians[part], self._gradients[part], self._inner_hessian, self._inner_gradient
            for array in (*sums[:2], self._inner_hessian[first:last], self._inner_gradient[first:last]):
                array.fill(0)
            cleared, last_link = structure.links[0][[first, last]].tolist()
            for linearize, placed in zip(kernels, structure.batches, strict=True):
                rows, batch = placed.bounds[part : part + 2], placed.batch
                inputs = batch.tables(state), batch.index, placed.slots, batch.loss.data
                linearize(*rows, *inputs, *sums, self._coupling, cleared, last_link)
                cleared = last_link

        parallel_map(linearize_part, range(len(self._hessians)))
        self._hessian, self._gradient = self._hessians.sum(axis=0), self._gradients.sum(axis=0)

    def solve(self, damping: float) -> tuple[tuple[Array, Array], float] | None:
        structure = self.structure
        (count, size), (inner_count, inner) = structure.free.shape, structure.inner_free.shape
        inverted = damping, self._inner_hessian, structure.inner_free, self._inverses
        if not all(parallel_ranges(invert_kernel(inner), inner_count, _GRAIN, *inverted)):
            return None
        curvature = np.maximum(np.einsum("nii->ni", self._hessian[:count]), SMALLEST_CURVATURE)
        added = np.where(structure.free > 0, damping * curvature, 1.0)  # held and padded rows read 1 · δ = 0
        step = self._solve_reduced(self._reduce(added))
        if step is None:
            return None
        inner_step = np.empty((inner_count, inner))
        blocks = self._coupling, self._inner_hessian, self._inner_gradient, self._inverses
        arguments = damping, *structure.links[:2], *blocks, step, inner_step
        predicted = sum(parallel_ranges(back_substitute_kernel(inner, size), inner_count, _GRAIN // 2, *arguments))
        return (step, inner_step), predicted + float(np.vdot(step, added * step - self._gradient)) / 2

    def _reduce(self, added: Array) -> Array:
        """Fill the reduced matrix, and return the reduced gradient."""
        structure, pattern, gradient = self.structure, self.structure.pattern, self._gradient.copy()
        reduce_rows = reduce_kernel(structure.inner_free.shape[1], structure.size)
        shape = structure.links, structure.direct[0], pattern.starts, pattern.columns
        blocks = self._hessian, self._coupling, self._inverses, self._inner_gradient, structure.free, added

        def reduce_range(start: int, stop: int) -> None:
            reduce_rows(start, stop, *shape, *blocks, np.empty(len(pattern), np.int32), self._reduced.blocks, gradient)

        work = len(self._coupling) + len(pattern.columns)
        parallel_ranges(reduce_range, len(pattern), len(pattern) * _GRAIN // max(work, 1))
        return gradient

    def _solve_reduced(self, gradient: Array) -> Array | None:
        matrix = self._reduced
        if self._cholesky:
            return self._cholesky.solve(-gradient) if self._cholesky.factorize(matrix) else None
        return conjugate_gradients(matrix.__matmul__, -gradient, block_jacobi(matrix), _CG_TOLERANCE, _CG_ITERATIONS)[0]

    def retract(self, state: State, step: tuple[Array, Array]) -> State:
        structure = self.structure
        moved = {group: group.moved(state[group], step[1]) for group in structure.eliminated}
        for group, first in zip(structure.kept, structure.offsets, strict=False):
            moved[group] = group.moved(state[group], step[0][first : first + len(group)])
        return moved
