"""Tears and creases that pass between a quadtree's nodes.

The leaves that they cross are of the smallest size, and are left out of the spline. Each side's surface is carried on
into them as a plane, so an edge follows the line that was drawn and not the grid.
"""

import numpy as np
from scipy.sparse import csr_array

from resect.geometry.crossings import grid_crossings, segments_of
from resect.runtime.arrays import Array, normalized
from resect.splines.bending import slope_weights
from resect.splines.quadtree import CORNERS, Quadtree, weighted_rows

_BORROWING = 4  # cells over which a plane is carried into a sharp corner
_NUDGE = np.array([1.3e-4, 0.7e-4])  # off the nodes, through which a line at round coordinates would pass


def _overshooting(polyline: Array) -> Array:
    """An open line goes on for a cell, so that it meets a border or another line which it was drawn up to."""
    polyline = polyline[np.append(True, np.diff(polyline, axis=0).any(axis=1))]
    if np.array_equal(polyline[0], polyline[-1]):
        return polyline
    ends = polyline[[0, -1]] + normalized(polyline[[0, -1]] - polyline[[1, -2]])
    return np.concatenate([ends[:1], polyline, ends[1:]])


class Crossings:
    """Where the lines cross the sides of the smallest cells, at most once a side."""

    def __init__(self, extent: Array, creases: list[Array], tears: list[Array]) -> None:
        lines = [_overshooting(line) + _NUDGE for line in (*creases, *tears)]
        found = [grid_crossings(segments_of(line), axis, extent[axis])[0] for line in lines for axis in (0, 1)]
        which = np.repeat(np.arange(len(found)), [len(points) for points in found])
        points = np.concatenate([np.empty((0, 2)), *found])
        within = np.all((points >= 0) & (points <= extent), axis=1)
        self.points, axis = points[within], which[within] % 2
        self.torn = which[within] // 2 >= len(creases)
        number = np.full((2, *extent[::-1] + 1), -1)
        x, y = self.points.astype(int).T
        number[axis, y, x] = np.arange(len(x))  # tears come last, and prevail
        sides = np.dstack([number[1, :-1, :-1], number[0, :-1, 1:], number[1, 1:, :-1], number[0, :-1, :-1]])
        crossed = (sides >= 0).any(axis=2)
        self.cells = np.argwhere(crossed)[:, ::-1]
        self.of_side = sides[crossed]
        """(cells, 4) the crossing on each side, or -1."""


class CutTree:
    """A tree that is split down to the crossed cells. Its matrices take a spline's values at all nodes."""

    def __init__(self, tree: Quadtree, crossings: Crossings) -> None:
        self.tree, self._crossings = tree, crossings
        self._leaves = tree.locate(crossings.cells)
        self.crossing = np.full((len(tree.leaves), 4), -1)
        self.crossing[self._leaves] = crossings.of_side
        self.torn = np.append(crossings.torn, False)[self.crossing]
        """(leaves, 4) by side."""
        self.cut = self.crossing.max(axis=1) >= 0
        self._home = np.full(len(tree.nodes), -1)  # a whole leaf at each node, whose plane is carried on
        self._home[tree.corners[~self.cut]] = np.flatnonzero(~self.cut)[:, None]
        links = tree.sides[self._leaves][crossings.of_side < 0]
        links, borrowed = np.concatenate([links, links[:, ::-1]]), []
        for _ in range(_BORROWING):
            found = links[(self._home[links[:, 0]] < 0) & (self._home[links[:, 1]] >= 0)]
            self._home[found[:, 0]] = self._home[found[:, 1]]
            borrowed.append(found)
        self._borrowed = np.concatenate(borrowed)

    def tips(self) -> csr_array:
        """How far the nodes in sharp corners, which have no whole leaf, are from their neighbours' planes."""
        own, neighbors = self._borrowed.T
        return self._carried_on(own, self.tree.nodes[own]) - self._carried_on(neighbors, self.tree.nodes[own])

    def _carried_on(self, nodes: Array, points: Array) -> csr_array:
        """A node in a sliver, with no whole leaf nearby, carries on level."""
        home = self._home[nodes]
        slopes = slope_weights(self.tree, home, points - self.tree.nodes[nodes]) * (home >= 0)[:, None]
        columns = np.column_stack([nodes, self.tree.corners[home]])
        return weighted_rows(columns, np.column_stack([np.ones(len(nodes)), slopes]), len(self._home))

    def _hubs(self, leaves: Array) -> Array:
        """(n, 2) the point within each cut leaf to which its crossings are joined."""
        crossed = self.crossing[leaves, :, None] >= 0
        count, total = crossed.sum(axis=1), (self._crossings.points[self.crossing[leaves]] * crossed).sum(axis=1)
        return np.where(count > 1, total / count, self.tree.centers[leaves])

    def _sectors(self, leaves: Array, points: Array, dividing: Array) -> Array:
        """(n, k) which part of its leaf each point (n, k, 2) is in, between the crossings on dividing sides (n, 4)."""
        hubs = self._hubs(leaves)[:, None]
        spokes, angles = (
            np.angle((p - hubs) @ (1, 1j)) for p in (self._crossings.points[self.crossing[leaves]], points)
        )
        passed = (dividing[:, None] & (spokes[:, None] < angles[:, :, None])).sum(axis=2)
        return passed % np.maximum(dividing.sum(axis=1), 1)[:, None]

    def _own_corners(self, leaves: Array, points: Array) -> Array:
        """For a point in a cut leaf, the nearest corner on its own side, and if possible one with a whole leaf."""
        corners = self.tree.corners[leaves]
        places = np.concatenate([points[:, None], self.tree.nodes[corners]], axis=1)
        sectors = self._sectors(leaves, places, self.crossing[leaves] >= 0)
        distances = np.abs(places[:, 1:] - places[:, :1]).sum(axis=2)
        rank = 8 * (sectors[:, 1:] != sectors[:, :1]) + 4 * (self._home[corners] < 0) + distances
        return corners[np.arange(len(leaves)), rank.argmin(axis=1)]

    def heights(self, points: Array) -> csr_array:
        leaves = self.tree.locate(points)
        cut = self.cut[leaves]
        columns, weights = np.zeros((len(points), 5), int), np.zeros((len(points), 5))
        columns[:, :4], weights[:, :4] = self.tree.corners[leaves], self.tree.corner_weights(leaves, points)
        carried = self._carried_on(self._own_corners(leaves[cut], points[cut]), points[cut])
        columns[cut], weights[cut] = carried.indices.reshape(-1, 5), carried.data.reshape(-1, 5)
        return weighted_rows(columns, weights, len(self._home))

    def slopes(self, points: Array, direction: Array) -> csr_array:
        leaves = self.tree.locate(points)
        cut = self.cut[leaves]
        leaves[cut] = self._home[self._own_corners(leaves[cut], points[cut])]
        weights = slope_weights(self.tree, leaves, direction) * (leaves >= 0)[:, None]
        return weighted_rows(self.tree.corners[leaves], weights, len(self._home))

    def gaps(self, torn: bool) -> tuple[csr_array, Array]:
        """The step across each crossing of a tear, or of a crease, and whether both sides have a plane to carry on."""
        chosen = (self.crossing >= 0) & (self.torn == torn)
        crossings, first = np.unique(self.crossing[chosen], return_index=True)
        ends, points = self.tree.sides[chosen][first], self._crossings.points[crossings]
        steps = self._carried_on(ends[:, 0], points) - self._carried_on(ends[:, 1], points)
        return steps, (self._home[ends] >= 0).all(axis=1)

    def mesh(self, spline: Array) -> tuple[Array, Array]:
        """Vertices (n, 3) and triangles (m, 3). A tear has a row of vertices on each side, and a crease one in all."""
        tree, leaves = self.tree, self._leaves
        points, triangles = tree.triangles(~self.cut)
        nodal = tree.basis @ spline
        vertices = np.column_stack([points, np.append(nodal, tree.sampling(points[len(nodal) :]) @ spline)])
        ends, crossing, torn = tree.sides[leaves], self.crossing[leaves], self.torn[leaves]
        crossed = crossing >= 0

        def added(keys: Array, nodes: Array, places: Array) -> Array:
            """A vertex for each key, at the mean height that its nodes carry on to."""
            nonlocal vertices
            _, first, vertex = np.unique(keys.ravel(), return_index=True, return_inverse=True)
            weights = np.where(self._home[nodes.ravel()] >= 0, 1, 1e-6)
            heights = np.bincount(vertex, weights * (self._carried_on(nodes.ravel(), places) @ nodal))
            count, new = len(vertices), np.column_stack([places[first], heights / np.bincount(vertex, weights)])
            vertices = np.concatenate([vertices, new])
            return count + vertex.reshape(keys.shape)

        sectors = self._sectors(leaves, tree.leaves[leaves, None, :2] + CORNERS, torn)
        hubs = added(4 * leaves[:, None] + sectors, tree.corners[leaves], self._hubs(leaves).repeat(4, axis=0))
        pairs = ends[crossed]
        keys = 2 * crossing[crossed, None] + (torn[crossed, None] & (pairs > pairs[:, ::-1]))
        lips = added(keys, pairs, self._crossings.points[crossing[crossed]].repeat(2, axis=0))
        return vertices, np.concatenate(
            [
                triangles,
                np.column_stack([ends[~crossed], hubs[~crossed]]),
                np.column_stack([pairs[:, 0], lips[:, 0], hubs[crossed]]),
                np.column_stack([lips[:, 1], pairs[:, 1], np.roll(hubs, -1, axis=1)[crossed]]),
            ]
        )
