"""What is made of a finished height field: its coverage, its triangles and its picture."""

import numpy as np
from scipy import ndimage

from resect.runtime.arrays import Array
from resect.surface.grid import Grid

_NEIGHBOR = 8
_TINTS = np.array([(70, 120, 150), (110, 170, 130), (220, 215, 150), (190, 140, 100), (250, 245, 240)])
_LIGHT = np.array([-0.5, 0.5, 0.5**0.5])  # from the north-west, 45° up


def usual_gap(points: Array) -> float:
    """A distance beyond which a place is not among the points (n, 2): evenly scattered ones leave no such hole."""
    from scipy.spatial import KDTree

    distinct = np.unique(np.ascontiguousarray(points[:, :2]).view(complex)).view(float).reshape(-1, 2)
    tree = KDTree(distinct, balanced_tree=False)
    distances = tree.query(distinct[:: len(distinct) // 5000 + 1], [min(_NEIGHBOR + 1, len(distinct))])[0]
    return 1.5 * float(np.quantile(distances, 0.98))


def within(grid: Grid, points: Array, distance: float) -> Array:
    """(rows, columns) the nodes within a distance of a node that is nearest to one of the points (n, 2)."""
    empty = np.ones(grid.shape, bool)
    columns, rows = np.rint(grid.in_cells(points)).astype(int).T
    empty[rows, columns] = False
    return ndimage.distance_transform_edt(empty, grid.spacing[::-1]) <= distance


def triangulated(grid: Grid, heights: Array) -> tuple[Array, Array]:
    """Vertices (n, 3) and upward triangles (m, 3) of the nodes that are not NaN."""
    known = ~np.isnan(heights)
    number = np.where(known, np.cumsum(known, dtype=np.int32).reshape(grid.shape) - 1, -1)
    a, b, c, d = number[:-1, :-1], number[:-1, 1:], number[1:, 1:], number[1:, :-1]
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    return np.column_stack([grid.nodes[known], heights[known]]), triangles[triangles.min(axis=1) >= 0]


def shaded(grid: Grid, heights: Array, known: Array) -> Array:
    """(rows, columns, 4) uint8 RGBA, tinted by height. Slopes are scaled to a fixed contrast, whatever their unit."""
    north, east = np.gradient(heights, *grid.spacing[::-1])
    steepness = np.hypot(north, east)
    gain = 0.8 / max(np.quantile(steepness[known], 0.9), 1e-12)
    light = (_LIGHT[2] - gain * (east * _LIGHT[0] + north * _LIGHT[1])) / np.hypot(1, gain * steepness)
    low, high = np.quantile(heights[known], [0.005, 0.995])
    levels = np.linspace(low, high, len(_TINTS))
    brightness = 0.35 + 0.7 * np.maximum(light, 0)
    channels = [np.where(known, np.interp(heights, levels, tint) * brightness, 255).clip(0, 255) for tint in _TINTS.T]
    return np.dstack([*channels, 255 * known]).astype(np.uint8)
