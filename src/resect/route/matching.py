"""The place in a walk of each point of a drawn path, by belief propagation (Levin and Szeliski 2004).

A node is a station of the drawing, and its label a station of the walk. Three potentials join nodes: labels advance,
and smoothly; the walk turns as much as the drawing does; and where the drawing meets itself, the walk has a revisit.
Labels are spaced by distance, not by time, so that stops and changes of speed cost nothing.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.spatial import KDTree

from resect.mrf import Potential, minimize_energy
from resect.route.curves import Curve
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline

Ends: TypeAlias = tuple[bool, bool]
"""Whether a walk and its drawing start at one place, and whether they end at one."""
BOTH_ENDS, NEITHER_END = (True, True), (False, False)

LABELS_PER_NODE = 6
BLUR = 1.5
"""Headings are smoothed over so many nodes, which rounds a drawing's corners."""
_LONGEST_STEP = 5 * LABELS_PER_NODE
_PACE_COST = 0.6  # times the squared logarithm of a step over the mean step
_TURN_COST = 12.0  # for a radian
_UNMATCHED_COST = 1.2  # for a node's length of the walk or the drawing that overhangs the other
_CROSSING_COST = 10.0
_JUMP_COST = 60.0


@dataclass(frozen=True)
class Matching:
    labels: Array
    """(nodes,) stations of the walk, which never decrease."""
    energy: float


@inline
def _send(data: Any, edge: int, backward: bool, given: Array, out: Array, scratch: Array) -> None:
    """Edges below len(turns) join consecutive nodes. The others are crossings."""
    turns, headings, step_costs, revisits = data
    count = len(out)
    for label in range(count):
        out[label] = _JUMP_COST if edge < len(turns) else _CROSSING_COST
    if edge >= len(turns):
        for row in range(len(revisits)):
            source, target = revisits[row, 1 if backward else 0], revisits[row, 0 if backward else 1]
            out[target] = min(out[target], given[source])
        return
    turn, weight = -turns[edge] if backward else turns[edge], np.float32(_TURN_COST)
    for step in range(1, min(len(step_costs), count)):
        source, target = (step, 0) if backward else (0, step)
        costs, before, after, best = given[source:], headings[source:], headings[target:], out[target:]
        step_cost = step_costs[step]
        for k in range(count - step):
            cost = costs[k] + step_cost + weight * abs(after[k] - before[k] - turn)
            best[k] = cost if cost < best[k] else best[k]
    for label in (0, count - 1):
        out[label] = min(out[label], given[label] + _UNMATCHED_COST + weight * abs(turn))


def crossings(drawing: Curve) -> Array:
    """(n, 2) pairs of nodes that are close on the map and far apart along the path; one in any few nodes."""
    pairs = KDTree(drawing.points).query_pairs(drawing.spacing, output_type="ndarray")
    pairs = pairs[pairs[:, 1] - pairs[:, 0] > 8]
    pairs = pairs[np.argsort(np.linalg.norm(np.subtract(*drawing.points[pairs.T]), axis=1), kind="stable")]
    kept = np.empty((0, 2), int)
    for pair in pairs:
        if not (np.abs(kept - pair).max(axis=1) < 8).any():
            kept = np.vstack([kept, pair])
    return kept


def _widened(revisits: Array, count: int) -> Array:
    """Every pair of labels within a node's spacing of a revisit."""
    near = np.arange(-LABELS_PER_NODE, LABELS_PER_NODE + 1)
    offsets = np.stack(np.meshgrid(near, near), axis=-1).reshape(-1, 1, 2)
    pairs = (np.rint(np.sort(revisits, axis=1)).astype(int) + offsets).clip(0, count - 1).reshape(-1, 2)
    return np.column_stack(np.divmod(np.unique(pairs @ [count, 1]), count)).astype(np.int32)


def match_curves(
    drawing: Curve, walk: Curve, revisits: Array, tolerance: float | None = None, shared: Ends = BOTH_ENDS
) -> Matching:
    """`revisits` (n, 2) are stations of the walk. With a tolerance, it lies on the map already, to about that.

    Only then can an end be left out of those `shared`, since the map tells the pace.
    """
    nodes, overhang = len(drawing), _UNMATCHED_COST / LABELS_PER_NODE * np.arange(len(walk))
    overhang = np.minimum(overhang, 12 + overhang / 4)  # a drawing either ends with the walk, or anywhere
    unary = np.zeros((nodes, len(walk)), np.float32)
    if tolerance is not None:
        here, there = ((curve.points @ [1, 1j] / tolerance).astype(np.complex64) for curve in (drawing, walk))
        unary += np.log1p(np.abs(here[:, None] - there) ** 2)
    unary[0] += overhang * shared[0]
    unary[-1] += overhang[::-1] * shared[1]
    edges = np.column_stack([np.arange(nodes - 1), np.arange(1, nodes)])
    edges = np.vstack([edges, crossings(drawing)]) if len(revisits) else edges
    pace = LABELS_PER_NODE if all(shared) else drawing.spacing / walk.spacing
    step_costs = _PACE_COST * np.log(np.arange(_LONGEST_STEP + 1).clip(1) / pace) ** 2
    costs = np.diff(drawing.headings(BLUR)), walk.headings(BLUR * LABELS_PER_NODE), step_costs
    data = *(own.astype(np.float32) for own in costs), _widened(revisits, len(walk))
    potential = Potential(_send, data, len(edges), len(walk), 0)
    found = minimize_energy(unary, edges, potential, max_iterations=1 if len(edges) < nodes else 10)
    return Matching(np.maximum.accumulate(found.labels), found.energy)
