import json
import sys

import numpy as np
import pytest
import rasterio
from PIL import Image
from pyproj import Transformer

from resect.cli import main
from resect.geometry.cameras import Cameras
from resect.io.ply import read_ply, write_ply
from resect.runtime.errors import InputError
from resect.surface.orthophoto import BLOCK, View, drape


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["resect", *map(str, words), "--json"])
        try:
            main()
        except SystemExit as exit_:
            assert exit_.code
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def plane(tmp_path):
    """z = x + 2y, sampled west of x = 5 only."""
    places = np.random.default_rng(0).uniform([-10, 20], [5, 30], (600, 2))
    points = np.column_stack([places, places @ [1, 2]])
    np.savetxt(
        tmp_path / "points.csv", points[:, ::-1], delimiter=",", header="Elevation,Northing,Easting", comments=""
    )
    return points


BOUNDS = ("--bounds", -10, 10, 20, 30, "--spacing", 0.5)


def test_a_table_becomes_each_kind_of_file(run, plane, tmp_path):
    x, y = np.meshgrid(np.linspace(-10, 10, 41), np.linspace(20, 30, 21))
    assert run("surface", "points.csv", "z.npy", *BOUNDS)["no_data"] == 0
    np.testing.assert_allclose(np.load("z.npy"), x + 2 * y, atol=1e-3)

    run("surface", "points.csv", "z.tif", *BOUNDS, "--crs", "EPSG:32616")
    with rasterio.open("z.tif") as file:
        assert file.crs.to_epsg() == 32616
        inside, beyond = (own[0] for own in file.sample([(-3.1, 28.2), (9, 25)], masked=True))
    assert inside == pytest.approx(-3 + 2 * 28, abs=1e-3) and beyond is np.ma.masked

    run("surface", "points.csv", "z.ply", *BOUNDS, "--max-distance", 1)
    vertices = read_ply(tmp_path / "z.ply")[0]
    assert vertices[:, 0].max() == 6
    np.testing.assert_allclose(vertices @ [1, 2, -1], 0, atol=1e-3)

    run("surface", "points.csv", "z.png", *BOUNDS, "--max-distance", 1)
    picture = np.asarray(Image.open("z.png"))
    assert picture.shape == (21, 41, 4) and not picture[:, -1, 3].any()
    assert picture[0, 28, 0] > picture[-1, 2, 0]  # north is up, and high ground is pale


def test_ply_files_of_every_form_are_read(run, plane, tmp_path):
    path = tmp_path / "cloud.ply"
    head = "ply\r\nformat {} 1.0\r\nelement camera 1\r\nproperty int id\r\nelement vertex 600\r\n"
    head += "property double z\r\nproperty float64 y\r\nproperty double x\r\n"
    head += "element face 0\r\nproperty list uchar int vertex_indices\r\nend_header\r\n"
    text = "7\r\n" + "".join(f"{z!r} {y!r} {x!r} \r\n" for x, y, z in plane.tolist())
    for content in (
        (head.format("ascii") + text).encode(),
        head.format("binary_big_endian").encode() + bytes(4) + plane[:, ::-1].astype(">f8").tobytes(),
    ):
        path.write_bytes(content)
        np.testing.assert_array_equal(read_ply(path)[0], plane)
        path.write_bytes(content[:-100])
        with pytest.raises(InputError, match="cut short"):
            read_ply(path)
    write_ply(plane, np.zeros((600, 3), np.uint8), path, ["crs EPSG:32616 (WGS 84 / UTM zone 16N)"])
    assert run("surface", path, "z.npy")["crs"].startswith("EPSG:32616")


def test_bad_requests_name_their_cause(run, plane, monkeypatch, tmp_path):
    for words, reason in (
        (("z.npy", "--spacing", 1e-6), "GB"),
        (("z.npy", "--bounds", 100, 110, 0, 10), "no point"),
        (("z.npy", "--bounds", 0, "inf", 0, 10), "bounds must be"),
        (("z.xyz",), "must end in"),
        (("points.csv",), "is the input"),
        (("z.tif", "--ortho", "o.tif"), "needs a reconstruction"),
    ):
        assert reason in run("surface", "points.csv", *words)["error"]
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert "pip install rasterio" in run("surface", "points.csv", "z.tif")["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["points.csv"]


@pytest.mark.parametrize(
    ("level", "mark", "dropped"),
    [(0, -9999, 60), (0, -3.4028235e38, 60), (0, -999, 60), (-10_040, -9999, 0), (-10_020, -9999, 0)],
)
def test_marks_for_no_data_are_not_heights(run, plane, level, mark, dropped):
    plane[:, 2] += level
    plane[::10, 2] = mark
    np.savetxt("raster.xyz", plane)
    report = run("surface", "raster.xyz", "z.npy", *BOUNDS)
    assert report["unmeasured"] == dropped and (report["rms_error"] < 1e-3) == bool(dropped)


def test_a_row_of_zeros_does_not_set_the_default_grid(run, plane):
    np.savetxt("utm.xyz", np.vstack([plane + np.array([5e5, 4e6, 0]), np.zeros(3)]))
    assert "the point at 0, 0 lies far" in run("surface", "utm.xyz", "z.npy")["error"]
    assert run("surface", "utm.xyz", "z.npy", "--bounds", 499_990, 500_005, 4_000_020, 4_000_030)["outside"] == 1


def test_metres_are_not_taken_for_degrees(run, plane):
    np.savetxt("utm.xyz", plane + np.array([5e5, 4e6, 0]))
    assert "not longitude and latitude" in run("surface", "utm.xyz", "z.tif", "--crs", "EPSG:4326")["error"]


def test_a_model_whose_z_is_not_up_is_refused(run, plane, tmp_path):
    def grid(pose):
        (tmp_path / "cameras.txt").write_text("1 SIMPLE_PINHOLE 100 100 50 50 50\n")
        (tmp_path / "images.txt").write_text(f"1 {pose} 1 a.jpg\n" + " ".join(f"5 5 {k}" for k in range(600)) + "\n")
        rows = (f"{k} {x} {y} {z} 0 0 0 0 1 {k}\n" for k, (x, y, z) in enumerate(plane))
        (tmp_path / "points3D.txt").write_text("".join(rows))
        return run("surface", ".", "z.npy", *BOUNDS)

    assert "z is not up" in grid("1 0 0 0 0 0 0")["error"]
    assert grid("0 1 0 0 0 0 200")["points"] == 600


def test_a_black_and_white_mask_may_have_a_transparent_margin(run):
    mask = np.zeros((30, 40, 4), np.uint8)
    mask[1:, :, 3], mask[10:20, 10:30] = 255, 255
    Image.fromarray(mask).save("mask.png")
    Image.new("RGB", (40, 30)).save("picture.png")
    words = "blend", "picture.png", "picture.png", "out.png", "--mask", "mask.png"
    assert run(*words)["masked_pixels"] == 200
    assert run(*words, "--at", -20, 15)["masked_pixels"] == 50


def test_draping_recovers_the_pattern_on_sloping_ground():
    def pattern(x, y):
        return np.stack([128 + 100 * np.sin(3 * x), 128 + 100 * np.cos(2 * y), 10 * x + 100], axis=-1)

    camera = Cameras.centered("radial", np.array([[320, 240]]), np.array([300.0]))
    camera.intrinsics[0, 4] = -0.1
    pixels = np.stack(np.meshgrid(np.arange(320), np.arange(240)), axis=-1).reshape(-1, 2) + 0.5

    def view(x):
        pose = np.array([[1.0, 0, 0, x], [0, -1, 0, 2], [0, 0, -1, 8]])
        rays = camera.bearings(np.zeros(len(pixels), np.int32), pixels) @ pose[:, :3].T
        hits = pose[:, 3] + rays * ((0.2 * x - 8) / (rays[:, 2] - 0.2 * rays[:, 0]))[:, None]
        return View(camera, pose, lambda: np.rint(pattern(*hits.T[:2])).astype(np.uint8).reshape(240, 320, 3))

    x, y = np.meshgrid(np.arange(80) + 0.5, np.arange(20) + 0.5)
    picture = drape(0.2 * np.dstack([x, y, 0.2 * x]), [view(2), view(6), view(500)])
    x, y = np.meshgrid(np.arange(80 * BLOCK) + 0.5, np.arange(20 * BLOCK) + 0.5)
    inner = np.s_[BLOCK:-BLOCK, BLOCK : 42 * BLOCK]
    assert np.abs(picture[..., :3] - pattern(0.2 * x / BLOCK, 0.2 * y / BLOCK))[inner].max() < 3
    assert picture[inner][..., 3].all() and not picture[:, 55 * BLOCK :, 3].any()


def test_a_survey_lands_in_the_right_place(run, data):
    photos = data / "scenes" / "brighton" / "images"
    origin = run("reconstruct", photos, "model")["origin"]
    assert "--photos" in run("surface", "model", "dem.tif", "--ortho", "ortho.tif", "--photos", ".")["error"]
    assert run("surface", "model", "dem.tif", "--ortho", "ortho.tif")["no_data"] > 0
    raw = np.fromfile("model/points-crs.ply", np.uint8)
    cloud = raw[raw.tobytes().index(b"end_header\n") + 11 :].view([("place", "<f8", 3), ("color", "u1", 3)])[::20]
    with rasterio.open("dem.tif") as dem, rasterio.open("ortho.tif") as ortho:
        x, y = Transformer.from_crs(4326, dem.crs.to_wkt()).transform(origin["latitude"], origin["longitude"])
        assert dem.bounds.left < x < dem.bounds.right and dem.bounds.bottom < y < dem.bounds.top
        heights, colors = (np.array(list(file.sample(cloud["place"][:, :2]))) for file in (dem, ortho))
    assert np.nanmedian(np.abs(heights[:, 0] - cloud["place"][:, 2])) < 0.05
    assert np.corrcoef(colors[:, 1], cloud["color"][:, 1])[0, 1] > 0.8


def test_blend_takes_a_mask_or_the_sources_transparency(run):
    source, mask = np.full((30, 40, 3), 200, np.uint8), np.zeros((30, 40), np.uint8)
    source[12:18, 15:25], mask[5:25, 5:35] = 230, 255
    expected = np.full((60, 80, 3), 50, np.uint8)
    Image.fromarray(expected).save("target.png")
    expected[22:28, 35:45] = 80
    Image.fromarray(source).save("source.png")
    Image.fromarray(mask).save("mask.png")
    Image.fromarray(np.dstack([source * (mask[..., None] > 0), mask])).save("cutout.png")
    for words in (("source.png", "--mask", "mask.png"), ("cutout.png",), ("source.png",)):
        run("blend", words[0], "target.png", "out.png", "--at", 20, 10, *words[1:])
        np.testing.assert_array_equal(Image.open("out.png"), expected)
    assert "must be equal" in run("blend", "source.png", "target.png", "out.png", "--mask", "target.png")["error"]
    assert "is the input" in run("blend", "source.png", "target.png", "target.png")["error"]


def test_blend_reads_heic(run):
    source = np.full((32, 32, 4), 200, np.uint8)
    source[..., 3] = np.pad(np.full((12, 12), 255), 10)
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(source)).save("source.heic", quality=-1)
    Image.new("RGB", (50, 50)).save("target.png")
    assert run("blend", "source.heic", "target.png", "out.png")["masked_pixels"] == 10 * 10
