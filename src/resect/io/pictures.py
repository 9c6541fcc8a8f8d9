"""Single pictures, the way up that a viewer shows them. A reconstruction keeps the stored order: see photos.py."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from resect.io.atomic import replacing
from resect.io.photos import as_shown, open_photo, read_photo
from resect.runtime.arrays import Array
from resect.runtime.errors import naming

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")


def read_picture(path: Path) -> Array:
    """(height, width, 3) uint8 RGB."""
    with naming(path):
        pixels, metadata = read_photo(path)
    return as_shown(pixels, metadata.orientation)


def read_opacity(path: Path) -> Array | None:
    """(height, width) uint8, if any of the picture is transparent. For a file that `read_picture` has accepted."""
    with open_photo(path) as image:
        if not image.has_transparency_data:
            return None
        alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA").getchannel("A"))
    return alpha if alpha.min() < 255 else None


def write_picture(pixels: Array, path: Path) -> None:
    """uint8 grey, RGB or RGBA, in the format that the name's ending says."""
    with replacing(path) as new:
        Image.fromarray(pixels).save(new, quality=95, compress_level=1, compress_type=zlib.Z_RLE)
