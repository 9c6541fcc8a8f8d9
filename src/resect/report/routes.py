"""A route before and after its correction."""

from pathlib import Path

import numpy as np

from resect.io.paths import DrawnPath
from resect.report.figures import plotting
from resect.route.correlation import Route
from resect.route.curves import interpolated
from resect.runtime.arrays import Array


def plot_route(route: Route, drawn: DrawnPath, picture: Array | None, path: Path) -> None:
    walks = {"Before": route.uncorrected, "After": route.trajectory.centers[:, :2]}
    labels = {"xlabel": "east (m)", "ylabel": "north (m)"} if drawn.origin else {}
    with plotting(path, 1, 2, (6, 6), aspect="equal", **labels) as panels:
        panels[1].sharex(panels[0])
        panels[1].sharey(panels[0])
        for axes, (title, walk) in zip(panels, walks.items(), strict=True):
            if picture is not None:
                step = 1 + max(picture.shape) // 1500
                axes.imshow(picture[::step, ::step], extent=(0, picture.shape[1], 0, picture.shape[0]), alpha=0.6)
            matched = interpolated(route.frames, np.arange(len(walk)), walk)
            ties = np.stack([route.map_points, matched, np.full_like(matched, np.nan)], axis=1)[::3].reshape(-1, 2)
            axes.plot(*drawn.points.T, color="tab:orange", linewidth=3, alpha=0.6, label="drawn path")
            axes.plot(*ties.T, color="gray", linewidth=0.6, label="matches")
            axes.plot(*walk.T, color="tab:blue", linewidth=1.2, marker="o", markevery=[0], label="trajectory")
            axes.set_title(title)
        panels[0].figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
