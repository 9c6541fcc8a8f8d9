"""Which parts of photos to ignore: those that are black or transparent in a mask."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from resect.io.photos import find_photos, in_stored_order, read_reduced
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError, naming

_LEAST_PIXELS = 2e6


def find_masks(path: Path, names: Iterable[str]) -> dict[str, Path]:
    """One file for every photo and clip; or in a folder, for a/b.jpg, a/b.jpg.png, a/b_mask.png or a/b.png."""
    if path.is_file():
        return dict.fromkeys(names, path)
    if not path.is_dir():
        raise InputError(f"{path} is neither a mask nor a folder of masks")
    files, found = {name.rpartition(".")[0].casefold(): path / name for name in find_photos(path)}, {}
    for name in names:
        stem = name.rpartition(".")[0].casefold()
        if mask := files.get(name.casefold()) or files.get(f"{stem}_mask") or files.get(stem):
            found[name] = mask
    if not found:
        raise InputError(f"{path} holds no mask for any photo; name that of a/b.jpg a/b.jpg.png or a/b.png")
    return found


def read_mask(path: Path, size: tuple[int, int], orientation: int = 1) -> Array:
    """(rows, columns) true where a photo of that size is to be used. It has the photo's shape, at any resolution."""
    with naming(f"the mask {path}"):
        mask = read_reduced(path, _LEAST_PIXELS)
    used = mask.pixels.max(axis=2) > (127 if path.suffix.lower() in (".jpg", ".jpeg") else 0)
    if mask.opaque is not None:
        used = mask.opaque & used if (mask.opaque & used).any() else mask.opaque
    for candidate in (used, in_stored_order(used, orientation)):  # an editor shows the photo upright
        if abs(np.log(candidate.shape[1] / candidate.shape[0] * size[1] / size[0])) < 0.02:
            return candidate
    raise InputError(
        f"the mask {path} is {mask.size[0]}×{mask.size[1]}, which is not the shape of a {size[0]}×{size[1]} photo"
    )
