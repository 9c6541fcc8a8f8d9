"""The page that shows points and cameras in 3D, for a browser or a notebook."""

import base64
import html
from dataclasses import dataclass

import numpy as np

from resect.geometry.rotations import transposed
from resect.report.drawings import bounds
from resect.report.pages import render_page
from resect.runtime.arrays import Array, lengths, normalized
from resect.sfm.data import Reconstruction

_VERTEX = np.dtype([("position", "<f4", 3), ("color", "u1", 4)])


@dataclass(frozen=True)
class Plot:
    """A notebook shows it as a cell's value. `page` is a whole HTML file."""

    page: str
    height: int

    def __repr__(self) -> str:
        return "<resect plot: a notebook shows it, and its .page is HTML>"

    def _repr_html_(self) -> str:
        style = f"width:100%;height:{self.height:d}px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


def _upright(model: Reconstruction) -> Array:
    """The turn that makes z up: none, unless the photos all hold their tops away from +z, as in COLMAP's frames."""
    up = -model.poses[:, :, 1].mean(axis=0)
    if np.linalg.norm(up) < 0.7 or up[2] > 0.5 or model.poses[:, 2, 2].mean() < -0.7:
        return np.eye(3)
    up = normalized(up)
    across = normalized(np.cross(np.eye(3)[np.argmin(np.abs(up))], up))
    return np.array([across, np.cross(up, across), up])


class Viewer:
    """A model brought to unit size about the origin, so that float32 holds map coordinates too."""

    def __init__(self, model: Reconstruction, most_points: int, is_upright: bool) -> None:
        low, high = bounds(model.points, model.centers)
        turn, middle = np.eye(3) if is_upright else _upright(model), (low + high) / 2
        to_scene = turn.T * 2 / (np.linalg.norm(high - low) or 1)
        # Shuffled, so that any first part of them shows the whole.
        chosen = np.random.default_rng(0).permutation(len(model.points))[:most_points]
        vertices = np.zeros(len(chosen), _VERTEX)
        vertices["position"] = (model.points[chosen] - middle) @ to_scene
        vertices["color"][:, :3] = model.colors[chosen]
        self.points = vertices.tobytes()
        collection, centers = model.collection, (model.centers - middle) @ to_scene
        tangents = np.minimum(collection.cameras.sizes[collection.camera] / 2 / collection.focals[:, None], 1.5)
        axes = transposed(turn @ model.poses[:, :, :3]) * np.column_stack([tangents, np.ones(len(centers))])[..., None]
        step = np.median(lengths(np.diff(centers, axis=0))) if len(centers) > 1 else 1
        self._data = {
            "names": model.names,
            "cameras": np.concatenate([centers[:, None], axes], axis=1).round(6).tolist(),
            "depth": float(np.clip(step / 2, 0.01, 0.06)),
        }
        self._summary = f"{len(centers):,} cameras, {len(model.points):,} points"
        if len(chosen) < len(model.points):
            self._summary += f" ({len(chosen):,} shown)"

    def page(self, title: str, embedded: bool) -> str:
        """Unless the points are `embedded`, it asks its server for them, and for photos."""
        data = self._data | {"points": base64.b64encode(self.points).decode() if embedded else None}
        return render_page("view.html", title=title, summary=self._summary, data=data)
