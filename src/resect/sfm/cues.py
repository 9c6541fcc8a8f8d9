"""What ties photos to the world, apart from their matches. Positions are east, north and up in metres."""

from dataclasses import dataclass, fields

import numpy as np

from resect.runtime.arrays import Array

SAME_PASS = 10
"""Keyframes of a clip that are further apart and still overlap may be a revisit."""


@dataclass(frozen=True)
class Cues:
    """One row for each photo."""

    geotags: Array
    """(n, 3); NaN where there is none, or no altitude."""
    accuracies: Array
    """(n, 2) stated horizontal and vertical standard deviations, or NaN."""
    flights: Array
    """(n,) equal for photos whose geotags are likely to share an offset."""
    ups: Array
    """(n, 3) the world's up in the camera: as a gimbal measured it, or else as if the photo were held level."""
    up_measured: Array
    edges: Array
    """(n, edges, 2, 2) as `imaging.edges` finds them."""
    seconds: Array
    """(n,) by the camera's clock, or NaN."""
    clips: Array
    """(n,) the clip that a keyframe is from, or −1. A clip's keyframes are in order, and share one camera."""
    bodies: Array
    """(n,) equal for stills of one camera and zoom, be they landscape or portrait; −1 if that is not known."""
    sweeps: Array
    """(n, places, 2) as `Footage.sweeps`, and zero for a still. Without clips there are no places."""
    readouts: Array
    """(n,) the rolling shutter's seconds from top to bottom that have been taken out of the keypoints."""

    @classmethod
    def none(cls, count: int) -> "Cues":
        return cls(
            geotags=np.full((count, 3), np.nan),
            accuracies=np.full((count, 2), np.nan),
            flights=np.zeros(count, int),
            ups=np.tile([0.0, -1.0, 0.0], (count, 1)),
            up_measured=np.zeros(count, bool),
            edges=np.empty((count, 0, 2, 2), np.float32),
            seconds=np.full(count, np.nan),
            clips=np.full(count, -1),
            bodies=np.full(count, -1),
            sweeps=np.empty((count, 0, 2)),
            readouts=np.zeros(count),
        )

    def __getitem__(self, photos: Array) -> "Cues":
        return Cues(*(getattr(self, field.name)[photos] for field in fields(self)))

    def in_one_clip(self, pairs: Array) -> Array:
        return (self.clips[pairs[:, 0]] >= 0) & (self.clips[pairs[:, 0]] == self.clips[pairs[:, 1]])

    def revisits(self, pairs: Array) -> Array:
        return self.in_one_clip(pairs) & (np.ptp(pairs, axis=1) > SAME_PASS)

    @property
    def tagged(self) -> Array:
        return np.isfinite(self.geotags[:, 0])


@dataclass(frozen=True)
class Control:
    """Surveyed points, and their marks in photos."""

    names: tuple[str, ...]
    positions: Array
    """(points, 3); the height may be NaN."""
    is_check: Array
    """(points,) held out, to measure the error with."""
    mark_points: Array
    """(marks,) ascending."""
    mark_photo_ids: Array
    mark_pixels: Array

    @classmethod
    def none(cls) -> "Control":
        return cls((), np.empty((0, 3)), np.empty(0, bool), np.empty(0, int), np.empty(0, int), np.empty((0, 2)))
