"""Which photos look most alike: exactly among few, and through an inverted file among many."""

import math

import numpy as np

from resect.runtime.arrays import Array, lengths
from resect.runtime.grouping import group_by
from resect.runtime.threads import parallel_map

_EXACT_UP_TO = 2000
_CELLS_PER_ROOT, _PROBES, _ROUNDS = 3, 16, 4
_BLOCK = 256


def _best(scores: Array, count: int) -> Array:
    """(rows, count) the columns of each row's highest scores, best first."""
    count = min(count, scores.shape[1])
    columns = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    return np.take_along_axis(columns, np.argsort(-np.take_along_axis(scores, columns, 1), kind="stable"), 1)


def _nearest_cells(signatures: Array, cell: Array, cells: int) -> Array:
    """(n, probes) the cells whose mean each photo is most like, given the `cell` of each, or −1.

    A photo is left out of its own cell's mean. Signatures are so nearly orthogonal that it would never leave otherwise.
    """
    starts, members = group_by(cell + 1, cells + 1)
    sums = np.stack([signatures[own].sum(axis=0) for own in np.split(members, starts[1:-1])[1:]])
    norms = lengths(sums)

    def nearest(first: int) -> Array:
        dots, own = signatures[first : first + _BLOCK] @ sums.T, cell[first : first + _BLOCK]
        scores, rows = dots / np.maximum(norms, 0.5), np.flatnonzero(own >= 0)
        dot, norm = dots[rows, own[rows]], norms[own[rows]]
        scores[rows, own[rows]] = (dot - 1) / np.sqrt(np.maximum(norm**2 - 2 * dot + 1, 0.25))
        return _best(scores, _PROBES)

    return np.concatenate(parallel_map(nearest, range(0, len(signatures), _BLOCK)))


def _probes(signatures: Array, cells: int) -> Array:
    """By spherical k-means, from evenly spaced photos."""
    cell = np.full(len(signatures), -1)
    cell[np.linspace(0, len(cell) - 1, cells).astype(int)] = np.arange(cells)
    for _ in range(_ROUNDS):
        probes = _nearest_cells(signatures, cell, cells)
        cell = probes[:, 0]
    return probes


def most_similar(signatures: Array, count: int) -> Array:
    """(n, count) for each float32 unit vector the others that are most like it, best first; −1 where there are fewer.

    Many are put in about √n cells and sought in a fixed number of them, so each meets O(√n) others.
    """
    total = len(signatures)
    cells = 1 if total <= _EXACT_UP_TO else round(_CELLS_PER_ROOT * math.sqrt(total))
    probes = np.zeros((total, 1), np.int64) if cells == 1 else _probes(signatures, cells)
    (starts, members), (asked, askers) = group_by(probes[:, 0], cells), group_by(probes.ravel(), cells)
    found, scores = np.full((probes.size, count), -1, np.int32), np.full((probes.size, count), -np.inf, np.float32)

    def search(cell: int) -> None:
        inside = members[starts[cell] : starts[cell + 1]]
        candidates = signatures[inside]
        for first in range(asked[cell], asked[cell + 1] if len(inside) else 0, _BLOCK):
            slots = askers[first : min(first + _BLOCK, asked[cell + 1])]
            photos = slots // probes.shape[1]
            dots = np.where(photos[:, None] == inside, -np.inf, signatures[photos] @ candidates.T)
            best = _best(dots, count)
            found[slots, : best.shape[1]], scores[slots, : best.shape[1]] = (
                inside[best],
                np.take_along_axis(dots, best, 1),
            )

    parallel_map(search, range(cells))
    found = np.where(scores > -np.inf, found, -1).reshape(total, -1)
    return np.take_along_axis(found, _best(scores.reshape(total, -1), count), 1)
