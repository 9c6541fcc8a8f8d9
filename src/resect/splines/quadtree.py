"""Bilinear splines on a quadtree (Szeliski and Shum 1996).

Coordinates are (x, y) in units of the smallest cell. Leaves that touch differ in size by at most a factor of two.
A node in the middle of a larger leaf's side hangs: it takes the mean of that side's ends, so the spline has no cracks.
The other nodes are free, and a spline is an array of their values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from resect.runtime.arrays import Array, starts_from_sizes
from resect.runtime.errors import InputError
from resect.splines.polylines import resampled

MAX_CELLS = 1 << 26
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.int32)
"""Side k of a leaf runs from corner k to the next."""


def weighted_rows(columns: Array, weights: Array | list[float], width: int) -> csr_array:
    """The matrix whose row i has `weights[i]` in `columns[i]`, both (n, k). Repeated columns add up."""
    count, each = columns.shape
    entries = np.broadcast_to(np.asarray(weights, float), columns.shape).flatten()
    return csr_array((entries, columns.flatten(), np.arange(count + 1, dtype=np.int32) * each), (count, width))


def doubled(cells: Array) -> Array:
    return cells.repeat(2, axis=1).repeat(2, axis=0)


def halved(cells: Array) -> Array:
    """The largest of each 2×2 block."""
    rows = np.maximum(cells[::2], cells[1::2])
    return np.maximum(rows[:, ::2], rows[:, 1::2])


def _checked(points: Array) -> Array:
    points = np.asarray(points)
    if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
        raise InputError("points must be finite, and of shape (n, 2)")
    return points


@dataclass(frozen=True, eq=False)
class Quadtree:
    """Start from `covering`. Refining returns a new tree, which can represent every spline of the old one."""

    splits: tuple[Array, ...]
    """Which cells are split, as a picture for each level from the roots down. The last, of the smallest, is empty."""

    @classmethod
    def covering(cls, width: float, height: float, depth: int) -> Self:
        """Unsplit roots of side 2**depth over at least [0, width] × [0, height]."""
        if not (0 <= depth <= 13 and 0 <= width <= MAX_CELLS and 0 <= height <= MAX_CELLS):
            raise InputError(f"a quadtree cannot have size {width} × {height} and depth {depth}")
        rows, columns = (max(1, int(np.ceil(side / 2**depth))) for side in (height, width))
        if rows * columns << 2 * depth > MAX_CELLS:
            raise InputError(f"a quadtree spans at most {MAX_CELLS:,} of its smallest cells; make those larger")
        return cls(tuple(np.zeros((rows << level, columns << level), bool) for level in range(depth + 1)))

    @property
    def depth(self) -> int:
        return len(self.splits) - 1

    @property
    def extent(self) -> Array:
        """(width, height)"""
        return np.array(self.splits[-1].shape[::-1])

    def with_splits(self, more: list[Array]) -> Self:
        """Also split these cells, given as in `splits`, and whichever others keep neighbours within a factor of two."""
        splits = [self.splits[-1]]
        for level in reversed(range(self.depth)):
            needed = halved(cv2.dilate(splits[0].view(np.uint8), np.ones((3, 3), np.uint8))).view(bool)
            splits.insert(0, self.splits[level] | more[level] | needed)
        return type(self)(tuple(splits))

    def refined_at(self, points: Array, size: float | Array = 1) -> Self:
        """So that the leaf under each point (n, 2) is no larger than `size`, which may differ by point."""
        cells, more = self._cells_at(points), []
        for level in range(self.depth):
            x, y = (cells[np.broadcast_to(size, len(cells)) < 1 << self.depth - level] >> self.depth - level).T
            more.append(np.zeros_like(self.splits[level]))
            more[-1][y, x] = True
        return self.with_splits(more)

    def refined_along(self, polyline: Array, size: float = 1) -> Self:
        return self.refined_at(resampled(_checked(polyline), max(size, 1) / 4), size)

    def split(self, chosen: Array) -> Self:
        """Split the leaves that a mask or an index chooses."""
        return self.refined_at(self.centers[chosen], self.sizes[chosen] / 2)

    @cached_property
    def leaves(self) -> Array:
        """(leaves, 3) int32 x, y and size, largest first."""
        found = []
        for level, split in enumerate(self.splits):
            present = doubled(self.splits[level - 1]) if level else True
            y, x = np.divmod(np.flatnonzero(present & ~split), split.shape[1])
            found.append(np.column_stack([x, y, np.ones_like(x)]) << self.depth - level)
        return np.concatenate(found).astype(np.int32)

    @property
    def sizes(self) -> Array:
        return self.leaves[:, 2]

    @cached_property
    def centers(self) -> Array:
        return self.leaves[:, :2] + self.leaves[:, 2:] / 2

    @cached_property
    def leaf_of_cell(self) -> Array:
        """(height, width) the leaf over each smallest cell."""
        index = np.zeros(self.splits[0].shape, np.int32)
        for level in range(self.depth + 1):
            index = doubled(index) if level else index
            own = np.flatnonzero(self.sizes == 1 << self.depth - level)
            x, y = (self.leaves[own, :2] >> self.depth - level).T
            index[y, x] = own
        return index

    def _cells_at(self, points: Array) -> Array:
        return np.clip(_checked(points), 0, self.extent - 1).astype(np.int32)

    def locate(self, points: Array) -> Array:
        """The leaf under each point (n, 2), or the nearest one."""
        x, y = self._cells_at(points).T
        return self.leaf_of_cell[y, x]

    @cached_property
    def _numbering(self) -> tuple[Array, Array, Array]:
        stride = self.extent[0] + 1
        x, y, size = self.leaves.T
        corners = (y * stride + x)[:, None] + size[:, None] * (CORNERS @ (1, stride))
        number = np.full(np.prod(self.extent + 1), -1, np.int32)
        number[corners] = 0
        places = np.flatnonzero(number == 0)
        number[places] = np.arange(len(places))
        middles = np.full(corners.shape, -1, np.int32)
        large = corners[: np.count_nonzero(size > 1)]
        middles[: len(large)] = number[(large + np.roll(large, -1, axis=1)) >> 1]
        return np.column_stack(np.divmod(places, stride)[::-1]), number[corners], middles

    @property
    def nodes(self) -> Array:
        """(nodes, 2) every corner of a leaf, row by row."""
        return self._numbering[0]

    @property
    def corners(self) -> Array:
        """(leaves, 4) their nodes, in the order of CORNERS."""
        return self._numbering[1]

    @cached_property
    def sides(self) -> Array:
        """(leaves, 4, 2) the nodes at the ends of each side."""
        return np.stack([self.corners, np.roll(self.corners, -1, axis=1)], axis=2)

    @property
    def hanging(self) -> Array:
        """(leaves, 4) the node in the middle of each side, or -1."""
        return self._numbering[2]

    @cached_property
    def free(self) -> Array:
        """The nodes that carry the unknowns."""
        hangs = np.zeros(len(self.nodes) + 1, bool)
        hangs[self.hanging] = True
        return np.flatnonzero(~hangs[:-1])

    @cached_property
    def parents(self) -> Array:
        """(nodes, 2) the two unknowns whose mean each node is. The ends of a side with a hanging node are free."""
        parents = np.empty((len(self.nodes), 2), np.int32)
        parents[self.free] = np.arange(len(self.free))[:, None]
        leaf, side = np.nonzero(self.hanging >= 0)
        for end in range(2):
            parents[self.hanging[leaf, side], end] = parents[self.corners[leaf, (side + end) % 4], 0]
        return parents

    @cached_property
    def basis(self) -> csr_array:
        """(nodes, free) from a spline to its value at every node."""
        parents = self.parents
        used = np.column_stack([np.ones(len(parents), bool), parents[:, 0] != parents[:, 1]])
        counts = 1 + used[:, 1]
        starts = starts_from_sizes(counts).astype(np.int32)
        return csr_array((np.repeat(1 / counts, counts), parents[used], starts), (len(parents), len(self.free)))

    def corner_weights(self, leaves: Array, points: Array) -> Array:
        """(n, 4) for interpolating a leaf's corners at a point."""
        within = (points - self.leaves[leaves, :2]) / self.leaves[leaves, 2:]
        return np.where(CORNERS, within[:, None], 1 - within[:, None]).prod(axis=2)

    def sampling(self, points: Array) -> csr_array:
        """(n, free) from a spline to its values at points (n, 2)."""
        leaves = self.locate(points)
        return weighted_rows(self.corners[leaves], self.corner_weights(leaves, points), len(self.nodes)) @ self.basis

    def hierarchical_basis(self) -> csr_array:
        """(free, free) from coefficients to a spline. Each is what its node adds to the interpolated coarser levels.

        The nodes that hang, and those that the tree lacks, are the full hierarchical basis's coefficients held at zero.
        """
        points = self.nodes[self.free]
        bits = points[:, 0] | points[:, 1] | 1 << self.depth
        step = (bits & -bits)[:, None]
        offsets = (points & step) * (step < 1 << self.depth)
        parents = sum(self.sampling(points + offsets * (2 * corner - 1)) for corner in CORNERS)
        parents = diags_array(offsets.any(axis=1) / 4) @ parents
        total = identity = eye_array(len(points), format="csr")
        for _ in range(self.depth):
            total = identity + parents @ total
        return total

    def triangles(self, chosen: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Points (n, 2), which begin with `nodes`, and triangles (m, 3) that meet edge to edge over the chosen leaves.

        A leaf with a hanging node is a fan about its centre.
        """
        hanging, sides = self.hanging[chosen], self.sides[chosen]
        fan = (hanging >= 0).any(axis=1)
        plain = self.corners[chosen][~fan][:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
        first, last, middle = sides[fan, :, 0].ravel(), sides[fan, :, 1].ravel(), hanging[fan].ravel()
        hub = len(self.nodes) + np.arange(len(first)) // 4
        before = np.column_stack([first, np.where(middle >= 0, middle, last), hub])
        after = np.column_stack([middle, last, hub])[middle >= 0]
        return np.concatenate([self.nodes, self.centers[chosen][fan]]), np.concatenate([plain, before, after])
