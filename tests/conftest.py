import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import resect
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import demo_shoot


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("RESECT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public test data is absent; set RESECT_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def scene():
    return Scene.random(np.random.default_rng(1))


@pytest.fixture(scope="session")
def shoot():
    return demo_shoot(np.random.default_rng(2), 8)


@pytest.fixture(scope="session")
def photos(scene, shoot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    shoot.save(scene, folder)
    return folder


@pytest.fixture(scope="session")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="session")
def model(photos, out):
    """The rendered photos' reconstruction, which is also written to `out`."""
    return resect.reconstruct(photos, out)


@pytest.fixture(scope="session")
def running_cluster():
    pytest.importorskip("distributed")
    from local_cluster import LocalCluster

    with LocalCluster(0) as cluster:
        yield cluster


@pytest.fixture
def scheduler(running_cluster):
    """A real scheduler with two workers: `.address`, `.client`, and `.kill_worker()`, whose victim is replaced."""
    running_cluster.add_workers(2 - len(running_cluster.workers))
    return running_cluster


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--enable-unsafe-swiftshader"])


@pytest.fixture
def page(browser):
    """A Chromium tab. The test fails if a script throws, or if the page tries to load from the network."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(str(error)))
        tab.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield tab
    assert not errors
