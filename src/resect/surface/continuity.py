"""Which of a grid's nodes are joined, given a mask, tears and creases; and the smoothness energy that follows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from resect.geometry.crossings import grid_crossings, segments_of
from resect.linear.grid_matrix import GridMatrix, square_reach
from resect.runtime.arrays import Array, normalized
from resect.runtime.errors import InputError
from resect.surface.grid import Grid

_NUDGE = np.array([1.3e-6, 0.7e-6])  # cells; puts a node that lies on a line to one side of it
_STITCH = 0.03  # little enough that the solver splits its coarse functions at a crease
_NEAR = 0.02  # cells from a node at which a stitch has half of that
_SLACK = 0.01  # tension, over the squared width, that holds slivers and hinges where a plate alone is undetermined


def _segments(grid: Grid, lines: Sequence[Array]) -> Array:
    """(n, 2, 2) in cells. A line that ends on a row of nodes, such as the border, crosses it."""
    found = [np.empty((0, 2, 2))]
    for line in lines:
        if np.ndim(line) != 2 or np.shape(line)[1] != 2 or len(line) < 2 or not np.isfinite(line).all():
            raise InputError("tears and creases are lists of lines, each of two or more finite points (x, y)")
        points = grid.in_cells(line) + _NUDGE
        points[[0, -1]] += 1e-3 * normalized(points[[0, -1]] - points[[1, -2]])
        found.append(segments_of(points))
    return np.concatenate(found)


def _on_edges(segments: Array, shape: tuple[int, int], axis: int) -> tuple[Array, Array]:
    """Where segments cross the edges that run along x (axis 0) or y: the places (n, 2), and which segment."""
    places, which = grid_crossings(segments, 1 - axis, shape[axis] - 1)
    inside = (places[:, axis] >= 0) & (places[:, axis] < shape[1 - axis] - 1)
    return places[inside], which[inside]


def _cut(edges: tuple[Array, Array], segments: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    across, up = edges[0].copy(), edges[1].copy()
    for axis, joined in enumerate((across, up)):
        columns, rows = _on_edges(segments, shape, axis)[0].astype(int).T
        joined[rows, columns] = False
    return across, up


def _whole_cells(across: Array, up: Array) -> Array:
    return across[1:] & across[:-1] & up[:, 1:] & up[:, :-1]


def _side(first: Array, second: Array, point: Array) -> Array:
    along, to = second - first, point - first
    return along[..., 0] * to[..., 1] > along[..., 1] * to[..., 0]


class Continuity:
    def __init__(self, grid: Grid, mask: Array | None, tears: Sequence[Array], creases: Sequence[Array]) -> None:
        self.grid, self.mask = grid, np.ones(grid.shape, bool) if mask is None else np.asarray(mask, bool)
        if self.mask.shape != grid.shape or not self.mask.any():
            raise InputError(f"the mask must have the grid's shape {grid.shape}, and hold at least one node")
        self._lines = tears, creases
        self._tears, self._creases = _segments(grid, tears), _segments(grid, creases)
        inside = self.mask[:, 1:] & self.mask[:, :-1], self.mask[1:] & self.mask[:-1]
        self._joined = _cut(inside, self._tears, grid.shape)
        self._smooth = _cut(self._joined, self._creases, grid.shape)

    def coarsened(self, step: int) -> "Continuity":
        """On every `step`th node, and one beyond the far bounds if need be."""
        rows, columns = (np.arange(0, size + step - 1, step) for size in self.grid.shape)
        spacing = self.grid.spacing[0] * step, self.grid.spacing[1] * step
        mask = ndimage.maximum_filter(self.mask, step + 1).take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        return Continuity(Grid(mask.shape, self.grid.origin, spacing), mask, *self._lines)

    @cached_property
    def regions(self) -> Array:
        """(nodes,) the connected region of each, from 1; 0 outside the mask."""
        if all(edges.all() for edges in self._joined):
            return np.ones(self.mask.size, np.int32)
        doubled = np.zeros(2 * np.array(self.grid.shape) - 1, bool)
        doubled[::2, ::2], (doubled[::2, 1::2], doubled[1::2, ::2]) = self.mask, self._joined
        return ndimage.label(doubled)[0][::2, ::2].ravel()

    def reachable(self, places: Array, nodes: Array) -> Array:
        """(n, 4) the corners of each place's cell that are in the mask, on its side of every tear, in one region."""
        reached, width = self.mask.ravel()[nodes], self.grid.shape[1]
        broken = np.flatnonzero(~_whole_cells(*self._joined)[np.divmod(nodes[:, 0], width)])
        points, corners = places[broken, None], np.stack(np.divmod(nodes[broken], width)[::-1], axis=-1)
        seen = reached[broken]
        for a, b in self._tears if len(broken) else ():
            seen &= (_side(a, b, points) == _side(a, b, corners)) | (
                _side(points, corners, a) == _side(points, corners, b)
            )
        nearest = np.argmin(np.sum((corners - points) ** 2, axis=2) + 4 * ~seen, axis=1)
        regions = self.regions[nodes[broken]]
        reached[broken] = seen & (regions == np.take_along_axis(regions, nearest[:, None], 1))
        return reached

    def _bending_weights(self, axis: int) -> Array:
        """Of the second differences along x (axis 0) or y.

        A crease is a tear that is stitched up again, by the second difference that reaches across it to the nearest
        node. That is exact where the crease runs through the node. Elsewhere it would resist folding, so it is weaker.
        """
        smooth, joined = (own[axis].T if axis else own[axis] for own in (self._smooth, self._joined))
        weights = (smooth[:, 1:] & smooth[:, :-1]) * 1.0
        places, which = _on_edges(self._creases, self.grid.shape, axis)
        line, edge = places[:, 1 - axis].astype(int), places[:, axis].astype(int)
        misses, least = places[:, axis] - np.rint(places[:, axis]), np.ones(len(self._creases))
        np.minimum.at(least, which, np.abs(misses))
        beyond = edge + np.where(misses >= 0, 1, -1)
        sewn = joined[line, edge] & np.pad(smooth, [(0, 0), (1, 1)])[line, beyond + 1]
        stitches = _STITCH / (1 + ((np.abs(misses) - least[which]) / _NEAR) ** 2)
        weights[line[sewn], np.minimum(edge, beyond)[sewn]] = stitches[sewn]
        return weights.T if axis else weights

    def energy(self, tension: float, slack_regions: Array) -> GridMatrix:
        """The Hessian of (1 − tension) · thin plate + tension · membrane, with lengths in cells.

        `slack_regions` flags the regions whose data do not determine a plane. They get the least slope that fits.
        """
        reach = square_reach(1) + ([(0, 2), (2, 0)] if tension < 1 else [])
        matrix, aspect = GridMatrix(self.grid.shape, reach), self.grid.spacing[1] / self.grid.spacing[0]
        aspect = 1.0 if abs(aspect - 1) < 1e-9 else aspect  # whole coefficients sum to exactly zero
        if bending := 1 - tension:
            matrix.add_squares([(0, 0, 1), (0, 1, -2), (0, 2, 1)], bending * aspect**2 * self._bending_weights(0))
            matrix.add_squares([(0, 0, 1), (1, 0, -2), (2, 0, 1)], bending / aspect**2 * self._bending_weights(1))
            twist = [(0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1)]
            matrix.add_squares(twist, 2 * bending * _whole_cells(*self._smooth))
        least = 0 if all(edges.all() for edges in self._smooth) else _SLACK / max(self.grid.shape) ** 2
        by_region = np.maximum(slack_regions / np.maximum(np.bincount(self.regions), 1), max(tension, least))
        if by_region.any():
            pull = by_region[self.regions].reshape(self.grid.shape)
            matrix.add_squares([(0, 0, 1), (0, 1, -1)], aspect * pull[:, 1:] * self._joined[0])
            matrix.add_squares([(0, 0, 1), (1, 0, -1)], pull[1:] / aspect * self._joined[1])
        return matrix
