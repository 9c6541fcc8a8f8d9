"""The L1 objective: each step is a linear program in a trust region.

An eliminated variable's optimum is a vertex, where the rows of its basis B are zero. They stay zero as the others
move, so dV/dU = −J_BV⁻¹ J_BU (Eriksson and van den Hengel 2010). Putting that into the remaining rows leaves a program
in U alone, to which the same can be done again (Strelow 2012).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import bsr_array

from resect.optimize.batches import Batch
from resect.optimize.blockwise import BlockRows
from resect.optimize.damping import trust_radius
from resect.optimize.linear_programs import LinearProgram, by_highs, by_interior_point
from resect.optimize.losses import L1
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array, group_of_rows, starts_from_sizes
from resect.runtime.errors import InputError
from resect.runtime.grouping import distinct_pairs, group_by

_STALL = 1e-3  # of the cost: a step through the bases that promises less has stalled


def _block_matrix(entries: list[tuple[Array, Array, Array]], height: int, width: int) -> bsr_array:
    """From (rows, columns, blocks) in any order, with repeats summed. The height and width are in blocks."""
    rows, columns, blocks = entries[0] if len(entries) == 1 else map(np.concatenate, zip(*entries, strict=True))
    starts, distinct, places = distinct_pairs(rows, columns, height, width)
    summed = np.zeros((len(distinct), *blocks.shape[1:]))
    if len(distinct) == len(blocks):
        summed[places] = blocks
    else:
        np.add.at(summed, places, blocks)
    return bsr_array((summed, distinct, starts), shape=(height * blocks.shape[1], width * blocks.shape[2]))


@dataclass(frozen=True)
class Linearization:
    residuals: Array
    jacobians: dict[Variables, bsr_array]
    live: Array
    """The rows that no basis pins."""
    derivatives: list[tuple[Variables, dict[Variables, bsr_array]]]
    """For each eliminated group, outermost first: its derivative by every group outside it."""

    def without(self, group: Variables, room: Array) -> "Linearization":
        own, size = self.jacobians[group], group.kind.freedom
        rows = group_of_rows(own.indptr)
        if np.any(rows[1:] == rows[:-1]):
            raise InputError("in L1, each nested variable must belong to one variable of the group around it")
        rows, blocks, owners = rows[self.live[rows]], own.data[self.live[rows], 0], own.indices[self.live[rows]]
        starts, order = group_by(owners, len(group))
        # The small box matters only where curvature and not a vertex holds the optimum. Such an unknown stays still.
        radii = np.full(len(group), 0.05 * np.abs(self.residuals).mean() + 1e-50)
        bases, inverses = BlockRows(starts, blocks[order], self.residuals[rows[order]]).least_absolute(radii, room)[2:]
        block, place = np.nonzero(bases >= 0)
        pinned, live = rows[order[bases[block, place]]], self.live.copy()
        solver = _block_matrix(
            [(block, pinned, -inverses[block, :, place].reshape(-1, size, 1))], len(group), len(live)
        )
        derivatives = {other: solver @ jacobian for other, jacobian in self.jacobians.items() if other is not group}
        jacobians = {other: self.jacobians[other] + own @ derivative for other, derivative in derivatives.items()}
        live[pinned] = False
        return Linearization(self.residuals, jacobians, live, [(group, derivatives), *self.derivatives])

    def completed(self, steps: dict[Variables, Array]) -> dict[Variables, Array]:
        """Flat steps of the remaining groups, and of the eliminated ones as they follow."""
        for group, derivatives in self.derivatives:
            steps = steps | {group: np.sum([own @ steps[other] for other, own in derivatives.items()], axis=0)}
        return steps


class AbsoluteObjective:
    """Implements `levenberg_marquardt.Objective`. The `inner` groups, innermost last, must be at their optimum."""

    ITERATIONS, TOLERANCE = 300, 1e-6

    def __init__(
        self, groups: Sequence[Variables], batches: Sequence[Batch], highs: bool, compiled: bool,
        inner: Sequence[Variables], tolerance: float,
    ) -> None:  # fmt: skip
        self._groups, self._inner, self._highs, self._compiled = groups, inner, highs, compiled
        self._batches, self._tolerance = sorted(batches, key=lambda batch: not isinstance(batch.loss, L1)), tolerance
        heights = [len(batch.index) * len(batch.function.outputs) for batch in self._batches]
        self._firsts = starts_from_sizes(heights)
        self._absolute = self._firsts[sum(isinstance(batch.loss, L1) for batch in batches)]
        self._at_vertex = False

    def cost(self, state: State) -> float:
        return sum(batch.cost(state, self._compiled) for batch in self._batches)

    def linearize(self, state: State) -> None:
        residuals = np.empty(self._firsts[-1])
        entries = {
            group: [(np.empty(0, int), np.empty(0, int), np.empty((0, 1, group.kind.freedom)))]
            for group in self._groups
        }
        for batch, first, last in zip(self._batches, self._firsts, self._firsts[1:], strict=False):
            arguments = batch.arguments_from(self._groups)
            errors, jacobian = batch.weighted_rows(state, arguments, compiled=self._compiled)
            residuals[first:last], column = errors.ravel(), 0
            for k in arguments:
                group = next(own for own in self._groups if own is batch.sources[k])
                blocks = jacobian[:, :, column : (column := column + group.kind.freedom)].reshape(last - first, 1, -1)
                entries[group].append((np.arange(first, last), np.repeat(batch.index[:, k], errors.shape[1]), blocks))
        jacobians = {group: _block_matrix(own, len(residuals), len(group)) for group, own in entries.items()}
        self._rooms = {group: group.room(state[group]) for group in self._groups}
        self._reaches = {group: _reach(own, len(group)) for group, own in jacobians.items()}
        self._rounding = 1e-14 * sum(own.mean() * np.abs(state[group]).mean() for group, own in self._reaches.items())
        self._whole = self.linearization = Linearization(residuals, jacobians, np.ones(len(residuals), bool), [])
        for group in reversed(() if self._at_vertex else self._inner):
            self.linearization = self.linearization.without(group, self._rooms[group])

    def _program(self, radius: float) -> tuple[LinearProgram, dict[Variables, slice]]:
        linear, entries, places = self.linearization, [], {}
        size, count = max(group.kind.freedom for group in linear.jacobians), sum(map(len, linear.jacobians))
        number, room, first = np.cumsum(linear.live) - 1, np.zeros((2, count, size)), 0
        for group, jacobian in linear.jacobians.items():
            places[group], rows = slice(first, first + len(group)), group_of_rows(jacobian.indptr)
            blocks = np.zeros((np.count_nonzero(live := linear.live[rows]), 1, size))
            blocks[:, :, : group.kind.freedom] = jacobian.data[live]
            entries.append((number[rows[live]], jacobian.indices[live] + first, blocks))
            reach = self._reaches[group]
            limit = np.divide(radius * (100 if group in self._inner else 1), reach, where=reach > 0, out=0 * reach)
            room[:, places[group], : group.kind.freedom] = np.clip(self._rooms[group], -limit, limit)
            first += len(group)
        matrix = _block_matrix(entries, number[-1] + 1, count)
        return LinearProgram(matrix, linear.residuals[linear.live], number[self._absolute - 1] + 1, room), places

    def solve(self, damping: float) -> tuple[dict[Variables, Array], float] | None:
        residuals = self.linearization.residuals
        if not all(np.isfinite(own).all() for own in (residuals, *self._reaches.values())):
            return None
        program, places = self._program(trust_radius(np.abs(residuals).mean(), damping))
        x: Array | None = np.zeros(program.room.shape[1:])
        if program.absolute and np.any(program.room) and np.abs(residuals).mean() > self._rounding:
            x = by_highs(program) if self._highs else by_interior_point(program, self._tolerance / 10)
        if x is None:
            return None
        cost = program.cost(program.residuals)
        predicted = cost - program.cost(program.residuals + program.matrix @ x.ravel())
        if self.linearization.derivatives and predicted <= _STALL * cost:
            # Near the optimum more rows are zero than a basis holds. V(U) has no derivative there, and any one basis
            # can block a descent, so the remaining steps let all of them change.
            self._at_vertex, self.linearization = True, self._whole
            return self.solve(damping)
        steps = {group: x[place, : group.kind.freedom].ravel() for group, place in places.items()}
        return self.linearization.completed(steps), predicted

    def retract(self, state: State, step: dict[Variables, Array]) -> State:
        return state | {
            group: group.moved(state[group], own.reshape(group.free.shape), self._compiled)
            for group, own in step.items()
        }


def _reach(jacobian: bsr_array, count: int) -> Array:
    """(count, freedom) by how much a unit step changes a typical row of its own."""
    sums = [np.bincount(jacobian.indices, np.abs(column), count) for column in jacobian.data[:, 0].T]
    return np.transpose(sums) / np.maximum(np.bincount(jacobian.indices, minlength=count), 1)[:, None]
