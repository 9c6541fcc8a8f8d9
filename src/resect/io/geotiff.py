"""Writing GeoTIFF, with rasterio."""

from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.map_frames import ReferenceSystem
from resect.io.atomic import replacing
from resect.runtime.arrays import Array
from resect.runtime.errors import ResectError
from resect.surface.grid import Grid

GEOTIFF_SUFFIXES = (".tif", ".tiff")


def require_rasterio() -> Any:
    try:
        import rasterio
    except ImportError:
        raise ResectError('writing GeoTIFF needs the extra "gis"; run: pip install rasterio') from None
    return rasterio


def write_geotiff(values: Array, grid: Grid, system: ReferenceSystem | None, path: Path, **tags: str) -> None:
    """Heights (rows, columns) with NaN for no data, or uint8 RGBA, row 0 in the south. A node is a pixel's centre."""
    rasterio, (dx, dy), (west, _, _, north) = require_rasterio(), grid.spacing, grid.bounds
    kind: dict[str, Any]
    if values.ndim == 2:
        bands, kind = values[None, ::-1].astype(np.float32), {"nodata": np.nan, "predictor": 3}
    else:
        bands, kind = np.moveaxis(values[::-1], 2, 0), {"photometric": "RGB", "alpha": "YES", "predictor": 2}
    with (
        replacing(path) as new,
        rasterio.open(
            new,
            "w",
            driver="GTiff",
            height=grid.shape[0],
            width=grid.shape[1],
            count=len(bands),
            dtype=bands.dtype,
            crs=system.crs.to_wkt() if system else None,
            transform=rasterio.Affine(dx, 0, west - dx / 2, 0, -dy, north + dy / 2),
            tiled=True,
            compress="deflate",
            zlevel=1,
            bigtiff="if_safer",
            **kind,
        ) as file,
    ):
        file.write(bands)
        file.update_tags(**tags)
