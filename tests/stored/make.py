"""Stores one of each file with the resect that is installed: python tests/stored/make.py FOLDER writes VERSION.zip."""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import resect
from resect.geometry.cameras import Cameras
from resect.geometry.map_frames import Origin
from resect.geometry.trajectory import Trajectory
from resect.io.camera_file import write_camera
from resect.io.sculpture import write_sculpture
from resect.io.tours import write_tour
from resect.route.tours import Sound, Tour
from resect.splines.constraints import Constraint, Sculpture
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import Shoot, orbit


def store(folder):
    """Returns what the files were made from."""
    rng = np.random.default_rng(1)
    cameras = Cameras(("radial",), np.array([[120, 90]]), np.array([[110.0, 0, 60, 45, -0.05, 0.01, 0, 0]]))
    scene, shoot = Scene.random(rng), Shoot(cameras, np.zeros(4, int), orbit(rng, 4))
    shoot.save(scene, folder / "photos", Origin(47.3, 8.6, 400).to_geodetic(5 * shoot.poses[:, :, 3]))
    model = resect.reconstruct(folder / "photos", folder / "out")
    write_camera(folder / "camera.json", cameras, np.full(8, 0.01), 0.2)
    constraints = (
        Constraint("height", [[20, 20]], height=12.5),
        Constraint("normal", [[100, 30]], normal=[0.1, 0.2, 1]),
        *(Constraint(kind, [[30 + k, 60], [90, 70 + 9 * k]]) for k, kind in enumerate(["tear", "crease", "curve"])),
        *(Constraint(kind, [[120, 80], [180, 80], [150, 130]]) for kind in ("plane", "detail")),
    )
    write_sculpture(Sculpture((200, 150), constraints, 64), folder / "sculpture.json")
    walk = Trajectory(np.arange(4.0), shoot.poses[:, :, :3], shoot.poses[:, :, 3] * [1, 1, 0])
    sounds = [Sound("wind.mp3", None, 0.0, 0.5), Sound("bell.mp3", (3.0, 4.0), 2.5)]
    write_tour(Tour("video.mp4", True, walk, [[0.5, 2.5]], sounds, None), folder / "tour.xml")
    return {"walk": shoot.poses.tolist(), "poses": model.poses.tolist(), "points": model.points.tolist()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "truth.json").write_text(json.dumps(store(Path(scratch))))
        with zipfile.ZipFile(Path(sys.argv[1], f"{resect.__version__}.zip"), "w", zipfile.ZIP_LZMA) as archive:
            for path in sorted(filter(Path.is_file, Path(scratch).rglob("*"))):
                archive.writestr(path.relative_to(scratch).as_posix(), path.read_bytes())
