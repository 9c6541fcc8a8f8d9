"""Min-sum loopy belief propagation.

Nodes are ranked by their distance from a root. An iteration sweeps the ranks outward and then inward, so news crosses
the whole graph in one, and a tree is solved exactly. The messages of one rank are computed in parallel: by threads, or
by regions on a cluster's workers, which exchange those that cross a border before the next rank sends.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from resect.mrf.distance_transform import FAR
from resect.mrf.region import Potential, Region
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.executors import cluster
from resect.runtime.grouping import checked_pairs, group_by
from resect.runtime.kernel import kernel
from resect.runtime.residents import Residents, Traffic, residents

_PATIENCE = 2  # iterations without a better labelling
_WORTH_A_TRIP = 1_000_000  # edges times labels, for each rank and region


@dataclass(frozen=True)
class Labelling:
    labels: Array
    energy: float
    iterations: int
    traffic: Traffic = field(default_factory=Traffic)
    """What was exchanged with a cluster's workers."""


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


def _wedges(rank: Array, degrees: Array, parts: int) -> Array:
    """Each node's region: an equal slice of every rank, since only one rank works at a time.

    Breadth first search lists a rank in the order of the parents, so a slice mostly borders the same slice of the next.
    """
    before = np.cumsum(weights := degrees + 1) - weights
    return (before - before[np.searchsorted(rank, rank)]) * parts // np.bincount(rank, weights).astype(int)[rank]


class _Regions:
    """A field whose nodes are numbered in breadth first order, and what must pass between its regions."""

    def __init__(self, edges: Array, rank: Array, parts: int) -> None:
        tails, heads, ranks = edges.ravel(), edges[:, ::-1].ravel(), int(rank[-1]) + 1
        self._edges, self._rank = edges, rank
        self._home = home = _wedges(rank, np.bincount(tails, minlength=len(rank)), parts)
        self._ids = [np.flatnonzero((home[tails[::2]] == k) | (home[heads[::2]] == k)) for k in range(parts)]
        self._own = [np.flatnonzero(home == k) for k in range(parts)]
        self._nodes = [np.union1d(own, edges[ids]) for own, ids in zip(self._own, self._ids, strict=True)]

        # A message to a later rank is sent on the way out, to an earlier one on the way in, and within a rank on both.
        crossing = np.flatnonzero(home[tails] != home[heads])
        rise = rank[heads[crossing]] - rank[tails[crossing]]
        self._legs: list[tuple[list[tuple[int, int]], Array]] = []
        """Steps that need no exchange between them, and the arcs that cross after the last."""
        steps: list[tuple[int, int]] = []
        for inward, arcs in enumerate((crossing[rise >= 0], crossing[rise <= 0])):
            starts, order = group_by(rank[tails[arcs]], ranks)
            for sending in range(ranks)[:: -1 if inward else 1]:
                steps.append((inward, sending))
                if starts[sending] < starts[sending + 1]:
                    self._legs.append((steps, arcs[order[starts[sending] : starts[sending + 1]]]))
                    steps = []
        self._legs.append((steps, crossing[:0]))

    def seed(self, unary: Array, order: Array, potential: Potential, part: int) -> Callable[[], Region]:
        nodes, ids = self._nodes[part], self._ids[part]
        edges = np.searchsorted(nodes, self._edges[ids]).astype(np.int32)
        return partial(Region, unary[order[nodes]], edges, ids, potential, self._rank[nodes], self._home[nodes] == part)

    def _split(self, arcs: Array, end: int) -> list[tuple[Array, Array]]:
        """For each region, which of the arcs start (0) or end (1) in it, and its own numbers for them."""
        homes = self._home[self._edges.ravel()[arcs ^ end]]
        return [
            (own := np.flatnonzero(homes == k), 2 * np.searchsorted(ids, arcs[own] // 2) + arcs[own] % 2)
            for k, ids in enumerate(self._ids)
        ]

    def sweep(self, parts: Residents, labels: int) -> None:
        sent, messages = np.empty(0, int), np.empty((0, labels), np.float32)
        for steps, crossing in self._legs:
            arriving, leaving = self._split(sent, 1), self._split(crossing, 0)
            orders = [
                (arcs, messages[rows], steps, out) for (rows, arcs), (_, out) in zip(arriving, leaving, strict=True)
            ]
            sent, messages = crossing, np.empty((len(crossing), labels), np.float32)
            for (rows, _), reply in zip(leaving, parts.step("sweep", orders), strict=True):
                messages[rows] = reply

    def decode(self, parts: Residents) -> tuple[Array, float]:
        """Labels and their energy, as if the nodes had been labelled one by one.

        Regions label at once, and then correct what their neighbours' labels change. A label depends on earlier ones
        alone, so each round settles the first that is wrong, and only one labelling is left unchanged.
        """
        labels, energies = np.full(len(self._rank), -1, np.int32), np.empty(len(self._rank))
        neighbors = [nodes[self._home[nodes] != k] for k, nodes in enumerate(self._nodes)]
        told: list[Any] = [None] * len(neighbors)
        while True:
            for own, found in zip(self._own, parts.step("decode", [(own,) for own in told]), strict=True):
                labels[own], energies[own] = found
            news = [labels[own] for own in neighbors]
            if all(not len(new) or np.array_equal(new, old) for new, old in zip(news, told, strict=True)):
                return labels, float(energies.sum())
            told = list(news)


def minimize_energy(
    unary: Array,
    edges: Array,
    potential: Potential,
    *,
    root: int = 0,
    max_iterations: int = 20,
    parts: int | None = None,
) -> Labelling:
    """The best labelling found for Σ unary[node, label] + Σ pairwise costs.

    Args:
        unary: (nodes, labels). Infinity forbids a label.
        edges: (edges, 2) nodes.
        root: Where sweeps start: best a node whose label is certain.
        parts: Into how many the graph is cut, which changes no label. By default one; on a cluster, one for each
            worker, as far as the graph's size repays it.
    """
    unary = np.minimum(np.asarray(unary, np.float32), FAR, order="C")
    if unary.ndim != 2 or unary.shape[1] != potential.labels or len(edges) != potential.edges:
        raise InputError(
            f"the potential is for {potential.edges} edges and {potential.labels} labels, "
            f"not {len(edges)} and {unary.shape[1:]}"
        )
    if not (np.all(unary > -FAR) and np.all(unary.min(axis=1) < FAR) and 0 <= root < len(unary)):
        raise InputError("unary costs must be numbers, each node needs a finite one, and the root must be a node")
    if parts is not None and parts < 1:
        raise InputError(f"parts must be at least 1, not {parts}")
    count, edges = len(unary), checked_pairs(edges, len(unary))
    tails, heads = edges.ravel(), edges[:, ::-1].ravel()
    starts, arcs = group_by(tails, count)
    rank, order = np.full((2, count), -1, np.int32)
    _rank(starts, arcs, heads, np.r_[root, :count], rank, order)
    if parts is None:
        workers = len(client.nthreads()) if (client := cluster()) else 1
        parts = min(workers, len(edges) * potential.labels // (int(rank.max() + 1) * _WORTH_A_TRIP))
    parts, order = min(max(parts, 1), count), order[np.argsort(rank[order], kind="stable")]
    is_forest = len(edges) == count - np.count_nonzero(rank == 0)
    position = np.argsort(order).astype(np.int32)
    regions, best = _Regions(position[edges], rank[order], parts), Labelling(order, np.inf, 0)
    with residents(partial(regions.seed, unary, order, potential), parts, best.traffic) as held:
        for iteration in range(1, max(max_iterations, 1) + 1):
            regions.sweep(held, potential.labels)
            labels, energy = regions.decode(held)
            if energy < best.energy:
                best = Labelling(labels[position], energy, iteration, best.traffic)
            if is_forest or iteration - best.iterations >= _PATIENCE:
                break
    return best
