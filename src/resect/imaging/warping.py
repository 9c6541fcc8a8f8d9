"""A picture as another camera at the same place would see it."""

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.imaging.panoramas import rays_of
from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel

_STEP = 8  # pixels between the points at which the cameras are evaluated
_MARGIN = 2


@kernel
def _interpolate(coarse: Array, period: float, xs: Array, ys: Array) -> None:
    """Bilinear. With a period, x takes the short way round."""
    for row in range(xs.shape[0]):
        top, down = row // _STEP, (row % _STEP) / _STEP
        for cell in range(coarse.shape[1] - 1):
            a, b, c, d = coarse[top, cell], coarse[top, cell + 1], coarse[top + 1, cell], coarse[top + 1, cell + 1]
            right, below, far = b[0] - a[0], c[0] - a[0], d[0] - a[0]
            if period > 0:
                right -= period * np.rint(right / period)
                below -= period * np.rint(below / period)
                far -= period * np.rint(far / period)
            x, y = a[0] + down * below, a[1] + down * (c[1] - a[1])
            dx, dy = (right + down * (far - right - below)) / _STEP, (b[1] + down * (d[1] - b[1]) - y) / _STEP
            line_x, line_y = xs[row, cell * _STEP :], ys[row, cell * _STEP :]
            for k in range(min(_STEP, len(line_x))):
                line_x[k], line_y[k] = x + k * dx, y + k * dy


class Turning:
    """Resamples pictures of `source` into `target`."""

    def __init__(self, source: Cameras, target: Cameras) -> None:
        self._source, self._shape, self._rays = source, tuple(target.sizes[0, ::-1]), rays_of(target, _STEP)
        self._period = float(source.sizes[0, 0]) if source.models[0] == "equirectangular" else 0.0

    def __call__(self, pixels: Array, source_from_target: Array) -> Array:
        rays = self._rays.reshape(-1, 3) @ source_from_target.T
        coarse = self._source.project(np.zeros(len(rays), int), rays) - 0.5
        if self._period:  # rows must not wrap as columns do
            pixels = cv2.copyMakeBorder(pixels, _MARGIN, _MARGIN, 0, 0, cv2.BORDER_REPLICATE)
            coarse[:, 1] += _MARGIN
        xs, ys = np.empty((2, *self._shape), np.float32)
        _interpolate(coarse.reshape(*self._rays.shape[:2], 2), self._period, xs, ys)
        border = cv2.BORDER_WRAP if self._period else cv2.BORDER_REPLICATE
        return cv2.remap(pixels, xs, ys, cv2.INTER_LINEAR, borderMode=border)
