"""Writing a placed model in a surveyor's coordinates: a GeoJSON of cameras, a camera table and a point cloud."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resect.geometry.map_frames import Origin, ReferenceSystem
from resect.geometry.rotations import nearest_rotations
from resect.io.ply import write_ply
from resect.runtime.arrays import Array, normalized
from resect.sfm.data import Reconstruction

NAMES = GEOJSON, TABLE, CLOUD = "cameras.geojson", "cameras.csv", "points-crs.ply"


@dataclass(frozen=True)
class MapFrame:
    origin: Origin
    system: ReferenceSystem
    height_datum: str

    @property
    def description(self) -> dict[str, str]:
        return {"crs": self.system.name, "height_datum": self.height_datum, "height_unit": self.system.height_unit[0]}

    def coordinates(self, local: Array) -> Array:
        return self.system.from_geodetic(self.origin.to_geodetic(local))


def _omega_phi_kappa(model: Reconstruction, frame: MapFrame) -> Array:
    """(photos, 3) degrees, with grid_from_cam = Rx(ω) Ry(φ) Rz(κ) for a camera with y up and z backward."""
    geodetic = frame.origin.to_geodetic(model.centers)
    if frame.system.is_geographic:
        norths = frame.origin.to_local(geodetic + np.array([0, 1e-5, 0]))
    else:
        norths = frame.origin.to_local(frame.system.to_geodetic(frame.coordinates(model.centers) + np.array([0, 1, 0])))
    north, up = (
        normalized(ends - model.centers) for ends in (norths, frame.origin.to_local(geodetic + np.array([0, 0, 1])))
    )
    turns = nearest_rotations(np.stack([np.cross(north, up), north, up], axis=1)) @ model.poses[:, :, :3] * [1, -1, -1]
    omega, kappa = np.arctan2(-turns[:, 1, 2], turns[:, 2, 2]), np.arctan2(-turns[:, 0, 1], turns[:, 0, 0])
    return np.degrees(np.column_stack([omega, np.arcsin(np.clip(turns[:, 0, 2], -1, 1)), kappa]))


def _as_text(cell: str) -> str:
    """So that no spreadsheet runs it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_survey_files(models: list[Reconstruction], frame: MapFrame, folder: Path) -> None:
    """Of all the models that are on the map."""
    names, centers = [name for model in models for name in model.names], np.vstack([model.centers for model in models])
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": place}, "properties": {"name": name}}
        for name, place in zip(names, frame.origin.to_geodetic(centers).tolist(), strict=True)
    ]
    heights = {"height_datum": frame.height_datum, "height_unit": "metre"}
    (folder / GEOJSON).write_text(json.dumps({"type": "FeatureCollection", **heights, "features": features}) + "\n")

    rows = np.hstack([frame.coordinates(centers), np.vstack([_omega_phi_kappa(model, frame) for model in models])])
    with (folder / TABLE).open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        table, stated = csv.writer(file), [_as_text(text) for text in frame.description.values()]
        table.writerow(["name", "x", "y", "z", "omega", "phi", "kappa", *frame.description])
        table.writerows([_as_text(name), *row, *stated] for name, row in zip(names, rows.tolist(), strict=True))

    points, colors = (np.vstack([getattr(model, field) for model in models]) for field in ("points", "colors"))
    write_ply(
        frame.coordinates(points), colors, folder / CLOUD, [f"{key} {text}" for key, text in frame.description.items()]
    )
