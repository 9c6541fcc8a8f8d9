"""Finding and decoding photos."""

import os
import struct
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from resect.io.exif import NO_METADATA, Metadata, read_metadata
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_FORMATS = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".png": "PNG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".ppm": "PPM",
    ".pgm": "PPM",
}
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".3gp")
_UNREAD = (".heic", ".heif", ".avif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf")
PHOTO_SUFFIXES = (*_FORMATS, *_UNREAD)
_UNDO_ORIENTATION = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), strict=True))


def find_photos(folder: Path, suffixes: tuple[str, ...] = PHOTO_SUFFIXES) -> list[str]:
    """The photos in a folder and its subfolders, as sorted relative names. Hidden files and folders are skipped."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the folder that holds the photos")
    names, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:  # a link back, or a second one
            folders[:] = files = []
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found = [Path(parent, name) for name in files if not name.startswith(".")]
        names += [path.relative_to(folder).as_posix() for path in found if path.suffix.lower() in suffixes]
    return sorted(names)


def _decoded(image: Image.Image) -> tuple[Array, Metadata]:
    try:
        metadata = read_metadata(image)
    except (SyntaxError, ValueError, TypeError, struct.error):  # damaged EXIF spoils no pixels
        metadata = NO_METADATA
    if image.format == "TIFF" and (undo := _UNDO_ORIENTATION.get(image.getexif().get(Base.Orientation, 1))) is not None:
        image = image.transpose(undo)  # Pillow turns this format upright as it loads
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which Pillow would clip
        deep = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        return np.repeat((deep * (255 / max(deep.max(), 1e-30))).astype(np.uint8)[..., None], 3, axis=2), metadata
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB")), metadata


def read_photo(path: Path) -> tuple[Array, Metadata]:
    """(height, width, 3) uint8 RGB pixels, in stored order whatever the orientation tag says."""
    if path.suffix.lower() in _UNREAD:
        raise InputError(f"{path.suffix[1:].upper()} files are not read; convert it to JPEG")
    try:
        with Image.open(path, formats=sorted(set(_FORMATS.values()))) as image:
            return _decoded(image)
    except Image.UnidentifiedImageError:
        raise InputError("it is not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"it cannot be decoded: {error}") from None


def is_panorama(gray: Array) -> bool:
    """Whether a photo is equirectangular: twice as wide as high, and its left edge continues its right."""
    if gray.shape[1] != 2 * gray.shape[0] or gray.shape[1] < 64:
        return False
    seam, near = (np.abs(gray[:, a].astype(int) - gray[:, b]).mean() for a, b in ((0, -1), ([0, -9], [8, -1])))
    return bool(seam < near and seam < 0.3 * gray[:, 0].std())


def colors_at(pixels: Array, keypoints: Array) -> Array:
    """(n, 3) the colour under each keypoint."""
    columns, rows = np.clip(keypoints[:, :2].astype(int), 0, np.array(pixels.shape[1::-1]) - 1).T
    return pixels[rows, columns]
