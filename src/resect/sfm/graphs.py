"""Connectivity of the graph of photos."""

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel


@inline
def find_root(parent: Array, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def _join(pairs: Array, parent: Array, joined: Array) -> None:
    for edge in range(len(pairs)):
        a, b = find_root(parent, pairs[edge, 0]), find_root(parent, pairs[edge, 1])
        parent[max(a, b)], joined[edge] = min(a, b), a != b
    for node in range(len(parent)):
        parent[node] = parent[parent[node]]


def spanning_forest(pairs: Array, count: int) -> tuple[Array, Array]:
    """Each node's component, named by its lowest node; and the edges that Kruskal's method takes in order."""
    parent, joined = np.arange(count, dtype=np.int32), np.empty(len(pairs), bool)
    _join(np.ascontiguousarray(pairs, np.int32), parent, joined)
    return parent, joined


def largest_component(pairs: Array, count: int) -> Array:
    """(count,) bool."""
    component = spanning_forest(pairs, count)[0]
    return component == np.argmax(np.bincount(component))
