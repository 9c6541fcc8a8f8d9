"""Finding and decoding photos, and what their EXIF says of the camera."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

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
_FULL_FRAME_DIAGONAL_MM = 43.27
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
_PLAUSIBLE_FOCALS = (0.2, 30.0)  # in lengths of the image's long side


@dataclass(frozen=True)
class PhotoInfo:
    size: tuple[int, int]
    """Width and height as stored: the EXIF orientation is ignored, so that one camera has one calibration."""
    focal_px: float | None
    camera_key: tuple[Any, ...]
    """Equal for photos that seem to come from one camera at one zoom."""
    identified: bool
    """Whether EXIF names the camera or its focal length."""


def find_photos(folder: Path) -> list[str]:
    """The photos in a folder and its subfolders, as sorted relative names. Hidden files and folders are skipped."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the folder that holds the photos")
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found = [Path(parent, name) for name in files if not name.startswith(".")]
        names += [path.relative_to(folder).as_posix() for path in found if path.suffix.lower() in _FORMATS]
    return sorted(names)


def _positive(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def _focal_px(tags: dict[int, Any], size: tuple[int, int]) -> float | None:
    candidates = []
    if equivalent := _positive(tags.get(Base.FocalLengthIn35mmFilm)):
        candidates.append(equivalent / _FULL_FRAME_DIAGONAL_MM * math.hypot(*size))
    focal_mm, resolution = _positive(tags.get(Base.FocalLength)), _positive(tags.get(Base.FocalPlaneXResolution))
    if focal_mm and resolution and (unit := _MM_PER_RESOLUTION_UNIT.get(tags.get(Base.FocalPlaneResolutionUnit, 2))):
        # The resolution describes the size that the camera wrote, which resizing may have left in the tags.
        written = max(_positive(tags.get(tag)) or 0 for tag in (Base.ExifImageWidth, Base.ExifImageHeight))
        candidates.append(focal_mm * resolution / unit * max(size) / (written or max(size)))
    return next(
        (focal for focal in candidates if _PLAUSIBLE_FOCALS[0] < focal / max(size) < _PLAUSIBLE_FOCALS[1]), None
    )


def read_photo(path: Path) -> tuple[Array, PhotoInfo]:
    """(height, width, 3) uint8 RGB pixels, and the camera."""
    try:
        with Image.open(path, formats=sorted(set(_FORMATS.values()))) as image:
            exif = image.getexif()
            tags = {**exif, **exif.get_ifd(IFD.Exif)}
            if image.mode.startswith(("I", "F")):  # more than 8 bits, which Pillow would clip
                deep = np.asarray(image, np.float32)
                pixels = np.repeat((deep * (255 / max(deep.max(), 1e-30))).astype(np.uint8)[..., None], 3, axis=2)
            else:
                pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except Image.UnidentifiedImageError:
        raise InputError("it is not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"it cannot be decoded: {error}") from None
    size = pixels.shape[1], pixels.shape[0]
    focal_px = _focal_px(tags, size)
    body = [
        str(tags.get(tag, "")).strip("\0 ") for tag in (Base.Make, Base.Model, Base.BodySerialNumber, Base.LensModel)
    ]
    return pixels, PhotoInfo(
        size, focal_px, (size, *body, _positive(tags.get(Base.FocalLength)), focal_px), any(body) or bool(focal_px)
    )


def colors_at(pixels: Array, keypoints: Array) -> Array:
    """(n, 3) the colour under each keypoint."""
    columns, rows = np.clip(keypoints[:, :2].astype(int), 0, np.array(pixels.shape[1::-1]) - 1).T
    return pixels[rows, columns]
