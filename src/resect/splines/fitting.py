"""Fitting a raster with few unknowns, by splitting cells where the residual is high."""

import numpy as np

from resect.linear.conjugate_gradients import conjugate_gradients
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.splines.quadtree import CORNERS, Quadtree
from resect.splines.rasters import gather, rasterize

_SHARE = 0.5  # of the squared error, held by the leaves that one round splits


def _least_squares(tree: Quadtree, known: Array, errors: Array) -> Array:
    """The spline that best matches `errors` where they are known; zero where no sample reaches."""
    mass = gather(tree, known)
    inverse = np.divide(1, mass, out=np.zeros_like(mass), where=mass > 1e-9)
    return conjugate_gradients(
        lambda x: gather(tree, known * rasterize(tree, x, known.shape)),
        gather(tree, errors),
        lambda residual: inverse * residual,
        tolerance=1e-2,
        max_iterations=50,
    )[0]


def fit_quadtree(heights: Array, rms_error: float) -> tuple[Quadtree, Array]:
    """A tree and a spline (free,) on it within `rms_error` of heights (h, w), in which NaN is unknown.

    `heights[y, x]` lies at the tree's point (x, y).
    """
    heights = np.asarray(heights, float)
    if heights.ndim != 2 or not (known := np.isfinite(heights)).any():
        raise InputError("the heights must be a two-dimensional array with at least one finite value")
    if not rms_error > 0:
        raise InputError(f"the error to reach must be positive, not {rms_error}")
    rows, columns = heights.shape
    tree = Quadtree.covering(columns - 1, rows - 1, depth=max(min(rows, columns).bit_length() - 3, 0))
    spline = np.full(len(tree.free), heights[known].mean())
    y, x = np.nonzero(known)
    samples = np.minimum(y, tree.extent[1] - 1), np.minimum(x, tree.extent[0] - 1)
    weights, allowed = known.astype(float), max(rms_error, 1e-13 * np.abs(heights[known]).max()) ** 2 * len(x)

    def errors() -> Array:
        return np.where(known, heights - rasterize(tree, spline, heights.shape), 0)

    while True:
        spline += _least_squares(tree, weights, errors())
        squares = np.bincount(tree.leaf_of_cell[samples], errors()[known] ** 2, len(tree.leaves))
        if (excess := squares.sum() - allowed) <= 0 or tree.sizes.max() == 1:
            return tree, spline
        worst = np.argsort(-squares)
        worst = worst[: 1 + np.searchsorted(np.cumsum(squares[worst]), min(_SHARE * squares.sum(), 2 * excess))]
        finer = tree.split(worst)
        if len(finer.leaves) == len(tree.leaves):  # they are of the smallest size, so larger leaves hold them back
            around = tree.centers[worst, None] + 2 * CORNERS - 1
            finer = tree.split(np.argmax(np.where(tree.sizes > 1, squares, -1), keepdims=True))
            finer = finer.refined_at(around.reshape(-1, 2))
        tree, spline = finer, tree.sampling(finer.nodes[finer.free]) @ spline
