"""Interrupted, repeated and simultaneous runs on one output folder."""

import gc
import json
import pickle
import shutil
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import resect
from resect.io.kept_work import KeptWork
from resect.io.output_folder import OutputFolder
from resect.io.packing import pack, unpack
from resect.runtime.errors import InputError
from resect.sfm.data import Tracks
from resect.workflows import extraction, mapping, matching


def results(out):
    return {path.name: path.read_bytes() for path in (*out.glob("sparse/0/*"), out / "points.ply")}


@pytest.fixture
def done(monkeypatch):
    """The photos described and the pairs matched since it was last cleared."""
    calls, describe, match = {"photos": [], "pairs": []}, extraction.describe_photo, matching._match
    monkeypatch.setattr(extraction, "describe_photo", lambda *given: (calls["photos"].append(1), describe(*given))[1])
    monkeypatch.setattr(matching, "_match", lambda seed, views: (calls["pairs"].append(views), match(seed, views))[1])
    return calls


@pytest.fixture
def finished(model, photos, out, tmp_path):
    """Copies of the photos and of their results."""
    return shutil.copytree(photos, tmp_path / "photos"), shutil.copytree(out, tmp_path / "out")


def command(photos, out):
    return [sys.executable, "-m", "resect", "reconstruct", photos, out, "--threads", "1"]


def test_an_unchanged_rerun_does_nothing(model, photos, out, done):
    again = resect.reconstruct(photos, out, threads=1)
    assert again.unchanged and not model.unchanged and done == {"photos": [], "pairs": []}
    assert again.report == model.report and again.names == model.names
    np.testing.assert_array_equal(again.errors_px, model.errors_px)


def test_only_what_a_change_touches_is_redone(finished, done):
    photos, out = finished

    def redone(**options):
        done["photos"].clear(), done["pairs"].clear()
        model = resect.reconstruct(photos, out, **options)
        assert not model.unchanged
        return len(model.names), len(done["photos"]), [[view.photo for view in views] for views in done["pairs"]]

    assert redone(start="discrete") == (8, 0, [])
    (out / "points.ply").unlink()
    assert redone(start="discrete") == (8, 0, [])
    (photos / "0007.jpg").rename(photos / "renamed.jpg")
    assert redone() == (8, 0, [])
    (photos / "renamed.jpg").rename(photos.parent / "aside.jpg")
    assert redone() == (7, 0, [])
    (photos.parent / "aside.jpg").rename(photos / "0007.jpg")
    placed, described, matched = redone()
    assert (placed, described) == (8, 1) and matched and all(7 in pair for pair in matched)
    Image.open(photos / "0002.jpg").convert("L").save(photos / "0002.jpg")
    placed, described, matched = redone()
    assert (placed, described) == (8, 1) and matched and all(2 in pair for pair in matched)
    Image.new("L", (4, 3), 255).save(photos.parent / "mask.png")
    assert redone(masks=photos.parent / "mask.png")[1] == 8


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_goes_on_to_the_same_model(model, photos, out, tmp_path, done, stop):
    work = tmp_path / ".resect" / "work.db"
    process = subprocess.Popen(command(photos, tmp_path), preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    while process.poll() is None and not (work.exists() and work.stat().st_size > 3e6):
        time.sleep(0.002)
    process.send_signal(getattr(signal, stop))
    assert process.wait() != 0
    resect.reconstruct(photos, tmp_path)
    assert len(done["photos"]) < 8 and results(tmp_path) == results(out)


def test_a_full_disk_leaves_the_earlier_model_and_the_work(finished, out, done):
    resource, (photos, copy) = pytest.importorskip("resource"), finished
    (copy / ".resect" / "work.db").unlink()
    full = subprocess.run(
        command(photos, copy),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000,) * 2),
        capture_output=True,
        text=True,
    )
    assert full.returncode == 1 and "make room" in full.stderr and "Traceback" not in full.stderr
    assert results(copy) == results(out)
    assert not resect.reconstruct(photos, copy).unchanged
    assert len(done["photos"]) < 8 and results(copy) == results(out)


def test_a_second_run_is_refused_while_the_first_holds_the_folder(finished, out):
    photos, copy = finished
    with mapping.Job(copy, [photos]) as job:
        assert "another run is using" in subprocess.run(command(photos, copy), capture_output=True, text=True).stderr
        with pytest.raises(InputError, match="another run"):
            resect.reconstruct(photos, copy)
        assert job.scratch.is_dir()
    assert results(copy) == results(out)


@pytest.mark.parametrize("damage", ["head", "cut", "scattered"])
def test_damaged_work_is_done_again(finished, out, damage):
    photos, copy = finished
    data = np.fromfile(path := copy / ".resect" / "work.db", np.uint8)
    data[{"head": slice(100), "cut": slice(0), "scattered": slice(40_000, None, 300_001)}[damage]] ^= 255
    data[: len(data) // 2 if damage == "cut" else None].tofile(path)
    resect.reconstruct(photos, copy)
    assert results(copy) == results(out)


def test_results_of_the_first_release_are_accepted(finished, out):
    photos, copy = finished
    shutil.rmtree(copy / ".resect")
    (copy / "report.html").unlink(missing_ok=True)
    files = json.loads((copy / "report.json").read_text())["files"]
    files.pop("report.html", None)
    (copy / "report.json").write_text(json.dumps({"generator": "resect 0.1.0", "format_version": 1, "files": files}))
    assert resect.reconstruct(photos, copy).report["registered"] == 8


def test_a_kill_between_any_two_renames_loses_nothing(tmp_path, monkeypatch):
    def write(text, *names):
        def fill(folder):
            (folder / "sparse").mkdir()
            for name in names:
                (folder / name).write_text(text)
            return {"generator": "resect test"}

        OutputFolder(tmp_path / "out", mapping._ENTRIES, []).write(fill)

    def recorded(path, target):
        original(path, target)
        states.append(shutil.copytree(tmp_path / "out", tmp_path / str(len(states))))

    write("old", "sparse/a", "points.ply", "trajectory.txt")
    original, states = Path.replace, []
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", recorded)
        write("new", "sparse/b", "points.ply")
    assert sum(not (state / "sparse").exists() for state in states) == 1
    for state in states:
        assert (state / "points.ply").exists()
        with mapping.Job(state, []):  # a next run that gets no further
            pass
        assert sorted(path.name for path in state.iterdir() if path.is_file()) == ["points.ply", "report.json"]
        assert [path.read_text() for path in (*state.glob("sparse/*"), state / "points.ply")] == ["new", "new"]
        assert "sparse/b" in json.loads((state / "report.json").read_text())["files"]


@pytest.mark.parametrize("moment", range(4))
def test_ctrl_c_while_results_are_swapped_leaves_a_whole_set(tmp_path, monkeypatch, moment):
    def write(text):
        def fill(folder):
            for name in "ab":
                (folder / name).write_text(text)
            return {"generator": "resect test"}

        OutputFolder(tmp_path, ["a", "b"], []).write(fill)

    def interrupted(path, target):
        original(path, target)
        if next(moves) == moment:
            raise KeyboardInterrupt

    write("old")
    original, moves = Path.replace, iter(range(99))
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write("new")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["new", "new"]


def test_a_link_in_place_of_the_work_is_not_followed(photos, tmp_path):
    (tmp_path / "out" / ".resect").mkdir(parents=True)
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "out" / ".resect" / "work.db").symlink_to(tmp_path / "mine")
    with pytest.raises(InputError, match="link"):
        resect.reconstruct(photos, tmp_path / "out")
    assert (tmp_path / "mine").read_text() == "mine"


def test_packing_lets_go_of_the_arrays_without_a_garbage_collection():
    gc.disable()
    try:
        watched = weakref.ref(array := np.zeros(5))
        data = pack({"own": [array]})
        del array
        holders = sys.getrefcount(data)
        unpack(data)
        assert watched() is None and sys.getrefcount(data) == holders
    finally:
        gc.enable()


def test_unpacking_makes_only_the_types_given():
    value = {"a": (1, None, ["\udcff", 2.5]), "b": Tracks(np.arange(6).reshape(2, 3).T, np.empty((0, 2), bool))}
    found = unpack(pack(value), [Tracks])
    assert found["a"] == value["a"] and found["b"].starts.tolist() == value["b"].starts.tolist()
    for data in (pack(value), pickle.dumps(value) + b"\n", b'["array", "O", [1]]\n12345678', b'["Path", "a"]\n'):
        with pytest.raises(ValueError):
            unpack(data)


def test_work_that_was_not_asked_for_is_forgotten(tmp_path):
    for asked, expected in (("ab", "ab"), ("a", "a"), ("ab", "aB")):
        work = KeptWork(tmp_path / "work.db")
        assert "".join(work.recall(key, (key.upper if expected == "aB" else key.lower)) for key in asked) == expected
        work.forget_unused()
        work.commit()
        work.close()
