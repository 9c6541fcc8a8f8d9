"""The track of a GPX 1.0 or 1.1 file."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from resect.io.numbers import FARTHEST_M
from resect.io.xml_files import read_xml
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError


@dataclass(frozen=True)
class Track:
    geodetic: Array
    """(n, 3) longitude and latitude in degrees, and elevation in metres or NaN."""
    times: Array
    """(n,) seconds since 1970 in UTC, or NaN. In the file's order, which need not be that of time."""


def _seconds(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _row(point: Element) -> tuple[float, ...]:
    longitude, latitude = float(point.get("lon", "")), float(point.get("lat", ""))
    if not (abs(longitude) <= 180 and abs(latitude) <= 90):
        raise ValueError(f"latitude {latitude:g}, longitude {longitude:g} is not on Earth")
    elevation, time = (point.findtext(tag, "").strip() for tag in ("ele", "time"))
    if abs(height := float(elevation or "nan")) > FARTHEST_M:
        raise ValueError(f"the elevation {height:g} is not on Earth")
    return longitude, latitude, height, _seconds(time) if time else math.nan


def read_gpx(path: Path) -> Track:
    """All tracks and segments in a row; or, if there is none, all routes. Waypoints are no part of either."""
    root, rows = read_xml(path, "gpx"), []
    for number, point in enumerate(list(root.iter("trkpt")) or root.iter("rtept"), 1):
        try:
            rows.append(_row(point))
        except ValueError as error:
            raise InputError(f"{path}, point {number}: {str(error)[:120]}") from None
    if not rows:
        raise InputError(f"{path} holds no track and no route")
    table = np.array(rows)
    return Track(table[:, :3], table[:, 3])
