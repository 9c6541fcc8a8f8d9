"""Polylines and polygons, as arrays (n, 2)."""

import numpy as np

from resect.geometry.crossings import grid_crossings, segments_of
from resect.runtime.arrays import Array, lengths


def resampled(polyline: Array, spacing: float) -> Array:
    """Evenly spaced points from end to end, at most `spacing` apart."""
    along = np.concatenate([[0], np.cumsum(lengths(np.diff(polyline, axis=0)))])
    places = np.linspace(0, along[-1], int(np.ceil(along[-1] / spacing)) + 1)
    return np.column_stack([np.interp(places, along, coordinate) for coordinate in polyline.T])


def closed(polygon: Array) -> Array:
    return np.concatenate([polygon, polygon[:1]])


def inside(polygon: Array, extent: Array) -> Array:
    """(height + 1, width + 1) which whole-numbered points the polygon holds, by the even-odd rule."""
    x, y = np.ceil(grid_crossings(segments_of(closed(polygon)), 1, extent[1])[0]).astype(int).T
    crossed = np.zeros((extent[1] + 1, extent[0] + 2), int)
    np.add.at(crossed, (y, x.clip(0, extent[0] + 1)), 1)
    return crossed.cumsum(axis=1)[:, :-1] % 2 == 1
