"""Heights and slopes as linear equations in a grid's nodes, and the surface that fits them."""

import numpy as np
from scipy import sparse

from resect.linear.solver import Solver
from resect.runtime.arrays import Array
from resect.surface.continuity import Continuity


def _sparse_rows(nodes: Array, coefficients: Array, count: int) -> sparse.csr_array:
    starts = np.arange(len(nodes) + 1) * nodes.shape[1]
    return sparse.csr_array((coefficients.ravel(), nodes.ravel(), starts), shape=(len(nodes), count))


def _height_rows(continuity: Continuity, places: Array) -> sparse.csr_array:
    nodes, weights = continuity.grid.corners(places)
    reached = continuity.reachable(places, nodes)
    weights = np.where(reached.all(axis=1, keepdims=True), weights, (weights + 1e-9) * reached)
    return _sparse_rows(nodes, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300), continuity.mask.size)


def _slope_rows(continuity: Continuity, places: Array, axis: int) -> sparse.csr_array:
    """The rise over one cell along x (axis 0) or y, as the weighted mean over the cell's two edges that way."""
    nodes, weights = continuity.grid.corners(places)
    order = [0, 1, 2, 3] if axis == 0 else [0, 2, 1, 3]
    usable = continuity.reachable(places, nodes)[:, order].reshape(-1, 2, 2).all(axis=2)
    shares = (weights[:, order].reshape(-1, 2, 2).sum(axis=2) + 1e-9) * usable
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    return _sparse_rows(nodes[:, order], shares[:, :, None] * [-1, 1], continuity.mask.size)


class Measurements:
    """Equations: one for each height, then one for each slope along x, then along y."""

    def __init__(self, continuity: Continuity, heights: Array, slopes: Array, tension: float) -> None:
        """Heights (n, 3) and slopes (m, 4), all within the grid."""
        self.continuity, self.tension, grid = continuity, tension, continuity.grid
        self.given = heights, slopes
        at_heights, at_slopes = grid.in_cells(heights), grid.in_cells(slopes)
        parts = [_height_rows(continuity, at_heights), *(_slope_rows(continuity, at_slopes, k) for k in (0, 1))]
        self.rows = sparse.vstack(parts, "csr")
        self.rows.eliminate_zeros()
        self.places = np.concatenate([at_heights, at_slopes, at_slopes])
        self.values = np.concatenate([heights[:, 2], *(slopes[:, 2:] * grid.spacing).T])
        self.is_height = np.arange(len(self.values)) < len(heights)
        self.usable = np.diff(self.rows.indptr) > 0
        self._regions = np.zeros(len(self.values), int)
        self._regions[self.usable] = continuity.regions[self.rows.indices[self.rows.indptr[:-1][self.usable]]]

    def _per_region(self, values: Array) -> Array:
        return np.bincount(self._regions, values, self.continuity.regions.max() + 1)

    def unanchored(self, weights: Array) -> Array:
        """The regions that no height with a weight reaches."""
        return np.flatnonzero(self._per_region(self.is_height & (weights > 0))[1:] == 0) + 1

    def _undetermined_planes(self, weights: Array) -> Array:
        """For each region, whether it has no slope, and its heights lie along a line."""
        used = self.is_height & (weights > 0)
        counts = np.maximum(self._per_region(used), 1)
        x, y = (used * (axis - (self._per_region(used * axis) / counts)[self._regions]) for axis in self.places.T)
        xx, xy, yy = (self._per_region(product) for product in (x * x, x * y, y * y))
        narrowest = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
        return (narrowest < 0.05 * counts) & (self._per_region(~self.is_height & (weights > 0)) < 2)

    def fit(self, weights: Array, smoothing: float, start: Array | None = None, tolerance: float = 1e-6) -> Array:
        """(nodes,) that minimise Σ weight · error² + smoothing · energy.

        A region without a height has the mean of all heights as its own mean, as do the nodes outside the mask.
        """
        regions, weights = self.continuity.regions, weights * self.usable / smoothing
        matrix = self.continuity.energy(self.tension, self._undetermined_planes(weights))
        product = (self.rows.T @ self.rows.multiply(weights[:, None]).tocsr()).tocoo()
        matrix.add_sparse(product.row, product.col, product.data)
        if len(loose := self.unanchored(weights)):
            labels, firsts = np.unique(regions, return_index=True)
            matrix.bands[0, firsts[np.isin(labels, loose)]] += 1
        level = np.sum(self.values * weights * self.is_height) / max(np.sum(weights * self.is_height), 1e-300)
        side = self.rows.T @ (weights * (self.values - level * self.is_height))
        z = Solver(matrix).solve(side, start=None if start is None else start - level, tolerance=tolerance)
        if len(loose):
            means = np.bincount(regions, z) / np.maximum(np.bincount(regions), 1)
            z -= (means * np.isin(np.arange(len(means)), loose))[regions]
        return z + level

    def errors(self, z: Array) -> Array:
        return (self.rows @ z - self.values) * self.usable
