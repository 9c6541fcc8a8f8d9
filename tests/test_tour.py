import io
import wave

import cv2
import numpy as np
import pytest
from PIL import Image
from walks import corridor_scores, rendered_eight, rotation_errors

from resect.geometry.cameras import Cameras
from resect.imaging.panoramas import panorama_camera
from resect.imaging.warping import Turning
from resect.io.tours import read_tour
from resect.io.trajectories import write_trajectory
from resect.io.video import write_video
from resect.route.revisits import find_revisits
from resect.route.tours import find_junctions
from resect.runtime.errors import InputError
from resect.synthetic import walks
from resect.workflows.revisits import revisits
from resect.workflows.tour import tour

PASSES = np.array([np.pi / 2 - 0.2, 3 * np.pi / 2 - 0.2]) / (2 * np.pi - 0.4) * 119 / 4  # seconds at the crossing


@pytest.fixture(scope="module")
def eight():
    return rendered_eight(0, 120, 384)


@pytest.fixture(scope="module")
def site(eight, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    write_video(eight[1], folder / "walk.mp4", 4)
    write_trajectory(eight[0], folder / "walk.txt")
    with wave.open(str(folder / "birds.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes((3000 * np.sin(np.arange(8000))).astype("<i2").tobytes())
    tour(folder / "walk.mp4", folder / "site", trajectory=folder / "walk.txt", sounds=[f"{folder / 'birds.wav'}@0"])
    return folder / "site"


def test_the_corridors_second_lap_is_recognised(data):
    folder = data / "scenes/corridor-loop"
    share, false = corridor_scores(folder, revisits(folder / "images").pairs)
    assert share >= 0.8 and false == 0


def test_cheap_stages_find_the_crossing_of_a_figure_of_eight_and_its_rotation(eight):
    walk, frames = eight
    found = find_revisits(frames.__getitem__, len(frames), panorama_camera(384))
    assert np.linalg.norm(walk.centers[found.pairs][..., :2], axis=-1).max() < 4
    assert rotation_errors(walk, found).max() < 5
    assert found.funnel[2] < 0.05 * found.funnel[0]


def test_standing_still_is_no_revisit(eight):
    rng = np.random.default_rng(0)
    frames = [cv2.add(eight[1][0], rng.integers(0, 9, eight[1][0].shape, np.uint8)) for _ in range(30)]
    assert len(find_revisits(frames.__getitem__, 30, panorama_camera(384)).pairs) == 0


def test_a_shared_stretch_has_a_junction_at_each_end():
    corners = np.array([[-20, 0], [60, 0], [60, 30], [10, 30], [10, 0], [40, 0], [40, -20]])
    walk = walks.along_plan(walks.interpolated(np.arange(241.0), walks.distances_along(corners), corners), rate=1)
    found = find_junctions(walk, np.c_[190:221, 30:61].astype(float), 1.0)
    assert np.allclose(found, [[30, 190], [60, 220]], atol=1)


def test_the_description_holds_the_poses_and_the_junction(eight, site):
    described = read_tour(site / "tour.xml")
    assert np.allclose(described.junctions, [PASSES], atol=0.3) and described.panoramic
    assert np.allclose(described.trajectory.world_from_cam, eight[0].world_from_cam, atol=1e-4)


def go_to(page, seconds):
    page.evaluate("s => { const bar = document.getElementById('time'); bar.value = s; bar.oninput(); }", seconds)
    page.wait_for_function("() => !video.seeking && video.readyState >= 2")


def test_the_view_is_a_level_perspective_and_the_map_moves_it(eight, site, page):
    page.goto((site / "index.html").as_uri())
    go_to(page, 0)
    assert page.evaluate("document.querySelector('audio').volume") > 0.9
    page.locator("circle.junction").click()
    page.wait_for_function(f"() => {PASSES.tolist()}.some(pass => Math.abs(video.currentTime - pass) < 0.4)")
    go_to(page, 15)
    assert page.evaluate("document.querySelector('audio').volume") == 0
    page.mouse.move(300, 400)
    page.mouse.down()
    page.mouse.move(940, 400)  # half of the window, which is 45° to the left
    page.mouse.up()
    page.wait_for_timeout(300)
    seen = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    view = Cameras.centered("pinhole", np.array([[1280, 800]]), np.array([640.0]))
    level = walks.figure_of_eight(120).world_from_cam[60] @ cv2.Rodrigues(np.array([0, -np.pi / 4, 0]))[0]
    expected = Turning(panorama_camera(384), view)(eight[1][60], eight[0].world_from_cam[60].T @ level)
    assert cv2.PSNR(seen[:740, :950], expected[:740, :950]) > 28


@pytest.mark.parametrize(("key", "start", "sense"), [("Shift", 0, 1), ("ArrowLeft", 1, 1), ("ArrowRight", 1, -1)])
def test_the_heading_chooses_the_branch_at_a_junction(site, page, key, start, sense):
    page.goto((site / "index.html").as_uri())
    go_to(page, PASSES[0] - 0.6)
    for _ in range(10):
        page.keyboard.press(key)
    page.click("#play")
    gone = f"(video.currentTime - {PASSES[start]}) * {sense}"
    page.wait_for_function(f"() => {gone} > 0.7 && {gone} < 3", timeout=12000)
    assert page.evaluate("video.paused") == (sense < 0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('version="1">', 'version="2">', "has version 2"),
        ("media/sound1.wav", "../birds.wav", "outside the tour's folder"),
        ('volume="1"', 'volume="loud"', "volume of a <sound> must be a number"),
        ("<sound", "<sond", "no <sond>"),
    ],
)
def test_faults_in_an_edited_description_are_named(site, old, new, cause):
    (site / "edited.xml").write_text((site / "tour.xml").read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        tour(site / "edited.xml")


def test_an_edited_description_changes_the_page_and_names_stay_text(site, page):
    (site / "media/<!--#?.wav").write_bytes((site / "media/sound1.wav").read_bytes())
    extra = '<sound file="media/&lt;!--#?.wav" volume="0.25"/></tour>'
    (site / "edited.xml").write_text((site / "tour.xml").read_text().replace("</tour>", extra))
    tour(site / "edited.xml")
    page.goto((site / "index.html").as_uri())
    page.wait_for_function("() => document.querySelectorAll('audio')[1].duration === 1")
    assert page.evaluate("document.querySelectorAll('audio')[1].volume") == 0.25


def test_a_flat_tour_takes_a_junction_only_forwards(site, page):
    (site / "edited.xml").write_text((site / "tour.xml").read_text().replace("equirectangular", "flat"))
    tour(site / "edited.xml")
    page.goto((site / "index.html").as_uri())
    go_to(page, PASSES[0] - 0.6)
    for _ in range(10):
        page.keyboard.press("ArrowLeft")
    page.click("#play")
    page.wait_for_function(f"() => video.currentTime > {PASSES[1] + 0.3} && !video.paused", timeout=8000)
    assert page.evaluate("view.getContext('2d').getImageData(9, 9, 1, 1).data[3]") == 0  # the video shows through


def test_the_trajectory_of_another_video_is_refused(site, tmp_path):
    write_trajectory(walks.figure_of_eight(500), tmp_path / "long.txt")
    with pytest.raises(InputError, match="not of this video"):
        tour(site.parent / "walk.mp4", tmp_path / "out", trajectory=tmp_path / "long.txt")
