"""Draws the README's picture, demo.jpg beside this file: the demo's photos, and the model made from them."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from resect.io.saved_model import SavedModel
from resect.synthetic.shoots import looking_at
from resect.workflows.demo import run_demo

BACKGROUND, CAMERAS = "#15171c", "#ffb347"
PYRAMID = np.array([[0, 0, 0], [-4, -3, 7], [4, -3, 7], [4, 3, 7], [-4, 3, 7]]) / 110
EDGES = [1, 2, 3, 4, 1, 0, 2, 3, 0, 4]


def draw_model(axes, model):
    middle = np.median(model.points, axis=0)
    outward = (model.centers.mean(axis=0) - middle) * [1, 1, 0]
    eye = middle + 4 * outward / np.linalg.norm(outward) + [0, 0, 0.85]
    turn = looking_at(eye[None], middle[None])[0, :, :3]

    def seen(points):
        local = (points - eye) @ turn
        return local[..., :2] / local[..., 2:]

    far_first = np.argsort(-(model.points @ turn[:, 2]))
    axes.scatter(*seen(model.points[far_first]).T, c=(model.colors[far_first] / 255) ** 0.8, s=2.2, linewidths=0)
    cameras = seen(PYRAMID[EDGES] @ model.rotations + model.centers[:, None])
    axes.add_collection(LineCollection(cameras, colors=CAMERAS, linewidths=0.9))
    shown = np.vstack([np.quantile(seen(model.points), [0.02, 0.98], axis=0), *cameras])
    (left, top), (right, bottom) = shown.min(axis=0) - 0.01, shown.max(axis=0) + 0.01
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")


figure = Figure((11, 3.6), dpi=100, facecolor=BACKGROUND)
with TemporaryDirectory() as folder:
    run_demo(Path(folder))
    saved = SavedModel.open(Path(folder, "model"))
    for place, name in enumerate(saved.model.names[1::3]):
        with Image.open(saved.photo(name)) as photo:
            figure.add_axes((0.007 + place % 2 * 0.213, 0.51 - place // 2 * 0.49, 0.207, 0.47)).imshow(photo)
draw_model(figure.add_axes((0.44, 0.02, 0.55, 0.96)), saved.model)
for axes in figure.axes:
    axes.set_axis_off()
figure.savefig(Path(__file__).with_suffix(".jpg"), pil_kwargs={"quality": 80, "optimize": True})
