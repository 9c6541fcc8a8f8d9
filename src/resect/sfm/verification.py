"""The matches of two photos that pass the epipolar constraint. It needs nothing of the other photos."""

from dataclasses import dataclass

import numpy as np

from resect.fit.seven_point import FUNDAMENTAL_OF_RAYS
from resect.geometry.cameras import Cameras
from resect.imaging.codebook import IndexedPhoto
from resect.imaging.matching import match_photos
from resect.imaging.overlays import on_overlay
from resect.runtime.arrays import Array
from resect.sfm.view_graph import MIN_MATCHES

_THRESHOLD_PX = 4.0


@dataclass(frozen=True)
class View:
    photo: IndexedPhoto
    camera: Cameras
    """Its own alone."""
    unit: float
    """As in `pixel_units`."""

    def pixels(self, features: Array) -> Array:
        return self.photo.features.keypoints[features, :2]

    def rays(self, features: Array) -> Array:
        keypoints = self.photo.features.keypoints.take(features, axis=0).astype(float)
        return self.camera.bearings(np.zeros(len(features), int), keypoints[:, :2])


def verified_matches(first: View, second: View, seed: int) -> Array:
    """(n, 2) int32: a feature of the first photo, and its match in the second. None at all if they are too few."""
    local = match_photos(first.photo, second.photo)
    if len(local) >= MIN_MATCHES:
        sizes, keypoints = np.vstack([first.camera.sizes, second.camera.sizes]), first.photo.features.keypoints
        local = local[~on_overlay(first.pixels(local[:, 0]), second.pixels(local[:, 1]), sizes, keypoints, first.unit)]
    if len(local) < MIN_MATCHES:
        return local[:0]
    rays = np.hstack([first.rays(local[:, 0]), second.rays(local[:, 1])])
    threshold = _THRESHOLD_PX * (first.unit / first.camera.focals + second.unit / second.camera.focals) / 2
    fits = FUNDAMENTAL_OF_RAYS.fit(rays, np.array([0, len(rays)]), threshold, samples=(0, 500), seed=seed)
    return local[fits.inliers] if fits.counts[0] >= MIN_MATCHES else local[:0]
