"""Files that a release stored, in stored/VERSION.zip, open whole."""

import json
import re
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import resect
from resect.io.camera_file import read_camera
from resect.io.kept_work import KeptWork
from resect.io.ply import read_ply
from resect.io.saved_model import SavedModel
from resect.io.sculpture import read_sculpture, to_document
from resect.io.tours import read_tour
from resect.workflows.surface_sources import read_cloud
from resect.workflows.tour import tour


@pytest.fixture(params=["0.2.0"])
def stored(request, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / f"{request.param}.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def truth(stored, name):
    return np.array(json.loads((stored / "truth.json").read_bytes())[name])


def test_results_lead_to_their_model_photos_and_map(stored):
    saved = SavedModel.open(stored / "out")
    np.testing.assert_allclose(saved.model.poses, truth(stored, "poses"), atol=1e-9)
    np.testing.assert_array_equal(saved.model.points, truth(stored, "points"))
    assert saved.model.point_errors_px.mean() == pytest.approx(saved.report["reprojection_px"], abs=1e-4)
    assert all(saved.photo(name).samefile(stored / "photos" / name) for name in saved.model.names)
    cloud, (written, _) = read_cloud(stored / "out", None), read_ply(stored / "out" / "points-crs.ply")
    assert cloud.system.crs.to_epsg() == 32632
    assert np.abs(cloud.points[:, None] - written).max(axis=2).min(axis=1).max() < 1e-6


def test_a_new_run_replaces_the_results(stored):
    model = resect.reconstruct(stored / "photos", stored / "out")
    assert json.loads((stored / "out" / "report.json").read_bytes())["files"] == model.report["files"]
    assert len(model.names) == 4 and SavedModel.open(stored / "out").model.points.tolist() == model.points.tolist()


def test_every_piece_of_kept_work_is_read(stored):
    with closing(sqlite3.connect(path := stored / "out" / ".resect" / "work.db")) as database:
        rows = dict(database.execute("SELECT key, data FROM work"))
    # The fields of records belong to the code, which is part of every key, so any will do.
    names = re.findall(r'\["([A-Z]\w+)"', "".join(data.partition(b"\n")[0].decode() for data in rows.values()))
    records = [type(name, (), {"__init__": lambda self, *fields: None}) for name in names]
    with closing(KeptWork(path)) as work:
        assert len(rows) > 10 and all(work.get(key, records) is not None for key in rows)


def test_a_calibration(stored):
    camera = read_camera(stored / "camera.json")
    assert camera.models == ("radial",) and camera.sizes.tolist() == [[120, 90]]
    assert camera.intrinsics.tolist() == [[110, 0, 60, 45, -0.05, 0.01, 0, 0]]


def test_a_sculpture(stored):
    sculpture = read_sculpture(path := stored / "sculpture.json")
    assert len(sculpture.constraints) == 7 and json.loads(path.read_bytes()).items() <= to_document(sculpture).items()


def test_a_tour(stored):
    for name in ("video.mp4", "wind.mp3", "bell.mp3"):
        (stored / name).touch()
    read, walk = read_tour(stored / "tour.xml"), truth(stored, "walk")
    np.testing.assert_allclose(read.trajectory.world_from_cam, walk[..., :3], atol=1e-4)
    np.testing.assert_allclose(read.trajectory.centers[:, :2], walk[:, :2, 3], atol=1e-5)
    sounds = [(own.file, own.place, own.reach, own.volume) for own in read.sounds]
    assert sounds == [("wind.mp3", None, 0, 0.5), ("bell.mp3", (3, 4), 2.5, 1)] and read.panoramic
    assert tour(stored / "tour.xml")["junctions"] == [[0.5, 2.5]] and (stored / "index.html").is_file()
