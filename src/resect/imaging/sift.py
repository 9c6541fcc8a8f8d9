"""SIFT features of one photo."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from resect.imaging.descriptors import LENGTH, describe
from resect.imaging.scale_space import BASE_SIGMA, KEPT_FROM, STEPS, blur_weights, buffer_shape, scan_octave
from resect.runtime.arrays import Array, starts_from_sizes

MAX_EXTREMA = 8192
"""For one photo. Some have two orientations, and give two features."""
_CONTRAST = 0.004 * 255
_SMALLEST_OCTAVE = 24
# A photo is enlarged, by at most two, towards the first size: fine features are the many and the accurate ones.
# It is reduced to the second.
_PREFERRED_PIXELS, WORKING_PIXELS = 4e6, 10e6


@dataclass(frozen=True)
class PhotoFeatures:
    keypoints: Array
    """(n, 4) float32: x, y and σ in pixels, and the angle in radians."""
    descriptors: Array
    """(n, 128) uint8."""


def allowed(mask: Array, places: Array) -> Array:
    """(n,) a mask's values at places (n, 2) in the unit square."""
    size = np.array(mask.shape[::-1])
    columns, rows = np.clip((places * size).astype(int), 0, size - 1).T
    return mask[rows, columns]


class Sift:
    """Keeps each thread's pyramid memory from photo to photo: fresh pages cost as much as blurring them."""

    def __init__(self) -> None:
        self._local = threading.local()

    def __reduce__(self) -> tuple[Callable[[], "Sift"], tuple[()]]:
        """A worker of a cluster gets it anew with each task, and would lose that memory."""
        return _sift_of_process, ()

    def _arrays(self, shapes: list[tuple[int, int]]) -> list[Array]:
        starts = starts_from_sizes([rows * stride for rows, stride in shapes])
        if len(getattr(self._local, "memory", ())) < starts[-1] + 16:
            self._local.memory = np.zeros(starts[-1] + 16, np.float32)
        memory = self._local.memory[-self._local.memory.ctypes.data % 64 // 4 :]
        return [memory[starts[k] : starts[k + 1]].reshape(shape) for k, shape in enumerate(shapes)]

    def __call__(self, gray: Array, masks: Sequence[Array] = ()) -> PhotoFeatures:
        """For a (height, width) uint8 photo, where all masks are true. They may have any resolution."""
        zoom = min(max(1.0, min(2.0, math.sqrt(_PREFERRED_PIXELS / gray.size))), math.sqrt(WORKING_PIXELS / gray.size))
        height, width = (max(1, round(side * zoom)) for side in gray.shape)
        octaves = max(1, int(math.log2(min(height, width) / _SMALLEST_OCTAVE)) + 1)
        sizes = [(-(-height >> octave), -(-width >> octave)) for octave in range(octaves)]
        shapes = [buffer_shape(*size) for size in sizes]
        *buffers, first = self._arrays([*shapes, (height, shapes[0][1])])
        if zoom > 1:
            cv2.resize(gray.astype(np.float32), (width, height), first[:, :width], interpolation=cv2.INTER_LINEAR)
        else:
            first[:, :width] = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA)

        pyramid: list[Array] = []
        extrema = []
        for (rows, columns), buffer in zip(sizes, buffers, strict=True):
            image = first.reshape(-1)[: rows * buffer.shape[1]].reshape(rows, -1)
            if pyramid:
                image[:, :columns] = pyramid[-1][-1, ::2, : 2 * columns : 2]
            weights = blur_weights(BASE_SIGMA if pyramid else 0.5 * max(zoom, 1))
            found = np.empty((rows * columns // 16 + 1, 4), np.float32)
            extrema.append(found[: scan_octave(image, columns, *weights, _CONTRAST, buffer, found)])
            for mask in masks:
                places = (extrema[-1][:, :2] * 2 ** len(pyramid) + 0.5) / (width, height)
                extrema[-1] = extrema[-1][allowed(mask, places)]
            pyramid.append(buffer[KEPT_FROM:-1].reshape(STEPS, rows, -1))

        # Contrast alone would spend the budget on the finest texture, which matches only between close views.
        merits = [found[:, 3] * 2 ** (0.5 * (octave + found[:, 2] / STEPS)) for octave, found in enumerate(extrema)]
        ranked = np.sort(np.concatenate(merits))
        cutoff = ranked[-MAX_EXTREMA - 1] if len(ranked) > MAX_EXTREMA else 0
        keypoints = np.empty((2 * MAX_EXTREMA, 4), np.float32)
        descriptors = np.empty((2 * MAX_EXTREMA, LENGTH), np.uint8)
        count = 0
        for octave, (layers, found, merit) in enumerate(zip(pyramid, extrema, merits, strict=True)):
            added = describe(layers, sizes[octave][1], found[merit > cutoff], keypoints[count:], descriptors[count:])
            keypoints[count : count + added, :3] *= 2**octave
            count += added
        scales = np.array([gray.shape[1] / width, gray.shape[0] / height, 1 / zoom, 1], np.float32)
        return PhotoFeatures(
            (keypoints[:count] + np.array([0.5, 0.5, 0, 0], np.float32)) * scales, descriptors[:count].copy()
        )


@cache
def _sift_of_process() -> Sift:
    return Sift()
