"""The step of the undivided problem, computed by parts that exchange only their boundaries.

Each part eliminates its own points. The reduced system S x = r is then the sum of the parts' systems, and conjugate
gradients solves it without assembling it. The preconditioner is that of two_level.py, B⁻¹ + P (Pᵀ S P)⁻¹ Pᵀ, so the
iterations do not grow with the number of parts. B is S within clusters: a part inverts that of the variables which it
alone has, and this process that of the shared ones, and Pᵀ S P.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from resect.linear.conjugate_gradients import dot
from resect.optimize.batches import Batch
from resect.optimize.levenberg_marquardt import Options, Reason, Run, minimize
from resect.optimize.losses import L1
from resect.optimize.part import Part
from resect.optimize.part_sums import Overlap, SummedMatrix
from resect.optimize.partition import Partition
from resect.optimize.schur import CG_ITERATIONS, CG_TOLERANCE, SchurObjective
from resect.optimize.structure import eliminable
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array, starts_from_sizes
from resect.runtime.errors import InputError
from resect.runtime.executors import cluster
from resect.runtime.residents import Traffic, residents

_ROWS_PER_PART = 500_000  # at least; with fewer, a round trip takes longer than a part's product
_MOST_PARTS = 64


class _Held(dict[Variables, Array]):
    """A state that the parts hold under a number. It is empty here until it is fetched."""

    def __init__(self, number: int, cost: float) -> None:
        self.number, self.cost = number, cost


class PartitionedObjective:
    """Implements `levenberg_marquardt.Objective`, while its own `minimize` runs."""

    ITERATIONS, TOLERANCE = SchurObjective.ITERATIONS, SchurObjective.TOLERANCE

    def __init__(self, partition: Partition) -> None:
        self.partition, self.traffic, self._numbers = partition, Traffic(), itertools.count(1)

    def minimize(self, run: Run, options: Options, should_stop: Callable[[], Any] | None = None) -> Reason:
        """Deals the problem out, runs the outer loop, and fetches the best values, after Ctrl-C too."""
        start = run.state

        def seed(part: int) -> Callable[[], Part]:
            return partial(Part, *self.partition.piece(part, start), options.linear_solver)

        def fetch_and_ask() -> Any:
            self._fetch(run.state, start)
            return should_stop and should_stop()

        with residents(seed, len(self.partition), self.traffic) as self._parts:
            first = _Held(0, self._survey())
            first.update(start)
            try:
                run.state = first
                return minimize(self, run, options, fetch_and_ask if should_stop else None)
            except Exception:
                run.state = start  # there may be no parts left to ask
                raise
            finally:
                held, run.state = run.state, start
                run.state = dict(self._fetch(held, start))
                del self._parts

    def _fetch(self, state: State, start: State) -> State:
        if isinstance(state, _Held) and not state:
            whole = {group: values.copy() for group, values in start.items()}
            for members, found in zip(self.partition.members, self._parts.read("values", state.number), strict=True):
                for (group, own), values in zip(members.items(), found, strict=True):
                    whole[group][own] = values
            state.update(whole)
        return state

    def _step(self, method: str, *arguments: Any) -> list[tuple[Any, ...]]:
        """A list has an item for each part, and any other argument is for all. Returns each field of the replies.

        There are none if a part has no reply.
        """
        columns = [own if isinstance(own, list) else [own] * len(self.partition) for own in arguments]
        replies = self._parts.step(method, list(zip(*columns, strict=True)) or [()] * len(self.partition))
        return list(zip(*replies, strict=True)) if all(replies) else []

    def _survey(self) -> float:
        """Agree on the clusters, each of which one part makes of the variables that it owns. Returns the cost."""
        shared, (costs, counts, found) = self.partition.shared, self._step("survey")
        firsts = starts_from_sizes(counts)[:-1].tolist()
        numbers = shared.sum([(own + first - 1) * (own > 0) for own, first in zip(found, firsts, strict=True)])
        touched, coarse, local = self._step("join", firsts, shared.split(numbers))
        self._clusters = Overlap(touched, sum(counts))
        self._coarse, self._local = SummedMatrix(self._clusters, coarse), SummedMatrix(shared, local)
        return float(sum(costs))

    def cost(self, state: State) -> float:
        if isinstance(state, _Held):
            return state.cost
        return sum(batch.cost(state, compiled=True) for batch in self.partition.batches)

    def linearize(self, state: Any) -> None:
        self._number = state.number  # the parts do it when they eliminate, which saves a round trip

    def solve(self, damping: float) -> tuple[_Held, float] | None:
        if not (terms := self._step("eliminate", self._number, damping)):
            return None
        residual, modes = map(self.partition.shared.sum, terms)
        terms = self._step("begin", self.partition.shared.split(modes))
        if not terms or (length := self._descend(residual, *terms)) is None:
            return None
        predicted, cost = map(sum, self._step("attempt", length, number := next(self._numbers)))
        return _Held(number, float(cost)), float(predicted)

    def _descend(self, residual: Array, *begun: Sequence[Any]) -> float | None:
        """Conjugate gradients on vectors that lie in the parts. Returns how far those have yet to move.

        The next rᵀ B⁻¹ r is a quadratic in the length of the move. The parts send its coefficients with their products,
        so that an iteration takes one round trip.
        """
        shared, clusters, (coarse_blocks, local_blocks, sides, interiors) = self.partition.shared, self._clusters, begun
        if not (smooth := self._local.inverse(local_blocks)):
            return None
        solve_coarse = self._coarse.inverse(coarse_blocks) or np.zeros_like  # rounding can leave it indefinite
        side, interior, length, alignment, gained = clusters.sum(sides), sum(interiors), 0.0, np.inf, 0.0
        for iteration in range(1, CG_ITERATIONS + 1):
            smoothed, coarse = smooth(residual), solve_coarse(side)
            boundary = dot(residual, smoothed) + dot(side, coarse)
            turn = (interior + boundary) / alignment, shared.split(smoothed), clusters.split(coarse)
            products, sides, numbers = self._step("iterate", length, *turn)
            curvature, interior, linear, quadratic = np.sum(numbers, axis=0).tolist()
            alignment = interior + boundary
            length = alignment / curvature if alignment > 0 and curvature > 0 else 0.0
            gained += (gain := length * alignment)
            if not iteration * gain > CG_TOLERANCE * gained:  # the rule of `conjugate_gradients`
                break
            residual -= length * shared.sum(products)
            side -= length * clusters.sum(sides)
            interior += length * (length * quadratic - 2 * linear)
        return length

    def retract(self, state: State, step: _Held) -> State:
        return step


def parts_for(rows: int) -> int:
    """On a cluster. Never by the number of workers, so that losing one changes no later result."""
    return 2 ** (min(max(rows // _ROWS_PER_PART, 1), _MOST_PARTS).bit_length() - 1)


def _obstacle(groups: Sequence[Variables], batches: Sequence[Batch], options: Options) -> str | None:
    if options.strategy != "simultaneous":
        return f"the {options.strategy} strategy"
    kept = set(groups) - set(eliminable(groups, batches, options.eliminate))
    found = {
        "an L1 loss": any(isinstance(batch.loss, L1) for batch in batches),
        "the exact Hessian": options.hessian == "exact",
        f"the linear solver {options.linear_solver}": options.linear_solver in ("qr", "highs"),
        "a @batched residual": any(batch.numpy_rows for batch in batches),
        "bounds on variables that are not eliminated": any(group.bounds is not None for group in kept),
    }
    return next((what for what, is_there in found.items() if is_there), None)


def in_parts(groups: Sequence[Variables], batches: Sequence[Batch], options: Options) -> PartitionedObjective | None:
    """None if the problem is to stay whole."""
    rows = sum(len(batch.index) for batch in batches)
    if (count := min(options.parts or (parts_for(rows) if cluster() else 1), rows)) < 2:
        return None
    if (obstacle := _obstacle(groups, batches, options)) and options.parts:
        raise InputError(f"a problem with {obstacle} cannot be solved in parts")
    # A caller that asks for a factor has a use for it; and with nothing to eliminate, parts have too little to do.
    if not options.parts and (
        obstacle or options.linear_solver == "cholesky" or not eliminable(groups, batches, options.eliminate)
    ):
        return None
    partition = Partition(groups, batches, options.eliminate, count)
    return PartitionedObjective(partition) if len(partition) > 1 else None
