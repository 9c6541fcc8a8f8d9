"""The messages of some nodes of a field, or of all. belief_propagation.py has the method.

A region holds every edge of its own nodes. The other end of an edge that leaves it is a *neighbour*, whose messages and
label it is told.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from resect.mrf.distance_transform import FAR
from resect.runtime.arrays import Array
from resect.runtime.grouping import group_by
from resect.runtime.kernel import inline, kernel
from resect.runtime.threads import parallel_ranges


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
def _kernels(send: Callable[..., None]) -> tuple[Callable[..., None], Callable[..., None]]:
    @kernel
    def pass_messages(
        first: int, last: int, chosen: Array, sending: int, tails: Array, rank: Array, ids: Array,
        data: tuple[Array, ...], beliefs: Array, messages: Array, given: Array, scratch: Array,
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
                    send(data, ids[edge], side == 1, given[side], messages[2 * edge + side], scratch)

    @kernel
    def decode(
        nodes: Array, starts: Array, arcs: Array, heads: Array, ids: Array, data: tuple[Array, ...], unary: Array,
        messages: Array, stale: Array, labels: Array, energies: Array, rows: Array, scratch: Array,
    ) -> None:  # fmt: skip
        """Label each stale node in turn, given those before it, so that ties are broken consistently.

        A node's energy is its unary cost, and that of its edges to earlier nodes.
        """
        certain, costs, settled, total = rows[0], rows[1], rows[2], rows[3]
        for label in range(len(certain)):
            certain[label] = FAR
        for node in nodes:
            if not stale[node]:
                continue
            for label in range(len(total)):
                settled[label], total[label] = unary[node, label], 0
            for at in range(starts[node], starts[node + 1]):
                arc = arcs[at] ^ 1
                known = labels[heads[arcs[at]]]
                if known >= 0 and heads[arcs[at]] < node:
                    certain[known] = 0
                    send(data, ids[arc // 2], arc % 2 == 1, certain, costs, scratch)
                    certain[known] = FAR
                    for label in range(len(total)):
                        settled[label] += costs[label]
                else:
                    for label in range(len(total)):
                        total[label] += messages[arc, label]
            for label in range(len(total)):
                total[label] += settled[label]
            best = _lowest(total)
            if best != labels[node]:
                for at in range(starts[node], starts[node + 1]):
                    stale[heads[arcs[at]]] = True
            labels[node], energies[node] = best, settled[best]

    return pass_messages, decode


class Region:
    """Its nodes, neighbours included, are numbered in the order in which they are labelled."""

    def __init__(
        self, unary: Array, edges: Array, ids: Array, potential: Potential, rank: Array, is_own: Array
    ) -> None:
        """`ids` are the edges' numbers in the potential, ascending, so that sums are rounded alike in any region."""
        self._unary, self._ids, self._potential, self._own = unary, ids, potential, np.flatnonzero(is_own)
        self._tails, self._heads = edges.ravel(), edges[:, ::-1].ravel()
        self._starts, self._arcs = group_by(self._tails, len(rank))
        self._rank, self._is_own = np.where(is_own, rank, -1).astype(np.int32), is_own
        self._nodes = _by_rank(self._own, rank[self._own])
        self._edges = [_by_rank(np.arange(len(edges)), end(*rank[edges].T)) for end in (np.minimum, np.maximum)]
        self._messages = np.zeros((len(self._tails), potential.labels), np.float32)
        self._beliefs = np.empty_like(unary)
        self._labels, self._energies = np.empty(len(rank), np.int32), np.empty(len(rank), np.float32)

    def _workspace(self) -> tuple[Array, Array]:
        return np.empty((4, self._potential.labels), np.float32), np.empty(self._potential.scratch, np.float32)

    def _send(self, first: int, last: int, chosen: Array, sending: int) -> None:
        graph = self._tails, self._rank, self._ids, self._potential.data
        pass_messages = _kernels(self._potential.send)[0]
        pass_messages(first, last, chosen, sending, *graph, self._beliefs, self._messages, *self._workspace())

    def sweep(self, arriving: Array, messages: Array, steps: Sequence[tuple[int, int]], leaving: Array) -> Array:
        """Take the messages of some arcs, let ranks send (inward?, rank) in turn, and return those of other arcs."""
        self._messages[arriving], grain = messages, 50_000 // self._potential.labels
        graph = self._starts, self._arcs, self._unary, self._messages, self._beliefs
        for inward, sending in steps:
            if sending in self._nodes and sending in self._edges[inward]:
                own, chosen = self._nodes[sending], self._edges[inward][sending]
                parallel_ranges(_sum_beliefs, len(own), grain, own, *graph)
                parallel_ranges(self._send, len(chosen), grain, chosen, sending)
        return self._messages[leaving]

    def decode(self, neighbors: Array | None) -> tuple[Array, Array]:
        """Its nodes' labels and energies: afresh, or as far as they change with its neighbours' labels."""
        stale = np.full(len(self._labels), neighbors is None)
        if neighbors is None:
            self._labels.fill(-1)
        else:
            before = self._labels.copy()
            self._labels[~self._is_own] = neighbors
            stale[self._heads[(before != self._labels)[self._tails] & (self._tails < self._heads)]] = True
        graph = self._own, self._starts, self._arcs, self._heads, self._ids, self._potential.data, self._unary
        found = stale, self._labels, self._energies
        _kernels(self._potential.send)[1](*graph, self._messages, *found, *self._workspace())
        return self._labels[self._own], self._energies[self._own]


def _by_rank(items: Array, ranks: Array) -> dict[int, Array]:
    starts, order = group_by(ranks, ranks.max(initial=0) + 1)
    return {rank: items[order[starts[rank] : starts[rank + 1]]] for rank in np.flatnonzero(np.diff(starts)).tolist()}
