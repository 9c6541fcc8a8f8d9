"""The points that `resect surface` grids, from a table, a PLY file or a reconstruction."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from resect.geometry.map_frames import Origin, ReferenceSystem
from resect.io.number_tables import read_columns
from resect.io.numbers import LARGEST, are_usable
from resect.io.output_folder import REPORT
from resect.io.ply import read_ply
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

if TYPE_CHECKING:
    from resect.io.saved_model import SavedModel
    from resect.sfm.data import Reconstruction

_COLUMNS = {
    "x": ("x", "easting", "east", "longitude", "lon", "lng", "long", "e"),
    "y": ("y", "northing", "north", "latitude", "lat", "n"),
    "z": ("z", "height", "elevation", "elev", "altitude", "alt", "depth", "h", "value"),
}
_NO_DATA = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -32767, -32768, -99999, -999999)


@dataclass(frozen=True)
class Cloud:
    points: Array
    """(n, 3) in the output's coordinates."""
    system: ReferenceSystem | None = None
    tags: dict[str, str] = field(default_factory=dict)
    """What is known of the heights' datum and unit."""
    models: tuple["Reconstruction", ...] = ()
    origin: Origin | None = None
    """Of the models' frame, if they are on the map."""
    saved: "SavedModel | None" = None
    """The first model, which knows the way to all of their photos."""
    unmeasured: int = 0
    """Points that were dropped because their height marks no data."""

    def in_model_frame(self, points: Array) -> Array:
        return self.origin.to_local(self.system.to_geodetic(points)) if self.origin and self.system else points


def _stated_system(name: str) -> ReferenceSystem:
    """From `ReferenceSystem.name`, which ends in a description in brackets."""
    definition = re.match(r"(\S+|.*\]) \(", name)
    return ReferenceSystem.named(definition[1] if definition else name)


def _height_tags(stated: dict[str, str]) -> dict[str, str]:
    return {key: stated[key] for key in ("height_datum", "height_unit") if key in stated}


def _from_ply(path: Path, system: ReferenceSystem | None) -> Cloud:
    points, comments = read_ply(path)
    stated = dict(comment.partition(" ")[::2] for comment in comments)
    own = _stated_system(stated["crs"]) if "crs" in stated else None
    if own and system and own.crs != system.crs:
        raise InputError(f"{path} states that it is in {own.name}; leave out --crs")
    if len(points := points[np.isfinite(points).all(axis=1)]) == 0:
        raise InputError(f"{path} has no finite point")
    return Cloud(points, own or system, _height_tags(stated))


def _without_no_data(cloud: Cloud) -> Cloud:
    """Rasters saved as points keep their mark for empty cells. A real depth of −9999 has others near it."""
    z = cloud.points[:, 2]
    empty = ~(np.abs(z) <= LARGEST)
    if (lowest := z[~empty].min(initial=0)) in _NO_DATA and len(rest := z[(z > lowest) & ~empty]) > 2:
        # Further below the rest than they spread, or below any land while they are all on it.
        empty |= (z == lowest) & (rest.min() - lowest > np.ptp(rest) or rest.min() > -500)
    if empty.all():
        raise InputError("every point's height marks no data")
    return replace(cloud, points=cloud.points[~empty], unmeasured=int(empty.sum())) if empty.any() else cloud


def _without_strays(points: Array) -> Array:
    """A few points triangulated far away would stretch the grid over nothing."""
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    margin = 0.25 * (high - low)[:2].max()
    return points[np.all((points >= low - margin) & (points <= high + margin), axis=1)]


def _from_reconstruction(folder: Path, system: ReferenceSystem | None, photos: Path | None) -> Cloud:
    from resect.io.colmap_reader import read_colmap_model
    from resect.io.saved_model import SavedModel

    is_model = any(folder.glob("cameras.bin")) or any(folder.glob("cameras.txt"))
    root = folder.resolve().parent.parent if is_model and folder.resolve().parent.name == "sparse" else folder
    paths, origin, stated = [folder if is_model else folder / "sparse" / "0"], None, {}
    if (root / REPORT).exists():
        try:
            report = json.loads((root / REPORT).read_bytes())
            placed = {
                (root / model["path"]).resolve(): model["origin"] for model in report["models"] if model["origin"]
            }
            if place := placed.get(paths[0].resolve()):
                origin, stated = Origin(**place), dict(report["coordinates"])
                paths = paths if is_model else list(placed)
                own = _stated_system(stated["crs"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{root / REPORT} is damaged, or is not resect's") from None
    if not paths[0].is_dir():
        raise InputError(f"{folder} holds no reconstruction; give the folder that `resect reconstruct` wrote")
    models, numberings = zip(*map(read_colmap_model, paths), strict=True)
    saved = SavedModel(models[0], numberings[0], paths[0], root, photos)
    points = _without_strays(np.vstack([model.points for model in models]))
    if origin is None:
        if system:
            raise InputError(f"{folder} is not on the map, so --crs has no meaning; reconstruct with geotags or --gcp")
        if not saved.report and np.median(models[0].poses[:, 2, 2]) > 0.5:  # COLMAP starts with z along a camera's view
            raise InputError(f"the cameras in {folder} look along z, so z is not up; align the model first")
        return Cloud(points, models=models, saved=saved)
    if system and system.height_datum not in (None, stated["height_datum"]):
        raise InputError("heights are not converted to another datum, so give --crs a system with two axes")
    system = system or (origin.utm_zone if own.is_geographic else own)
    if not system.covers(origin):
        raise InputError(f"{system.name} does not cover latitude {origin.latitude}, longitude {origin.longitude}")
    tags = _height_tags(stated) | {"height_unit": system.height_unit[0]}
    return Cloud(system.from_geodetic(origin.to_geodetic(points)), system, tags, models, origin, saved)


def read_cloud(source: Path, crs: str | None, photos: Path | None = None) -> Cloud:
    """`crs` names the system that a file's points are in, or the one that a reconstruction's are wanted in."""
    system = ReferenceSystem.named(crs) if crs else None
    if source.is_dir():
        return _from_reconstruction(source, system, photos)
    if source.suffix.lower() == ".ply":
        cloud = _from_ply(source, system)
    else:
        columns = read_columns(
            source, _COLUMNS, tuple(_COLUMNS), gapped=["z"], largest=np.finfo(float).max
        )  # as marks of no data are
        cloud = Cloud(np.column_stack([columns[axis] for axis in _COLUMNS]), system)
    if not are_usable(cloud.points[:, :2]):
        raise InputError(f"{source} has an x or a y that is far too large")
    if system and system.is_geographic and np.any(np.abs(cloud.points[:, :2]) > (360, 90)):
        raise InputError(f"x and y in {source} are not longitude and latitude, as {system.name} needs")
    return _without_no_data(cloud)
