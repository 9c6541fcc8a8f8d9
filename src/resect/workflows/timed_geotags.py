"""Geotags from a GPS track, by the time of each photo or frame."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from resect.io.gpx import read_gpx
from resect.io.positions import Geotags
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_LONGEST_GAP_S = 30.0  # between two fixes, for a straight line to stand for the way


def _span(times: Array) -> str:
    first, last = (datetime.fromtimestamp(time, UTC) for time in (times.min(), times.max()))
    return f"{first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC"


class TimedTrack:
    """`offset` is added to the camera's clock, in seconds."""

    def __init__(self, path: Path, offset: float | None) -> None:
        track, self._path, self._offset = read_gpx(path), path, offset or 0.0
        timed = np.isfinite(track.times)
        self._times, first = np.unique(track.times[timed], return_index=True)
        if len(self._times) < 2:
            raise InputError(f"{path} gives no times for its points; --gpx needs a recorded track")
        if not abs(self._offset) < 1e9:
            raise InputError(f"--gpx-offset must be a number of seconds, not {offset}")
        self._geodetic = track.geodetic[timed][first]
        self._geodetic[:, 0] = np.unwrap(self._geodetic[:, 0], period=360)
        self.start = math.nan if offset is None else float(self._times[0])
        """What the clock of a clip without a date shows at its first frame."""

    def check(self, seconds: Array) -> None:
        """That the span of these readings of the camera's clock meets the track's."""
        known = seconds[np.isfinite(seconds)] + self._offset
        if len(known) == 0:
            raise InputError(
                f"the input does not say when it was taken; give --gpx-offset, the seconds from the start of "
                f"{self._path} to a clip's first frame"
            )
        if known.max() < self._times[0] or known.min() > self._times[-1]:
            raise InputError(
                f"{self._path} runs from {_span(self._times)}, but the camera's clock from {_span(known)}; "
                "give --gpx-offset, the seconds to add to that clock"
            )

    def tagging(self, own: Geotags, seconds: Array) -> Geotags:
        """The track's positions, for the photos that have no tag of their own and were taken while it had a fix."""
        self.check(seconds)
        times = seconds + self._offset
        geodetic = np.column_stack([np.interp(times, self._times, axis, np.nan, np.nan) for axis in self._geodetic.T])
        gaps = np.diff(self._times)[np.searchsorted(self._times, times).clip(1, len(self._times) - 1) - 1]
        geodetic[gaps > _LONGEST_GAP_S] = np.nan
        geodetic[:, 0] = (geodetic[:, 0] + 180) % 360 - 180
        geodetic = np.where(np.isnan(own.geodetic[:, :1]), geodetic, own.geodetic)
        return replace(own, geodetic=geodetic, if_swapped=geodetic[:, [1, 0, 2]])
