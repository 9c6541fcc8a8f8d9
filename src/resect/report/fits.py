"""A picture of a fit: the data with the model, and the residuals."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from resect.report.figures import plotting
from resect.runtime.arrays import Array

_MOST_DRAWN, _INLIER, _OUTLIER = 20_000, "#1f6fb2", "#d9822b"


def plot_fit(kind: str, points: Array, fit: Any, path: Path) -> None:
    step = -(-len(points) // _MOST_DRAWN)
    points, inliers, residuals = points[::step], fit.inliers[::step], fit.residuals[::step]
    with plotting(path, 1, 2) as (data, errors):
        if kind == "plane":  # seen on edge
            along = np.linalg.svd(points[inliers] - points[inliers].mean(axis=0), full_matrices=False)[2][0]
            points = np.column_stack([(points - points[inliers].mean(axis=0)) @ along, residuals])
        groups = (~inliers, _OUTLIER, "outliers", ~fit.inliers), (inliers, _INLIER, "inliers", fit.inliers)
        for rows, color, name, whole in (own for own in groups if own[0].any()):
            data.plot(*points[rows, :2].T, ".", color=color, markersize=4, label=f"{whole.sum():,} {name}")
            if points.shape[1] == 4:
                data.add_collection(
                    LineCollection(list(points[rows].reshape(-1, 2, 2)), colors=color, lw=0.5, alpha=0.4)
                )
        if kind == "polynomial":
            data.plot(xs := np.linspace(points[:, 0].min(), points[:, 0].max(), 400), fit(xs), "k", lw=1)
        elif kind == "line":
            feet = points[inliers] - residuals[inliers, None] * fit.normal
            data.plot(*feet[np.argsort(feet @ (fit.normal[::-1] * [1, -1]))[[0, -1]]].T, "k", lw=1)
        elif kind == "plane":
            data.axhline(0, color="k", lw=1)
        else:
            data.set(aspect="equal", yinverted=True)
        names = ("along the plane", "distance from it") if kind == "plane" else ("x", "y")
        title = f"{kind.capitalize()}{': from each first point to its match' if points.shape[1] == 4 else ''}"
        data.set(xlabel=names[0], ylabel=names[1], title=title)
        data.legend()
        errors.hist(residuals[inliers], min(40, 3 + inliers.sum() // 5), color=_INLIER)
        errors.set(xlabel="residual", ylabel="inliers", title=f"RMS {np.sqrt(np.mean(residuals[inliers] ** 2)):.3g}")
