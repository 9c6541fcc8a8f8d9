"""A preconditioner for the reduced system S, under which iterations do not grow with the length of a street.

    M⁻¹ = (the blocks of S within clusters)⁻¹ + P (Pᵀ S P)⁻¹ Pᵀ

What the first term misses is a cluster that moves as one, with its points. The columns of P are those motions. They
need no knowledge of the model: the eliminated points are shifted, turned and scaled by δe, and the kept variables
follow at least cost, δk = −H⁻¹ Wᵀ δe. With nothing eliminated, a cluster's variables all take the same step.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations

import numpy as np

from resect.linear.blocks import BlockMatrix, BlockPattern, aligned_empty
from resect.linear.cholesky import Cholesky
from resect.optimize.clusters import clusters_of
from resect.optimize.schur_kernels import reduce_kernel
from resect.optimize.structure import Structure, reduced_pattern
from resect.runtime.arrays import Array, group_of_rows, starts_from_sizes
from resect.runtime.grouping import distinct_pairs, group_by
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_ranges
from resect.runtime.vectors import add_product, prefetch, set_product, set_zero, stack

_MOTIONS = 8  # the seven of a similarity, padded to a vector's length
_ROUNDING = 1e-13  # of a motion's curvature in H


@cache
def _kernels(inner: int, size: int, width: int) -> tuple[Callable[..., None], ...]:
    @kernel
    def pull(start: int, stop: int, links: tuple[Array, ...], coupling: Array, motions: Array, pulls: Array) -> None:
        """−Wᵀ δe."""
        _, _, link_eliminated, kept_starts, kept_links = links
        for a in range(start, stop):
            for at in range(kept_starts[a], kept_starts[a + 1]):
                ahead, link = kept_links[min(at + 6, len(kept_links) - 1)], kept_links[at]
                for i in range(inner):
                    prefetch(coupling[ahead, i])
                add_product(pulls[a], -1.0, coupling[link], motions[link_eliminated[link]], inner, size, width)

    @kernel
    def fill(
        start: int, stop: int, coarse_links: tuple[Array, ...], bundles: tuple[Array, ...], link_kept: Array,
        coupling: Array, inverses: Array, modes: Array, clusters: tuple[Array, ...], rank: Array, free: Array,
        starts: Array, columns: Array, local: Array, coarse: Array,
    ) -> None:  # fmt: skip
        """Sets each cluster's own blocks to −Wᵀ V⁻¹ W, and forms W P. A coarse link is a bundle of links."""
        _, _, eliminated, cluster_starts, cluster_links = coarse_links
        bundle_starts, members = bundles
        row_starts, own_rows = clusters
        solved = stack((inner, size))
        for cluster in range(start, stop):
            rows = own_rows[row_starts[cluster] : row_starts[cluster + 1]]
            for a in rows:
                set_zero(local[starts[a]], (starts[a + 1] - starts[a]) * size * size)
            for at in range(cluster_starts[cluster], cluster_starts[cluster + 1]):
                bundle, ahead = cluster_links[at], cluster_links[min(at + 1, len(cluster_links) - 1)]
                for link in members[bundle_starts[ahead] : bundle_starts[ahead + 1]]:
                    for i in range(inner):
                        prefetch(coupling[link, i])
                set_zero(coarse[bundle], inner * width)
                for place in range(bundle_starts[bundle], bundle_starts[bundle + 1]):
                    own, a = coupling[members[place]], link_kept[members[place]]
                    for i in range(inner):
                        add_product(coarse[bundle, i], 1.0, own[i], modes[a], size, 1, width)
                    set_product(solved, -1.0, inverses[eliminated[bundle]], own, inner, inner, size)
                    add_product(local[starts[a]], 1.0, solved, own, inner, size, size)
                    for link in members[bundle_starts[bundle] : place]:
                        block = local[starts[a] + 1 + rank[link_kept[link]]]
                        add_product(block, 1.0, solved, coupling[link], inner, size, size)
            for a in rows:
                for at in range(starts[a], starts[a + 1]):
                    block, other_free = local[at], free[columns[at]]
                    for i in range(size):
                        for j in range(size):
                            block[i, j] *= free[a, i] * other_free[j]

    @kernel
    def restrict(
        rows: Array, columns: Array, blocks: Array, cluster: Array, modes: Array, places: Array, coarse: Array
    ) -> None:
        """Adds Pᵀ A P to the blocks `places` of the lower triangle."""
        half = stack((size, width))
        for at in range(len(blocks)):
            a, b = rows[at], columns[at]
            set_product(half, 1.0, blocks[at], modes[a], size, size, width)
            if cluster[a] >= cluster[b]:
                add_product(coarse[places[at]], 1.0, half, modes[b], size, width, width)
            if cluster[a] <= cluster[b] and a != b:
                add_product(coarse[places[at]], 1.0, modes[b], half, size, width, width)

    return pull, fill, restrict


def similarity_motions(values: Array, freedom: int) -> Array:
    """(n, freedom, _MOTIONS) steps that shift all the points, and scale and turn them if they are plain vectors."""
    motions = [np.broadcast_to(axis, (len(values), freedom)) for axis in np.eye(freedom)]
    if len(values) and values.shape[1] == freedom <= 3:
        motions.append(offsets := values - np.median(values[:: 1 + len(values) // 1000], axis=0))
        for i, j in combinations(np.eye(freedom), 2):
            motions.append(offsets @ (np.outer(i, j) - np.outer(j, i)))
    return np.stack([*motions, *[np.zeros_like(motions[0])] * _MOTIONS][:_MOTIONS], axis=2)


class TwoLevel:
    """For a reduced matrix of one pattern. If that is `implicit`, it holds H alone."""

    def __init__(
        self, structure: Structure, pattern: BlockPattern, implicit: bool, clusters: tuple[Array, Array] | None = None
    ) -> None:
        """`clusters` are as `clusters_of` gives them, and by default its own."""
        self._structure, size = structure, structure.size
        self._width = width = _MOTIONS if structure.eliminated else size
        self._kernels = _kernels(structure.inner_free.shape[1], size, width)
        self._cluster, self._hubs = cluster, _ = clusters or clusters_of(structure)
        self._members = starts, order = group_by(cluster, count := int(cluster.max()) + 1)

        self._rank = rank = np.empty(len(cluster), np.int64)
        rank[order] = np.arange(len(cluster)) - starts[cluster[order]]
        row_starts = starts_from_sizes(rank + 1)
        rows = group_of_rows(row_starts)
        columns = order[starts[cluster[rows]] + np.arange(len(rows)) - row_starts[rows] - 1]
        columns[row_starts[:-1]] = np.arange(len(cluster))
        self._local = BlockMatrix(BlockPattern(row_starts, columns), aligned_empty(len(rows), size, size))
        above, beside = cluster[pattern.rows], cluster[pattern.columns]
        self._within = np.flatnonzero(within := above == beside)
        a, b = pattern.rows[within], pattern.columns[within]
        self._within_places = row_starts[a] + (a != b) * (1 + rank[b])

        # The coarse level is laid out as a `Structure` is, so the same kernel eliminates from it.
        *self._direct, places = distinct_pairs(
            np.maximum(above, beside)[~within], np.minimum(above, beside)[~within], count, count
        )
        self._places = above.copy()
        self._places[~within] = count + places
        link_kept, link_eliminated = (own[: len(own) * implicit] for own in structure.links[1:3])
        link_starts, kept, bundle = distinct_pairs(
            link_eliminated, cluster[link_kept], len(structure.inner_free), count
        )
        self._links = (link_starts, kept, group_of_rows(link_starts), *group_by(kept, count))
        self._bundles = group_by(bundle, len(kept))
        coarse = reduced_pattern(self._links, (self._direct[0], self._direct[1]))
        self._coarse = BlockMatrix(coarse, aligned_empty(len(coarse.columns), width, width))
        self._factors = Cholesky(self._local.pattern, size), Cholesky(coarse, width)
        self._plain = reduced_pattern(structure.links, structure.direct, fills=False)
        self._following = Cholesky(self._plain, size) if structure.eliminated else None

    def _motions(self, hessian: Array, added: Array, coupling: Array, points: Array) -> Array | None:
        """(kept, size, width) the same motions for all clusters."""
        structure, plain, free = self._structure, self._plain, self._structure.free
        if self._following is None:
            return free[:, :, None] * np.eye(self._width)
        source = np.insert(np.arange(len(free), len(hessian)), structure.direct[0][:-1], np.arange(len(free)))
        blocks = hessian[source] * free[plain.rows][:, :, None] * free[plain.columns][:, None]
        blocks[plain.diagonal] += added[:, :, None] * np.eye(structure.size)
        if not self._following.factorize(BlockMatrix(plain, blocks)):
            return None
        motions = similarity_motions(points, coupling.shape[1]) * structure.inner_free[:, :, None]
        pulls = np.zeros((*free.shape, self._width))
        parallel_ranges(self._kernels[0], len(free), 100, structure.links, coupling, motions, pulls)
        return np.stack([self._following.solve(side * free) for side in np.moveaxis(pulls, 2, 0)], axis=2)

    def _normalized(self, motions: Array, curvature: Array) -> tuple[Array, Array]:
        """Each cluster's motions made orthonormal under H's diagonal; and which of them are distinct."""
        modes, (starts, order) = motions.copy(), self._members
        modes[self._hubs] = self._structure.free[self._hubs, :, None] * np.eye(*modes.shape[1:])
        products = np.add.reduceat((modes.swapaxes(1, 2) @ (modes * curvature[:, :, None]))[order], starts[:-1])
        scales = 1 / np.sqrt(np.maximum(np.einsum("nii->ni", products), 1e-200))
        values, turns = np.linalg.eigh(products * scales[:, :, None] * scales[:, None])
        distinct = values > 1e-10
        turns *= scales[:, :, None] * (distinct / np.sqrt(np.maximum(values, 1e-10)))[:, None]
        return modes @ turns[self._cluster], distinct.astype(float)

    def factorize(
        self, matrix: BlockMatrix, hessian: Array, added: Array, coupling: Array, inverses: Array, points: Array
    ) -> bool:
        """False if S is not positive definite. `added` is on the diagonal of `matrix`, and not of `hessian`."""
        if (distinct := self._find_modes(hessian, added, coupling, points)) is None:
            return False
        self._assemble(matrix, distinct, coupling, inverses)
        return self._factors[0].factorize(self._local) and self._factors[1].factorize(self._coarse)

    def _find_modes(self, hessian: Array, added: Array, coupling: Array, points: Array) -> Array | None:
        """Sets P, and returns which of its columns are distinct."""
        if (motions := self._motions(hessian, added, coupling, points)) is None or not np.isfinite(motions).all():
            return None
        self.motions = motions
        self._modes, distinct = self._normalized(motions, np.abs(np.einsum("nii->ni", hessian[: len(added)])) + added)
        return distinct

    def _assemble(self, matrix: BlockMatrix, distinct: Array, coupling: Array, inverses: Array) -> None:
        """Fills the matrices of both levels."""
        (_, fill, restrict), local, width = self._kernels, self._local, self._width
        free, count = self._structure.free, len(self._coarse.pattern)
        coarse_coupling = aligned_empty(len(self._links[1]), coupling.shape[1], width)
        sources = self._links, self._bundles, self._structure.links[1], coupling, inverses, self._modes
        targets = self._members, self._rank, free, local.pattern.starts, local.pattern.columns, local.blocks
        parallel_ranges(fill, count, 4, *sources, *targets, coarse_coupling)
        local.blocks[self._within_places] += matrix.blocks[self._within]

        direct, pattern = np.zeros((count + len(self._direct[1]), width, width)), self._coarse.pattern
        fine = matrix.pattern.rows, matrix.pattern.columns, matrix.blocks
        restrict(*fine, self._cluster, self._modes, self._places, direct)
        reduce_rows = reduce_kernel(coupling.shape[1], width)
        layout = self._links, self._direct[0], pattern.starts, pattern.columns
        blocks = direct, coarse_coupling, inverses, np.zeros(inverses.shape[:2]), distinct, 1 - distinct + _ROUNDING

        def reduce_range(start: int, stop: int) -> None:
            slot = np.empty(count, np.int32)
            reduce_rows(start, stop, *layout, *blocks, True, slot, self._coarse.blocks, np.zeros((count, width)))

        parallel_ranges(reduce_range, count, 4)

    def prolonged(self, coarse: Array) -> Array:
        return np.einsum("nij,nj->ni", self._modes, coarse[self._cluster])

    def restricted(self, residual: Array) -> Array:
        starts, order = self._members
        return np.add.reduceat(np.einsum("nij,ni->nj", self._modes, residual)[order], starts[:-1])

    def __call__(self, residual: Array) -> Array:
        local, coarse = self._factors
        return local.solve(residual) + self.prolonged(coarse.solve(self.restricted(residual)))

    def sample(self, rng: np.random.Generator) -> Array:
        """A random step whose covariance is M⁻¹."""
        free, (local, coarse) = self._structure.free, self._factors
        motion = coarse.solve(rng.standard_normal((len(self._coarse.pattern), self._width)), half=True)
        return local.solve(rng.standard_normal((len(free), free.shape[1])), half=True) * free + self.prolonged(motion)
