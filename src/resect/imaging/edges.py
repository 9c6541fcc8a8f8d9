"""Short pieces of straight edges, from which vanishing points are found."""

import math

import cv2
import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel

EDGES_PER_PHOTO = 200
_SIDE, _CELL = 512, 8
_LEAST_CONTRAST, _LEAST_STRAIGHTNESS = 3.0, 0.9


@kernel
def _cell_edges(dx: Array, dy: Array, edges: Array) -> int:
    """(x, y, direction x, direction y, straightness) of each cell whose gradients all point one way."""
    count = 0
    for top in range(0, dx.shape[0] - _CELL + 1, _CELL):
        for left in range(0, dx.shape[1] - _CELL + 1, _CELL):
            xx = xy = yy = x = y = 0.0
            for row in range(_CELL):
                for column in range(_CELL):
                    gx, gy = dx[top + row, left + column], dy[top + row, left + column]
                    xx, xy, yy = xx + gx * gx, xy + gx * gy, yy + gy * gy
                    x, y = x + (gx * gx + gy * gy) * column, y + (gx * gx + gy * gy) * row
            energy = xx + yy
            if energy > (_LEAST_CONTRAST * _CELL) ** 2:
                straightness = math.sqrt((xx - yy) ** 2 + 4 * xy * xy) / energy
                if straightness > _LEAST_STRAIGHTNESS:
                    across, edge = math.atan2(2 * xy, xx - yy) / 2, edges[count]
                    edge[0], edge[1] = left + x / energy + 0.5, top + y / energy + 0.5
                    edge[2], edge[3], edge[4] = -math.sin(across), math.cos(across), straightness
                    count += 1
    return count


def straight_edges(gray: Array) -> Array:
    """(EDGES_PER_PHOTO, 2, 2) both ends in pixels, straightest first, and NaN where there are no more."""
    zoom = 1
    while max(gray.shape) > 1.5 * _SIDE and min(gray.shape) > 2:
        gray, zoom = cv2.pyrDown(gray), 2 * zoom
    smooth = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 0.8)
    found = np.empty((gray.size // _CELL**2 + 1, 5))
    found = found[
        : _cell_edges(cv2.Scharr(smooth, -1, 1, 0, scale=1 / 32), cv2.Scharr(smooth, -1, 0, 1, scale=1 / 32), found)
    ]
    found = found[np.argsort(-found[:, 4], kind="stable")[:EDGES_PER_PHOTO]]
    ends = np.full((EDGES_PER_PHOTO, 2, 2), np.nan, np.float32)
    ends[: len(found)] = (found[:, None, :2] - 0.5 + found[:, None, 2:4] * np.array([[-1], [1]])) * zoom + 0.5
    return ends
