"""Finding and decoding photos."""

import math
import os
import struct
import threading
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from resect.io.deep_color import float_tiff_header, read_deep_color, stretched
from resect.io.exif import NO_METADATA, Metadata, read_metadata, up_of
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_FORMATS = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".jpe": "JPEG",
    ".jfif": "JPEG",
    ".png": "PNG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".ppm": "PPM",
    ".pgm": "PPM",
}
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".3gp")
_HEIF = (".heic", ".heif", ".hif")
_UNREAD = (".avif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf")
PHOTO_SUFFIXES = (*_FORMATS, *_HEIF, *_UNREAD)
MAX_PIXELS, MAX_BYTES = 250_000_000, 2_000_000_000
_SYSTEM_FOLDERS = (".", "@eaDir", "__MACOSX", "$RECYCLE.BIN", "System Volume Information")
_HUGE_PIXELS, _one_huge_photo = 50e6, threading.Lock()
_UNDO_ORIENTATION = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), strict=True))
_TOO_LARGE = f"it has more than the {MAX_PIXELS // 10**6} megapixels that a photo may have; reduce it"

# Pillow warns from 89 megapixels on and refuses at twice its setting, which is less than some phones take.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # of damaged tags, in no file that they name


@dataclass(frozen=True)
class Photo:
    pixels: Array
    """(rows, columns, 3) uint8 RGB, in stored order."""
    metadata: Metadata
    size: tuple[int, int]
    """Width and height in the file."""
    reduction: int = 1
    """How many of the file's pixels one of `pixels` spans."""
    opaque: Array | None = None
    """(rows, columns), if some pixels are wholly transparent and some are not."""


def find_photos(folder: Path, suffixes: tuple[str, ...] = PHOTO_SUFFIXES) -> list[str]:
    """The photos in a folder and its subfolders, as sorted relative names. Hidden files and folders are skipped."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the folder that holds the photos")
    names, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:  # a link back, or a second one
            folders[:] = files = []
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_SYSTEM_FOLDERS))
        found = [Path(parent, name) for name in files if not name.startswith(".")]
        names += [path.relative_to(folder).as_posix() for path in found if path.suffix.lower() in suffixes]
    return sorted(names)


def as_shown(stored: Array, orientation: int) -> Array:
    """The inverse of `in_stored_order`. Each orientation undoes itself, but for the two quarter turns."""
    return in_stored_order(stored, {6: 8, 8: 6}.get(orientation, orientation))


def in_stored_order(upright: Array, orientation: int) -> Array:
    undo = _UNDO_ORIENTATION.get(orientation)
    return upright if undo is None else np.asarray(Image.fromarray(upright).transpose(undo))


def check_photo_file(path: Path) -> None:
    """What can be told without reading it."""
    if path.suffix.lower() in _UNREAD:
        raise InputError(f"{path.suffix[1:].upper()} files are not read; convert it to JPEG")
    if not path.is_file():
        raise InputError("it is not a file, or is a link to one that is missing")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the {MAX_BYTES // 10**9} GB that a photo may be")


def reads_heic() -> bool:
    return find_spec("pillow_heif") is not None


def _open_float_tiff(path: Path) -> Image.Image:
    if (header := float_tiff_header(path)) is None:
        raise InputError("it is not an image")
    size, info = header
    if math.prod(size) > MAX_PIXELS:
        raise InputError(_TOO_LARGE)
    with _one_huge_photo:
        image = read_deep_color(path)
    image.info.update(info)
    return image


def open_photo(path: Path) -> Image.Image:
    """By its contents: phones also save HEIC under the name of a JPEG."""
    with path.open("rb") as file:
        if file.read(8)[4:] != b"ftyp":
            try:
                return Image.open(path, formats=sorted(set(_FORMATS.values())))
            except Image.UnidentifiedImageError:
                return _open_float_tiff(path)
    if not reads_heic():
        raise InputError('HEIC needs the extra "heic"; run: pip install pillow-heif')
    from pillow_heif import HeifImageFile

    return HeifImageFile(path)


def _is_deep_color(image: Image.Image) -> bool:
    """Known only until it is loaded."""
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _eight_bit(image: Image.Image, deep_file: Path | None) -> Image.Image:
    """As RGB, or RGBA if it may be transparent. Colour of 16 bits comes with its file."""
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which Pillow would clip
        image = Image.fromarray(stretched(np.asarray(image)))
    elif deep_file and np.max(image.getextrema()[:3]) < 64:  # 14 bits or fewer in 16
        image = Image.merge(image.mode, read_deep_color(deep_file).split() + image.split()[3:])
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _decoded(image: Image.Image, path: Path, least_pixels: float) -> Photo:
    size, is_tiff = image.size, image.format == "TIFF"
    deep_file = path if image.format in ("TIFF", "PNG") and _is_deep_color(image) else None
    if math.prod(size) > MAX_PIXELS:
        raise InputError(_TOO_LARGE)
    try:
        metadata = read_metadata(image)
    except (SyntaxError, ValueError, TypeError, LookupError, struct.error):  # damaged EXIF spoils no pixels
        metadata = NO_METADATA
    # These two formats are turned upright as they load.
    turned = image.getexif().get(Base.Orientation, 1) if is_tiff else image.info.get("original_orientation")
    reduction = 1 << max(0, min(3, int(math.log(max(math.prod(size) / least_pixels, 1), 4))))
    drafted = reduction > 1 and image.draft(None, (max(1, size[0] // reduction), max(1, size[1] // reduction)))
    with _one_huge_photo if math.prod(image.size) > _HUGE_PIXELS else nullcontext():
        decoded = _eight_bit(image, deep_file)
        if turned in _UNDO_ORIENTATION:
            decoded, metadata = decoded.transpose(_UNDO_ORIENTATION[turned]), replace(metadata, orientation=turned)
            metadata = metadata if metadata.up_measured else replace(metadata, up=up_of(turned))
        if drafted:  # a JPEG is reduced as it is decoded
            reduction = round(size[0] / drafted[1][2])
        else:
            size, decoded = decoded.size, decoded.reduce(reduction) if reduction > 1 else decoded
        pixels = np.asarray(decoded)
        image.close()
    if pixels.shape[2] == 3:
        return Photo(pixels, metadata, size, reduction)
    opaque = pixels[..., 3] > 0
    partly = opaque.any() and not opaque.all()
    return Photo(np.ascontiguousarray(pixels[..., :3]), metadata, size, reduction, opaque if partly else None)


def read_reduced(path: Path, least_pixels: float) -> Photo:
    """Halved up to three times, as long as that leaves so many pixels."""
    try:
        check_photo_file(path)
        with open_photo(path) as image:
            return _decoded(image, path, least_pixels)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(_TOO_LARGE) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        raise InputError(f"it cannot be decoded: {str(error).strip()}") from None


def read_photo(path: Path) -> tuple[Array, Metadata]:
    """(height, width, 3) uint8 RGB pixels, in stored order whatever the orientation tag says."""
    photo = read_reduced(path, math.inf)
    return photo.pixels, photo.metadata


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
