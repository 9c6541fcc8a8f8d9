import re
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import curve_fit

import resect
from resect.cli import app
from resect.geometry.cameras import Cameras
from resect.geometry.map_frames import Origin
from resect.io.paths import write_geojson
from resect.io.trajectories import write_trajectory
from resect.io.video import write_video
from resect.synthetic import walks
from resect.synthetic.films import Film, circling
from resect.synthetic.rendering import Scene

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def write_clip(rng):
    camera = Cameras.centered("pinhole", np.array([[320, 240]]), np.array([290.0]))
    write_video(Film(camera, circling(12), np.arange(20) / 15).frames(Scene.random(rng)), Path("clip.mp4"), 15)


def write_walk(rng):
    truth = walks.random_walk(rng, turns=12)
    write_trajectory(walks.drifted(rng, truth, np.array([0, 0, 1.0]), 30, 2), Path("trajectory.txt"))
    write_geojson(walks.rough_drawing(rng, truth.centers[:, :2]), Origin(46.0, 14.0, 0.0), Path("walk.geojson"))


INPUTS = {"video.md": write_clip, "routes.md": write_walk}
EXAMPLES = [(page.name, code) for page in PAGES for code in examples(page)]


@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page for page, _ in EXAMPLES])
def test_the_manuals_examples_run_and_their_assertions_hold(page, code, tmp_path, monkeypatch):
    assert "assert" in code
    if page in INPUTS:
        monkeypatch.chdir(tmp_path)
        INPUTS[page](np.random.default_rng(1))
    exec(compile(code, page, "exec"), {"__name__": "example"})


def test_every_module_that_the_methods_name_exists():
    modules = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/methods.md").read_text("utf-8"))
    assert len(modules) > 50
    assert [module for module in modules if not (ROOT / "src/resect" / module).is_file()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", ["", ".fit", ".linear", ".sfm", ".splines", ".surface"])
def test_a_lazy_package_lists_and_gives_its_public_names(name):
    package = import_module(f"resect{name}")
    assert dir(package) == sorted(package.__all__)
    assert all(getattr(package, own).__name__.endswith(own) for own in package.__all__)
    assert not hasattr(package, "missing")


def test_the_readmes_examples_run(photos, tmp_path, monkeypatch):
    shutil.copytree(photos, tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in examples(ROOT / "README.md"):
        exec(compile(code, "README.md", "exec"), names)
    assert names["model"].centers.shape == (8, 3)
    values, covariance = curve_fit(
        lambda t, a, b: a * np.exp(-b * t), range(4), [5.0, 2.5, 1.2, 0.6], sigma=[0.05] * 4, absolute_sigma=True
    )
    assert np.allclose(names["values"], values) and np.allclose(names["covariance"], covariance, rtol=1e-3)


def test_the_commands_page_lists_every_command_and_function():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    assert set(re.findall(r"^\| `([a-z]+)` \|", page, re.MULTILINE)) == {name for name in app if name[0] != "-"}
    assert set(re.findall(r"`resect\.(\w+)", page)) == set(resect.__all__)
