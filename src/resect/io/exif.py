"""What a photo's EXIF and XMP say of its camera, and of where and how it was held."""

import math
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from PIL.ExifTags import GPS, IFD, Base

from resect.io.numbers import FARTHEST_M

_FULL_FRAME_DIAGONAL_MM = 43.27
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
_PLAUSIBLE_FOCALS = (0.2, 30.0)  # in lengths of the image's long side
_UP_BY_ORIENTATION = {3: (0, 1, 0), 4: (0, 1, 0), 5: (-1, 0, 0), 6: (-1, 0, 0), 7: (1, 0, 0), 8: (1, 0, 0)}


@dataclass(frozen=True)
class Metadata:
    """Numbers that are not known are NaN."""

    body: tuple[str, ...]
    """Make, model, serial number and lens; empty if none is given."""
    focal_mm: float
    focal_px: float
    geotag: tuple[float, float, float]
    """Longitude, latitude and altitude."""
    accuracy: tuple[float, float]
    """Horizontal and vertical, in metres."""
    seconds: float
    up: tuple[float, float, float]
    """In the camera."""
    up_measured: bool
    orientation: int
    """EXIF's, from 1 to 8."""


NO_METADATA = Metadata((), math.nan, math.nan, (math.nan,) * 3, (math.nan,) * 2, math.nan, (0, -1, 0), False, 1)


def _number(value: Any) -> float:
    try:
        numerator, _, denominator = value.partition("/") if isinstance(value, str) else (value, "", "")
        number = float(numerator) / float(denominator or 1)
    except (TypeError, ValueError, ZeroDivisionError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def _first_positive(*values: Any) -> float:
    return next((number for number in map(_number, values) if number > 0), math.nan)


def _focal_px(tags: dict[int, Any], size: tuple[int, int]) -> float:
    # The equivalent describes the whole sensor, of which a wide-screen photo is a strip.
    diagonal = 1.25 * max(size) if max(size) > 1.7 * min(size) else math.hypot(*size)
    by_equivalent = _number(tags.get(Base.FocalLengthIn35mmFilm)) / _FULL_FRAME_DIAGONAL_MM * diagonal
    # The resolution describes the size that the camera wrote, which resizing may have left in the tags.
    written = max(_first_positive(tags.get(tag), 1) for tag in (Base.ExifImageWidth, Base.ExifImageHeight))
    unit = _MM_PER_RESOLUTION_UNIT.get(tags.get(Base.FocalPlaneResolutionUnit, 2), math.nan)
    by_sensor = _number(tags.get(Base.FocalLength)) * _number(tags.get(Base.FocalPlaneXResolution)) / unit
    candidates = by_equivalent, by_sensor * (max(size) / written if written > 1 else 1)
    return next(
        (focal for focal in candidates if _PLAUSIBLE_FOCALS[0] < focal / max(size) < _PLAUSIBLE_FOCALS[1]), math.nan
    )


def _degrees(parts: Any, reference: Any, negative: str) -> float:
    parts = parts if isinstance(parts, tuple) else (parts,)
    degrees = sum(_number(part) / 60**place for place, part in enumerate(parts[:3]))
    return -abs(degrees) if str(reference).upper().startswith(negative) else degrees


def _geotag(gps: dict[int, Any]) -> tuple[float, float, float]:
    longitude = _degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef), "W")
    latitude = _degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef), "S")
    if (
        not (abs(latitude) <= 90 and abs(longitude) <= 360)
        or latitude == longitude == 0
        or gps.get(GPS.GPSStatus) == "V"
    ):
        return math.nan, math.nan, math.nan  # the receiver had no fix
    altitude = own if abs(own := _number(gps.get(GPS.GPSAltitude))) <= FARTHEST_M else math.nan
    return longitude, latitude, -abs(altitude) if gps.get(GPS.GPSAltitudeRef) in (1, b"\x01") else altitude


def _seconds(text: Any, zone: Any) -> float:
    """Since 1970. A clock that names no time zone is read as UTC."""
    offset = re.match(r"[-+]\d\d:\d\d", str(zone))
    try:
        return datetime.strptime(str(text)[:19] + (offset[0] if offset else "Z"), "%Y:%m:%d %H:%M:%S%z").timestamp()
    except ValueError:
        return math.nan


def up_of(orientation: int) -> tuple[float, float, float]:
    """In a camera that was held level."""
    return _UP_BY_ORIENTATION.get(orientation, (0, -1, 0))


def _up(tags: dict[int, Any], xmp: dict[str, str]) -> tuple[tuple[float, float, float], bool]:
    pitch, roll = (math.radians(_number(xmp.get(f"Gimbal{axis}Degree"))) for axis in ("Pitch", "Roll"))
    if abs(pitch) > 0 and abs(math.sin(roll)) < 0.2:  # some drones write zeros without measuring
        return (-math.sin(roll) * math.cos(pitch), -math.cos(roll) * math.cos(pitch), math.sin(pitch)), True
    return up_of(tags.get(Base.Orientation, 1)), False


def read_metadata(image: Any) -> Metadata:
    """Of an open Pillow image."""
    exif, packet = image.getexif(), image.info.get("xmp") or b""
    tags, gps = {**exif, **exif.get_ifd(IFD.Exif)}, exif.get_ifd(IFD.GPSInfo)
    # XMP writes a property either as an attribute or as an element.
    xmp = dict(
        re.findall(
            r""":(\w+)(?:=["']|>)\s*([-+\d./eE]+)""", packet.decode("latin-1") if isinstance(packet, bytes) else packet
        )
    )
    body = tuple(
        str(tags.get(tag, "")).strip("\0 ") for tag in (Base.Make, Base.Model, Base.BodySerialNumber, Base.LensModel)
    )
    by_rtk = math.hypot(_number(xmp.get("RtkStdLon")), _number(xmp.get("RtkStdLat"))) / 2**0.5
    accuracy = (
        _first_positive(by_rtk, xmp.get("GPSXYAccuracy"), gps.get(GPS.GPSHPositioningError)),
        _first_positive(xmp.get("RtkStdHgt"), xmp.get("GPSZAccuracy")),
    )
    focals = _first_positive(tags.get(Base.FocalLength)), _focal_px(tags, image.size)
    return Metadata(
        body if any(body) else (),
        *focals,
        _geotag(gps),
        accuracy,
        _seconds(tags.get(Base.DateTimeOriginal), tags.get(Base.OffsetTimeOriginal)),
        *_up(tags, xmp),
        orientation=turn if (turn := tags.get(Base.Orientation, 1)) in range(1, 9) else 1,
    )
