import json
import shutil

import numpy as np
import pycolmap
import pytest
from helpers import cameras_of, errors_of
from PIL import Image

import resect
from resect.geometry.alignment import pose_errors
from resect.sfm import verification
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import Shoot, looking_at, orbit


def test_cameras_and_calibration_are_recovered(model, shoot):
    errors = errors_of(model, shoot)
    assert len(model.names) == 8
    assert errors.positions.max() < 0.005
    assert errors.rotations_deg.max() < 0.03
    np.testing.assert_allclose(model.collection.cameras.intrinsics[0, :4], shoot.cameras.intrinsics[0, :4], atol=1.5)


def test_pycolmap_reads_the_same_model(model, out):
    theirs = pycolmap.Reconstruction(out / "sparse" / "0")
    stored = theirs.compute_mean_reprojection_error()
    theirs.update_point_3d_errors()
    assert (
        stored
        == pytest.approx(theirs.compute_mean_reprojection_error())
        == pytest.approx(model.report["reprojection_px"], abs=1e-4)
    )
    assert theirs.compute_num_observations() == model.report["observations"]
    for name, center in zip(model.names, model.centers, strict=True):
        np.testing.assert_allclose(theirs.find_image_with_name(name).projection_center(), center, atol=1e-12)
    for point_id, point in list(theirs.points3D.items())[::100]:
        assert all(
            theirs.images[e.image_id].points2D[e.point2D_idx].point3D_id == point_id for e in point.track.elements
        )


def test_the_ply_has_the_points_in_the_photos_colours(model, out, photos):
    cloud = pycolmap.Reconstruction()
    cloud.import_PLY(out / "points.ply")
    points = [cloud.points3D[key] for key in sorted(cloud.points3D)]
    np.testing.assert_allclose([point.xyz for point in points], model.points, rtol=1e-6)
    theirs = pycolmap.Reconstruction(out / "sparse" / "0")
    theirs.extract_colors_for_all_images(photos)
    expected = np.array([theirs.points3D[key].color for key in sorted(theirs.points3D)], float)
    assert np.median(np.abs(expected - [point.color for point in points])) < 4


def test_the_report_on_disk_is_the_one_returned(model, out, photos):
    assert json.loads((out / "report.json").read_text()) == model.report
    assert model.report["models"][0]["cameras"][0]["focal_source"] in ("pairs", "guess")
    assert {"features", "matching", "adjustment", "total"} <= model.report["seconds"].keys()
    assert "Every photo is placed" in (out / "report.html").read_text()
    assert (out / model.report["photo_folder"]).samefile(photos)


@pytest.mark.parametrize("camera_model", [None, "fisheye"])
def test_a_fisheye_is_recognised_or_given(scene, tmp_path, camera_model):
    poses = orbit(np.random.default_rng(3), 8)
    poses[:, :, 3] *= 0.7
    shoot = Shoot(cameras_of([290, 0, 402, 298, 0.02], model="fisheye"), np.zeros(8, int), poses)
    shoot.save(scene, tmp_path)
    model = resect.reconstruct(tmp_path, camera_model=camera_model)
    assert model.collection.cameras.models == ("fisheye",)
    assert len(model.names) == 8
    assert errors_of(model, shoot).positions.max() < 0.01


def test_two_scenes_give_two_models_and_strays_a_reason(photos, shoot, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "photos")
    Shoot(shoot.cameras, shoot.camera[:4], shoot.poses[:4]).save(
        Scene.random(np.random.default_rng(7)), folder / "other"
    )
    Shoot(shoot.cameras, shoot.camera[:1], shoot.poses[:1]).save(
        Scene.random(np.random.default_rng(8)), folder / "stray"
    )
    (folder / "cut.JPG").write_bytes((photos / "0000.jpg").read_bytes()[:20_000])
    Image.new("RGB", (800, 600)).save(folder / "dark.png")
    model = resect.reconstruct(folder, tmp_path / "out")
    assert [pycolmap.Reconstruction(tmp_path / "out" / "sparse" / k).num_images() for k in "01"] == [8, 4]
    assert all(name.startswith("other/") for name in model.others[0].names)
    reasons = {photo["name"]: photo["reason"] for photo in model.report["left_out"]}
    assert reasons.keys() == {"cut.JPG", "dark.png", "stray/0000.jpg"}
    assert "truncated" in reasons["cut.JPG"]
    assert "no detail" in reasons["dark.png"]
    assert "overlaps no other" in reasons["stray/0000.jpg"]


def test_two_photos_are_enough(photos, shoot, tmp_path):
    for name in shoot.names[:2]:
        shutil.copy(photos / name, tmp_path)
    model = resect.reconstruct(tmp_path)
    assert errors_of(model, shoot).rotations_deg.max() < 1
    assert len(model.points) > 1000


@pytest.mark.parametrize(("focal", "count"), [(450, 6), (1400, 6), (700, 2)])
def test_turning_on_the_spot_gives_no_model(scene, tmp_path, focal, count):
    angles = np.arange(count) * 200 / focal
    poses = looking_at(np.array([12.0, 0, 6]), np.c_[12 - 12 * np.cos(angles), 12 * np.sin(angles), 0 * angles])
    Shoot(cameras_of([focal, 0, 403, 298, -0.05]), np.zeros(count, int), poses).save(scene, tmp_path / "photos")
    with pytest.raises(resect.ResectError, match="turned on the spot"):
        resect.reconstruct(tmp_path / "photos", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_matching_grows_linearly_and_finds_the_way_in_shuffled_photos(scene, tmp_path, monkeypatch):
    rng, tried, original = np.random.default_rng(4), [], verification.match_photos
    monkeypatch.setattr(verification, "match_photos", lambda *photos: (tried.append(1), original(*photos))[1])
    poses = rng.permutation(orbit(rng, 72, step_deg=5))
    shoot = Shoot(cameras_of([300, 0, 160, 120], size=(320, 240)), np.zeros(72, int), poses)
    shoot.save(scene, tmp_path)
    model = resect.reconstruct(tmp_path)
    assert len(model.names) == 72
    assert len(tried) < 17 * 72
    assert errors_of(model, shoot).positions.max() < 0.03


def test_real_photos_against_surveyed_cameras(data):
    model = resect.reconstruct(data / "scenes" / "herzjesu-8" / "images")
    truth = np.loadtxt(data / "scenes" / "herzjesu-8" / "truth.csv", delimiter=",", skiprows=1, usecols=(5, 6, 7))
    poses = model.poses.copy()
    poses[:, :, 3] = truth
    assert np.median(pose_errors(model.poses, poses).positions) < 0.0043
