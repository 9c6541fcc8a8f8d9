"""Tiny problems: the whole Jacobian, interpreted by NumPy and solved by QR. Nothing is compiled."""

from collections.abc import Sequence

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array, starts_from_sizes

_PROBE, _MAX_CURVING = 0.1, 0.4


class Layout:
    """All degrees of freedom in one vector, group after group."""

    def __init__(self, groups: Sequence[Variables]) -> None:
        self.groups, self.starts = list(groups), starts_from_sizes([group.free.size for group in groups]).tolist()
        self.size = self.starts[-1]

    def columns(self, group: Variables, index: Array) -> Array:
        """(rows, freedom)."""
        return (
            self.starts[self.groups.index(group)] + index[:, None] * group.kind.freedom + np.arange(group.kind.freedom)
        )

    def split(self, vector: Array) -> dict[Variables, Array]:
        """Views (n, freedom, …) of an array (size, …)."""
        pieces = zip(self.groups, self.starts, self.starts[1:], strict=False)
        return {
            group: vector[first:last].reshape(*group.free.shape, *vector.shape[1:]) for group, first, last in pieces
        }


def dense_system(batches: Sequence[Batch], state: State, layout: Layout, columns: Array) -> Array:
    """[J | r] for some columns of the layout, with each row scaled by the root of its robust weight."""
    place, blocks = np.full(layout.size, len(columns) + 1), [np.empty((len(columns) + 1, 0))]
    place[columns] = np.arange(len(columns))
    for batch in batches:
        arguments = batch.arguments_from(layout.groups)
        residuals, jacobian = batch.weighted_rows(state, arguments)
        block, first = np.zeros((len(columns) + 2, *residuals.shape)), 0  # the last is a bin
        for k in arguments:
            index = batch.index[:, k]
            is_shared = not (index != index[:1]).any()  # as a curve's parameters are, by all of its rows
            own = place[layout.columns(batch.sources[k], index[:1] if is_shared else index)]  # type: ignore[arg-type]
            slopes, first = jacobian[:, :, first : first + own.shape[1]].transpose(2, 0, 1), first + own.shape[1]
            block[own.ravel() if is_shared else (own.T, np.arange(len(own)))] += slopes
        block[-2] = residuals
        blocks.append(block[:-1].reshape(len(columns) + 1, -1))
    return np.concatenate(blocks, axis=1).T


class QrObjective:
    """Implements `levenberg_marquardt.Objective`."""

    ITERATIONS, TOLERANCE = 5000, 1e-15

    def __init__(self, groups: Sequence[Variables], batches: Sequence[Batch]) -> None:
        self.layout, self.batches = Layout(groups), batches
        self.columns = np.flatnonzero(np.concatenate([group.free.ravel() for group in groups]))
        self._scales = np.zeros(len(self.columns))
        self._triangle: Array | None = None
        self._smooth = all(group.bounds is None for group in groups) and not any(batch.likelihood for batch in batches)

    def cost(self, state: State) -> float:
        return sum(batch.cost(state) for batch in self.batches)

    def linearize(self, state: State) -> None:
        with np.errstate(all="ignore"):
            self._state = state
            self._roots = [
                not batch.loss.is_robust or np.sqrt(batch.loss.weights(batch.evaluated(state)[0]))[:, None]
                for batch in self.batches
            ]
            self.system = dense_system(self.batches, state, self.layout, self.columns)
            gradient = np.zeros(self.layout.size)
            gradient[self.columns] = self.system[:, -1] @ self.system[:, :-1]
            movable = [group.movable(state[group], own).ravel() for group, own in self.layout.split(gradient).items()]
            self.movable = np.concatenate(movable)
            self.system[:, :-1] *= self.movable[self.columns]
            # A column's scale never falls, or a parameter whose effect fades would run away (Moré 1978).
            self._scales = np.maximum(self._scales, np.sqrt(np.einsum("ij,ij->j", self.system, self.system)[:-1]))
        self._triangle = None

    def solve(self, damping: float) -> tuple[Array, float] | None:
        count, scales = len(self.columns), np.where(self._scales > 0, self._scales, 1)
        if self._triangle is None:  # the rows are reduced once to [R | c], and each damping works on that alone
            if not (np.isfinite(self.system).all() and np.isfinite(self._scales).all()):
                return None
            self._triangle = np.linalg.qr(self.system, "r") / np.append(scales, 1)
        residuals, step = self.system[:, -1], np.zeros(self.layout.size)
        stacked = np.vstack([self._triangle, damping**0.5 * np.eye(count, count + 1)])
        damped = np.asarray(np.linalg.qr(stacked, "r"))[:count]
        inverse, projected = np.linalg.inv(damped[:, :-1]), damped[:, -1]
        velocity = -inverse @ projected
        step[self.columns] = velocity / scales
        predicted = float(projected @ projected + damping * velocity @ velocity) / 2
        if predicted > 1e-8 * (residuals @ residuals) and self._smooth:
            # Geodesic acceleration (Transtrum and Sethna 2012) follows a curved valley, and refuses a step that would
            # leap to where a parameter no longer matters.
            with np.errstate(all="ignore"):
                change = self._weighted_residuals(self.retract(self._state, _PROBE * step)) - residuals
                jacobian = self.system[:, :-1]
                curving = 2 / _PROBE * (change / _PROBE - jacobian @ step[self.columns])
                bend = -inverse @ ((curving @ jacobian / scales) @ inverse)
                if not np.linalg.norm(bend) <= _MAX_CURVING * np.linalg.norm(velocity):
                    return None
            step[self.columns] += bend / (2 * scales)
        return step, predicted

    def _weighted_residuals(self, state: State) -> Array:
        """With the robust weights of the last linearisation."""
        return np.concatenate(
            [(batch.evaluated(state)[0] * root).ravel() for batch, root in zip(self.batches, self._roots, strict=True)]
        )

    def retract(self, state: State, step: Array) -> State:
        return state | {group: group.moved(state[group], own) for group, own in self.layout.split(step).items()}
