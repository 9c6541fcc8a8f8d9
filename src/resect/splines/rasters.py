"""Between a quadtree spline and a raster, whose element [y, x] lies at the tree's point (x, y)."""

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.kernel import kernel
from resect.splines.quadtree import Quadtree, halved


@kernel
def _transfer(
    leaves: Array, corners: Array, parents: Array, extent: Array, spline: Array, nodal: Array, raster: Array,
    transposed: bool,
) -> None:  # fmt: skip
    """Interpolates one channel from a spline, or adds the transpose of that to it. `nodal` is scratch."""
    for node in range(len(nodal)):
        nodal[node] = 0.0 if transposed else (spline[parents[node, 0]] + spline[parents[node, 1]]) / 2
    for leaf in range(len(leaves)):
        left, top, size = leaves[leaf, 0], leaves[leaf, 1], leaves[leaf, 2]
        width = min(size + (left + size == extent[0]), raster.shape[1] - left)  # the last leaves own their far sides
        height = min(size + (top + size == extent[1]), raster.shape[0] - top)
        a, b, c, d = corners[leaf, 0], corners[leaf, 1], corners[leaf, 2], corners[leaf, 3]
        step = 1 / size
        for row in range(height):
            down = row * step
            if transposed:
                total = moment = 0.0
                for column in range(width):
                    value = raster[np.uint32(top + row), np.uint32(left + column)]
                    total += value
                    moment += value * column * step
                nodal[a] += (total - moment) * (1 - down)
                nodal[b] += moment * (1 - down)
                nodal[c] += moment * down
                nodal[d] += (total - moment) * down
            else:
                first = nodal[a] + (nodal[d] - nodal[a]) * down
                slope = (nodal[b] + (nodal[c] - nodal[b]) * down - first) * step
                for column in range(width):
                    raster[np.uint32(top + row), np.uint32(left + column)] = first + slope * column
    for node in range(len(nodal) if transposed else 0):
        spline[parents[node, 0]] += nodal[node] / 2
        spline[parents[node, 1]] += nodal[node] / 2


def _transferred(tree: Quadtree, spline: Array, raster: Array, transposed: bool) -> Array:
    indices = tree.corners.view(np.uint32), tree.parents.view(np.uint32)
    _transfer(tree.leaves, *indices, tree.extent, spline, np.empty(len(tree.nodes)), raster, transposed)
    return spline if transposed else raster


def rasterize(tree: Quadtree, spline: Array, shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """A spline (free,) at each element of a raster of `shape`; NaN beyond the tree."""
    if np.shape(spline) != tree.free.shape or len(shape) != 2:
        raise InputError(f"give a spline of {len(tree.free)} values, and the shape (height, width)")
    return _transferred(tree, np.array(spline, float), np.full(shape, np.nan, dtype), False)


def gather(tree: Quadtree, raster: Array) -> Array:
    """(free,) the transpose of `rasterize`: the raster's sum under each basis function."""
    return _transferred(tree, np.zeros(len(tree.free)), raster, True)


def tree_following(rasters: Array, depth: int, tolerance: float) -> tuple[Quadtree, Array]:
    """A tree with a cell split wherever that changes one of the rasters' (k, h, w) interpolants by over `tolerance`.

    Also returns those splines, (k, free). This thresholds the coefficients of the full hierarchical basis.
    """
    tree = Quadtree.covering(rasters.shape[2] - 1, rasters.shape[1] - 1, depth)
    margins = tree.extent[::-1] + 1 - rasters.shape[1:]
    level = rasters = np.pad(rasters, [(0, 0), (0, margins[0]), (0, margins[1])], "edge")
    splits: list[Array] = []
    for _ in range(depth):
        coarse = level[:, ::2, ::2]
        across, down = (coarse[:, :, 1:] + coarse[:, :, :-1]) / 2, (coarse[:, 1:] + coarse[:, :-1]) / 2
        in_rows = (np.abs(level[:, ::2, 1::2] - across) > tolerance).any(axis=0)
        in_columns = (np.abs(level[:, 1::2, ::2] - down) > tolerance).any(axis=0)
        split = (np.abs(level[:, 1::2, 1::2] - (across[:, 1:] + across[:, :-1]) / 2) > tolerance).any(axis=0)
        split |= in_rows[1:] | in_rows[:-1] | in_columns[:, 1:] | in_columns[:, :-1]
        splits.insert(0, split | halved(splits[0]) if splits else split)
        level = coarse
    tree = tree.with_splits(splits)
    x, y = tree.nodes[tree.free].T
    return tree, np.ascontiguousarray(rasters[:, y, x], float)
