"""Scattered points to a gridded surface, and a survey's photos to an orthophoto."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from resect.io.atomic import check_output, replacing_together
from resect.io.geotiff import GEOTIFF_SUFFIXES, require_rasterio, write_geotiff
from resect.io.meshes import MESH_SUFFIXES, write_mesh
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads
from resect.surface import relief
from resect.surface.grid import Grid
from resect.surface.interpolation import interpolate
from resect.workflows import PathName
from resect.workflows.surface_sources import Cloud, read_cloud

_SUFFIXES = (".npy", *GEOTIFF_SUFFIXES, *MESH_SUFFIXES, ".png", ".jpg", ".jpeg", ".webp")


def _check_outputs(source: Path, out: Path, ortho: Path | None) -> None:
    inputs = [source, *(source.glob("points*.ply") if source.is_dir() else ())]
    check_output(out, *inputs, suffixes=_SUFFIXES)
    if ortho:
        check_output(ortho, *inputs, suffixes=GEOTIFF_SUFFIXES)
        if ortho.resolve() == out.resolve():
            raise InputError(f"the surface and the orthophoto cannot both be {out}")
    if ortho or out.suffix.lower() in GEOTIFF_SUFFIXES:
        require_rasterio()


def _check_strays(points: Array, grid: Grid) -> None:
    """A row of zeros among map coordinates would stretch the default grid until one cell held the survey."""
    low, high = np.quantile(points[:, :2], [0.05, 0.95], axis=0, method="nearest")
    if 0 < (high - low).max() < 2 * max(grid.spacing):
        x, y, _ = points[np.abs(points[:, :2] - low).max(axis=1).argmax()]
        raise InputError(f"the point at {x:.10g}, {y:.10g} lies far from most others; remove it, or give --bounds")


def _write(grid: Grid, heights: Array, known: Array, cloud: Cloud, out: Path) -> None:
    suffix, gapped = out.suffix.lower(), np.where(known, heights, np.nan)
    if suffix == ".npy":
        with out.open("wb") as file:
            np.save(file, gapped)
    elif suffix in GEOTIFF_SUFFIXES:
        write_geotiff(gapped, grid, cloud.system, out, **cloud.tags)
    elif suffix in MESH_SUFFIXES:
        write_mesh(*relief.triangulated(grid, gapped), out, z_up=True)
    else:
        from resect.io.pictures import write_picture

        channels = 3 if suffix in (".jpg", ".jpeg") else 4
        write_picture(relief.shaded(grid, heights, known)[::-1, :, :channels], out)


def grid_surface(
    source: PathName,
    out: PathName,
    *,
    bounds: Sequence[float] | None = None,
    spacing: float | None = None,
    tension: float = 0.0,
    smoothing: float | None = None,
    robust: bool | None = None,
    max_distance: float | None = None,
    crs: str | None = None,
    ortho: PathName | None = None,
    photos: PathName | None = None,
    ortho_spacing: float | None = None,
    threads: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Grid a table, a PLY file or a reconstruction, and return a report. The options are `resect surface`'s."""
    source, out, ortho = Path(source), Path(out), Path(ortho) if ortho else None
    if not ortho and (photos or ortho_spacing is not None):
        raise InputError("--photos and --ortho-spacing go with --ortho FILE.tif")
    if max_distance is not None and not max_distance >= 0:
        raise InputError(f"the greatest distance must be zero or more, not {max_distance}")
    _check_outputs(source, out, ortho)
    with using_threads(threads):
        cloud = read_cloud(source, crs, Path(photos) if photos else None)
        grid = Grid.around(cloud.points, spacing, bounds)
        if spacing is None and bounds is None:
            _check_strays(cloud.points, grid)
        if ortho:
            from resect.workflows.surface_ortho import find_views, ortho_grid, orthophoto

            views, pixels = find_views(cloud, (out, ortho)), ortho_grid(cloud, grid, ortho_spacing)
        with progress.stage("surface"):
            robust = bool(cloud.models) if robust is None else robust
            found = interpolate(grid, cloud.points, tension=tension, smoothing=smoothing, robust=robust, seed=seed)
        used, known = cloud.points[found.used], np.ones(grid.shape, bool)
        if max_distance is None and (cloud.models or out.suffix.lower() in GEOTIFF_SUFFIXES):
            max_distance = max(relief.usual_gap(used), 1.5 * max(grid.spacing))
        if max_distance is not None:
            known = relief.within(grid, used, max_distance)
        with replacing_together(*filter(None, (out, ortho))) as news:
            _write(grid, found.heights, known, cloud, news[0])
            if ortho:
                write_geotiff(
                    orthophoto(cloud, views, grid, found.heights, known, pixels), pixels, cloud.system, news[1]
                )
    return {
        "points": len(used),
        "outliers": int(found.outliers.sum()),
        "outside": int(np.sum(~found.used & ~found.outliers)),
        "unmeasured": cloud.unmeasured,
        "rows": grid.shape[0],
        "columns": grid.shape[1],
        "bounds": list(grid.bounds),
        "spacing": list(grid.spacing),
        "crs": cloud.system.name if cloud.system else None,
        "smoothing": found.smoothing,
        "rms_error": float(np.sqrt(np.mean((found.at(used) - used[:, 2]) ** 2))),
        "held_out_error": found.held_out_error,
        "max_distance": None if max_distance == math.inf else max_distance,
        "no_data": int(np.sum(~known)),
        "ortho": {"rows": pixels.shape[0], "columns": pixels.shape[1], "spacing": pixels.spacing[0]} if ortho else None,
    }
