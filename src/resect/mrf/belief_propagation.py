"""Min-sum loopy belief propagation.

Nodes are ranked by their distance from a root. An iteration sweeps the ranks outward and then inward, so news crosses
the whole graph in one, and a tree is solved exactly. The messages of one rank are computed in parallel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from resect.mrf.distance_transform import FAR
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.grouping import checked_pairs, group_by
from resect.runtime.kernel import inline, kernel
from resect.runtime.threads import parallel_ranges

_PATIENCE = 2  # iterations without a better labelling


@dataclass(frozen=True)
class Potential:
    """The pairwise costs of all edges."""

    send: Callable[..., None]
    """An inline function (data, edge, backward, given, out, scratch): out[b] = min over a of given[a] + cost(a, b).

    Label a is of the edge's first node, or of its second if `backward`. The least of `given` is zero.
    """
    data: tuple[Array | int | float, ...]
    edges: int
    labels: int
    scratch: int
    """How many float32 it needs."""


@dataclass(frozen=True)
class Labelling:
    labels: Array
    energy: float
    iterations: int


@kernel
def _rank(starts: Array, arcs: Array, heads: Array, roots: Array, rank: Array, order: Array) -> None:
    """Breadth first, from the first of `roots` in each component."""
    length = position = 0
    for root in roots:
        if rank[root] < 0:
            rank[root], order[length] = 0, root
            length += 1
        while position < length:
            for at in range(starts[order[position]], starts[order[position] + 1]):
                if rank[heads[arcs[at]]] < 0:
                    rank[heads[arcs[at]]], order[length] = rank[order[position]] + 1, heads[arcs[at]]
                    length += 1
            position += 1


@kernel
def _sum_beliefs(
    first: int, last: int, nodes: Array, starts: Array, arcs: Array, unary: Array, messages: Array, beliefs: Array
) -> None:
    """Arc 2e leads from edge e's first node, and 2e + 1 from its second. messages[arc] is what it carries."""
    for node in nodes[first:last]:
        belief = beliefs[node]
        for label in range(len(belief)):
            belief[label] = unary[node, label]
        for at in range(starts[node], starts[node + 1]):
            incoming = messages[arcs[at] ^ 1]
            for label in range(len(belief)):
                belief[label] += incoming[label]


@inline
def _lowest(values: Array) -> int:
    best, least = 0, values[0]
    for label in range(len(values)):
        if values[label] < least:
            best, least = label, values[label]
    return best


@cache
def _kernels(send: Callable[..., None]) -> tuple[Callable[..., None], Callable[..., float]]:
    @kernel
    def pass_messages(
        first: int, last: int, chosen: Array, sending: int, tails: Array, rank: Array, data: tuple[Array, ...],
        beliefs: Array, messages: Array, given: Array, scratch: Array,
    ) -> None:  # fmt: skip
        for edge in chosen[first:last]:
            for side in range(2):  # both inputs first, as each reads the message that the other side replaces
                if rank[tails[2 * edge + side]] == sending:
                    belief, back, own = beliefs[tails[2 * edge + side]], messages[2 * edge + 1 - side], given[side]
                    for label in range(len(own)):
                        own[label] = belief[label] - back[label]
                    least = own[_lowest(own)]
                    for label in range(len(own)):
                        own[label] -= least
            for side in range(2):
                if rank[tails[2 * edge + side]] == sending:
                    send(data, edge, side == 1, given[side], messages[2 * edge + side], scratch)

    @kernel
    def decode(
        order: Array, starts: Array, arcs: Array, heads: Array, data: tuple[Array, ...], unary: Array, messages: Array,
        labels: Array, rows: Array, scratch: Array,
    ) -> float:  # fmt: skip
        """Label each node in turn, given those before it, so that ties are broken consistently. Returns the energy."""
        certain, costs, settled, total, energy = rows[0], rows[1], rows[2], rows[3], 0.0
        for label in range(len(certain)):
            certain[label] = FAR
        for node in order:
            for label in range(len(total)):
                settled[label], total[label] = unary[node, label], 0
            for at in range(starts[node], starts[node + 1]):
                arc = arcs[at] ^ 1
                known = labels[heads[arcs[at]]]
                if known >= 0:
                    certain[known] = 0
                    send(data, arc // 2, arc % 2 == 1, certain, costs, scratch)
                    certain[known] = FAR
                    for label in range(len(total)):
                        settled[label] += costs[label]
                else:
                    for label in range(len(total)):
                        total[label] += messages[arc, label]
            for label in range(len(total)):
                total[label] += settled[label]
            labels[node] = _lowest(total)
            energy += settled[labels[node]]
        return energy

    return pass_messages, decode


def minimize_energy(
    unary: Array, edges: Array, potential: Potential, *, root: int = 0, max_iterations: int = 20
) -> Labelling:
    """The best labelling found for Σ unary[node, label] + Σ pairwise costs.

    Args:
        unary: (nodes, labels). Infinity forbids a label.
        edges: (edges, 2) nodes.
        root: Where sweeps start: best a node whose label is certain.
    """
    unary = np.minimum(np.asarray(unary, np.float32), FAR, order="C")
    if unary.ndim != 2 or unary.shape[1] != potential.labels or len(edges) != potential.edges:
        raise InputError(
            f"the potential is for {potential.edges} edges and {potential.labels} labels, "
            f"not {len(edges)} and {unary.shape[1:]}"
        )
    if not (np.all(unary > -FAR) and np.all(unary.min(axis=1) < FAR) and 0 <= root < len(unary)):
        raise InputError("unary costs must be numbers, each node needs a finite one, and the root must be a node")
    count, edges = len(unary), checked_pairs(edges, len(unary))
    tails, heads = edges.ravel(), edges[:, ::-1].ravel()
    starts, arcs = group_by(tails, count)
    rank, order = np.full((2, count), -1, np.int32)
    _rank(starts, arcs, heads, np.r_[root, :count], rank, order)
    ranks = int(rank.max()) + 1
    node_starts, nodes = group_by(rank, ranks)
    sweeps = (
        (range(ranks), group_by(rank[edges].min(axis=1), ranks)),
        (range(ranks)[::-1], group_by(rank[edges].max(axis=1), ranks)),
    )
    messages, beliefs = np.zeros((len(tails), potential.labels), np.float32), np.empty_like(unary)
    (pass_messages, decode), grain = _kernels(potential.send), 50_000 // potential.labels

    def workspace() -> tuple[Array, Array]:
        return np.empty((4, potential.labels), np.float32), np.empty(potential.scratch, np.float32)

    def send_from(first: int, last: int, chosen: Array, sending: int) -> None:
        pass_messages(first, last, chosen, sending, tails, rank, potential.data, beliefs, messages, *workspace())

    best = Labelling(order, np.inf, 0)
    for iteration in range(1, max(max_iterations, 1) + 1):
        for sequence, (edge_starts, by_rank) in sweeps:
            for sending in sequence:
                own = nodes[node_starts[sending] : node_starts[sending + 1]]
                chosen = by_rank[edge_starts[sending] : edge_starts[sending + 1]]
                parallel_ranges(_sum_beliefs, len(own), grain, own, starts, arcs, unary, messages, beliefs)
                parallel_ranges(send_from, len(chosen), grain, chosen, sending)
        labels = np.full(count, -1, np.int32)
        energy = decode(order, starts, arcs, heads, potential.data, unary, messages, labels, *workspace())
        if energy < best.energy:
            best = Labelling(labels, energy, iteration)
        if iteration - best.iterations >= _PATIENCE:
            break
    return best
