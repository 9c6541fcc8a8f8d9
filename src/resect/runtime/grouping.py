"""Sorting and grouping by small integer keys, in linear time."""

import numpy as np

from resect.runtime.arrays import Array, starts_from_sizes
from resect.runtime.errors import InputError
from resect.runtime.kernel import kernel


@kernel
def _counting_sort(keys: Array, starts: Array, order: Array) -> None:
    for key in keys:
        starts[key + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for row in range(len(keys)):
        order[starts[keys[row] + 1]] = row
        starts[keys[row] + 1] += 1


def group_by(keys: Array, count: int) -> tuple[Array, Array]:
    """(starts, order): the rows whose key is k are order[starts[k]:starts[k + 1]], ascending. Keys are < count."""
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(keys), np.int32)
    _counting_sort(np.ascontiguousarray(keys, np.int32), starts, order)
    return starts[:-1], order


@kernel
def _distinct_minors(
    starts: Array, order: Array, minors: Array, slot: Array, sizes: Array, distinct: Array, pair_of_row: Array
) -> int:
    total = 0
    for major in range(len(sizes)):
        first = total
        for at in range(starts[major], starts[major + 1]):
            minor = minors[order[at]]
            if slot[minor] < first:
                slot[minor] = total
                place = total
                while place > first and distinct[place - 1] > minor:
                    distinct[place] = distinct[place - 1]
                    place -= 1
                distinct[place] = minor
                total += 1
        for place in range(first, total):
            slot[distinct[place]] = place
        for at in range(starts[major], starts[major + 1]):
            pair_of_row[order[at]] = slot[minors[order[at]]]
        sizes[major] = total - first
    return total


def distinct_pairs(majors: Array, minors: Array, major_count: int, minor_count: int) -> tuple[Array, Array, Array]:
    """The distinct (major, minor) pairs in ascending order: (starts by major, their minors, each row's pair)."""
    starts, order = group_by(majors, major_count)
    if np.diff(starts).max(initial=0) > 256:  # the insertion sort above is linear only on sorted input
        by_minor = group_by(minors, minor_count)[1]
        order = by_minor[group_by(majors[by_minor], major_count)[1]]
    sizes = np.empty(major_count, np.int64)
    distinct, pair_of_row = np.empty(len(majors), np.int32), np.empty(len(majors), np.int32)
    slot = np.full(minor_count, -1, np.int32)
    total = _distinct_minors(starts, order, np.ascontiguousarray(minors, np.int32), slot, sizes, distinct, pair_of_row)
    return starts_from_sizes(sizes), distinct[:total], pair_of_row


def checked_pairs(pairs: Array, count: int) -> Array:
    """A caller's edges as (n, 2) int32, each between two different nodes below `count`. Kernels do not check."""
    pairs = np.asarray(pairs)
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu"):
        raise InputError(f"pairs must be integers of shape (n, 2), not {pairs.dtype} of shape {pairs.shape}")
    pairs = pairs.reshape(-1, 2)
    if len(wrong := np.flatnonzero(np.any((pairs < 0) | (pairs >= count), axis=1) | (pairs[:, 0] == pairs[:, 1]))):
        raise InputError(
            f"pair {wrong[0]} is {pairs[wrong[0]].tolist()}, not two different numbers from 0 to {count - 1}"
        )
    return np.ascontiguousarray(pairs, np.int32)


def first_of_each(pairs: Array, order: Array, count: int, limit: int) -> Array:
    """The pairs that are among the first `limit` of either node, when all are ranked as in `order`."""
    starts, places = group_by(pairs[order].ravel(), count)
    rank = np.arange(len(places)) - np.repeat(starts[:-1], np.diff(starts))
    return np.unique(order[places[rank < limit] // 2])
