"""Where line segments cross the lines of a unit grid."""

import numpy as np

from resect.runtime.arrays import Array, group_of_rows, starts_from_sizes


def segments_of(polyline: Array) -> Array:
    """(n − 1, 2, 2) from points (n, 2)."""
    return np.stack([polyline[:-1], polyline[1:]], axis=1)


def grid_crossings(segments: Array, axis: int, last: int) -> tuple[Array, Array]:
    """The points (n, 2) where coordinate `axis` is a whole number from 0 to `last`, and the segment (n,) of each.

    A segment holds its upper end but not its lower, so a polyline crosses once at a corner that lies on a line.
    """
    lines = np.clip(np.floor(np.sort(segments[:, :, axis], axis=1)) + 1, 0, last + 1).astype(int)
    starts = starts_from_sizes(lines[:, 1] - lines[:, 0])
    which = group_of_rows(starts)
    line = lines[which, 0] + np.arange(len(which)) - starts[which]
    first, span = segments[which, 0], segments[which, 1] - segments[which, 0]
    points = first + span * ((line - first[:, axis]) / span[:, axis])[:, None]
    points[:, axis] = line
    return points, which
