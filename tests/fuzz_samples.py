"""A small valid file of every kind that resect reads."""

import bz2
import json
import zipfile
from pathlib import Path

import cv2
import numpy as np
import scipy.io
import scipy.sparse
from helpers import cameras_of
from peers import write_database
from PIL import Image

from resect.geometry.map_frames import Origin
from resect.geometry.rotations import quaternion_from_rotation
from resect.io.flo import write_flo
from resect.io.paths import DrawnPath, write_geojson, write_svg
from resect.io.ply import write_ply
from resect.io.trajectories import write_trajectory
from resect.io.video import write_video
from resect.synthetic import walks
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, orbit
from resect.workflows.export import export

ORIGIN = Origin(47.3, 8.6, 400)


def _table(path, header, rows, separator=","):
    path.write_text(header + "".join(separator.join(map(str, row)) + "\n" for row in rows))


def _models(folder):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "0.2.0.zip") as archive:
        archive.extractall(folder)
    for name, form in (("text", "colmap-text"), ("bal.txt", "bal"), ("bundler", "bundler"), ("tum.txt", "tum")):
        export(folder / "out", folder / name, form)
    (folder / "bal.bz2").write_bytes(bz2.compress((folder / "bal.txt").read_bytes()))
    for name in ("video.mp4", "wind.mp3", "bell.mp3"):
        (folder / name).touch()
    for tag, pose, size in (("SE2", "0 0.1", 3), ("SE3:QUAT", "0 0 0 0 0 1", 6)):
        information = " ".join(map(str, np.eye(size)[np.triu_indices(size)]))
        vertices = [f"VERTEX_{tag} {k} {k} {pose}" for k in range(4)]
        edges = [f"EDGE_{tag} {a} {b} {b - a}.1 {pose} {information}" for a, b in ((0, 1), (1, 2), (2, 3), (0, 3))]
        (folder / f"{tag[:3]}.g2o").write_text("\n".join([*vertices, "FIX 1", *edges]))


def _tables(folder, rng):
    x, y = rng.uniform(0, 100, (2, 220)).round(2)  # more rows than are read cell by cell
    points = np.column_stack([x, y, (0.2 * x + rng.normal(0, 0.1, 220)).round(3)])
    _table(folder / "line.csv", "x,y,sigma\n", [(a, c, 0.1) for a, _, c in points])
    _table(folder / "matches.txt", "", np.column_stack([x, y, x + points[:, 2], y + 3]).round(3)[:30], " ")
    _table(folder / "heights.csv", "Survey\neast;north;height\n", points, ";")
    write_ply(points[:30], np.zeros((30, 3), np.uint8), folder / "binary.ply", ["crs EPSG:32632"])
    header = "ply\nformat ascii 1.0\nelement vertex 30\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    _table(folder / "text.ply", header + "end_header\n", points[:30], " ")
    matrix = np.where(rng.random((8, 6)) < 0.1, np.nan, np.outer(x[:8], y[:6]).round(1))
    _table(folder / "matrix.csv", "id,a,b,c,d,e,f\n", [(k, *row) for k, row in enumerate(matrix)])
    np.save(folder / "matrix.npy", matrix)
    scipy.io.savemat(folder / "matrix.mat", {"M": matrix, "W": scipy.sparse.csc_array(np.isfinite(matrix) * 1.0)})
    write_flo(rng.normal(size=(3, 4, 2)), folder / "flow.flo")


def _walks(folder, rng):
    walk = walks.random_walk(rng, turns=4)
    walk = walk.take(slice(None, None, len(walk) // 40))
    write_trajectory(walk, folder / "walk.txt")
    _table(folder / "kitti.txt", "", np.dstack([walk.world_from_cam, walk.centers]).reshape(-1, 12), " ")
    plan = walk.centers[:, :2]
    write_geojson(plan, ORIGIN, folder / "path.geojson")
    write_svg(DrawnPath(plan - plan.min(axis=0), size=(900, 900)), folder / "path.svg")
    fixes = [
        f'<trkpt lon="{lon:.6f}" lat="{lat:.6f}"><ele>{ele:.1f}</ele><time>2024-05-01T10:00:{k:02d}Z</time></trkpt>'
        for k, (lon, lat, ele) in enumerate(ORIGIN.to_geodetic(walk.centers))
    ]
    (folder / "path.gpx").write_text("\n".join(["<gpx><trk><trkseg>", *fixes, "</trkseg></trk></gpx>"]))


def _surveys(folder, rng):
    shoot = Shoot(cameras := cameras_of([700, 0, 400, 300]), np.zeros(4, int), orbit(rng, 4, 40))
    seen = Sightings.of(shoot, points := rng.uniform(-4, 4, (70, 3)), rng)
    write_database(folder / "matches.db", seen.collection, seen.matches())
    tags = [(name, *tag) for name, tag in zip(shoot.names, ORIGIN.to_geodetic(shoot.poses[:, :, 3]), strict=True)]
    _table(folder / "geotags.csv", "image,lon,lat,alt,accuracy\n", [(*tag, 0.5) for tag in tags])
    _table(folder / "geo.txt", "EPSG:4326\n", [(*tag, 0, 0, 0, 0.1, 0.2) for tag in tags], " ")
    places, marks = ORIGIN.utm_zone.from_geodetic(ORIGIN.to_geodetic(points[:4])).round(3), []
    for name, pose in zip(shoot.names[:3], shoot.poses, strict=False):
        pixels = cameras.project(np.zeros(4, int), (points[:4] - pose[:, 3]) @ pose[:, :3]).round(1)
        marks += [(*places[k], *pixels[k], name, f"p{k}") for k in range(4)]
    _table(folder / "gcp.txt", "WGS84 UTM 32N\n", marks, " ")
    rows = np.hstack([quaternion_from_rotation.evaluate(shoot.poses[:, :, :3]), shoot.poses[:, :, 3]])
    _table(folder / "poses.csv", "name,qw,qx,qy,qz,x,y,z\n", [(shoot.names[k], *rows[k]) for k in range(4)])
    _table(folder / "pairs.txt", "", [shoot.names[k : k + 2] for k in range(3)], " ")


def _cameras(folder):
    (folder / "cameras.txt").write_text("1 FULL_OPENCV 120 90 110 110 60 45 -0.05 0.01 0 0 0.001 0 0 0\n")
    for name in ("camera.yml", "camera.xml"):
        storage = cv2.FileStorage(str(folder / name), cv2.FILE_STORAGE_WRITE)
        matrix, terms = np.array([[110, 0, 60], [0, 110, 45], [0, 0, 1.0]]), np.array([[-0.05, 0.01, 0, 0, 0.001]])
        for key, value in {"image_width": 120, "image_height": 90, "camera_matrix": matrix, "d": terms}.items():
            storage.write(key, value)
        storage.release()
    lens = {"camera_model_name": "SIMPLE_RADIAL", "camera_params": [60, 60, 45, 0.01]}
    turned = {"cam_from_rig_rotation": [0.924, 0, 0.383, 0], "cam_from_rig_translation": [0.1, 0, 0]}
    rig = [{"image_prefix": "0000", "ref_sensor": True, **lens}, {"image_prefix": "0001", **turned, **lens}]
    (folder / "rig.json").write_text(json.dumps([{"cameras": rig}]))


def _pictures(folder):
    with Image.open(folder / "photos" / "0000.jpg") as photo:
        small, exif = photo.resize((24, 18)), photo.info["exif"]
        small.resize((200, 150)).save(folder / "relief.png")
    for ending in ("jpg", "png", "tif", "webp", "bmp", "ppm"):
        small.save(folder / f"photo.{ending}", exif=exif, xmp=b'<a d:GimbalPitchDegree="-80" d:GimbalRollDegree="0"/>')
    cv2.imwrite(str(folder / "float.tif"), np.asarray(small, np.float32))
    cv2.imwrite(str(folder / "deep.png"), np.asarray(small, np.uint16) * 16)
    for ending in ("mp4", "webm"):
        write_video([np.roll(small, k, axis=1) for k in range(4)], folder / f"clip.{ending}", 30)


def write_samples(folder):
    rng = np.random.default_rng(0)
    _models(folder)
    _tables(folder, rng)
    _walks(folder, rng)
    _surveys(folder, rng)
    _cameras(folder)
    _pictures(folder)
