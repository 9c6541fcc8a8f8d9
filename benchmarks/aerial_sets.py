"""Large rendered inputs with a known truth. Usage: aerial_sets.py [FOLDER]

Renders every set that scale.py, cluster.py and limits.py use into FOLDER, RESECT_WORK or benchmarks/work. What is there
already is kept, so an interrupted run goes on.
"""

import math
import sys
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
import pyproj
from common import WORK
from PIL import Image

from resect.geometry.cameras import Cameras
from resect.io.atomic import replacing
from resect.synthetic.films import handheld
from resect.synthetic.shoots import Shoot, exif_of, looking_at, survey
from resect.synthetic.terrain import Terrain

SMALL, LARGE, UHD = (640, 480), (5472, 3648), (3840, 2160)
_HEIGHT, _RELIEF, _FOCAL = 60.0, 6.0, 0.75  # metres, metres, and widths
_SIDE_OVERLAP, _FORWARD_OVERLAP = 0.65, 0.75
_RATE, _SPEED = 30, 5.0
_PALETTE = np.rint(255 * np.linspace(0, 1, 256)[:, None, None] ** [1.0, 0.9, 1.3]).astype(np.uint8)


def _camera(size):
    intrinsics = [_FOCAL * size[0], 0, 0.503 * size[0], 0.496 * size[1], -0.04, 0.01, 0, 0]
    return Cameras(("radial",), np.array([size]), np.array([intrinsics]))


def terrain_under(camera, poses):
    extent = 2 * np.abs(poses[:, :2, 3]).max(axis=0) + 2 * _HEIGHT
    return Terrain.random(np.random.default_rng(0), tuple(extent), _HEIGHT / camera.focals[0], _RELIEF)


def survey_photos(work, count, size, geotagged):
    """A drone's photos, and their truth. Without geotags they are shuffled, so that only their looks can pair them."""
    rng, camera, folder = np.random.default_rng(count), _camera(size), work / f"survey-{count}-{size[0]}"
    spacing = _HEIGHT / camera.focals[0] * np.array(size) * (1 - _SIDE_OVERLAP, 1 - _FORWARD_OVERLAP)
    lines = math.ceil(math.sqrt(count * spacing[1] / spacing[0]))
    poses = survey(rng, lines, -(-count // lines), tuple(spacing), _HEIGHT)[:count]
    shoot = Shoot(camera, np.zeros(count, int), poses if geotagged else rng.permutation(poses))
    east, north, up = (shoot.poses[:, :, 3] + rng.normal(0, 1.5, (count, 3))).T
    tags = np.c_[*pyproj.Proj(proj="aeqd", lat_0=47, lon_0=8)(east, north, inverse=True), 400 + up]
    terrain = cache(lambda: terrain_under(camera, poses))
    noise = cache(lambda: np.rint(2 * rng.standard_normal((size[1] + count, size[0]), np.float32)).astype(np.int8))
    folder.mkdir(parents=True, exist_ok=True)
    for photo, name in enumerate(shoot.names):
        if not (folder / name).exists():
            gray = cv2.add(terrain().render(camera, shoot.poses[photo]), noise()[photo:][: size[1]], dtype=cv2.CV_8U)
            exif = exif_of(camera, 0, tags[photo] if geotagged else np.full(3, np.nan))
            picture = Image.fromarray(gray)
            picture.putpalette(_PALETTE.tobytes())
            with replacing(folder / name) as new:
                picture.convert("RGB").save(new, "JPEG", quality=90, exif=exif)
    return folder, shoot


def flight_video(work, seconds, size):
    """H.264 at 30 frames a second from a drone that winds its way north, and the pose of each frame."""

    def flight(times):
        north = _SPEED * (times - seconds / 2)
        centers = np.c_[25 * np.sin(north / 50), north, _HEIGHT + 3 * np.sin(north / 23)]
        return looking_at(centers, centers + np.c_[0.1 * np.cos(north / 50), np.tile([0.25, -1], (len(times), 1))])

    camera, path = _camera(size), work / f"flight-{seconds}-{size[0]}.mp4"
    poses = handheld(flight, np.random.default_rng(0), 0.1)(np.arange(seconds * _RATE) / _RATE)
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        terrain, planes = terrain_under(camera, poses), np.full((size[1] * 3 // 2, size[0]), 120, np.uint8)
        with replacing(path) as new, av.open(str(new), "w", "mp4") as container:
            stream = container.add_stream("libx264", _RATE, {"preset": "ultrafast", "crf": "25"})
            stream.width, stream.height = size
            for pose in poses:
                planes[: size[1]] = terrain.render(camera, pose)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            container.mux(stream.encode())
    return path, poses


if __name__ == "__main__":
    work = Path(sys.argv[1]) if sys.argv[1:] else WORK
    for count in (100, 1000):
        survey_photos(work, count, SMALL, geotagged=False)
    for count in (12, 600):
        survey_photos(work, count, LARGE, geotagged=True)
    flight_video(work, 120, UHD)
