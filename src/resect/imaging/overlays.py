"""Watermarks and timestamps: what stays in its place in the frame while the scene moves."""

import itertools

import cv2
import numpy as np

from resect.runtime.arrays import Array

_STILL_PX, _SLOW_PX = 0.7, (1.5, 6.0)
_LEAST_STILL = 6
_CELLS, _COARSE_CELLS = 48, 8  # along the long side


def _cells(pixels: Array, size: Array, count: int) -> tuple[Array, ...]:
    return tuple(np.clip(pixels * (count / size.max()), 0, count - 1).astype(int).T)


def _covered(pixels: Array, size: Array, count: int) -> Array:
    grid = np.zeros((count, count), np.uint8)
    grid[_cells(pixels, size, count)] = 1
    return grid


def _near(pixels: Array, chosen: Array, size: Array) -> Array:
    """Further along a line of text than across it."""
    return (
        cv2.dilate(_covered(pixels[chosen], size, _CELLS), np.ones((9, 3), np.uint8))[_cells(pixels, size, _CELLS)] > 0
    )


def on_overlay(first: Array, second: Array, sizes: Array, keypoints: Array, unit: float) -> Array:
    """(n,) which matches, with pixels (n, 2) in two photos of `sizes` (2, 2), lie on something burnt into both.

    `keypoints` are all those of the first photo, and `unit` is what counts as one pixel.
    """
    found, (size, other) = np.zeros(len(first), bool), sizes.tolist()
    if sorted(size) != sorted(other):
        return found
    # From landscape to portrait, an overlay keeps its distance from a corner, or from the middle of a side.
    for anchor in [(0, 0)] if size == other else itertools.product((0, 0.5, 1), repeat=2):
        shifts = np.hypot(*(second - first - (sizes[1] - sizes[0]) * anchor).T) / unit
        count = np.count_nonzero(still := shifts < _STILL_PX)
        # Where the scene itself stands still, as straight ahead of a moving camera, more of it moves slowly.
        if count < _LEAST_STILL or count < np.count_nonzero((shifts > _SLOW_PX[0]) & (shifts < _SLOW_PX[1])):
            continue
        spread, possible = (_covered(own, sizes[0], _COARSE_CELLS).sum() for own in (first[still], keypoints[:, :2]))
        if spread > possible / 2 and count > 0.2 * len(keypoints) and count > 0.7 * len(first):
            continue  # the camera has not moved
        # A digit that changes matches the same digit elsewhere in the line.
        along_line = np.abs(second[:, 1] - first[:, 1] - (other[1] - size[1]) * anchor[1]) < _SLOW_PX[0] * unit
        found |= (shifts < _SLOW_PX[0]) | along_line & _near(first, still, sizes[0])
    return found
