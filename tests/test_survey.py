"""Rendered photos with EXIF geotags and control points, through to the files in a surveyor's coordinates."""

import csv
import json
import shutil
from dataclasses import replace

import control
import numpy as np
import pycolmap
import pyproj
import pytest
from helpers import cameras_of, errors_of
from PIL import Image
from scipy.spatial.transform import Rotation

import resect
from resect.geometry.cameras import Cameras
from resect.geometry.map_frames import Origin
from resect.geometry.rotations import rotation_from_vector
from resect.imaging.edges import straight_edges
from resect.io.photos import read_photo
from resect.sfm.upright import up_candidates
from resect.synthetic.matches import Sightings
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import Shoot, orbit, survey

CHECKS = [f"k{k}" for k in range(12)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    return folder, *control.make_survey(folder, 0, lines=4, per_line=7, width=640)


def test_control_points_set_the_datum_without_a_dome(site, tmp_path):
    folder, shoot, pixel = site
    model = resect.reconstruct(folder / "photos", tmp_path, gcp=folder / "gcp_list.txt", check=",".join(CHECKS))
    squares = np.mean(control.check_errors(model) ** 2, axis=0) / pixel**2
    assert len(control.check_errors(model)) == 12
    assert squares[:2].sum() < 2**2
    assert squares[2] < 3**2
    assert abs(control.dome_m(model)) < 2 * pixel
    offsets = [[own["east"], own["north"], own["height"]] for own in model.report["flight_offsets"]]
    np.testing.assert_allclose(offsets, [[9, -6, 10.4], [-12, 10, -25.6]], atol=1)

    longitude, latitude, height = control.ORIGIN.to_geodetic(shoot.poses[:, :, 3]).T
    with (tmp_path / "cameras.csv").open() as file:
        rows = list(csv.DictReader(file))
    expected = np.c_[*pyproj.Transformer.from_crs(4326, 32632).transform(latitude, longitude), height]
    misses = [[float(row[axis]) for axis in "xyz"] for row in rows] - expected
    assert np.all(np.abs(misses) < [0.3, 0.3, 1])  # over flat ground, height trades off against the focal length
    assert (rows[0]["crs"][:10], rows[0]["height_unit"]) == ("EPSG:32632", "metre")
    angles = Rotation.from_euler(
        "XYZ", [[float(row[name]) for name in ("omega", "phi", "kappa")] for row in rows], degrees=True
    )
    convergence = Rotation.from_euler("z", pyproj.Proj(32632).get_factors(8.6, 47.3).meridian_convergence, degrees=True)
    turns = convergence * Rotation.from_matrix(shoot.poses[:, :, :3] * [1, -1, -1]) * angles.inv()
    assert np.all(np.degrees(np.abs(turns.as_rotvec())) < [0.4, 0.4, 0.1])


@pytest.mark.parametrize("fault", ["another point's place", "height", "a mark"])
def test_one_mislabelled_control_point_is_rejected(site, tmp_path, fault):
    folder, _, pixel = site
    header, *rows = (line.split() for line in (folder / "gcp_list.txt").read_text().splitlines())
    own = [row for row in rows if row[6] == "c1"]
    for row in own[: 1 if fault == "a mark" else None]:
        if fault == "a mark":
            row[3] = str(float(row[3]) + 60)
        else:
            row[:3] = (
                [*row[:2], str(float(row[2]) + 2)] if fault == "height" else next(r[:3] for r in rows if r[6] == "k0")
            )
    (tmp_path / "gcp.txt").write_text("\n".join(map(" ".join, [header, *rows])))
    model = resect.reconstruct(folder / "photos", gcp=tmp_path / "gcp.txt", check=CHECKS)
    point = next(point for point in model.report["control_points"] if point["name"] == "c1")
    assert point["marks_used"] == len(own) - 1 if fault == "a mark" else point["role"] == "rejected"
    assert np.sqrt(np.mean(control.check_errors(model) ** 2)) < 3 * pixel


@pytest.mark.parametrize(
    ("fault", "message"), [("mirrored", "x and y are swapped"), ("two", "do not lie as the geotags")]
)
def test_control_points_that_cannot_be_right_stop_the_job(site, tmp_path, fault, message):
    header, *rows = (line.split() for line in (site[0] / "gcp_list.txt").read_text().splitlines())
    if fault == "mirrored":
        rows = [[row[1], row[0], *row[2:]] for row in rows if row[6][0] == "c"]
        rows = [[str(float(row[0]) - 4768800), str(float(row[1]) + 4768800), *row[2:]] for row in rows]
    else:
        opposite = next(row[:3] for row in rows if row[6] == "c2")
        rows = [row if row[6] == "c0" else opposite + row[3:] for row in rows if row[6] in ("c0", "c1")]
    (tmp_path / "gcp.txt").write_text("\n".join(map(" ".join, [header, *rows])))
    with pytest.raises(resect.ResectError, match=message):
        resect.reconstruct(site[0] / "photos", gcp=tmp_path / "gcp.txt", ignore_geotags=fault == "mirrored")


@pytest.mark.parametrize(("first", "last"), [(0, 6), (0, 12), (6, 12)])
def test_real_strips_keep_a_believable_focal_length(data, tmp_path, first, last):
    """The drone hardly turns, so the pairs say nothing of it."""
    for path in sorted((data / "scenes" / "brighton" / "images").iterdir())[first:last]:
        with Image.open(path) as image:
            image.resize((1000, 562)).save(tmp_path / path.name, exif=image.getexif(), quality=92)
    model = resect.reconstruct(tmp_path)
    assert len(model.names) == last - first
    assert np.median(model.centers[:, 2]) - np.median(model.points[:, 2]) == pytest.approx(40, abs=10)


def test_control_points_alone_and_a_system_in_feet(site, tmp_path):
    folder, shoot, _ = site
    feet = "+proj=utm +zone=32 +datum=WGS84 +units=ft"
    model = resect.reconstruct(folder / "photos", tmp_path, gcp=folder / "gcp_list.txt", ignore_geotags=True, crs=feet)
    assert model.report["placement"] == "from control points"
    header, data = (tmp_path / "points-crs.ply").read_bytes().split(b"end_header\n")
    assert b"height_unit foot" in header
    heights = np.frombuffer(data, [("xyz", "<f8", 3), ("rgb", "u1", 3)])["xyz"][:, 2]
    assert np.median(heights) == pytest.approx(420 / 0.3048, abs=0.3)
    assert errors_of(model, shoot).positions.max() < 0.2


def test_a_survey_below_sea_level_across_the_180th_meridian(tmp_path):
    rng, origin = np.random.default_rng(1), Origin(-16.8, 180.0, -90.0)
    shoot = Shoot(cameras_of([400, 0, 240, 180], size=(480, 360)), np.zeros(15, int), survey(rng, 3, 5, (15, 9), 40))
    tags = origin.to_geodetic(shoot.poses[:, :, 3] + rng.normal(0, 0.3, (15, 3)))
    written = tags.copy()
    written[4] = 0  # no fix
    shoot.save(Scene.random(rng, radius=20), tmp_path / "photos", written)
    shutil.move(tmp_path / "photos" / "0000.jpg", tmp_path / "photos" / "-=1+1.jpg")
    model = resect.reconstruct(tmp_path / "photos", tmp_path / "out")
    earth, found = pycolmap.GPSTransform(), model.report["origin"]
    placed = earth.enu_to_ecef(model.centers, found["latitude"], found["longitude"], found["altitude"])
    truth = origin.to_geodetic(shoot.poses[:, :, 3])
    assert np.linalg.norm(placed - earth.ellipsoid_to_ecef(truth[:, [1, 0, 2]]), axis=1).max() < 0.5
    assert len(model.report["geotags"]) == 14
    features = json.loads((tmp_path / "out" / "cameras.geojson").read_text())["features"]
    np.testing.assert_allclose(
        [feature["geometry"]["coordinates"][:2] for feature in features[:3]], truth[:3, :2], atol=1e-5
    )
    assert (tmp_path / "out" / "cameras.csv").read_text().splitlines()[1].startswith("'-=1+1.jpg,")


def test_vertical_edges_tell_which_way_is_up_in_photos_that_all_lean():
    rng = np.random.default_rng(2)
    poses, scene = orbit(rng, 6, step_deg=6), Scene.random(rng, blocks=20, radius=8, height=7)
    poses[:, :, :3] @= rotation_from_vector.evaluate(np.array([0, 0, 0.12]))
    plain, cameras = replace(scene, lattice=0 * scene.lattice), cameras_of([1400, 0, 800, 600], size=(1600, 1200))
    edges = np.stack([straight_edges(plain.render(cameras, 0, pose)[..., 0].copy()) for pose in poses])
    collection = Sightings.of(Shoot(cameras, np.zeros(6, int), poses), np.zeros((1, 3)), rng).collection
    collection = replace(collection, cameras=cameras, cues=replace(collection.cues, edges=edges))
    up = up_candidates(collection, poses[:, :, :3], np.ones(6, bool), 0)[0]
    np.testing.assert_allclose(up.direction, [0, 0, 1], atol=0.02)


def test_panoramas_are_recognised(tmp_path):
    rng = np.random.default_rng(3)
    poses = orbit(rng, 6, step_deg=8)
    poses[:, :, 3] *= [0.7, 0.7, 0.4]
    shoot = Shoot(Cameras.centered("equirectangular", np.array([[1200, 600]]), np.zeros(1)), np.zeros(6, int), poses)
    shoot.save(Scene.random(rng), tmp_path / "photos")
    model = resect.reconstruct(tmp_path / "photos", tmp_path / "out")
    theirs = pycolmap.Reconstruction(tmp_path / "out" / "sparse" / "0")
    theirs.update_point_3d_errors()
    assert theirs.cameras[1].model.name == "EQUIRECTANGULAR"
    assert theirs.compute_mean_reprojection_error() < 0.5
    assert errors_of(model, shoot).positions.max() < 0.02


def test_real_geotags_that_scatter_wider_than_the_scene(data):
    report = resect.reconstruct(data / "scenes" / "flat-360" / "images").report
    assert (report["registered"], report["origin"], report["scale"]) == (11, None, "unknown")


def test_xmp_accuracy_and_gimbal(tmp_path):
    xmp = b'<x drone-dji:RtkStdLon="0.02" drone-dji:RtkStdLat="0.02" drone-dji:GimbalRollDegree="+0.0">'
    xmp += b"<drone-dji:RtkStdHgt>0.05</drone-dji:RtkStdHgt><d:GimbalPitchDegree>-90</d:GimbalPitchDegree></x>"
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=xmp)
    metadata = read_photo(tmp_path / "a.jpg")[1]
    assert metadata.accuracy == pytest.approx((0.02, 0.05))
    assert metadata.up_measured
    assert metadata.up == pytest.approx((0, 0, -1))
