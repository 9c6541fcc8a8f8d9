"""Extraction and matching on a real scheduler with two worker processes, all on loopback."""

import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from test_cli import assert_refused
from test_kept_work import results

import resect
from resect.runtime import progress, tasks
from resect.runtime.errors import ClusterError, InputError
from resect.workflows import cluster, extraction, matching


class At(progress.Listener):
    """Acts at the given step of a stage."""

    def __init__(self, stage, step, act):
        self.moment, self.act, self.steps = (stage, step), act, Counter()

    def advanced(self, stage):
        self.steps[stage] += 1
        if (stage, self.steps[stage]) == self.moment:
            self.act()


def command(photos, out, address):
    arguments = [sys.executable, "-m", "resect", "reconstruct", photos, out, "--scheduler", address]
    return subprocess.run(arguments, capture_output=True, text=True)


def test_the_workers_do_the_work_and_find_the_same_model(scheduler, model, photos, out, tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "describe_photo", None)
    monkeypatch.setattr(matching, "verified_matches", None)
    resect.reconstruct(photos, tmp_path, executor=scheduler.client)
    assert results(tmp_path) == results(out) and scheduler.client.status == "running"


@pytest.mark.parametrize("stage", ["features", "matching"])
def test_a_killed_worker_changes_nothing(scheduler, model, photos, out, tmp_path, stage):
    with progress.listening(At(stage, 1, scheduler.kill_worker)):
        resect.reconstruct(photos, tmp_path, executor=scheduler.address)
    assert len(scheduler.workers) == 1 and results(tmp_path) == results(out)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a path that means another folder to each process")
def test_workers_that_cannot_see_a_folder_are_named_as_the_cause(scheduler, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos.parent)
    with pytest.raises(ClusterError, match=r"a worker cannot read .*0000\.jpg.*must see the photos"):
        resect.reconstruct(Path("/proc/self/cwd", photos.name), executor=scheduler.client)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ClusterError, match="an output folder that all workers can read"):
        resect.reconstruct(photos, "/proc/self/cwd/out", executor=scheduler.client)


def test_a_worker_with_another_version_is_refused(scheduler, photos, tmp_path):
    (tmp_path / "resect").mkdir()
    (tmp_path / "resect" / "__init__.py").write_text('__version__ = "0.1.0"')
    scheduler.add_workers(1, {"PYTHONPATH": str(tmp_path)}, cwd=tmp_path)
    try:
        assert_refused(command(photos, tmp_path / "out", scheduler.address), "has resect 0.1.0")
    finally:
        scheduler.kill_worker()


def test_losing_every_worker_stops_the_job_and_keeps_its_work(scheduler, model, photos, out, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_REPLACEMENT_S", 0.2)
    monkeypatch.setattr(cluster, "_FIRST_WORKER_S", 0.2)
    for listener in (At("matching", 1, lambda: [scheduler.kill_worker() for _ in range(2)]), progress.Listener()):
        with progress.listening(listener), pytest.raises(ClusterError, match="no workers"):
            resect.reconstruct(photos, tmp_path / "out", executor=scheduler.address)
    monkeypatch.setattr(extraction, "describe_photo", None)
    resect.reconstruct(photos, tmp_path / "out")
    assert results(tmp_path / "out") == results(out)


def test_an_unreachable_scheduler_is_one_line(photos, tmp_path):
    pytest.importorskip("distributed")
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{own.getsockname()[1]}"
    assert_refused(command(photos, tmp_path / "out", address), f"no scheduler answers at {address}")


@pytest.mark.parametrize("missing", ["distributed", "pymetis"])
def test_a_missing_extra_and_a_wrong_executor_are_named(photos, monkeypatch, missing):
    with pytest.raises(InputError, match="address or a distributed"):
        resect.reconstruct(photos, executor=4)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(InputError, match=r"cluster.*pip install"):
        resect.reconstruct(photos, executor="unused")
