import json
import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
import trimesh
from PIL import Image
from sculpting import Hand

from resect.cli import app
from resect.io.pictures import write_picture
from resect.runtime.errors import InputError
from resect.workflows.sculpt import sculpt
from resect.workflows.sculpt_editor import editing

PIN = {"kind": "height", "points": [[10, 10]], "height": 5}
TEAR = {"kind": "tear", "points": [[200, 0], [200, 300]]}


def document(*constraints, **changes):
    return json.dumps(
        {"format": "resect-sculpture", "version": 1, "size": [400, 300], "constraints": constraints} | changes
    )


@pytest.fixture
def photo(tmp_path):
    path = tmp_path / "<b>photo & co.png"
    write_picture(np.full((300, 400, 3), (200, 40, 40), np.uint8), path)
    return path


@pytest.fixture
def saved(photo):
    return photo.with_name(f"{photo.name}.sculpt.json")


def test_the_command_builds_a_file_and_reports_loose_pieces(photo, saved, capsys):
    saved.write_text(document(PIN, TEAR), "utf-8-sig")
    app(["sculpt", str(photo), str(out := photo.with_name("mesh.obj"))])
    assert "Anchored" in capsys.readouterr().out
    assert np.allclose(trimesh.load_mesh(out).bounds, [(0, 0, 5), (400, 300, 5)], atol=1e-3)


def test_constraints_follow_a_resized_photo(photo, saved):
    saved.write_text(document(PIN, size=[200, 150]))
    sculpt(photo, out := photo.with_name("mesh.ply"))
    assert np.allclose(trimesh.load_mesh(out).bounds, [(0, 0, 10), (400, 300, 10)], atol=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[]", "not sculpting constraints"),
        (document(version=2), "version is 2"),
        (document(size=[300, 400]), "drawn on a photo of 300×400"),
        (document(resolution=10**6), "resolution must be"),
        (document(TEAR, PIN | {"height": float("nan")}), "constraint 2: its height must be a number"),
        (document(PIN | {"heigth": 1}), "'heigth' is not one of"),
        (document(PIN | {"kind": "bump"}), "not 'bump'"),
        (document(PIN | {"points": [[1, 2], [3]]}), "list of .x, y. numbers"),
        (document(PIN | {"points": [[500, 2]]}), "off the photo"),
        (document(TEAR | {"kind": "plane"}), "at least 3 points"),
        (document({"kind": "normal", "points": [[1, 1]], "normal": [1, 0, 0]}), "face the viewer"),
        (document(PIN).replace('"height": 5', '"height": 5, "height": 6'), "given twice"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(photo, saved, text, message):
    saved.write_text(text)
    with pytest.raises(InputError, match=message):
        sculpt(photo, photo.with_name("mesh.glb"))
    with pytest.raises(InputError, match=message), editing(photo, browser=False):
        pass
    assert saved.read_text() == text and not photo.with_name("mesh.glb").exists()


def test_a_texture_never_replaces_the_photo(photo, saved):
    saved.write_text(document())
    with pytest.raises(InputError, match="is the input"):
        sculpt(photo.rename(photo.with_name("mesh.obj.jpg")), photo.with_name("mesh.obj"), constraints=saved)


@pytest.fixture
def command(photo):
    arguments = [sys.executable, "-m", "resect", "sculpt", photo, "--no-browser", "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


def test_the_editor_from_the_command_to_the_mesh(photo, saved, command, page):
    page.goto(command.stderr.readline().split()[-1])
    hand = Hand(page)

    def view():
        hand.wait()
        return np.asarray(Image.open(BytesIO(page.locator("#surface").screenshot())).convert("RGB"), int)

    assert page.inner_text("h1") == photo.name
    hand.drag("tear", [(0.5, -0.02), (0.5, 0.5), (0.5, 1.02)])
    hand.pin((0.1, 0.1), 0)
    flat = view()
    assert np.mean(flat[..., 0] > 2 * flat[..., 1]) > 0.2 and "1 piece has no height" in page.inner_text("#status")
    hand.pin((0.9, 0.1), 120)
    raised = view()
    assert np.abs(raised - flat).mean() > 3
    page.click("#undo")
    assert np.abs(view() - flat).mean() < 0.5
    page.keyboard.press("Control+Shift+Z")
    assert np.array_equal(view(), raised)

    hand.drag("crease", [(0.5, 0.6), (1.02, 0.6)])
    hand.drag("normal", [(0.7, 0.8), (0.7, 0.75)])
    hand.drag("curve", [(0.1, 0.3), (0.4, 0.3)])
    hand.click("plane", [(0.1, 0.5), (0.4, 0.5), (0.4, 0.9), (0.1, 0.5)])
    hand.click("detail", [(0.6, 0.2), (0.8, 0.2), (0.8, 0.4), (0.8, 0.4)])
    assert page.locator("#marks .detail").count() == 1
    page.keyboard.press("Delete")
    hand.drag("select", [(0.1, 0.1), (0.2, 0.2)])
    hand.wait()
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    assert page.inner_text("#saved") == "Unsaved changes" and not saved.exists()
    page.click("#export")
    page.wait_for_selector("#saved:has-text('wrote')")
    page.click("#done")
    assert json.loads(command.communicate(timeout=60)[0])["constraints"] == 7 and command.returncode == 0

    drawn = json.loads(saved.read_text())["constraints"]
    assert [own["kind"] for own in drawn] == ["tear", "height", "height", "crease", "normal", "curve", "plane"]
    assert (
        np.allclose(drawn[1]["points"], [(80, 60)], atol=1)
        and drawn[2]["height"] == 120
        and drawn[4]["normal"][1] > 0.2
    )
    sculpt(photo, out := photo.with_name("again.glb"))
    assert out.read_bytes() == saved.with_suffix(".glb").read_bytes()


def test_work_is_downloaded_if_the_command_has_stopped(photo, page):
    with editing(photo, browser=False) as (server, _):
        page.goto(server.url)
        Hand(page).pin((0.5, 0.5), 33)
    with page.expect_download() as download:
        page.click("#save")
    assert json.loads(download.value.path().read_text())["constraints"][0]["height"] == 33
