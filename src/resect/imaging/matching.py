"""Candidate matches between two photos: distinctive by descriptor, and in step with their neighbours."""

import math

import numpy as np

from resect.imaging.codebook import IndexedPhoto
from resect.imaging.neighbors import nearest_three, widened
from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel

_RATIO = 0.85
_MAX_DISTANCE = 330
_NEIGHBORS, _SUPPORTERS = 24, 2


@kernel
def _distinctive(nearest: Array, distances: Array, rivals: Array, matches: Array) -> int:
    """Lowe's ratio test both ways. The second photo's side is judged among the features that chose it."""
    for row in range(len(nearest)):
        for place in range(3):
            target, distance = nearest[row, place], distances[row, place]
            if target >= 0:
                rivals[target, 1] = min(rivals[target, 1], max(rivals[target, 0], distance))
                rivals[target, 0] = min(rivals[target, 0], distance)
    count = 0
    for row in range(len(nearest)):
        target, distance = nearest[row, 0], distances[row, 0]
        if target >= 0 and distance < min(_RATIO**2 * min(distances[row, 1], rivals[target, 1]), _MAX_DISTANCE**2):
            matches[count, 0], matches[count, 1] = row, target
            count += 1
    return count


@kernel
def _supported(first: Array, second: Array, radius: float, keep: Array) -> None:
    """A match's two keypoints define a similarity. Keep it if that also carries nearby matches into place.

    The keypoints (x, y, σ, angle) are sorted by y in the first photo.
    """
    low = 0
    for i in range(len(first)):
        while first[low, 1] < first[i, 1] - radius:
            low += 1
        zoom, turn = second[i, 2] / first[i, 2], second[i, 3] - first[i, 3]
        cosine, sine, votes = zoom * math.cos(turn), zoom * math.sin(turn), 0
        for j in range(low, len(first)):
            dx, dy = first[j, 0] - first[i, 0], first[j, 1] - first[i, 1]
            if dy > radius or votes == _SUPPORTERS:
                break
            squared = dx * dx + dy * dy
            if 1 < squared < radius * radius:
                miss_x = second[j, 0] - second[i, 0] - (cosine * dx - sine * dy)
                miss_y = second[j, 1] - second[i, 1] - (sine * dx + cosine * dy)
                votes += (
                    miss_x * miss_x + miss_y * miss_y < 0.3 * zoom * zoom * squared
                    and 0.6 * zoom < second[j, 2] / first[j, 2] < zoom / 0.6
                    and math.cos(second[j, 3] - first[j, 3] - turn) > 0.8
                )
        keep[i] = votes == _SUPPORTERS


def match_photos(first: IndexedPhoto, second: IndexedPhoto) -> Array:
    """(n, 2) int32: a feature of the first photo, and its match in the second."""
    nearest, distances = nearest_three(
        widened(first.features.descriptors), first.squared_norms, first.own_cells,
        widened(second.features.descriptors), second.squared_norms, second.near_cells,
    )  # fmt: skip
    matches = np.empty((len(nearest), 2), np.int32)
    rivals = np.full((len(second.squared_norms), 2), np.iinfo(np.int32).max, np.int32)
    matches = matches[: _distinctive(nearest, distances, rivals, matches)]
    if len(matches) == 0:
        return matches
    matches = matches[np.argsort(first.features.keypoints[matches[:, 0], 1], kind="stable")]
    here = first.features.keypoints.take(matches[:, 0], axis=0)
    there = second.features.keypoints.take(matches[:, 1], axis=0)
    area = float(np.ptp(here[:, 0]) * (here[-1, 1] - here[0, 1]))
    keep = np.empty(len(matches), bool)
    _supported(here, there, math.sqrt(area * _NEIGHBORS / (math.pi * len(matches))), keep)
    return matches[keep]
