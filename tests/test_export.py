import json
from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from resect.geometry.cameras import Cameras
from resect.io.colmap_model import write_colmap_model
from resect.io.saved_model import SavedModel
from resect.runtime.errors import InputError
from resect.sfm.data import Collection, Features, Reconstruction, Tracks
from resect.workflows.compare import compare
from resect.workflows.export import export

LENSES = {
    "pinhole": [500, 0, 320, 240, 0, 0, 0, 0],
    "opencv": [500, 0.03, 335, 228, -0.15, 0.03, 0.004, -0.003],
    "fisheye": [330, 0.01, 312, 246, 0.03, -0.01, 0, 0],
    "equirectangular": [640 / 2 / np.pi, 0.5, 320, 240, 0, 0, 0, 0],
}


def dotted(folder, kind, names=("a.png", "b c/é.png", "d.tif")):
    """A model whose photos show a bright spot at each point."""
    rng, count = np.random.default_rng(0), len(names)
    points = np.array([[x, y, 4 + 0.2 * x] for x in (-1.4, 0.1, 1.4) for y in (-0.9, 0.9)])
    turns = Rotation.from_rotvec(rng.normal(0, 0.03, (count, 3))).as_matrix()
    if kind == "equirectangular":
        turns = Rotation.from_rotvec([[0, 0, 0], [0, 1.57, 0], [1.57, 0, 0]]).as_matrix()
    centers = rng.normal(0, 0.1, (count, 3))
    cameras = Cameras((kind,), np.array([[640, 480]]), np.array([LENSES[kind]], float))
    pixels = [cameras.project(np.zeros(6, int), (points - c) @ r) for r, c in zip(turns, centers, strict=True)]
    grid = np.stack(np.meshgrid(np.arange(640), np.arange(480)), -1) + 0.5
    for name, own in zip(names, pixels, strict=True):
        spots = sum(np.exp(-np.sum((grid - pixel) ** 2, -1) / 6) for pixel in own)
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((250 * spots).round().astype(np.uint8)).save(folder / "images" / name)
    features = Features.joined([np.c_[own, np.ones(6)] for own in pixels], [np.full((6, 3), 99, np.uint8)] * count)
    tracks = Tracks(np.arange(7) * count, np.arange(6 * count, dtype=np.int32).reshape(count, 6).T.ravel())
    collection = Collection.of(names, np.zeros(count, int), cameras, ["exif"], features)
    model = Reconstruction(collection, np.concatenate([turns, centers[..., None]], 2), points, tracks)
    write_colmap_model(model, folder / "sparse" / "0")
    return model


def assert_spot_at(path, pixel):
    x, y = pixel.astype(int)
    patch = np.asarray(Image.open(path).convert("L"), float)[y - 7 : y + 8, x - 7 : x + 8]
    offsets = np.array([patch.sum(0), patch.sum(1)]) @ np.arange(-7, 8) / patch.sum()
    assert np.abs(np.array([x, y]) + 0.5 + offsets - pixel).max() < 0.15


@pytest.mark.parametrize("kind", LENSES)
def test_splat_has_centred_pinholes_whose_pixels_show_the_points(kind, tmp_path):
    model = dotted(tmp_path, kind)
    export(tmp_path, tmp_path / "splat", "splat")
    theirs = pycolmap.Reconstruction(tmp_path / "splat/sparse/0")
    assert theirs.compute_num_observations() == 18
    for camera in theirs.cameras.values():
        assert camera.model.name == "PINHOLE"
        assert tuple(camera.params[2:]) == (camera.width / 2, camera.height / 2)
    for number, point in theirs.points3D.items():
        assert np.array_equal(point.xyz, model.points[number - 1])
        for seen in point.track.elements:
            image = theirs.images[seen.image_id]
            pixel = image.project_point(point.xyz)
            assert np.allclose(pixel, image.points2D[seen.point2D_idx].xy, atol=1e-4)
            assert_spot_at(tmp_path / "splat/images" / image.name, pixel)


@pytest.mark.parametrize("kind", ["opencv", "fisheye"])
def test_nerfstudio_reprojects_through_opencv(kind, tmp_path):
    dotted(tmp_path, kind)
    export(tmp_path, out := tmp_path / "nerf", "nerfstudio")
    file = json.loads((out / "transforms.json").read_text())
    points = np.array(trimesh.load(out / file["ply_file_path"]).vertices)
    matrix = np.array([[file["fl_x"], 0, file["cx"]], [0, file["fl_y"], file["cy"]], [0, 0, 1]])
    lens, *keys = {"OPENCV": (cv2, "p1", "p2"), "OPENCV_FISHEYE": (cv2.fisheye, "k3", "k4")}[file["camera_model"]]
    terms = np.array([file[key] for key in ("k1", "k2", *keys)])
    assert len(file["frames"]) == 3
    for frame in file["frames"]:
        rays = (np.c_[points, np.ones(6)] @ np.linalg.inv(frame["transform_matrix"]).T)[:, :3] * [1, -1, -1]
        for pixel in lens.projectPoints(rays[None], np.zeros(3), np.zeros(3), matrix, terms)[0].reshape(-1, 2):
            assert_spot_at(out / frame["file_path"], pixel)


@pytest.mark.parametrize("kind", LENSES)
def test_bal_reprojects_by_its_published_formula(kind, tmp_path):
    dotted(tmp_path, kind)
    export(tmp_path, tmp_path / "problem.txt", "bal")
    numbers = np.array((tmp_path / "problem.txt").read_text().split(), float)
    assert list(numbers[1:3]) == [6, 18]
    seen, cameras, points = numbers[3:75].reshape(-1, 4), numbers[75:-18].reshape(-1, 9), numbers[-18:].reshape(-1, 3)
    own = cameras[seen[:, 0].astype(int)]
    rays = Rotation.from_rotvec(own[:, :3]).apply(points[seen[:, 1].astype(int)]) + own[:, 3:6]
    r2 = np.sum((flat := -rays[:, :2] / rays[:, 2:]) ** 2, 1)
    assert np.all(rays[:, 2] < 0)
    assert np.allclose((own[:, 6] * (1 + own[:, 7] * r2 + own[:, 8] * r2**2))[:, None] * flat, seen[:, 2:], atol=1e-4)


def test_bundler_reprojects_onto_its_listed_images(tmp_path):
    model = dotted(tmp_path, "opencv")
    export(tmp_path, out := tmp_path / "bundler", "bundler")
    cameras = np.loadtxt(out / "bundle.out", skiprows=2, max_rows=15).reshape(3, 5, 3)
    for camera, name in zip(cameras, (out / "list.txt").read_text("utf-8").split(), strict=True):
        rays = model.points @ camera[1:4].T + camera[4]
        for pixel in -camera[0, 0] * rays[:, :2] / rays[:, 2:] * [1, -1] + [320, 240]:
            assert_spot_at(out / name, pixel)


def test_text_keeps_names_with_spaces_usable_and_tum_keeps_poses(tmp_path):
    model = dotted(tmp_path, "opencv")
    export(tmp_path, out := tmp_path / "text", "colmap-text")
    images = pycolmap.Reconstruction(out).images.values()
    assert len(images) == 3
    for image in images:
        assert_spot_at(out / "images" / image.name, image.project_point(model.points[0]))
    export(tmp_path, tmp_path / "poses.txt", "tum")
    rows = np.loadtxt(tmp_path / "poses.txt")
    assert np.allclose(rows[:, 1:4], model.centers)
    assert np.allclose(Rotation.from_quat(rows[:, 4:]).as_matrix(), model.poses[:, :, :3])


def test_ply_keeps_map_coordinates_and_nothing_is_overwritten(tmp_path):
    model = dotted(tmp_path, "pinhole")
    write_colmap_model(replace(model, points=model.points + 5e6), tmp_path / "far")
    export(tmp_path / "far", tmp_path / "far.ply", "ply")
    assert np.array_equal(trimesh.load(tmp_path / "far.ply").vertices, model.points + 5e6)
    for dest, format in (("far.ply", "ply"), ("images", "splat")):
        with pytest.raises(InputError, match="exists"):
            export(tmp_path, tmp_path / dest, format)


@pytest.mark.parametrize("format", ["splat", "nerfstudio", "bundler", "colmap-text"])
@pytest.mark.parametrize("name", ["../private one.png", "..\\private one.png", "{}/private one.png"])
def test_a_name_cannot_lead_out_of_the_folders(format, name, tmp_path):
    dotted(tmp_path, "pinhole", ["a.png", name.format(tmp_path)])
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="not inside"):
        export(tmp_path, tmp_path / "export", format)
    assert set(tmp_path.rglob("*")) == before


def test_a_resized_photo_is_refused(tmp_path):
    dotted(tmp_path, "opencv")
    Image.new("L", (320, 240)).save(tmp_path / "images/a.png")
    with pytest.raises(InputError, match="640 × 480"):
        export(tmp_path, tmp_path / "splat", "splat")


@pytest.mark.parametrize("lens", [name for name in pycolmap.CameraModelId.__members__ if name != "INVALID"])
@pytest.mark.parametrize("write", ["write_binary", "write_text"])
def test_every_lens_that_pycolmap_writes_is_opened_with_rigs(lens, write, tmp_path):
    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=3, num_points3D=20)
    theirs = pycolmap.synthesize_dataset(options)
    for number, camera in theirs.cameras.items():
        other = pycolmap.Camera.create_from_model_name(number, lens, 900.0, camera.width, camera.height)
        camera.model, camera.params = other.model, other.params
    getattr(theirs, write)(tmp_path)
    ours = SavedModel.open(tmp_path).model
    assert np.allclose(ours.centers, [theirs.images[k].projection_center() for k in ours.collection.ids])
    assert len(ours.points) == 20


def test_compare_recovers_a_known_similarity_and_known_errors(tmp_path):
    model = dotted(tmp_path, "pinhole", ["001.png", "002.png", "x/003.png", "004.png"])
    turn = Rotation.from_rotvec([0.3, -1, 2])
    rotations = turn * Rotation.from_matrix(model.poses[:, :, :3])
    centers = 7 * turn.apply(model.centers) + [5e5, 4e6, 3]
    rows = np.c_[1:5, rotations.inv().as_quat(scalar_first=True), centers][::-1]
    np.savetxt(tmp_path / "truth.csv", rows, "%.17g", ",", header="name,qw,qx,qy,qz,x,y,z", comments="")
    found = compare(tmp_path, tmp_path / "truth.csv", plot=tmp_path / "plot.png")
    assert (found["matched"], found["scale"]) == (4, pytest.approx(7))
    assert max(found["position"]["max"], found["rotation_deg"]["max"]) < 1e-6
    assert Image.open(tmp_path / "plot.png").width > 1000
    spread = np.sqrt(np.var(model.centers, axis=0).sum())
    assert compare(tmp_path, tmp_path / "truth.csv", keep_scale=True)["position"]["rms"] == pytest.approx(6 * spread)


def test_compare_pairs_trajectories_by_time_or_in_order(tmp_path):
    times = np.arange(200) / 100
    centers, rotations = np.c_[np.cos(times), np.sin(times), times], Rotation.from_rotvec(np.outer(times, [0, 0, 1]))
    rows = np.c_[times, centers, rotations.as_quat()]
    np.savetxt(tmp_path / "truth.txt", rows)
    np.savetxt(tmp_path / "few.txt", rows[5::10] + 0.002 * np.eye(8)[0])
    np.savetxt(tmp_path / "kitti.txt", np.dstack([rotations.as_matrix(), centers]).reshape(-1, 12))
    for name, expected in (("few.txt", (20, "time")), ("kitti.txt", (200, "order"))):
        found = compare(tmp_path / name, tmp_path / "truth.txt")
        assert (found["matched"], found["matched_by"]) == expected
        assert found["position"]["max"] < 1e-9
    with pytest.raises(InputError, match="cannot be paired"):
        compare(tmp_path / "few.txt", tmp_path / "kitti.txt")
