"""The nearest descriptors, searched cell by cell in integer arithmetic."""

from typing import Any

import numpy as np

from resect.imaging.descriptors import LENGTH
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.lanes import WIDTH, dot_halves, filled, larger, load, smaller, store
from resect.runtime.vectors import int32_stack

# A candidate's key holds its closeness above its rank in the cell, so that one maximum tracks both.
_RANK_BITS = 14  # a cell holds at most a photo's features
_OFFSET = 1 << 18  # above any squared norm
_PAIRS = LENGTH // 2
_TILE = 2 * WIDTH

Cells = tuple[Array, Array]
"""(starts, rows): the descriptors in each cell, as `group_by` gives them."""


@inline
def _ranked(top: Any, dots: Any, squared_norm: int, rank: int) -> Any:
    key = (((dots + dots + (_OFFSET - squared_norm)) >> 2) << _RANK_BITS) | rank
    first, second, third = top
    return larger(first, key), larger(second, smaller(first, key)), larger(third, smaller(second, key))


@kernel
def _search(
    queries: Array, query_norms: Array, query_cells: Cells, candidates: Array, norms: Array, cells: Cells,
    nearest: Array, distances: Array,
) -> None:  # fmt: skip
    # A tile holds 32 queries, one in each lane, and meets four candidates at a time: eight sums stay in registers.
    (query_starts, query_rows), (starts, rows) = query_cells, cells
    tile, keys = int32_stack((_PAIRS, _TILE)), int32_stack((3, _TILE))
    for cell in range(len(starts) - 1):
        members = rows[starts[cell] : starts[cell + 1]]
        last = len(members) - 1
        for first in range(query_starts[cell], query_starts[cell + 1], _TILE):
            lanes = min(_TILE, query_starts[cell + 1] - first)
            for lane in range(lanes):
                query = queries[query_rows[first + lane]]
                for k in range(_PAIRS):
                    tile[k, lane] = query[k]
            zero = filled(0)
            left = right = (zero, zero, zero)
            for rank in range(0, last + 1, 4):
                a, b = members[rank], members[min(rank + 1, last)]
                c, d = members[min(rank + 2, last)], members[min(rank + 3, last)]
                row_a, row_b, row_c, row_d = candidates[a], candidates[b], candidates[c], candidates[d]
                a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = zero
                for k in range(_PAIRS):
                    low, high = load(tile, k * _TILE), load(tile, k * _TILE + WIDTH)
                    a0, a1 = a0 + dot_halves(low, filled(row_a[k])), a1 + dot_halves(high, filled(row_a[k]))
                    b0, b1 = b0 + dot_halves(low, filled(row_b[k])), b1 + dot_halves(high, filled(row_b[k]))
                    c0, c1 = c0 + dot_halves(low, filled(row_c[k])), c1 + dot_halves(high, filled(row_c[k]))
                    d0, d1 = d0 + dot_halves(low, filled(row_d[k])), d1 + dot_halves(high, filled(row_d[k]))
                left, right = _ranked(left, a0, norms[a], rank), _ranked(right, a1, norms[a], rank)
                if rank + 1 <= last:
                    left, right = _ranked(left, b0, norms[b], rank + 1), _ranked(right, b1, norms[b], rank + 1)
                if rank + 2 <= last:
                    left, right = _ranked(left, c0, norms[c], rank + 2), _ranked(right, c1, norms[c], rank + 2)
                if rank + 3 <= last:
                    left, right = _ranked(left, d0, norms[d], rank + 3), _ranked(right, d1, norms[d], rank + 3)
            for place in range(3):
                store(keys, place * _TILE, left[place])
                store(keys, place * _TILE + WIDTH, right[place])
            for lane in range(lanes):
                row = query_rows[first + lane]
                for place in range(3):
                    key = keys[place, lane]
                    nearest[row, place] = members[key & ((1 << _RANK_BITS) - 1)] if key else -1
                    distances[row, place] = max(query_norms[row] + _OFFSET - 4 * (key >> _RANK_BITS), 0)


def squared_norms(descriptors: Array) -> Array:
    return np.einsum("ij,ij->i", descriptors, descriptors, dtype=np.int32)


def widened(descriptors: Array) -> Array:
    """(n, 64) int32, each holding two entries."""
    return descriptors.astype(np.int16).view(np.int32)


def one_cell(count: int) -> Cells:
    return np.array([0, count]), np.arange(count, dtype=np.int32)


def nearest_three(
    queries: Array, query_norms: Array, query_cells: Cells, candidates: Array, norms: Array, cells: Cells
) -> tuple[Array, Array]:
    """For each query, the three nearest candidates of its cell (−1: none) and their squared distances, both (n, 3).

    Descriptors are `widened`, and come with their `squared_norms`.
    """
    nearest, distances = np.empty((2, len(queries), 3), np.int32)
    _search(queries, query_norms, query_cells, candidates, norms, cells, nearest, distances)
    return nearest, distances
