"""What is kept of a clip once its pixels are gone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resect.imaging.fields import GRID, spread
from resect.imaging.tracking import LEAST_TRACKED, Corners
from resect.runtime.arrays import Array


def row_times(places: Array, turns: int = 0) -> Array:
    """(n, 1) when places (n, 2) in the unit square were exposed, in readout times after the middle row.

    `turns` are the quarter turns counter-clockwise from the sensor's picture to this one.
    """
    return (places[:, [1 - turns % 2]] - 0.5) * (-1 if turns >= 2 else 1)


@dataclass(frozen=True)
class Footage:
    seconds: Array
    """(frames,) since the first."""
    corners: Sequence[Corners]
    """For each frame, in the pixels of its full size."""
    size: Array
    turns: int
    keyframes: dict[str, int]
    """The frame of each, by its name in the collection."""

    def sweeps(self, frame: int) -> Array:
        """(n, 2) how far a rolling shutter shifts a frame's `GRID`, in pixels for each second of readout time."""
        first, last = max(frame - 1, 0), min(frame + 1, len(self.seconds) - 1)
        before, after = self.corners[first], self.corners[last]
        here, there = before.shared_with(after)
        if len(here) < LEAST_TRACKED or first == last:
            return np.zeros_like(GRID)
        start, end = before.pixels[here], after.pixels[there]
        velocities = (end - start) / (self.seconds[last] - self.seconds[first])
        return spread((start + end) / 2 / self.size, velocities, GRID) * row_times(GRID, self.turns)
