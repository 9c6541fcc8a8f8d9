"""Colour photos of more than 8 bits. Pillow keeps only the top byte of 16, and does not open floating point."""

from pathlib import Path

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from resect.runtime.arrays import Array

_FLOATING_POINT = 3


def stretched(deep: Array) -> Array:
    """As uint8, with the brightest value as white."""
    deep = np.nan_to_num(np.array(deep, np.float32), copy=False, posinf=0)
    np.maximum(deep, 0, out=deep)
    deep *= 255 / max(deep.max(), 1e-30)
    return np.rint(deep, out=deep).astype(np.uint8)


def read_deep_color(path: Path) -> Image.Image:
    """As RGB. A TIFF is turned upright, as Pillow turns it."""
    import cv2

    cv2.utils.logging.setLogLevel(
        cv2.utils.logging.LOG_LEVEL_SILENT
    )  # libtiff warns of every tag that it does not know
    deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if deep is None or deep.ndim != 3:
        raise ValueError("its samples are damaged, or of an unusual kind")
    return Image.fromarray(stretched(deep[..., 2::-1]))


def float_tiff_header(path: Path) -> tuple[tuple[int, int], dict[str, object]] | None:
    """The size of a floating-point TIFF, and the `info` that Pillow would give. None for any other file."""
    tags, kept = Image.Exif(), Image.Exif()
    with path.open("rb") as file:
        if file.read(4) not in (b"II*\0", b"MM\0*"):
            return None
        file.seek(0)
        tags.load_from_fp(file)
        if _FLOATING_POINT not in np.ravel(tags.get(Base.SampleFormat, 1)):
            return None
        kept.update({tag: tags[tag] for tag in (Base.Make, Base.Model, Base.DateTime) if tag in tags})
        kept.update({group: tags.get_ifd(group) for group in (IFD.Exif, IFD.GPSInfo) if group in tags})
        info = {"exif": kept.tobytes(), "xmp": tags.get(Base.XMLPacket, b"")}
        size = tags.get(Base.ImageWidth, 0), tags.get(Base.ImageLength, 0)
        return size, info | {"original_orientation": tags.get(Base.Orientation)}
