"""Camera paths, and the folders of photos that they take."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices, rotation_from_vector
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


def survey(rng: np.random.Generator, lines: int, per_line: int, spacing: tuple[float, float], height: float) -> Array:
    """Poses of a drone that looks straight down, and flies north and south in turn, `spacing` apart east and north."""
    line, step = np.divmod(np.arange(lines * per_line), per_line)
    north = np.where(line % 2, -1, 1)
    places = np.c_[line - (lines - 1) / 2, north * (step - (per_line - 1) / 2)] * spacing
    axes = np.eye(3) * np.c_[north, -north, -np.ones_like(north)][:, None]
    wobble = rotation_from_vector.evaluate(rng.normal(0, np.radians(0.5), (len(line), 3)))
    return pose_matrices(axes @ wobble, np.c_[places, np.full(len(line), height)] + rng.normal(0, 0.3, (len(line), 3)))


def exif_of(cameras: Cameras, camera: int, geotag: Array) -> Image.Exif:
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] = round(
        43.27 * cameras.focals[camera] / np.hypot(*cameras.sizes[camera])
    )
    gps = exif.get_ifd(IFD.GPSInfo)
    for tag, sides, degrees in zip((GPS.GPSLongitude, GPS.GPSLatitude), ("EW", "NS"), geotag.tolist(), strict=False):
        if np.isfinite(degrees):
            minutes, seconds = divmod(abs(degrees) * 3600, 60)
            gps[tag], gps[tag - 1] = (*divmod(minutes, 60), seconds), sides[degrees < 0]
    if np.isfinite(geotag[2]):
        gps[GPS.GPSAltitude], gps[GPS.GPSAltitudeRef] = abs(float(geotag[2])), bytes([int(geotag[2] < 0)])
    return exif


@dataclass(frozen=True)
class Shoot:
    """The truth about a set of photos."""

    cameras: Cameras
    camera: Array
    poses: Array

    @property
    def names(self) -> list[str]:
        return [f"{photo:04d}.jpg" for photo in range(len(self.poses))]

    def save(self, scene: Scene, folder: Path, geotags: Array | None = None) -> None:
        """With geotags (n, 3) of longitude, latitude and altitude, the photos carry them and a focal length."""
        folder.mkdir(parents=True, exist_ok=True)
        with progress.stage("rendering", len(self.poses)) as advance:
            for photo, (name, camera, pose) in enumerate(zip(self.names, self.camera, self.poses, strict=True)):
                exif = Image.Exif() if geotags is None else exif_of(self.cameras, camera, geotags[photo])
                Image.fromarray(scene.render(self.cameras, camera, pose)).save(folder / name, quality=92, exif=exif)
                advance()


def demo_shoot(rng: np.random.Generator, count: int = 12) -> Shoot:
    """One camera with barrel distortion, whose principal point is off centre."""
    cameras = Cameras(("radial",), np.array([[800, 600]]), np.array([[720.0, 0, 404, 297, -0.08, 0.02, 0, 0]]))
    return Shoot(cameras, np.zeros(count, int), orbit(rng, count))
