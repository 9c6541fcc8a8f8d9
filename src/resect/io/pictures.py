"""Single pictures, the way up that a viewer shows them. A reconstruction keeps the stored order: see photos.py."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from resect.io.atomic import replacing
from resect.io.photos import open_photo, read_photo
from resect.runtime.arrays import Array
from resect.runtime.errors import naming

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")


def read_picture(path: Path) -> Array:
    """(height, width, 3) uint8 RGB."""
    with naming(path):
        pixels, metadata = read_photo(path)
    turn = metadata.orientation - 1  # EXIF's eight cases: transposed or not, then flipped on either axis
    pixels = pixels.swapaxes(0, 1) if turn >= 4 else pixels
    return np.ascontiguousarray(pixels[:: -1 if turn % 4 >= 2 else 1, :: -1 if turn % 4 in (1, 2) else 1])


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
