"""How soon the surface follows an edit of a 1-megapixel photo, in Chromium: python benchmarks/sculpting.py [CASE...]"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import print_table

from resect.io.pictures import write_picture
from resect.workflows.sculpt_editor import editing

OUTLINES = {"light": 1, "heavy": 6}

# Milliseconds from a change of height until the draft has arrived, until it is drawn, and until the final mesh is.
EDIT = """height => new Promise((resolve) => {
  const input = document.getElementById("height"), gl = document.getElementById("surface").getContext("webgl2");
  const start = performance.now(), times = [];
  let arrived;
  gl.vertexAttribPointer = (...given) => {
    WebGL2RenderingContext.prototype.vertexAttribPointer.apply(gl, given);
    arrived ??= performance.now() - start;
  };
  gl.drawElements = (...given) => {
    WebGL2RenderingContext.prototype.drawElements.apply(gl, given);
    gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
    times.push(performance.now() - start);
    if (gl.canvas.ariaBusy === "false") resolve([arrived, times[0], times.at(-1)]);
  };
  input.value = height;
  for (const name of ["input", "change"]) input.dispatchEvent(new Event(name));
})"""


class Hand:
    """Uses the editor's page with the mouse. Places are shares of the photo's width and height."""

    def __init__(self, page):
        self.page = page
        self.wait()

    def wait(self):
        self.page.wait_for_selector("#surface[aria-busy=false]")

    def _on_screen(self, tool, places):
        self.page.click(f"button[data-tool={tool}]")
        box = self.page.locator("image").bounding_box()
        return [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in places]

    def click(self, tool, places):
        for place in self._on_screen(tool, places):
            self.page.mouse.click(*place)

    def drag(self, tool, places):
        first, *rest = self._on_screen(tool, places)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for place in rest:
            self.page.mouse.move(*place)
        self.page.mouse.up()

    def pin(self, place, height):
        self.wait()
        self.click("height", [place])
        self.page.fill("#height", str(height))
        self.page.keyboard.press("Enter")


def measure(case, browser, folder):
    photo, page = folder / f"{case}.jpg", browser.new_page(viewport={"width": 1280, "height": 800})
    write_picture(np.random.default_rng(0).integers(0, 256, (864, 1152, 3), np.uint8), photo)
    angles = np.linspace(0, 2 * np.pi, 25)
    with editing(photo, browser=False) as (server, _):
        page.goto(server.url)
        hand = Hand(page)
        hand.drag("crease", [(0, 0.85), (1, 0.8)])
        hand.drag("normal", [(0.5, 0.95), (0.5, 0.88)])
        hand.pin((0.02, 0.02), 0)
        for k in range(OUTLINES[case]):
            x, y = 0.18 + 0.32 * (k % 3), 0.2 + 0.38 * (k // 3)
            hand.drag("tear", np.column_stack([x + 0.14 * np.cos(angles), y + 0.17 * np.sin(angles)]))
            for offset, height in ((-0.1, 20), (0.1, 20), (0, 90)):
                hand.pin((x + offset, y), height)
        hand.wait()
        page.wait_for_timeout(500)
        times = np.median([page.evaluate(EDIT, height) for height in range(100, 170, 10)], axis=0)
        mesh = page.inner_text("#status")
    page.close()
    columns = ("Surface received, ms", "Drawn, ms", "Final mesh drawn, ms")
    return {"Case": case, "Mesh": mesh, **dict(zip(columns, times.round().astype(int), strict=True))}


if __name__ == "__main__":
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, tempfile.TemporaryDirectory() as scratch:
        chromium = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        print_table([measure(case, chromium, Path(scratch)) for case in sys.argv[1:] or OUTLINES])
