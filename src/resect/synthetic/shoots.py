"""Camera paths, and the folders of photos that they take."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices
from resect.runtime import progress
from resect.runtime.arrays import Array, normalized
from resect.synthetic.rendering import Scene


def looking_at(centers: Array, targets: Array) -> Array:
    """Upright world_from_cam poses (n, 3, 4)."""
    forward = normalized(targets - centers)
    right = normalized(np.cross(forward, [0, 0, 1]))
    return pose_matrices(
        np.stack([right, np.cross(forward, right), forward], axis=-1), np.broadcast_to(centers, forward.shape)
    )


def orbit(rng: np.random.Generator, count: int, step_deg: float = 12.0) -> Array:
    """Poses along an arc around the origin, as held by hand."""
    angles = np.radians(step_deg) * np.arange(count)
    centers = np.c_[16 * np.cos(angles), 16 * np.sin(angles), np.full(count, 9.0)] + rng.normal(0, 0.7, (count, 3))
    return looking_at(centers, rng.normal(0, 1, (count, 3)))


@dataclass(frozen=True)
class Shoot:
    """The truth about a set of photos."""

    cameras: Cameras
    camera: Array
    poses: Array

    @property
    def names(self) -> list[str]:
        return [f"{photo:04d}.jpg" for photo in range(len(self.poses))]

    def save(self, scene: Scene, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with progress.stage("rendering", len(self.poses)) as advance:
            for name, camera, pose in zip(self.names, self.camera, self.poses, strict=True):
                Image.fromarray(scene.render(self.cameras, camera, pose)).save(folder / name, quality=92)
                advance()


def demo_shoot(rng: np.random.Generator, count: int = 12) -> Shoot:
    """One camera with barrel distortion, whose principal point is off centre."""
    cameras = Cameras(("radial",), np.array([[800, 600]]), np.array([[720.0, 0, 404, 297, -0.08, 0.02, 0, 0]]))
    return Shoot(cameras, np.zeros(count, int), orbit(rng, count))
