"""A reconstruction's photos, draped over its elevation model."""

from functools import partial
from pathlib import Path

import numpy as np

from resect.io.atomic import check_output
from resect.io.photos import read_photo
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError, naming
from resect.surface.grid import Grid, check_memory
from resect.surface.orthophoto import BLOCK, View, drape
from resect.workflows.surface_sources import Cloud

_DEFAULT_PIXELS = 100e6  # at most
_LONGEST_SIDE = 32_000  # OpenCV resamples no more


def _read(path: Path, size: Array) -> Array:
    with naming(path):
        pixels = read_photo(path)[0]
    if pixels.shape[1::-1] != tuple(size):
        raise InputError(f"{path} is not {size[0]} × {size[1]} pixels, as it was when reconstructed")
    return pixels


def find_views(cloud: Cloud, outputs: tuple[Path, ...]) -> list[View]:
    """Refuses `outputs` that would replace a photo."""
    if not cloud.saved:
        raise InputError("--ortho needs a reconstruction, since points alone have no photos")
    views = []
    for model in cloud.models:
        for name, camera, pose in zip(model.names, model.collection.camera, model.poses, strict=True):
            path = cloud.saved.photo(name)
            for out in outputs:
                check_output(out, path)
            own = model.collection.cameras[np.array([camera])]
            views.append(View(own, pose, partial(_read, path, own.sizes[0])))
    return views


def ortho_grid(cloud: Cloud, grid: Grid, spacing: float | None) -> Grid:
    """The pixels' centres, within the grid's bounds. By default a pixel is as large as the photos' on the ground."""
    west, east, south, north = grid.bounds
    sides = np.array([north - south, east - west])
    if spacing is None:
        model, level = cloud.models[0], np.median(cloud.points[:, 2])
        footprints = (
            lengths(model.points[model.tracks.point] - model.centers[model.photo]) / model.intrinsics[model.photo, 0]
        )
        diagonal = np.diff(cloud.in_model_frame(np.array([[west, south, level], [east, north, level]])), axis=0)
        spacing = np.median(footprints) * lengths(sides) / lengths(diagonal[0])
        spacing = float(
            f"{max(spacing, np.sqrt(sides.prod() / _DEFAULT_PIXELS), 1.1 * sides.max() / _LONGEST_SIDE):.2g}"
        )
    if not (spacing > 0 and 2 <= sides.min() / spacing <= sides.max() / spacing <= _LONGEST_SIDE):
        raise InputError(f"the orthophoto's spacing must give it from 2 to {_LONGEST_SIDE:,} pixels a side")
    rows, columns = (sides / spacing + 1e-6).astype(int).tolist()
    check_memory((rows, columns), 20)
    return Grid((rows, columns), (west + spacing / 2, south + spacing / 2), (spacing, spacing))


def orthophoto(cloud: Cloud, views: list[View], grid: Grid, heights: Array, known: Array, pixels: Grid) -> Array:
    """(rows, columns, 4) uint8 RGBA on the grid `pixels`; transparent where no height is known or no photo sees."""
    size = pixels.spacing[0]
    first = np.array(pixels.origin) - size * (BLOCK + 1) / 2  # a block to spare all round
    blocks = Grid((pixels.shape[0] // BLOCK + 3, pixels.shape[1] // BLOCK + 3), tuple(first), (BLOCK * size,) * 2)
    places = blocks.nodes.reshape(-1, 2)
    nodes, weights = grid.corners(grid.in_cells(places))
    ground = cloud.in_model_frame(np.column_stack([places, np.sum(heights.ravel()[nodes] * weights, axis=1)]))
    picture = drape(ground.reshape(*blocks.shape, 3), views)[BLOCK:, BLOCK:][: pixels.shape[0], : pixels.shape[1]]
    columns, rows = (
        np.rint((own - grid.origin[axis]) / grid.spacing[axis]).astype(int)
        for axis, own in enumerate((pixels.xs, pixels.ys))
    )
    picture *= known[rows].take(columns, axis=1)[..., None]
    if not picture[..., 3].any():
        raise InputError("no photo looks down on the surface, so there is no orthophoto")
    return picture
