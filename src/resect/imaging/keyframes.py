"""Which frames of a clip are worth reconstructing: sharp ones, evenly spaced by how much the view has changed."""

import math

import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import nearest_rotations
from resect.imaging.tracking import LEAST_TRACKED, Corners
from resect.runtime.arrays import Array, lengths

# Any one of these is a whole step from one keyframe to the next.
_PARALLAX = math.radians(2.5)
_SHIFT = 0.2  # of the picture's long side
_LOST = 0.5  # of the corners
_LEAST_KEYFRAMES = 12
_REACH = 0.3  # how far a keyframe may stray for the sake of sharpness, in steps


class Odometer:
    """Call it with each frame's corners in turn, for the steps made so far. Shaking on the spot makes none.

    The camera need only be roughly right.
    """

    def __init__(self, camera: Cameras) -> None:
        self._camera, self._steps, self._anchor_steps = camera, 0.0, 0.0
        self._shift = _SHIFT * camera.sizes.max() / camera.focals[0]
        self._anchor, self._anchor_rays = Corners(np.empty(0, np.int32), np.empty((0, 2))), np.empty((0, 3))

    def __call__(self, corners: Corners) -> float:
        if len(corners.ids) < LEAST_TRACKED:  # darkness or sky
            return self._steps
        rays = self._camera.bearings(np.zeros(len(corners.ids), int), corners.pixels.astype(float))
        change = self._change(corners, rays) if len(self._anchor_rays) else 0
        self._steps = max(self._steps, self._anchor_steps + change)
        if change >= 1 or not len(self._anchor_rays):
            self._anchor, self._anchor_rays, self._anchor_steps = corners, rays, self._steps
        return self._steps

    def _change(self, corners: Corners, rays: Array) -> float:
        here, there = corners.shared_with(self._anchor)
        if len(here) < LEAST_TRACKED:
            return 1 / _LOST
        now, before = rays[here], self._anchor_rays[there]
        parallax = lengths(now - before @ nearest_rotations(now.T @ before).T)  # what no turn explains
        lost = 1 - len(here) / len(self._anchor_rays)
        return float(
            max(np.quantile(parallax, 0.75) / _PARALLAX, np.median(lengths(now - before)) / self._shift, lost / _LOST)
        )


def natural_count(steps: Array) -> int:
    """Of keyframes, for a clip with these odometer readings."""
    return min(len(steps), max(math.ceil(steps[-1]) + 1, min(_LEAST_KEYFRAMES, 2 + int(6 * steps[-1]))))


def choose_keyframes(steps: Array, sharpness: Array, count: int) -> Array:
    """(count,) ascending frame numbers, or all there are. `steps` (frames,) never falls."""
    frames = np.arange(len(steps))
    if count >= len(steps):
        return frames
    # No frame can be taken twice, so no frame may count for more than one keyframe's share.
    advances = np.diff(steps) + 1e-6
    for _ in range(20):
        advances = np.minimum(advances, advances.sum() / max(count - 1, 1))
    place = np.r_[0, np.cumsum(advances)] * (count - 1) / advances.sum()
    chosen = [-1]
    for goal in range(count):
        low, high = np.searchsorted(place, [goal - _REACH, goal + _REACH])
        near = np.arange(low - 1, high + 1).clip(chosen[-1] + 1, len(steps) - count + goal)
        distances = np.abs(place[near] - goal)
        merits = (sharpness[near] + 1e-9) * (1 - 0.1 * distances) * (distances <= max(_REACH, distances.min()))
        chosen.append(int(near[np.argmax(merits)]))
    return np.array(chosen[1:])
