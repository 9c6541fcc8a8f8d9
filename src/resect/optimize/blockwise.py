"""Minimising over one independent group with all else fixed: a small problem for each of its variables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.damping import SMALLEST_DAMPING, next_damping, trust_radius
from resect.optimize.losses import L1, Loss, costs_and_weights
from resect.optimize.simplex import simplex_kernel
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array, group_of_rows, rows_of_groups
from resect.runtime.errors import InputError
from resect.runtime.grouping import group_by
from resect.runtime.kernel import inline, kernel
from resect.runtime.threads import parallel_ranges
from resect.runtime.vectors import set_zero, stack

_PASSES, _GRAIN, _DEPENDENT = 30, 4000, 1e-26
_next_damping = inline(next_damping)


@dataclass(frozen=True)
class BlockRows:
    """Linearised residuals, one component to a row, sorted by block."""

    starts: Array
    jacobian: Array
    residuals: Array

    @property
    def grain(self) -> int:
        return len(self.starts) * _GRAIN // max(len(self.residuals), 1)

    def least_absolute(self, radii: Array, room: Array) -> tuple[Array, Array, Array, Array]:
        """Steps (n, k) and their gains; the rows (n, k) of each optimal basis, and its inverse (n, k, k)."""
        count, size = room.shape[1:]
        results = np.empty((count, size)), np.empty(count), np.empty((count, size), int), np.empty((count, size, size))
        height = np.diff(self.starts).max(initial=0) + 3 * size + 1

        def solve(start: int, stop: int) -> None:
            scratch = np.empty((size + 5, height)), np.empty(height, np.int32)
            simplex_kernel(size)(
                start, stop, self.starts, self.jacobian, self.residuals, radii, room, *results, *scratch
            )

        parallel_ranges(solve, count, self.grain // 4)
        return results

    def least_squares(self, damping: Array, room: Array) -> tuple[Array, Array, Array]:
        """Steps (n, k) and their gains; and T (n, k, k), for which J T has orthonormal columns, or zero ones."""
        count, size = room.shape[1:]
        results = np.empty((count, size)), np.empty(count), np.empty((count, size, size))
        height = np.diff(self.starts).max(initial=0) + 2 * size

        def solve(start: int, stop: int) -> None:
            table = np.empty((size + 1, height))
            _squares_kernel(size)(
                start, stop, self.starts, self.jacobian, self.residuals, damping, room, *results, table
            )

        parallel_ranges(solve, count, 2 * self.grain)
        return results


@cache
def _squares_kernel(size: int) -> Callable[..., None]:
    @kernel
    def damped_steps(
        start: int, stop: int, starts: Array, jacobian: Array, residuals: Array, damping: Array, room: Array,
        steps: Array, gains: Array, whiteners: Array, table: Array,
    ) -> None:  # fmt: skip
        """Modified Gram–Schmidt on the columns of [J r; √(λD) 0], above an identity that records the combinations.

        On its way to the optimum an eliminated variable may pass through infinity, where the normal equations would
        lose it: factorisations then end in the best optimum a third as often.
        """
        squares = stack(size)
        for block in range(start, stop):
            first, count = starts[block], starts[block + 1] - starts[block]
            height, gains[block] = count + size, 0.0
            for j in range(size + 1):
                set_zero(table[j, count:], 2 * size)
            for i in range(count):
                table[size, i] = residuals[first + i]
            for j in range(size):
                slope, squared = 0.0, 0.0
                for i in range(count):
                    table[j, i] = jacobian[first + i, j]
                    slope += table[j, i] * table[size, i]
                    squared += table[j, i] * table[j, i]
                table[j, count + j], table[j, height + j] = math.sqrt(damping[block] * squared), 1.0
                squares[j] = squared if room[0 if slope > 0 else 1, block, j] else np.inf  # held, or against a bound
            for j in range(size):
                column, squared = table[j], 0.0
                for i in range(height):
                    squared += column[i] * column[i]
                scale = 1 / math.sqrt(squared) if squared > _DEPENDENT * squares[j] else 0.0
                for i in range(height + size):
                    column[i] *= scale
                for k in range(j + 1, size + 1):
                    other, overlap = table[k], 0.0
                    for i in range(height):
                        overlap += column[i] * other[i]
                    for i in range(height + size):
                        other[i] -= overlap * column[i]
                gains[block] += overlap * overlap / 2
                for i in range(size):
                    whiteners[block, i, j] = column[height + i]
            for j in range(size):
                gains[block] += table[size, count + j] * table[size, count + j] / 2
                steps[block, j] = table[size, height + j]

    return damped_steps


@kernel
def _adapt_damping(active: Array, gain_ratios: Array, damping: Array, growth: Array) -> None:
    for k in range(len(active)):
        block = active[k]
        # A block starts undamped, and would fail many times before its damping grew to matter.
        least = 0.0 if gain_ratios[k] > 0.25 else 1e-4
        damping[block], growth[block] = _next_damping(max(damping[block], least), growth[block], gain_ratios[k])


class BlockSolver:
    """All blocks take their steps together, each with its own damping, and drop out as they converge."""

    def __init__(self, group: Variables, batches: Sequence[Batch], tolerance: float) -> None:
        self._group, self._tolerance = group, tolerance
        self._batches = [batch for batch in batches if batch.arguments_from([group])]
        self._absolute = any(isinstance(batch.loss, L1) for batch in self._batches)
        if self._absolute and not all(isinstance(batch.loss, L1) for batch in self._batches):
            raise InputError("only the simultaneous strategy mixes L1 with other losses on an eliminated variable")
        self._linear = all(
            (type(batch.loss) is L1 or (type(batch.loss) is Loss and group.bounds is None))
            and not batch.numpy_rows
            and batch.function.is_linear(*batch.arguments_from([group]))
            for batch in self._batches
        )
        self._sorted = []
        for batch in self._batches:
            starts, order = group_by(batch.index[:, batch.arguments_from([group])[0]], len(group))
            self._sorted.append((starts, batch.index[order]))

    def _chosen(self, active: Array) -> list[tuple[Batch, Array, Array]]:
        """Each batch, with the starts and the index of its rows for those blocks."""
        chosen = []
        for batch, (starts, index) in zip(self._batches, self._sorted, strict=True):
            if len(active) < len(self._group):
                starts, rows = rows_of_groups(starts, active)
                index = index.take(rows, axis=0)
            chosen.append((batch, starts, index))
        return chosen

    def _costs(self, state: State, chosen: list[tuple[Batch, Array, Array]]) -> Array:
        total = np.zeros(len(chosen[0][1]) - 1)
        for batch, starts, index in chosen:
            costs = costs_and_weights(batch.loss, batch.evaluated(state, (), index, True)[0])[0]
            total += np.bincount(group_of_rows(starts), costs, len(starts) - 1)
        return np.where(np.isnan(total), np.inf, total)

    def _rows(self, state: State, chosen: list[tuple[Batch, Array, Array]]) -> BlockRows:
        parts = []
        for batch, starts, index in chosen:
            residuals, jacobian = batch.weighted_rows(state, batch.arguments_from([self._group]), index, True)
            flat = np.ascontiguousarray(jacobian).reshape(-1, jacobian.shape[2])
            parts.append(BlockRows(starts * residuals.shape[1], flat, residuals.flatten()))
        if len(parts) == 1:
            return parts[0]
        starts, order = group_by(np.concatenate([group_of_rows(own.starts) for own in parts]), len(starts) - 1)
        jacobian, residuals = np.vstack([own.jacobian for own in parts]), np.hstack([own.residuals for own in parts])
        return BlockRows(starts, jacobian[order], residuals[order])

    def _steps(self, rows: BlockRows, damping: Array, room: Array) -> tuple[Array, Array]:
        if not self._absolute:
            return rows.least_squares(np.where(damping > SMALLEST_DAMPING, damping, 0), room)[:2]
        typical = np.bincount(group_of_rows(rows.starts), np.abs(rows.residuals), len(damping))
        return rows.least_absolute(trust_radius(typical / np.maximum(np.diff(rows.starts), 1), damping), room)[:2]

    def whiteners(self, state: State) -> Array:
        """See `BlockRows.least_squares`."""
        group = self._group
        rows = self._rows(state, self._chosen(np.arange(len(group))))
        return rows.least_squares(np.zeros(len(group)), group.room(state[group]))[2]

    def __call__(self, state: State, earlier: State | None = None) -> State:
        """The state with this group at its optimum. A block starts from its `earlier` value if that is better."""
        group, active = self._group, np.arange(len(self._group))
        if not self._batches:
            return state
        chosen, values, damping = self._chosen(active), state[group].copy(), np.full(len(group), SMALLEST_DAMPING)
        state, growth = state | {group: values}, np.full(len(group), 2.0)
        if self._linear:
            steps = self._steps(self._rows(state, chosen), damping, group.room(values))[0]
            return state | {group: group.moved(values, steps)}
        costs = self._costs(state, chosen)
        if earlier:
            better = (others := self._costs(state | {group: earlier[group]}, chosen)) < costs
            values[better], costs[better] = earlier[group][better], others[better]
        negligible = self._tolerance * np.abs(costs[np.isfinite(costs)]).sum() / len(costs)
        for _ in range(_PASSES):
            before = values[active]
            steps, gains = self._steps(self._rows(state, chosen), damping[active], group.room(before, active))
            with np.errstate(all="ignore"):  # a step may overflow, and a gain be zero
                values[active] = group.moved(before, steps, True, active)
                decrease = costs[active] - (trial := self._costs(state, chosen))
                _adapt_damping(active, np.nan_to_num(decrease / gains), damping, growth)
            accepted = decrease > 0
            values[active[~accepted]], costs[active[accepted]] = before[~accepted], trial[accepted]
            if not len(active := active[gains > negligible]):
                break
            chosen = self._chosen(active)
        return state
