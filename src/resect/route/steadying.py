"""Where a steady camera would have looked. Each function returns rig_from_steady rotations (frames, 3, 3)."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import (
    nearest_rotations,
    rotation_from_vector,
    transposed,
    turns_about_z,
    vector_from_rotation,
)
from resect.route.shake import Shot
from resect.runtime.arrays import Array

MAX_ZOOM = 1.3
_LEVEL_CAMERA = np.array([[0, 0, 1.0], [-1, 0, 0], [0, -1, 0]])  # looks along x
_MOST_ROLL = math.radians(8)  # more than this was meant


def _smoothed(values: Array, frames: float) -> Array:
    """Past each end, the values are mirrored about a line fitted there, so that a pan runs on to the last frame."""
    count, flat = min(math.ceil(3 * frames), len(values) - 1), values.reshape(len(values), -1)
    if count < 2:
        return values

    def before(own: Array) -> Array:
        near = max(count // 2, 2) + 1
        return 2 * np.polyfit(np.arange(near), own[:near], 1)[1] - own[count:0:-1]

    padded = np.concatenate([before(flat), flat, before(flat[::-1])[::-1]])
    return gaussian_filter1d(padded, min(frames, count), axis=0, mode="nearest")[count:-count].reshape(values.shape)


def steady_panorama(motion: Shot, frames: float) -> Array:
    """Level, with the heading smoothed over so many frames. Infinity spreads its whole change evenly."""
    turns = motion.world_from_rig @ _LEVEL_CAMERA.T
    headings = np.unwrap(np.arctan2(turns[:, 1, 0] - turns[:, 0, 1], turns[:, 0, 0] + turns[:, 1, 1]))
    spread = (
        _smoothed(headings, frames) if math.isfinite(frames) else np.linspace(headings[0], headings[-1], len(headings))
    )
    return transposed(motion.world_from_rig) @ turns_about_z(spread) @ _LEVEL_CAMERA


def needed_zoom(rig_from_steady: Array, camera: Cameras) -> Array:
    """(frames,) the least at which a pinhole camera's steady view lies within its picture."""
    half, zooms = camera.sizes[0] / 2 / camera.focals[0], np.ones(len(rig_from_steady))
    for axis in (0, 1):
        for side in (-1, 1):  # each border is a plane through the camera, with this normal inwards
            normals = half[axis] * rig_from_steady[:, 2] + side * rig_from_steady[:, axis]
            zooms = np.maximum(zooms, np.abs(normals[:, :2]) @ half / normals[:, 2].clip(1e-6))
    return zooms


def _unrolled(axes: Array, level: Array) -> Array:
    rolls = np.arctan2(axes[:, 2, 0], -axes[:, 2, 1])
    trust = (2 - np.abs(rolls) / _MOST_ROLL).clip(0, 1) * (3 - 3.5 * np.abs(axes[:, 2, 2])).clip(0, 1)
    return axes @ turns_about_z(rolls * trust * level)


def steady_view(motion: Shot, frames: float, camera: Cameras) -> Array:
    """Smoothed over so many frames, and with a level horizon; but never further off than MAX_ZOOM can hide."""
    actual, frames = motion.world_from_rig, min(frames, len(motion.world_from_rig))
    level = (4 * gaussian_filter1d(motion.level * 1.0, 4 * frames) - 1).clip(0, 1)

    def smooth_and_level(span: float) -> Array:
        return _unrolled(nearest_rotations(_smoothed(actual, span)), level)

    # The picture is cropped for the sake of shake and roll, and not of slow pans.
    for_shake = needed_zoom(transposed(actual) @ smooth_and_level(frames / 4), camera).max() - 1
    margin = min(1.5 * for_shake + 0.02, MAX_ZOOM - 1)

    def within_picture(steady: Array) -> Array:
        turns = vector_from_rotation.evaluate(transposed(actual) @ steady)
        for _ in range(4):
            excess = (needed_zoom(rotation_from_vector.evaluate(turns), camera) - 1) / margin
            turns /= excess.clip(1, 3)[:, None]
        return actual @ rotation_from_vector.evaluate(turns)

    steady = smooth_and_level(frames)
    for share in (0.5, 0.3, 0.2, 0.1):  # following a fast pan brings shake back, which is smoothed away again
        steady = nearest_rotations(_smoothed(within_picture(steady), share * frames))
    return transposed(actual) @ within_picture(steady)
