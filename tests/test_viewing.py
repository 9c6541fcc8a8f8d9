import io
import json
from dataclasses import replace

import numpy as np
from PIL import Image

from resect.io.colmap_model import write_colmap_model
from resect.io.saved_model import SavedModel
from resect.report.run_report import write_report_page
from resect.sfm.data import Tracks
from resect.workflows.view import plot, viewing

HOSTILE = "</script><script>throw 1<b>=1+1.jpg"


def renamed(model):
    return replace(model, collection=replace(model.collection, names=(HOSTILE, *model.names[1:])))


def screen(page, path):
    return np.asarray(Image.open(io.BytesIO(page.screenshot(path=path, full_page=True))).convert("RGB")).astype(int)


def test_the_report_shows_the_run_and_names_stay_text(model, photos, page, tmp_path):
    files = {name: photos / name for name in model.names}
    write_report_page(model.report, [model], files, tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert "Every photo is placed" in page.inner_text("h1")
    assert page.locator(".camera").count() == 2 * len(model.names)
    assert "total" in page.inner_text("#time")

    report = json.loads(json.dumps(model.report))
    report["photos"] += 2
    tag = {"name": HOSTILE, "east": 1.5, "north": -2, "height": None, "flight": 0, "rejected": True}
    report["models"][0]["geotags"] = [tag]
    report["left_out"] = [{"name": name, "reason": "it overlaps none; move less"} for name in (HOSTILE, "cut.jpg")]
    report["models"][0]["photos"][0] |= {"name": HOSTILE, "reprojection_px": 4.0}
    (tmp_path / "cut.jpg").write_bytes(files[model.names[0]].read_bytes()[:900])
    files |= {HOSTILE: files[model.names[0]], "cut.jpg": tmp_path / "cut.jpg"}
    write_report_page(report, [renamed(model)], files, tmp_path)
    page.reload()
    screen(page, tmp_path / "report.png")
    assert "things to check" in page.inner_text("h1")
    assert page.locator("#left-out td").all_inner_texts()[:3] == [HOSTILE, "it overlaps none", "move less"]
    assert page.inner_text(".photos mark") == "loose fit"
    assert page.locator(".geotags td").all_inner_texts() == [f"rejected {HOSTILE}", "0", "+1.500", "-2.000", "–"]
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.locator("#left-out img").count() == 1
    assert (tmp_path / "report.html").stat().st_size < 300_000


def test_a_click_on_a_camera_shows_its_photo(model, photos, page, tmp_path):
    write_colmap_model(renamed(model), tmp_path / "model")
    with viewing(tmp_path / "model", photos=photos, browser=False) as server:
        page.goto(server.url)
        page.wait_for_selector(f"canvas[data-drawn='{len(model.points)}']")
        page.keyboard.press("ArrowRight")
        page.wait_for_selector("figcaption:has-text('not found')")
        assert page.inner_text("figcaption").startswith(HOSTILE)
        for _ in range(3):
            page.keyboard.press("ArrowRight")
        page.wait_for_selector("img[src]")
        y, x = np.nonzero(np.abs(screen(page, tmp_path / "view.png") - [255, 209, 64]).max(axis=2) < 3)
        page.keyboard.press("Escape")
        assert page.is_hidden("figure")
        page.mouse.click(x.mean(), y.mean())
        page.wait_for_selector("img[src]")
        assert page.inner_text("figcaption") == model.names[3]


def test_a_million_points_in_a_notebook_are_all_drawn_and_turn(model, page, tmp_path):
    rng = np.random.default_rng(0)
    chosen = rng.integers(len(model.points), size=10**6)
    points = model.points[chosen] + rng.normal(0, 0.01 * model.points.std(), (10**6, 3))
    large = replace(
        renamed(model),
        points=points,
        tracks=Tracks(np.arange(10**6 + 1), model.tracks.features[model.tracks.starts[chosen]]),
    )
    (tmp_path / "cell.html").write_text(plot(large, max_points=10**6)._repr_html_(), "utf-8")
    page.goto((tmp_path / "cell.html").as_uri())
    drawn = page.frame_locator("iframe").locator("canvas[data-drawn='1000000']")
    drawn.wait_for()
    before = screen(page, tmp_path / "plot.png")
    page.mouse.move(600, 300)
    page.mouse.down()
    page.mouse.move(750, 330, steps=3)
    page.mouse.up()
    assert np.mean(screen(page, tmp_path / "turned.png") != before) > 0.01


def test_results_lead_to_their_photos(model, photos, out):
    assert SavedModel.open(out).photo(model.names[0]).samefile(photos / model.names[0])
