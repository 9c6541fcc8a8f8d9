"""The smoothest surface that meets a photo's constraints (Zhang et al. 2002): a thin plate on an adaptive grid."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import connected_components

from resect.linear.conjugate_gradients import conjugate_gradients
from resect.linear.factors import exact_inverse
from resect.runtime.arrays import Array
from resect.splines.bending import bending, refined_by_curvature
from resect.splines.constraints import Sculpture
from resect.splines.cuts import Crossings, CutTree
from resect.splines.polylines import closed, inside, resampled
from resect.splines.quadtree import Quadtree, weighted_rows

_ROOTS = 32  # along the longer side
_SAG = 2e-4  # of the longer side: how far a leaf may be from the curved surface
_FINE, _CURVE_STEP = 2, 3  # cells: the leaves under a constraint, and a curve's samples, which must be further apart
# The factors of rows, beside 1 for bending, with lengths in cells.
_HEIGHT = _NORMAL = _PLANE = 100.0
_CONTOUR, _CURVE = 3.0, 100.0  # a level line has about a row for each node, and stiffer rows would ripple the surface
_SLIVER = 0.03  # for a crease beside a sliver, whose slope is unknown
_TENSION = 0.025  # over the resolution; it only settles the tilt of a piece that nothing else tilts


@dataclass(frozen=True)
class Relief:
    vertices: Array
    """(n, 3) in pixels: right, up from the photo's bottom, and towards the viewer."""
    triangles: Array
    """(m, 3) anticlockwise."""
    uv: Array
    """(n, 2) from (0, 0) at the photo's top left to (1, 1)."""
    anchored: Array
    """(k, 2) a pixel in each piece that has no height constraint, and was set level with what it was torn from."""
    unknowns: int
    _surface: tuple[CutTree, Array, Array] = field(repr=False)

    def heights_at(self, pixels: Array) -> Array:
        grid, spline, cell = self._surface
        return grid.heights(np.asarray(pixels, float).reshape(-1, 2) / cell) @ (grid.tree.basis @ spline)


def _least_squares(rows: csr_array, targets: Array) -> Array:
    """The weights span so many digits that the normal equations' factor only serves as a preconditioner."""
    transposed = rows.T.tocsr()
    inverse = exact_inverse(transposed @ rows)
    return conjugate_gradients(lambda x: transposed @ (rows @ x), transposed @ targets, inverse, 1e-22, 5)[0]


class _Model:
    """A sculpture in the tree's coordinates."""

    def __init__(self, sculpture: Sculpture) -> None:
        size, root = np.array(sculpture.size), sculpture.resolution // _ROOTS
        extent = np.maximum(np.round(size / size.max() * _ROOTS), 1).astype(int) * root
        self.cell, self._tension = size / extent, _TENSION / sculpture.resolution
        lines = defaultdict(list)
        for constraint in sculpture.constraints:
            lines[constraint.kind].append(constraint.points / self.cell)
        contours = [resampled(line, _FINE) for line in lines["height"]]
        heights = [own.height for own in sculpture.constraints if own.height is not None]
        normals = np.reshape([own.normal for own in sculpture.constraints if own.normal is not None], (-1, 3))
        counts = np.array([len(contour) for contour in contours], int)
        self._heights = _joined(contours), np.repeat(heights, counts)
        self._firmness = np.repeat(np.where(counts > 1, _CONTOUR, _HEIGHT), counts)
        self._slopes = _joined(lines["normal"]), normals[:, :2] / normals[:, 2:] * (-1, 1) * self.cell
        self._curves = [resampled(line, _CURVE_STEP) for line in lines["curve"]]
        self._planes = [inside(outline - 0.5, extent) for outline in lines["plane"]]  # by cells' centres
        self.crossings = Crossings(extent, lines["crease"], lines["tear"])
        followed = [*lines["height"], *lines["normal"], *lines["curve"], *map(closed, lines["plane"])]
        fine = [resampled(line, _FINE / 2) for line in followed]
        if lines["detail"]:
            wanted = np.any([inside(outline - 0.5, extent) for outline in lines["detail"]], axis=0)
            fine.append(np.argwhere(wanted)[:, ::-1])
        tree = Quadtree.covering(extent[0], extent[1], root.bit_length() - 1)
        self.tree = tree.refined_at(self.crossings.cells).refined_at(_joined(fine), _FINE)

    def _smoothness(self, grid: CutTree) -> list[csr_array]:
        tree = grid.tree
        rows, spanned = bending(tree)
        x, y = tree.centers.astype(int).T
        factors = np.ones(len(spanned))
        for plane in self._planes:
            factors[plane[y, x][spanned].all(axis=1)] = _PLANE
        whole = ~grid.cut[spanned].any(axis=1)
        tension = weighted_rows(tree.sides[grid.crossing < 0], [self._tension, -self._tension], len(tree.nodes))
        steps, sure = grid.gaps(torn=False)
        return [rows[whole] * factors[whole, None], tension, grid.tips(), steps * np.where(sure, 1, _SLIVER)[:, None]]

    def _along_curves(self, grid: CutTree) -> csr_array:
        """Second differences of the height, except over a tear."""
        torn, triples = grid.torn.any(axis=1), [np.empty((0, 3, 2))]
        for curve in self._curves:
            own = np.stack([curve[:-2], curve[1:-1], curve[2:]], axis=1)
            between = np.linspace(own[:, :2], own[:, 1:], 4 * _CURVE_STEP)
            over_tear = torn[grid.tree.locate(between.reshape(-1, 2))].reshape(between.shape[:3])
            triples.append(own[~over_tear.any(axis=(0, 2))])
        a, b, c = (grid.heights(points) for points in np.concatenate(triples).swapaxes(0, 1))
        return (a - 2 * b + c) * _CURVE

    def solve(self, tree: Quadtree) -> tuple[CutTree, Array, Array]:
        """Also returns the spline, and a point in each piece without a height."""
        grid = CutTree(tree, self.crossings)
        measured = [grid.slopes(self._slopes[0], direction) * _NORMAL for direction in np.eye(2)]
        measured.append(grid.heights(self._heights[0]) * self._firmness[:, None])
        values = np.concatenate([*self._slopes[1].T * _NORMAL, self._heights[1] * self._firmness])
        rows = vstack([*self._smoothness(grid), self._along_curves(grid), *measured], format="csr") @ tree.basis
        joined = weighted_rows(tree.sides[~grid.torn], [1, 1], len(tree.nodes)) @ tree.basis
        count, piece = connected_components(joined.T @ joined, directed=False)
        loose = np.setdiff1d(np.arange(count), piece[(measured[-1] @ tree.basis).indices])
        pins = weighted_rows(np.unique(piece, return_index=True)[1][loose, None], [1], len(piece))
        targets = np.concatenate([np.zeros(rows.shape[0] - len(values)), values, np.zeros(len(loose))])
        spline = _least_squares(vstack([rows, pins], format="csr"), targets)
        if len(loose):
            spline += _levelling(grid, spline, piece, loose)
        return grid, spline, _marks(grid, piece, loose)


def _joined(lines: list[Array]) -> Array:
    return np.concatenate([np.empty((0, 2)), *lines])


def _levelling(grid: CutTree, spline: Array, piece: Array, loose: Array) -> Array:
    """Lifts the loose pieces so that their tears gape least. With no height anywhere, the nodes' mean is zero."""
    members = weighted_rows(piece[:, None], [1], piece.max() + 1)[:, loose]
    gaps = grid.gaps(torn=True)[0] @ grid.tree.basis
    stay = weighted_rows(np.arange(len(loose))[:, None], [1e-4], len(loose))
    targets = np.append(-gaps @ spline, np.zeros(len(loose)))
    lifts = members @ _least_squares(vstack([gaps @ members, stay], format="csr"), targets)
    return lifts - np.mean(spline + lifts) * (len(loose) > piece.max())


def _marks(grid: CutTree, piece: Array, loose: Array) -> Array:
    """The centre of the whole leaf nearest to each piece's centroid. Slivers between lines have none."""
    tree = grid.tree
    whole = np.flatnonzero(~grid.cut)
    own = piece[tree.basis.indices[tree.basis.indptr[tree.corners[whole, 0]]]]
    centers, areas = tree.centers[whole], tree.sizes[whole] ** 2.0
    centroids = np.column_stack([np.bincount(own, areas * axis)[own] for axis in centers.T])
    order = np.argsort(np.abs(centers - centroids / np.bincount(own, areas)[own, None]).sum(axis=1))
    pieces, nearest = np.unique(own[order], return_index=True)
    return centers[order[nearest[np.isin(pieces, loose)]]]


def build_relief(sculpture: Sculpture, *, draft: bool = False) -> Relief:
    """Solves on a grid that follows the constraints; then, unless it is a draft, on one refined where it bends."""
    model = _Model(sculpture)
    grid, spline, loose = model.solve(model.tree)
    if not draft:
        finer = refined_by_curvature(model.tree, spline, _SAG * max(sculpture.size), grid.cut)
        if len(finer.leaves) > len(model.tree.leaves):
            grid, spline, loose = model.solve(finer)
    vertices, triangles = grid.mesh(spline)
    uv = vertices[:, :2] / grid.tree.extent
    vertices[:, :2] = (uv * (1, -1) + (0, 1)) * sculpture.size
    return Relief(vertices, triangles[:, ::-1], uv, loose * model.cell, len(spline), (grid, spline, model.cell))
