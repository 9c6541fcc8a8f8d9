"""A flow as a picture, on Middlebury's colour wheel (Baker et al. 2011)."""

import numpy as np

from resect.runtime.arrays import Array

_STOPS = np.cumsum([0, 15, 6, 4, 11, 13, 6]) / 55  # of a turn, spaced by how well the eye tells the hues apart
_HUES = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
_STEPS = 1024


def flow_colors(flow: Array, full_speed: float) -> Array:
    """(h, w, 3) uint8. Right is red, down yellow, left cyan and up violet; still is white, and `full_speed` pure."""
    u, v = flow[..., 0], flow[..., 1]
    ink = np.column_stack([np.interp(np.arange(_STEPS) / _STEPS, _STOPS, 255 * (1 - part)) for part in _HUES.T])
    direction = np.round(np.arctan2(v, u) * (_STEPS / 2 / np.pi)).astype(np.int16) % _STEPS
    strength = np.minimum(np.hypot(u, v) / full_speed, 1)
    return 255 - (ink.astype(np.float32)[direction] * strength[..., None]).astype(np.uint8)
