"""The report's pictures, as pixels with places for an SVG to mark. Their cost is bounded for a model of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resect.report.pages import picture_url
from resect.runtime.arrays import Array, rows_of_groups
from resect.sfm.data import Reconstruction

_SIZE = np.array([640, 440])
_MOST_POINTS = 60_000
_MOST_CAMERAS = 1500
_MOST_PAIRS = 1_000_000
_CELLS = 300


def bounds(points: Array, centers: Array) -> Array:
    """(2, 3) the corners of a box around every camera and all but the farthest points."""
    bulk = np.quantile(points[:: 1 + len(points) // 10_000], [0.02, 0.98], axis=0) if len(points) else centers
    return np.quantile(np.vstack([bulk, centers]), [0, 1], axis=0)


def _view(model: Reconstruction, axes: Array, doubts: Sequence[str]) -> dict[str, Any]:
    """Along the rows of `axes`: right, down and towards the reader."""
    step = 1 + len(model.points) // _MOST_POINTS
    points, centers = model.points[::step] @ axes.T, model.centers @ axes.T
    low, high = bounds(points, centers)[:, :2]
    scale = 0.86 / max(np.max((high - low) / _SIZE), 1e-12)
    spots, marks = ((own[:, :2] - (low + high) / 2) * scale + _SIZE / 2 for own in (points, centers))
    shown = np.flatnonzero(np.all((spots >= 0) & (spots < _SIZE - 1), axis=1))
    shown = shown[np.argsort(points[shown, 2])]
    pixels = np.full((_SIZE[1], _SIZE[0], 3), (21, 23, 28), np.uint8)
    x, y = spots[shown].astype(int).T[:, :, None]
    pixels[y + np.array([0, 0, 1, 1]), x + np.array([0, 1, 0, 1])] = 40 + 0.84 * model.colors[::step][shown, None]
    tips, every = marks + 14 * model.poses[:, :, 2] @ axes[:2].T, 1 + len(marks) // _MOST_CAMERAS
    cameras = zip(model.names, doubts, *np.hstack([marks, tips]).round(1).T.tolist(), strict=True)
    length = 10 ** np.floor(np.log10(_SIZE[0] / 3 / scale))
    return {
        "picture": picture_url(pixels),
        "cameras": [camera for k, camera in enumerate(cameras) if camera[1] or k % every == 0],
        "bar": (f"{length:g}", round(length * scale)),
    }


def views(model: Reconstruction, doubts: Sequence[str]) -> list[dict[str, Any]]:
    """From above with y up the page, and from the side on which the cameras spread most."""
    wide = np.ptp(model.centers[:, 0]) >= np.ptp(model.centers[:, 1])
    side = [[1, 0, 0], [0, 0, -1], [0, -1, 0]] if wide else [[0, 1, 0], [0, 0, -1], [1, 0, 0]]
    return [
        {"title": "From above", **_view(model, np.diag([1, -1, 1]), doubts)},
        {"title": "From the side", **_view(model, np.array(side), doubts)},
    ]


def overlap(model: Reconstruction) -> dict[str, Any]:
    """How many points each two photos share, or each two runs of photos; from a sample of a large model's points."""
    tracks, per_cell = model.tracks, -(-len(model.names) // _CELLS)
    cells, step = -(-len(model.names) // per_cell), 1 + int(np.sum(np.diff(tracks.starts) ** 2)) // _MOST_PAIRS
    rows = rows_of_groups(tracks.starts, np.arange(0, len(tracks), step))[1]
    starts, partners = rows_of_groups(tracks.starts, tracks.point[rows])
    first, second = np.repeat(model.photo[rows], np.diff(starts)).astype(int), model.photo[partners]
    pairs = (first // per_cell * cells + second // per_cell)[first != second]
    shared = np.bincount(pairs, minlength=cells**2).reshape(cells, cells)
    depth = np.sqrt(shared / max(shared.max(), 1))[..., None]
    pixels = (np.array([244, 246, 250]) * (1 - depth) + np.array([20, 70, 160]) * depth).astype(np.uint8)
    zoom = -(-_CELLS // cells)
    return {
        "picture": picture_url(pixels.repeat(zoom, 0).repeat(zoom, 1)),
        "most": int(shared.max()) * step,
        "per_cell": per_cell,
    }
