"""Every camera's rotation from relative ones, many of which may be wrong."""

import math

import numpy as np

from resect.geometry.rotations import Rotation3, angles_between, transposed
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy
from resect.optimize.problem import Problem, solve_stage
from resect.optimize.residuals import residual
from resect.runtime.arrays import Array
from resect.runtime.grouping import first_of_each, group_by
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_ranges
from resect.sfm.discrete_rotations import discrete_rotations
from resect.sfm.graphs import spanning_forest
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector

_LOOPS_PER_PAIR = 12
_DISCRETE_PAIRS_PER_PHOTO = 10
_DRIFT, _LARGEST_DRIFT = 0.15, math.radians(60)  # a share of the angle turned, as a wrong focal length causes
_STRIDE = 7919  # a prime
_UNCHECKED = math.radians(10)  # the error assumed of a pair that lies in no loop


@Traced
def _loop_error(a_from_b: Rotation3, b_from_c: Rotation3, a_from_c: Rotation3) -> Scalar:
    return ((a_from_b @ b_from_c).matrix - a_from_c.matrix).norm() / 2**0.5  # 2 sin(θ / 2)


_evaluate_loop = _loop_error.routine()


@kernel
def _find_loops(
    first: int,
    last: int,
    starts: Array,
    arcs: Array,
    heads: Array,
    rotations: Array,
    arc_to: Array,
    others: Array,
    errors: Array,
) -> None:
    """Triangles through each pair. Arc 2e is pair e, and arc 2e + 1 its reverse; a rotation is head_from_tail."""
    for a in range(first, last):
        for at in range(starts[a], starts[a + 1]):
            arc_to[heads[arcs[at]]] = arcs[at]
        for at in range(starts[a], starts[a + 1]):
            arc, b, found = arcs[at], heads[arcs[at]], 0
            degree = starts[b + 1] - starts[b]
            # Not all triangles may be taken, so each pair starts somewhere else, and strides.
            place, stride = arc % degree, _STRIDE % degree if degree % _STRIDE else 1
            for _ in range(0 if arc % 2 else degree):
                onward = arcs[starts[b] + place]
                closing, place = arc_to[heads[onward]], place + stride - (degree if place + stride >= degree else 0)
                if closing >= 0:
                    others[arc // 2, found, 0], others[arc // 2, found, 1] = onward // 2, closing // 2
                    _evaluate_loop((rotations, rotations, rotations), (onward, arc, closing), errors[arc // 2, found:])
                    found += 1
                    if found == _LOOPS_PER_PAIR:
                        break
        for at in range(starts[a], starts[a + 1]):
            arc_to[heads[arcs[at]]] = -1


@kernel
def _weigh_loops(first: int, last: int, others: Array, errors: Array, trust: Array, estimates: Array) -> None:
    for pair in range(first, last):
        total, weighted = 1e-3, 1e-3 * _UNCHECKED
        for loop in range(_LOOPS_PER_PAIR):
            weight = trust[others[pair, loop, 0]] * trust[others[pair, loop, 1]] * (errors[pair, loop] >= 0)
            total, weighted = total + weight, weighted + weight * errors[pair, loop]
        estimates[pair] = weighted / total


def loop_inconsistency(pairs: Array, rotations: Array, count: int) -> Array:
    """(pairs,) an estimate of each relative rotation's error in radians, from the triangles that it lies in.

    A triangle measures a pair's error if its other two pairs are right, so triangles are weighted by those
    pairs' estimates, ever more sharply (cycle-edge message passing; Lerman and Shi 2022).
    """
    both_ways = np.stack([rotations, transposed(rotations)], axis=1).reshape(-1, 9)
    graph = *group_by(pairs.ravel(), count), np.ascontiguousarray(pairs[:, ::-1], np.int32).ravel(), both_ways
    others, errors = np.zeros((len(pairs), _LOOPS_PER_PAIR, 2), np.int32), np.full((len(pairs), _LOOPS_PER_PAIR), -1.0)
    parallel_ranges(lambda *nodes: _find_loops(*nodes, *graph, np.full(count, -1, np.int32), others, errors), count, 50)
    estimates = np.zeros(len(pairs))
    for sharpness in (0, 3, 9, 27):
        parallel_ranges(_weigh_loops, len(pairs), 20_000, others, errors, np.exp(-sharpness * estimates), estimates)
    return estimates


@residual
def _relative_rotation_error(
    first: Rotation3, second: Rotation3, second_from_first: Rotation3, weight: Scalar
) -> Vector:
    return (second.inverse() @ second_from_first @ first).log() * weight


def _along_tree(pairs: Array, rotations: Array, count: int) -> Array:
    """Rotations that satisfy the pairs of a forest exactly."""
    neighbors: list[list[tuple[int, Array]]] = [[] for _ in range(count)]
    for (a, b), rotation in zip(pairs.tolist(), rotations, strict=True):
        neighbors[a].append((b, rotation))
        neighbors[b].append((a, rotation.T))
    known: dict[int, Array] = {}
    for root in range(count):
        pending = [(root, np.eye(3))]
        while pending:
            node, rotation = pending.pop()
            if node not in known:
                known[node] = rotation
                pending += [(other, step @ rotation) for other, step in neighbors[node] if other not in known]
    return np.array([known[node] for node in range(count)])


def rotation_errors(rotations: Array, pairs: Array, relative: Array) -> Array:
    """(pairs,) in radians."""
    return angles_between(relative @ rotations[pairs[:, 0]], rotations[pairs[:, 1]])


class RotationGraph:
    """second_from_first rotations, and the number of matches behind each. Results are cam_from_world."""

    def __init__(
        self, pairs: Array, relative: Array, strengths: Array, count: int, suspicion: Array | float = 1.0
    ) -> None:
        """`suspicion` multiplies each pair's estimated error."""
        self.pairs, self.relative, self.count = pairs, relative, count
        # A rotation's standard error falls with the root of its matches; its loops can only raise the estimate.
        doubt = suspicion * np.hypot(loop_inconsistency(pairs, relative, count), math.radians(10) / np.sqrt(strengths))
        self.order, self.weights = np.argsort(doubt, kind="stable"), np.sqrt(np.median(doubt) / doubt)
        self.tree = self.order[spanning_forest(pairs[self.order], count)[1]]

    def tree_start(self) -> Array:
        return _along_tree(self.pairs[self.tree], self.relative[self.tree], self.count)

    def discrete_start(self, ups: Array, up_trust: Array, baselines: tuple[Array, Array] | None = None) -> Array:
        """On the best pairs of each photo; the arguments are those of `discrete_rotations`."""
        own = self._best(_DISCRETE_PAIRS_PER_PHOTO)
        weights = np.minimum(self.weights[own] / np.median(self.weights[own]), 2) ** 2
        return discrete_rotations(
            self.pairs[own],
            self.relative[own],
            weights,
            ups,
            up_trust,
            baselines and (baselines[0][own], baselines[1][own]),
        )

    def refined(self, rotations: Array) -> Array:
        """On the best pairs of each photo until near the optimum, and then on all."""
        return self._solved(self._solved(rotations, self._best(16), 5), slice(None), 1)

    def closed(self, revisits: Array) -> Array:
        """Along clips first, and then with each loop's drift spread over it. A tight loss would tear it somewhere.

        `revisits` (pairs,) flags those that close a loop.
        """
        order = self.order[np.argsort(revisits[self.order], kind="stable")]
        tree = order[spanning_forest(self.pairs[order], self.count)[1]]
        rotations = _along_tree(self.pairs[tree], self.relative[tree], self.count)
        turned = np.r_[0, np.cumsum(angles_between(rotations[1:], rotations[:-1]))]
        drifts = np.minimum(_DRIFT * np.ptp(turned[self.pairs], axis=1), _LARGEST_DRIFT) * revisits
        plausible = rotation_errors(rotations, self.pairs, self.relative) < math.radians(3) + drifts
        rotations = self._solved(rotations, np.flatnonzero(plausible), 90)
        spread = math.degrees(np.median(rotation_errors(rotations, self.pairs, self.relative)[plausible]))
        return self._solved(rotations, slice(None), max(1, 8 * spread))

    def _solved(self, rotations: Array, own: Array | slice, scale_deg: float) -> Array:
        problem, pairs, loss = Problem(), self.pairs[own], Cauchy(math.radians(scale_deg))
        unknown = problem.variables(rotations, Rotation3)
        measured = self.relative[own], self.weights[own]
        problem.add(_relative_rotation_error, unknown[pairs[:, 0]], unknown[pairs[:, 1]], *measured, loss=loss)
        return solve_stage(problem, Options(max_iterations=15, tolerance=3e-3, damping=1e-6))[unknown]

    def _best(self, per_photo: int) -> Array:
        return np.union1d(self.tree, first_of_each(self.pairs, self.order, self.count, per_photo))
