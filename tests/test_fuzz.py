"""Damaged files and requests give a result or one clear line: no other exception, no warning, no huge allocation.

RESECT_FUZZ=FIRST:STOP chooses other seeds, for a longer search.
"""

import http.client
import json
import os
import shutil
import traceback
import tracemalloc
import warnings
import zlib
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from fuzz_samples import write_samples
from mutations import mutated, mutated_value

import resect
from resect.io.camera_file import read_camera
from resect.io.flo import read_flo
from resect.io.kept_work import KeptWork
from resect.io.masks import read_mask
from resect.io.output_folder import OutputFolder
from resect.io.pair_list import read_pairs
from resect.io.pictures import read_picture
from resect.io.positions import Geotags
from resect.io.trajectories import read_trajectory
from resect.io.video import Video
from resect.route.correlation import correlate
from resect.runtime.errors import ResectError
from resect.workflows.compare import compare
from resect.workflows.export import export
from resect.workflows.factor import factor_file
from resect.workflows.fit_table import fit_table
from resect.workflows.route import fit_route, path_on
from resect.workflows.sculpt import sculpt
from resect.workflows.sculpt_editor import editing
from resect.workflows.serving import PageServer
from resect.workflows.stitch import stitch
from resect.workflows.surface import grid_surface
from resect.workflows.timed_geotags import TimedTrack
from resect.workflows.tour import tour
from resect.workflows.view import plot, viewing

SEEDS = range(*map(int, os.environ.get("RESECT_FUZZ", "0:12").split(":")))
MOST_BYTES = 500e6
NAMES = [f"{k:04d}.jpg" for k in range(4)]
NEW = Path("new")


def adjust(name):
    return resect.adjust(name, NEW / "result", max_iterations=2)


def fit(kind, degree=None):
    return lambda name: fit_table(
        kind, name, None, degree=degree, cost="sampson", robust=None, threshold=None, method="mixture"
    )


def surface(name):
    return grid_surface(name, NEW / "surface.npy", smoothing=1.0, spacing=5.0, bounds=(0, 100, 0, 100))


def route(walk, path):
    return correlate(read_trajectory(Path(walk)), path_on(Path(path), None).points)


def timed(name):
    track, untagged = TimedTrack(name, 0.0), np.full((2, 3), np.nan)
    return track.tagging(Geotags(untagged, None, untagged, untagged[:, :2]), 1714557600 + np.array([3.0, 9.0]))


def calibration(name):
    assert np.isfinite(read_camera(name).intrinsics).all()


def kept(name):
    with closing(KeptWork(name)) as work:
        return [work.get(key) for key in sorted(work._stored)]


def on_model(folder):
    """Each job that takes a model."""
    return [
        lambda _: adjust(folder),
        lambda _: export(folder, NEW / "splat", "splat", photos="photos"),
        lambda _: export(folder, NEW / "text", "colmap-text"),
        lambda _: export(folder, NEW / "model.bal", "bal"),
        lambda _: plot(folder),
        lambda _: compare(folder, "poses.csv"),
    ]


JOBS = {
    **{name: [adjust] for name in ("bal.txt", "bal.bz2", "bundler/bundle.out", "SE2.g2o", "SE3.g2o")},
    **{f"out/sparse/0/{part}.bin": on_model("out/sparse/0") for part in ("cameras", "images", "points3D")},
    **{f"text/{part}.txt": on_model("text") for part in ("cameras", "images", "points3D")},
    "out/report.json": [
        lambda _: grid_surface("out", NEW / "surface.tif", smoothing=1.0, spacing=2.0),
        lambda _: export("out", NEW / "nerf", "nerfstudio"),
        lambda _: OutputFolder(Path("out"), ["sparse", "points.ply"], []),
    ],
    "out/.resect/work.db": [kept],
    "matches.db": [resect.map_database],
    "geotags.csv": [lambda name: resect.map_database("matches.db", NEW, geotags=name)],
    "geo.txt": [lambda name: resect.map_database("matches.db", NEW, geotags=name)],
    "gcp.txt": [lambda name: resect.map_database("matches.db", NEW, gcp=name)],
    "pairs.txt": [lambda name: read_pairs(name, NAMES)],
    "line.csv": [fit("line"), fit("polynomial", 2)],
    "matches.txt": [fit("homography")],
    **{name: [surface] for name in ("heights.csv", "binary.ply", "text.ply")},
    **{
        f"matrix.{ending}": [lambda name: factor_file(name, 1, NEW / "filled.csv", starts=1)]
        for ending in ("csv", "npy", "mat")
    },
    "poses.csv": [lambda name: compare(name, "out")],
    **{
        name: [lambda name: compare(name, name), lambda name: route(name, "path.svg")]
        for name in ("walk.txt", "kitti.txt")
    },
    **{name: [lambda name: route("walk.txt", name)] for name in ("path.geojson", "path.svg")},
    "path.gpx": [lambda name: route("walk.txt", name), timed],
    **{name: [calibration] for name in ("camera.json", "cameras.txt", "camera.yml", "camera.xml")},
    "rig.json": [lambda name: stitch(name, "photos", NEW / "panorama.jpg", width=256)],
    "sculpture.json": [lambda name: sculpt("relief.png", NEW / "relief.glb", constraints=name)],
    "tour.xml": [tour],
    "flow.flo": [read_flo],
    **{f"photo.{ending}": [read_picture] for ending in ("jpg", "tif", "webp", "bmp", "ppm")},
    "photo.png": [lambda name: read_mask(name, (120, 90))],
    **{name: [read_picture] for name in ("float.tif", "deep.png")},
    **{name: [lambda name: [frame.rgb() for frame in Video(name)]] for name in ("clip.mp4", "clip.webm")},
}
# Their jobs are long, and they hold no counts to allocate by. They get fewer seeds, and their memory is not traced.
SLOW = {
    "rig.json",
    "geotags.csv",
    "geo.txt",
    "gcp.txt",
    "walk.txt",
    "kitti.txt",
    "path.geojson",
    "path.svg",
    "path.gpx",
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


@contextmanager
def recording(faults, seed, traced=False):
    """Keeps the first seed of each fault."""
    if traced:
        tracemalloc.start()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.filterwarnings("ignore", module="PIL")  # as resect does, outside pytest
            yield
    except (ResectError, OSError) as error:
        if not 10 < len(str(error)) < 600:
            faults.setdefault("an unclear message", f"seed {seed}: {str(error)[:200]}")
    except Exception as error:
        ours = [own for own in traceback.extract_tb(error.__traceback__) if "site-packages" not in own.filename]
        where = " < ".join(f"{Path(own.filename).name}:{own.lineno}" for own in ours[:-4:-1])
        faults.setdefault(where, f"seed {seed}: {error!r:.150}")
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    if peak > MOST_BYTES:
        faults.setdefault("memory", f"seed {seed}: {peak:,} bytes")


def report(faults):
    return "".join(f"\n{where}: {what}" for where, what in faults.items())


@pytest.mark.parametrize("name", JOBS)
def test_a_damaged_file(samples, monkeypatch, name):
    monkeypatch.chdir(samples)
    jobs, whole, faults = JOBS[name], (path := Path(name)).read_bytes(), {}
    try:
        for job in jobs:
            shutil.rmtree(NEW, ignore_errors=True)
            job(path)  # the sample itself is sound
        for seed in SEEDS[: len(SEEDS) // 4] if name in SLOW else SEEDS:
            shutil.rmtree(NEW, ignore_errors=True)
            path.write_bytes(mutated(np.random.default_rng([seed, zlib.crc32(name.encode())]), whole))
            # Damaged matches reach kernels that are not yet compiled, which takes minutes while memory is traced.
            with recording(faults, seed, traced=name not in {*SLOW, "matches.db"}):
                jobs[seed % len(jobs)](path)
    finally:
        path.write_bytes(whole)
    assert not faults, report(faults)


def damaged_requests(server, names, request, seeds=SEEDS):
    """Each is answered, with a result or an error's text. A handler that raises leaves no answer."""

    def status_of(name, body):
        with closing(http.client.HTTPConnection(*server.server_address)) as connection:
            connection.request("POST", f"/{server.secret}/{name}", body)
            try:
                answer = connection.getresponse()
            except ConnectionError:
                raise AssertionError("no answer") from None
            assert answer.status == 200 or json.load(answer)["error"]
            return answer.status

    assert all(status_of(name, json.dumps(request)) == 200 for name in names)
    faults = {}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        body = json.dumps(mutated_value(rng, request)) if seed % 2 else mutated(rng, json.dumps(request).encode())
        with recording(faults, seed):
            assert status_of(names[seed // 2 % len(names)], body) in (200, 400)
    return faults


def test_damaged_requests_to_the_editor(samples, tmp_path):
    with editing(samples / "relief.png", constraints=tmp_path / "new.json", browser=False) as (server, editor):
        request = json.loads((samples / "sculpture.json").read_bytes())
        assert not (faults := damaged_requests(server, ["draft", "solve", "export"], request)), report(faults)
        assert editor.page()


def test_damaged_requests_to_the_viewer(samples):
    with viewing(samples / "out", browser=False) as server:
        assert not (faults := damaged_requests(server, ["photo"], 2)), report(faults)


def test_damaged_requests_to_the_drawing_page(samples, tmp_path, monkeypatch):
    request, faults = (path_on(samples / "path.svg", None).points * [1, -1] + [0, 900]).tolist(), {}
    monkeypatch.setattr(
        PageServer, "wait", lambda server: faults.update(damaged_requests(server, ["finish"], request, SEEDS[::3]))
    )
    fit_route(samples / "walk.txt", samples / "relief.png", tmp_path / "route", browser=False, announce=len)
    assert (tmp_path / "route" / "path.svg").is_file() and not faults, report(faults)
