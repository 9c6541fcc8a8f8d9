"""Coarse functions that a tear runs through become one unknown for each piece.

Every piece keeps the spline's own weights, so planes stay exact on both sides, and an island keeps its unknowns
however small it is. The stiffest piece takes the node's place in the coarse grid; the others are numbered after it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from resect.linear.grid_matrix import GRAIN, GridMatrix
from resect.linear.spline_transfer import SplineTransfer
from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_ranges

_WEAK = 0.03  # of the strongest pull on either node
_HELD = 0.8  # a node whose neighbours make up less of its diagonal is held by data, and needs no coarse function


@dataclass(frozen=True)
class Seams:
    """Where a level is more than a whole grid. Its unknowns are the grid's nodes, then the extra pieces."""

    places: Array
    """(extras,) the node of each extra piece."""
    couplings: Any
    """Sparse (unknowns, unknowns), as coordinates: the entries of the matrix that involve an extra piece."""
    unknowns: Array
    """Those at a tear, ascending. Neighbouring nodes that are both not among them are joined."""
    links: Array
    """(2, n) the joined pairs that have an end among `unknowns`."""

    @classmethod
    def none(cls, count: int) -> "Seams":
        return cls(np.empty(0, int), sparse.coo_array((count, count)), np.empty(0, int), np.empty((2, 0), int))


@kernel
def _find_cuts(start: int, stop: int, bands: Array, width: int, right: int, down: int, pull: Array, cut: Array) -> None:
    left_of, right_of = bands[right][start:], bands[right][start + 1 :]
    above, below = bands[down][start:], bands[down][start + width :]
    least, flags = pull[start:], cut[start:]
    for i in range(stop - start):
        least[i] = -_WEAK * min(min(left_of[i], right_of[i]), min(above[i], below[i]))
        flags[i] = (
            (abs(left_of[i]) <= least[i])
            | (abs(right_of[i]) <= least[i]) << 1
            | (abs(above[i]) <= least[i]) << 2
            | (abs(below[i]) <= least[i]) << 3
        )


def _hinges(matrix: GridMatrix) -> Array:
    """(count,) the nodes at which a plate folds or twists freely.

    Either their neighbours along an axis are not coupled to each other, or they have an edge that borders no cell.
    """
    count, width, found = matrix.count, matrix.shape[1], np.zeros(matrix.count, bool)
    if not {(0, 2), (2, 0), (1, 1)} <= set(matrix.reach):
        return found
    cells = matrix.bands[matrix.reach.index((1, 1))] != 0
    for (dy, dx), step, aside in (((0, 1), 1, width), ((1, 0), width, 1)):
        near, far = (matrix.bands[matrix.reach.index((k * dy, k * dx))] != 0 for k in (1, 2))
        bare = near[:-aside] & ~cells[:-aside] & ~cells[aside:]
        found |= (near[:count] & (near & ~far)[step : step + count]) | bare[:count] | bare[step : step + count]
    return found


def find_seams(matrix: GridMatrix, freedom: Array) -> Seams:
    """The tears, creases and free edges of the finest level. `freedom` (count,) is 0 where a node takes no part."""
    (_, width), count = matrix.shape, matrix.count
    cuts, least = np.empty(count, np.uint8), np.empty(count, np.float32)
    parallel_ranges(_find_cuts, count, GRAIN, matrix.bands, width, 1, matrix.reach.index((1, 0)), least, cuts)
    sides = cuts.reshape(matrix.shape)
    borders = sides[:, 0], sides[:, -1], sides[0], sides[-1]
    for bit, border in enumerate(borders):
        border &= 15 - (1 << bit)
    hinged = _hinges(matrix)
    nodes = np.flatnonzero(hinged | (cuts != 0))
    nodes = nodes[freedom[nodes] > _HELD]
    for bit, border in enumerate(borders):
        border |= 1 << bit
    links = []
    for bit, step in enumerate((-1, 1, -width, width)):
        own = nodes[cuts[nodes] >> bit & 1 == 0]
        own = own[(cuts[own + step] >> (bit ^ 1) & 1 == 0) & (hinged[own] == hinged[own + step])]
        links.append([own, own + step])
    return replace(Seams.none(count), unknowns=nodes, links=np.concatenate(links, axis=1))


def _positions(among: Array, wanted: Array) -> Array:
    """Where each of `wanted` is in the ascending `among`, or −1."""
    at = np.minimum(np.searchsorted(among, wanted), len(among) - 1)
    return np.where(among[at] == wanted, at, -1)


def _links_among(unknowns: Array, seams: Seams, shape: tuple[int, int]) -> Array:
    """(2, n) joined pairs, as positions in `unknowns`."""
    plain = unknowns[(unknowns < shape[0] * shape[1]) & (_positions(seams.unknowns, unknowns) < 0)]
    pairs = [seams.links]
    for own, step in ((plain[plain % shape[1] > 0], 1), (plain, shape[1])):
        own = own[(own >= step) & (_positions(seams.unknowns, own - step) < 0)]
        pairs.append(np.array([own, own - step]))
    ends = _positions(unknowns, np.concatenate(pairs, axis=1))
    return ends[:, (ends >= 0).all(axis=0)]


def _pieces(parents: Any, links: Array) -> Array:
    """A label for each entry of `parents`: the same where joined children have the same parent."""
    numbered = sparse.csr_array((np.arange(1, parents.nnz + 1), parents.indices, parents.indptr), parents.shape)
    first, second = numbered[links[0]], numbered[links[1]]
    ends = [a.multiply(b.astype(bool)).data - 1 for a, b in ((first, second), (second, first))]
    graph = sparse.coo_array((np.ones(len(ends[0]), bool), tuple(ends)), shape=(parents.nnz, parents.nnz))
    return connected_components(graph, directed=False)[1]


def split_at_seams(matrix: GridMatrix, seams: Seams, transfer: SplineTransfer, coarse: GridMatrix) -> tuple[Any, Seams]:
    """The sparse term to add to the plain interpolation, and the coarse level's seams. `coarse` is corrected."""
    count, size = matrix.count, matrix.count + len(seams.places)
    scale = np.append(transfer.scale, np.ones(len(seams.places), np.float32))

    def parents_of(unknowns: Array) -> Any:
        on_grid = np.searchsorted(unknowns, count)
        return transfer.parents(np.append(unknowns[:on_grid], seams.places[unknowns[on_grid:] - count]))

    suspects = np.unique(parents_of(seams.unknowns).indices)
    members = np.append(transfer.children(suspects), np.arange(count, size))
    members = members[scale[members] > 0]
    parents = parents_of(members)
    child, suspected = group_of_rows(parents.indptr), _positions(suspects, parents.indices) >= 0

    rows, weights = members[child], parents.data * scale[members[child]]

    # The stiffest piece keeps the node: its entries are found by subtracting the others', and must survive that.
    stiffness = weights**2 * np.append(matrix.diagonal(), seams.couplings.diagonal()[count:])[rows]
    labels = _pieces(parents, _links_among(members, seams, matrix.shape))[suspected]
    _, entry, piece = np.unique(labels, return_index=True, return_inverse=True)
    place = parents.indices[suspected][entry].astype(int)
    order = np.lexsort((-np.bincount(piece, stiffness[suspected]), place))
    extras = order[1:][np.diff(place[order]) == 0]
    number, columns = place.copy(), parents.indices.astype(int)
    number[extras] = coarse.count + np.arange(len(extras))
    columns[suspected] = number[piece]
    coarse_size = coarse.count + len(extras)

    split = sparse.csr_array((parents.data, columns, parents.indptr), shape=(len(members), coarse_size))
    overlap, torn = sparse.triu(split.T @ split, 1).tocoo(), np.sort(number)
    links = np.array(overlap.coords)
    links = links[:, (_positions(torn, links) >= 0).any(axis=0)]

    # P = P₀ + Δ, so Pᵀ A P − P₀ᵀ S P₀ = P₀ᵀ A Δ + Δᵀ A P₀ + Δᵀ A Δ, which is Δᵀ A (P₀ + Δ / 2) plus its transpose.
    moved = columns != parents.indices
    added, removed = moved | (rows >= count), moved & (rows < count)
    at = np.append(rows[added], rows[removed]), np.append(columns[added], parents.indices[removed])
    change = sparse.coo_array((np.append(weights[added], -weights[removed]), at), shape=(size, coarse_size))
    changed, by_row = np.unique(change.row), change.tocsr()
    coupled = matrix.rows(changed, size) + seams.couplings.tocsr()[changed]
    reached = np.unique(coupled.indices)
    plain = parents_of(reached).multiply((scale[reached] * (reached < count))[:, None]).tocsr()
    plain.resize(len(reached), coarse_size)
    half = by_row[changed].T @ (coupled[:, reached] @ (plain + by_row[reached] / 2))
    correction = (half + half.T).tocoo()
    on_grid = (correction.row < coarse.count) & (correction.col < coarse.count)
    coarse.add_sparse(correction.row[on_grid], correction.col[on_grid], correction.data[on_grid])
    at = correction.row[~on_grid], correction.col[~on_grid]
    couplings = sparse.coo_array((correction.data[~on_grid], at), shape=correction.shape)
    return change, Seams(place[extras], couplings, torn, links)
