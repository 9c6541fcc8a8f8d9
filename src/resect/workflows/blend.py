"""Blending part of one picture file into another."""

from pathlib import Path
from typing import Any

import numpy as np

from resect.io.atomic import check_output
from resect.io.pictures import PICTURE_SUFFIXES, read_opacity, read_picture, write_picture
from resect.runtime.arrays import Array
from resect.runtime.threads import parallel_map, using_threads
from resect.surface.blending import blend
from resect.workflows import PathName


def _region(pixels: Array, opacity: Array | None) -> Array:
    """Where a mask is bright. A stroke of any colour on a transparent layer counts too, as do masks of 0 and 1."""
    values = pixels.max(axis=2)
    if opacity is None:
        return values > values.max() // 2
    painted = opacity > opacity.max() // 2
    bright = painted & (values > 127)
    # Black and white together are a mask already, whose margin happens to be transparent.
    return bright if bright.any() and np.any(painted & (values < 32)) else painted


def blend_files(
    source: PathName,
    target: PathName,
    out: PathName,
    *,
    mask: PathName | None = None,
    at: tuple[int, int] = (0, 0),
    mixed: bool = False,
    threads: int | None = None,
) -> dict[str, Any]:
    """See `resect.surface.blend`. Without a mask, the region is wherever the source is opaque."""
    paths, out = [Path(path) for path in (source, target, mask) if path], Path(out)
    check_output(out, *paths, suffixes=PICTURE_SUFFIXES)
    with using_threads(threads):
        pictures = parallel_map(read_picture, paths)
        opacities = [read_opacity(path) for path in paths]
        region = np.ones(pictures[0].shape[:2], bool) if mask is None else _region(pictures[2], opacities[2])
        if opacities[0] is not None and region.shape == opacities[0].shape:
            # The colour of a transparent pixel is arbitrary, so the seam runs along the last opaque ones.
            from scipy.ndimage import binary_erosion

            region &= binary_erosion(opacities[0] > 127, border_value=1)
        result = blend(pictures[0], pictures[1], region, at=at, mixed=mixed)
    if opacities[1] is not None and out.suffix.lower() not in (".jpg", ".jpeg", ".bmp"):
        result = np.dstack([result, opacities[1]])
    write_picture(result, out)
    x, y = at
    landed = region[max(-y, 0) : result.shape[0] - y, max(-x, 0) : result.shape[1] - x]
    return {"width": result.shape[1], "height": result.shape[0], "masked_pixels": int(landed.sum())}
