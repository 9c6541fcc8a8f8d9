"""Small groups of kept variables that share many rows, such as neighbouring cameras."""

import numpy as np

from resect.optimize.structure import Structure
from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.grouping import group_by
from resect.runtime.kernel import kernel

CLUSTER = 10  # variables, without those that follow them
_SAMPLED_LINKS = 48
_OPEN, _APART = -1, -2


@kernel
def _gather(
    links: tuple[Array, ...], starts: Array, neighbors: Array, votes: Array, voted: Array, joined: Array, cluster: Array
) -> int:
    """Each open variable founds a cluster with the open ones that share most with it, or with too few, joins one."""
    link_starts, link_kept, link_eliminated, kept_starts, kept_links = links
    count = 0
    for seed in range(len(cluster)):
        if cluster[seed] != _OPEN:
            continue
        total, own = 0, kept_starts[seed + 1] - kept_starts[seed]
        for at in range(kept_starts[seed] - 1, kept_starts[seed + 1], 1 + own // _SAMPLED_LINKS):
            others = neighbors[starts[seed] : starts[seed + 1]]
            if at >= kept_starts[seed]:
                e = link_eliminated[kept_links[at]]
                others = link_kept[link_starts[e] : link_starts[e + 1]]
            for other in others:
                if other != seed and cluster[other] != _APART:
                    voted[total] = other
                    total += votes[other] == 0
                    votes[other] += 1 / len(others)  # what few variables share ties them more tightly
        free, closest = 0, seed
        for other in voted[:total]:
            free += cluster[other] == _OPEN
            if cluster[other] >= 0 and joined[cluster[other]] < CLUSTER and votes[other] > votes[closest]:
                closest = other
        cluster[seed] = count if 3 * free >= CLUSTER or closest == seed else cluster[closest]
        for _ in range(min(free, CLUSTER - 1) if cluster[seed] == count else 0):
            best = seed
            for other in voted[:total]:
                if cluster[other] == _OPEN and votes[other] > votes[best]:
                    best = other
            cluster[best] = count
        joined[cluster[seed]] += 1
        count += cluster[seed] == count
        for other in voted[:total]:
            votes[other] = 0
    return count


def clusters_of(structure: Structure) -> tuple[Array, Array]:
    """Each kept variable's cluster; and the hubs, which are clusters of their own.

    A hub shares rows with very many variables, as the calibration of all photos does. A variable that shares rows with
    just one other, as a photo's own calibration does, follows that one.
    """
    count = len(structure.free)
    pairs = np.column_stack([group_of_rows(structure.direct[0]), structure.direct[1]])
    degrees = np.bincount(pairs.ravel(), minlength=count)
    is_hub = degrees > max(2 * CLUSTER, 10 * np.median(degrees))
    pairs = pairs[~is_hub[pairs].any(axis=1)]
    starts, order = group_by(pairs.ravel(), count)
    neighbors, degrees = pairs[:, ::-1].ravel()[order], np.diff(starts)
    followers = np.flatnonzero(degrees == 1)
    followers = followers[(degrees[leaders := neighbors[starts[followers]]] > 1) | (leaders > followers)]
    cluster = np.where(is_hub, _APART, _OPEN).astype(np.int32)
    cluster[followers] = _APART
    scratch = np.zeros(count), np.empty(count + 1, np.int32), np.zeros(count, np.int32)
    found = _gather(structure.links, starts, neighbors, *scratch, cluster)
    cluster[followers], cluster[is_hub] = cluster[neighbors[starts[followers]]], found + np.arange(is_hub.sum())
    return cluster, np.flatnonzero(is_hub)
