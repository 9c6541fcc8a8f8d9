import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from resect.cli.console import print_report
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import Shoot


def resect(*arguments):
    return subprocess.run([sys.executable, "-m", "resect", *map(str, arguments)], capture_output=True, text=True)


def assert_refused(result, cause):
    lines = [line for line in result.stderr.splitlines() if "compiling" not in line]
    assert result.returncode != 0
    assert len(lines) == 1
    assert cause in lines[0]


@pytest.mark.usefixtures("model")
def test_another_process_and_thread_count_give_the_same_files_and_compile_nothing(photos, out, tmp_path):
    result = resect("reconstruct", photos, tmp_path, "--json", "--threads", 3)
    assert result.stderr == ""
    assert json.loads(result.stdout)["registered"] == 8
    for name in ("sparse/0/cameras.bin", "sparse/0/images.bin", "sparse/0/points3D.bin", "points.ply"):
        assert (tmp_path / name).read_bytes() == (out / name).read_bytes()


def test_demo():
    truth = json.loads(resect("demo", "--json", "--seed", 5).stdout)["truth"]
    assert 0 < truth["position_error_m"] < 0.003
    assert 0 < truth["rotation_error_deg"] < 0.03


def test_help_imports_no_numerical_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "resect", "--help"], capture_output=True, text=True
    )
    assert "reconstruct" in result.stdout
    assert " numpy\n" not in result.stderr


def test_too_few_photos(photos, tmp_path):
    assert_refused(resect("reconstruct", tmp_path / "missing", tmp_path / "out"), "not a folder")
    assert_refused(resect("reconstruct", tmp_path, tmp_path / "out"), "no usable photos")
    shutil.copy(photos / "0000.jpg", tmp_path)
    result = resect("reconstruct", tmp_path, tmp_path / "out", "--json")
    assert_refused(result, "only one")
    assert "only one" in json.loads(result.stdout)["error"]
    assert not (tmp_path / "out").exists()


def test_photos_that_do_not_overlap(shoot, tmp_path):
    for seed in range(3):
        Shoot(shoot.cameras, shoot.camera[:1], shoot.poses[:1]).save(
            Scene.random(np.random.default_rng(seed)), tmp_path / str(seed)
        )
    assert_refused(resect("reconstruct", tmp_path, tmp_path / "out"), "no two overlap")
    assert not (tmp_path / "out").exists()


def test_bad_arguments(photos, tmp_path):
    assert_refused(resect("reconstruct", photos), "OUT")
    assert_refused(resect("reconstruct", photos, tmp_path, "--threads", 0), "at least 1")
    assert_refused(resect("reconstruct", photos, photos), "did not write")
    assert_refused(resect("map", photos / "0000.jpg", tmp_path), "not a sound COLMAP database")


def test_a_usage_error_points_to_its_commands_help():
    assert_refused(resect("export", "model", "splat"), "`resect export --help`")


@pytest.mark.usefixtures("model")
def test_a_summary_is_printed_where_its_signs_cannot_be_encoded(out, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    result = resect("export", out, tmp_path / "köln.ply", "--format", "ply")
    assert result.returncode == 0 and "k\\xf6ln.ply" in result.stdout


@pytest.mark.parametrize(
    ("focal", "role", "warned"), [(1210, "check", True), (1210, "control", False), (1050, "check", False)]
)
def test_a_survey_whose_focal_length_left_exifs_is_warned_of(model, capsys, focal, role, warned):
    report = model.report | {
        "origin": {"latitude": 46.8, "longitude": -92.0},
        "models": [{"cameras": [{"focal_px": focal, "initial_focal_px": 1000, "focal_source": "exif"}]}],
        "control_points": [{"name": "a", "role": role, "east": 0, "north": 0, "height": 0}],
    }
    print_report(report, None, False)
    assert ("+21% from EXIF's" in capsys.readouterr().out) == warned
