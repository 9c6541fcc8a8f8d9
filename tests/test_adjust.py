import bz2
import json

import numpy as np
import pycolmap
import pytest
from test_cli import assert_refused
from test_cli import resect as command

import resect
from resect.runtime.errors import InputError

BAL = "2 1 2\n0 0 10 -5\n1 0 -20 -5.5\n0 0 0 0 0 -5 100 0 0\n0 0.1 0 -1 0 -5 100 0 0\n0.4 -0.2 0.1\n"
G2O = """VERTEX_SE2 5 0 0 0
VERTEX_SE2 7 1.2 0 3.1
# a comment
FIX 7
EDGE_SE2 5 7 1 0 -3.1 1 0 0 1 0 1
"""


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("bal/problem-21-11315-pre.txt", 30378.6),
        ("bal/problem-49-7776-pre.txt", 13344.3),
        ("bal/Balbianello.out", None),
        ("posegraphs/parking-garage.g2o", 0.63419),
        ("posegraphs/sphere2500.g2o", 675.70),
        ("posegraphs/intel.g2o", None),
    ],
)
def test_published_optima_are_reached_and_written(data, tmp_path, name, cost):
    report = resect.adjust(data / name, tmp_path / "a.bz2")
    assert report["converged"]
    assert (
        report["final_cost"] == pytest.approx(cost, rel=2e-5) if cost else report["final_cost"] < report["initial_cost"]
    )
    assert resect.adjust(tmp_path / "a.bz2", tmp_path / "b", max_iterations=0)["initial_cost"] == pytest.approx(
        report["final_cost"]
    )
    assert len(bz2.decompress((tmp_path / "a.bz2").read_bytes()).split()) == len((data / name).read_bytes().split())


def test_the_bal_cost_is_that_of_its_definition(tmp_path):
    (tmp_path / "in").write_text(BAL)
    report = json.loads(command("adjust", tmp_path / "in", tmp_path / "out", "--json").stdout)
    cosine, sine = np.cos(0.1), np.sin(0.1)
    local = np.array([[0.4, -0.2, -4.9], [0.4 * cosine + 0.1 * sine - 1, -0.2, 0.1 * cosine - 0.4 * sine - 5]])
    assert report["initial_cost"] == pytest.approx(
        np.sum((-100 * local[:, :2] / local[:, 2:] - [[10, -5], [-20, -5.5]]) ** 2) / 2
    )
    assert report["final_cost"] < 1e-12
    assert report["history"][-1][1] == report["final_cost"]


def test_a_g2o_file_keeps_its_ids_comments_and_fixed_vertex(tmp_path):
    (tmp_path / "in").write_text(G2O)
    assert resect.adjust(tmp_path / "in", tmp_path / "out")["final_cost"] < 1e-20
    lines = (tmp_path / "out").read_text().splitlines()
    assert lines[2:] == G2O.splitlines()[2:]
    np.testing.assert_allclose(np.array(lines[1].split()[1:], float), [7, 1.2, 0, 3.1])


def test_g2o_ids_may_be_gtsams_keys(tmp_path):
    first, second = (ord("x") << 56) + 1, (ord("x") << 56) + 2
    edge = f"edge_se2 {first} {second} 1 0 0 1 0 0 1 0 1"
    (tmp_path / "in").write_text(f"VERTEX_SE2 {first} 0 0 0\nVERTEX_SE2 {second} 2 0 0\n{edge}\nFIX {second}")
    resect.adjust(tmp_path / "in", tmp_path / "out")
    assert float((tmp_path / "out").read_text().split()[2]) == pytest.approx(1)


@pytest.mark.parametrize("form", ["binary", "text"])
def test_a_colmap_model_reaches_pycolmaps_optimum_and_keeps_its_ids(tmp_path, form):
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_frames_per_rig=4, num_points3D=80)
    model = pycolmap.synthesize_dataset(options)
    pycolmap.synthesize_noise(pycolmap.SyntheticNoiseOptions(point2D_stddev=0.5, point3D_stddev=0.01), model)
    model.delete_point3D(3)
    getattr(model, f"write_{form}")(tmp_path)
    resect.adjust(tmp_path, tmp_path / "out")
    ours = pycolmap.Reconstruction(tmp_path / "out")
    pycolmap.bundle_adjustment(model, pycolmap.BundleAdjustmentOptions(print_summary=False))
    ours.update_point_3d_errors()
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".bin" if form == "binary" else ".txt"}
    assert sorted(ours.points3D) == sorted(model.points3D)
    assert [ours.cameras[key].model for key in model.cameras] == [camera.model for camera in model.cameras.values()]
    assert ours.compute_mean_reprojection_error() == pytest.approx(model.compute_mean_reprojection_error(), rel=1e-4)
    for name in ("cameras", "images", "points3D"):
        path = next(tmp_path.glob(f"{name}.*"))
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) * 2 // 3] if form == "binary" else whole + b"9 x\n")
        with pytest.raises(InputError, match=name):
            resect.adjust(tmp_path, tmp_path / "other")
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BAL[:-12], "line 6: the file ends here, but 1 points"),
        ("2 1000000000 2" + BAL[5:], "1,000,000,000 points"),
        (BAL.replace("1 0 -20", "2 0 -20"), "line 3: 2 is no camera"),
        (BAL.replace("-5.5", "nan"), "line 3: 'nan'"),
        (BAL.replace("-5.5", "x"), "line 3: 'x'"),
        (BAL + "1", "line 7: there are more"),
        ("# Bundle file v0.3\n0 1000000000\n", "1,000,000,000 points"),
        (G2O[:-6], "line 5: EDGE_SE2 takes 11"),
        (G2O.replace("SE2 5 7", "SE2 5 8"), "line 5: vertex 8"),
        (G2O.replace("1 0 0 1 0 1", "1 0 0 -1 0 1"), "row 0 is not symmetric and positive"),
        ("", "not a BAL"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "in").write_text(text)
    with pytest.raises(InputError, match=message):
        resect.adjust(tmp_path / "in", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_input_is_never_replaced(tmp_path):
    (tmp_path / "in").write_text(BAL)
    assert_refused(command("adjust", tmp_path / "in", tmp_path / "in"), "is the input")
