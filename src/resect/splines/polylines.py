"""Polylines and polygons, as arrays (n, 2)."""

import numpy as np

from resect.runtime.arrays import Array, lengths


def resampled(polyline: Array, spacing: float) -> Array:
    """Evenly spaced points from end to end, at most `spacing` apart."""
    along = np.concatenate([[0], np.cumsum(lengths(np.diff(polyline, axis=0)))])
    places = np.linspace(0, along[-1], int(np.ceil(along[-1] / spacing)) + 1)
    return np.column_stack([np.interp(places, along, coordinate) for coordinate in polyline.T])


def closed(polygon: Array) -> Array:
    return np.concatenate([polygon, polygon[:1]])


def grid_crossings(polyline: Array, axis: int) -> Array:
    """(n, 2) the points where coordinate `axis` is a whole number."""
    start, step = polyline[:-1], np.diff(polyline, axis=0)
    lines = np.floor(polyline[:, axis]).astype(int)
    counts = np.abs(np.diff(lines))
    segment = np.repeat(np.arange(len(counts)), counts)
    rank = np.arange(len(segment)) - (np.cumsum(counts) - counts)[segment]
    line = np.minimum(lines[:-1], lines[1:])[segment] + 1 + rank
    points = start[segment] + step[segment] * ((line - start[segment, axis]) / step[segment, axis])[:, None]
    points[:, axis] = line
    return points


def inside(polygon: Array, extent: Array) -> Array:
    """(height + 1, width + 1) which whole-numbered points the polygon holds, by the even-odd rule."""
    x, y = np.ceil(grid_crossings(closed(polygon), 1)).astype(int).T
    seen = (y >= 0) & (y <= extent[1])
    crossed = np.zeros((extent[1] + 1, extent[0] + 2), int)
    np.add.at(crossed, (y[seen], x[seen].clip(0, extent[0] + 1)), 1)
    return crossed.cumsum(axis=1)[:, :-1] % 2 == 1
