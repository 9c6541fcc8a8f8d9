"""Equirectangular pictures: their camera, and their colours' moments."""

from functools import lru_cache

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.runtime.arrays import Array

_SUMMARY_WIDTH = 256
_LEVELS, _CHROMA_STEP = 8, 0.07
BINS = 4 * _LEVELS**2


def panorama_camera(width: int) -> Cameras:
    return Cameras.centered("equirectangular", np.array([[width, width // 2]]), np.ones(1))


def rays_of(camera: Cameras, step: int = 1) -> Array:
    """(rows, columns, 3) the unit rays of every `step`-th pixel; with a step above one, on past the far edges."""
    columns, rows = (np.arange(0, side + step * (step > 1), step) + 0.5 for side in camera.sizes[0])
    pixels = np.stack(np.meshgrid(columns, rows), axis=-1)
    return camera.bearings(np.zeros(pixels.size // 2, int), pixels.reshape(-1, 2)).reshape(len(rows), -1, 3)


@lru_cache(1)
def _sphere() -> tuple[Array, Array]:
    rays = rays_of(panorama_camera(_SUMMARY_WIDTH)).reshape(-1, 3)
    areas = np.hypot(rays[:, 0], rays[:, 2])
    return rays.T * areas / areas.sum(), areas / areas.sum()


def color_moments(pixels: Array, panoramic: bool) -> tuple[Array, Array]:
    """A uint8 RGB picture's histogram (BINS,); and for a panorama, the mean ray (BINS, 3) of each bin's pixels.

    Bins are of two colour ratios and of brightness, all against the picture's mean, so exposure changes nothing.
    """
    small = cv2.resize(pixels, (_SUMMARY_WIDTH, _SUMMARY_WIDTH // 2), interpolation=cv2.INTER_AREA)
    moments, areas = (
        _sphere() if panoramic else (np.zeros((3, small.size // 3)), np.full(small.size // 3, 3 / small.size))
    )
    red, green, blue = np.log(small.reshape(-1, 3).T + np.float32(12))
    brightness = (red + green + blue) / 3
    ratios = [
        np.floor(own / _CHROMA_STEP + _LEVELS / 2).clip(0, _LEVELS - 1)
        for own in (red - green, blue - green + _CHROMA_STEP)
    ]
    shade = np.floor((brightness - brightness @ areas) / 0.4 + 2).clip(0, 3)
    bins = ((ratios[0] * _LEVELS + ratios[1]) * 4 + shade).astype(np.intp)
    histogram = np.bincount(bins, areas, BINS)
    centroids = np.column_stack([np.bincount(bins, own, BINS) for own in moments]) / histogram.clip(1e-12)[:, None]
    return histogram.astype(np.float32), centroids.astype(np.float32)
