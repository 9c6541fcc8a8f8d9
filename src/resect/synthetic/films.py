"""Video of a scene along a known path, with the faults of a handheld camera."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices, rotation_from_vector
from resect.runtime.arrays import Array
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import looking_at

CameraPath: TypeAlias = Callable[[Array], Array]
"""From seconds (n,) to world_from_cam poses (n, 3, 4)."""

_BAND = 8  # rows that a rolling shutter exposes together
_BLUR_SAMPLES = 3


def circling(period: float) -> CameraPath:
    """Around the origin, once in `period` seconds."""

    def poses(seconds: Array) -> Array:
        angles = 2 * np.pi * seconds / period
        centers = np.c_[15 * np.cos(angles), 13 * np.sin(angles), 7 + np.sin(3 * angles)]
        return looking_at(centers, np.array([0, 0, 1.0]))

    return poses


def handheld(motion: CameraPath, rng: np.random.Generator, shake_deg: float = 0.6) -> CameraPath:
    """With a tremor from 0.4 to 3 Hz, of this RMS about each axis."""
    rates, phases = 2 * np.pi * np.geomspace(0.4, 3, 5), rng.uniform(0, 2 * np.pi, (3, 5))

    def poses(seconds: Array) -> Array:
        turns = np.sin(seconds[:, None, None] * rates + phases).sum(axis=2) * np.radians(shake_deg) / 2.5**0.5
        steady = motion(seconds)
        return pose_matrices(steady[:, :, :3] @ rotation_from_vector.evaluate(turns), steady[:, :, 3])

    return poses


@dataclass(frozen=True)
class Film:
    """The truth about a clip. A frame's time is that of its middle row, halfway through the exposure."""

    camera: Cameras
    motion: CameraPath
    seconds: Array
    readout_s: float = 0.0
    exposure_s: float = 0.0
    exposure_drift: float = 0.0
    """The largest change of brightness, in stops."""

    @property
    def poses(self) -> Array:
        return self.motion(self.seconds)

    def frames(self, scene: Scene) -> Iterator[Array]:
        """(height, width, 3) uint8 RGB."""
        height = self.camera.sizes[0, 1]
        bands = np.array_split(scene.rays(self.camera, 0), height // _BAND if self.readout_s else 1)
        delays = self.readout_s * ((np.arange(len(bands)) + 0.5) / len(bands) - 0.5)
        samples = _BLUR_SAMPLES if self.exposure_s else 1
        moments = self.exposure_s * ((np.arange(samples) + 0.5) / samples - 0.5)
        for time in self.seconds:
            light = np.zeros((height, self.camera.sizes[0, 0], 3), np.float32)
            for moment in moments:
                views = zip(bands, self.motion(time + moment + delays), strict=True)
                light += np.vstack([scene.cast(rays, self.camera.focals[0], pose) for rays, pose in views])
            gain = 2 ** (self.exposure_drift * np.sin(1.3 * time) / 2.2) / samples
            yield np.minimum(light * gain + 0.5, 255).astype(np.uint8)
