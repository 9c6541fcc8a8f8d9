"""Reading geotag files (CSV, or OpenDroneMap's geo.txt) and control points (OpenDroneMap's gcp_list.txt)."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile
from pathlib import Path, PurePosixPath

import numpy as np

from resect.geometry.map_frames import Origin, ReferenceSystem
from resect.io.numbers import FARTHEST_M, LARGEST
from resect.io.tables import Row, find_header, read_rows
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_COLUMNS = {
    "name": ("image", "imagename", "filename", "photo", "photoname", "file", "name", "label", "sourcefile"),
    "latitude": ("latitude", "lat", "gpslatitude", "ylatitude"),
    "longitude": ("longitude", "lon", "lng", "long", "gpslongitude", "xlongitude"),
    "altitude": ("altitude", "alt", "gpsaltitude", "zaltitude", "height", "elevation", "ele", "z"),
    "horizontal": ("horizontalaccuracy", "horzaccuracy", "accuracyhorz", "accuracy"),
    "vertical": ("verticalaccuracy", "vertaccuracy", "accuracyvert"),
}
_FOOT_M = 0.3048
_LONGEST_NAME = 4096


@dataclass(frozen=True)
class Positions:
    geodetic: Array
    """(n, 3) longitude, latitude and height in metres; NaN where unknown."""
    system: ReferenceSystem | None
    """As a file gave it."""
    if_swapped: Array
    """(n, 3) what they would be if the first two columns were the other way round."""


@dataclass(frozen=True)
class Geotags(Positions):
    """One for each photo."""

    accuracies: Array
    """(n, 2) horizontal and vertical."""


@dataclass(frozen=True)
class ControlFile(Positions):
    names: tuple[str, ...]
    mark_points: Array
    mark_photos: Array
    mark_pixels: Array


class PhotoNames:
    """Finds a photo by its path, its file name or that without the ending, in any letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = {name: photo for photo, name in enumerate(names)}

    @staticmethod
    def _path(name: str) -> PurePosixPath:
        return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/"))

    @cached_property
    def _loose(self) -> list[dict[str, list[int]]]:
        tables: list[dict[str, list[int]]] = [{}, {}, {}]
        for photo, path in enumerate(map(self._path, self.names)):
            for table, key in zip(tables, (str(path), path.name, path.stem), strict=True):
                table.setdefault(key, []).append(photo)
        return tables

    def find(self, name: str, row: Row) -> int | None:
        """`row` is where the name stands."""
        if name in self._exact:
            return self._exact[name]
        path = self._path(name[-_LONGEST_NAME:])
        tails = ["/".join(path.parts[first:]) for first in range(len(path.parts))]
        found = [self._loose[0].get(tail) for tail in tails] + [table.get(path.name) for table in self._loose[1:]]
        photos = next(filter(None, found), None)
        if photos and len(photos) > 1:
            raise row.error(f"several photos are called {name}; give its path inside the photo folder")
        return photos[0] if photos else None


def _odm_rows(rows: list[Row], number_columns: Sequence[int]) -> tuple[ReferenceSystem, list[Row]] | None:
    """The coordinate system and the data rows, if a line above the data names one."""
    rows = [row for row in rows if not row.text.startswith("#")]
    first = next(
        (
            k
            for k, row in enumerate(rows)
            if all(map(row.is_number, number_columns)) and "UTM" not in row.text.upper()[:12]
        ),
        len(rows),
    )
    for place, row in enumerate(rows[:first], 1):
        text = row.text.strip(',;\t| "')
        if re.match(r"\+(proj|init)|\w+:\w*\d|WGS ?84|\w+\[", text, re.IGNORECASE):
            data = list(dropwhile(lambda own: not own.numeric(), rows[place:]))  # a header may follow
            try:
                return ReferenceSystem.named(re.sub(r"[,;\t](?=UTM|\d+[NS]$|\+)", " ", text, flags=re.IGNORECASE)), data
            except InputError as error:
                raise row.error(str(error)) from None
    return None


def _converted(system: ReferenceSystem, places: Array, rows: Sequence[Row]) -> tuple[Array, Array]:
    """Geodetic rows, and those of the swapped reading."""
    geodetic, swapped = system.to_geodetic(places), system.to_geodetic(places[:, [1, 0, 2]])
    for row, place, own, other in zip(rows, places, geodetic, swapped, strict=True):
        if not (abs(own[0]) <= 360 and abs(own[1]) <= 90):
            if system.is_geographic and abs(other[0]) <= 360 and abs(other[1]) <= 90:
                raise row.error(f"{place[1]:g} is no latitude; latitude and longitude are swapped")
            raise row.error(f"{place[0]:.10g}, {place[1]:.10g} is no place in {system.name}")
    if (
        not system.covers(Origin.amid(geodetic))
        and np.all(np.abs(swapped[:, 1]) <= 90)
        and system.covers(Origin.amid(swapped))
    ):
        raise rows[0].error(f"these places are outside {system.name}; their x and y are swapped")
    return geodetic, swapped


def read_geotags(path: Path, names: Sequence[str]) -> Geotags:
    rows, given, metres = read_rows(path), None, 1.0
    if odm := _odm_rows(rows, (1, 2)):
        (given, rows) = odm
        columns = {"name": 0, "longitude": 1, "latitude": 2, "altitude": 3, "horizontal": 7, "vertical": 8}
    elif header := find_header(rows, _COLUMNS, ("name", "latitude", "longitude")):
        columns, title = header[1], rows[header[0]]
        metres = _FOOT_M if re.search(r"\b(ft|feet)\b", title.cell(columns.get("altitude")).lower()) else 1.0
        rows = rows[header[0] + 1 :]
        if long := next((row for row in rows if any(row.cells[len(title.cells) :]) and row.text[0] != "#"), None):
            raise long.error("this row has more cells than the header; quote cells that hold the separator")
    else:
        raise InputError(
            f"{path} needs a header with image, latitude and longitude columns, or a first line like EPSG:4326"
        )
    system, photos = given or ReferenceSystem.named("EPSG:4326"), PhotoNames(names)
    found: dict[int, tuple[Row, list[float]]] = {}
    for row in rows:
        if (photo := photos.find(row.cell(columns["name"]), row)) is not None:
            values = [
                row.number(columns.get(key), key, required=False, largest=LARGEST if k < 2 else FARTHEST_M)
                for k, key in enumerate(("longitude", "latitude", "altitude", "horizontal", "vertical"))
            ]
            if found.setdefault(photo, (row, values))[1] != values:  # lists take math.nan to equal itself
                raise row.error(f"{names[photo]} already has another position, on line {found[photo][0].line}")
    found = {photo: entry for photo, entry in found.items() if math.isfinite(sum(entry[1][:2])) and any(entry[1][:2])}
    if not found:
        raise InputError(f"{path} gives a position for none of the photos, such as {names[0]}")
    table, tags = np.array([values for _, values in found.values()]), np.full((len(names), 8), np.nan)
    converted = _converted(system, table[:, :3] * [1, 1, metres], [row for row, _ in found.values()])
    tags[list(found)] = np.hstack([*converted, np.where(table[:, 3:] > 0, table[:, 3:], np.nan)])
    return Geotags(tags[:, :3], given, tags[:, 3:6], tags[:, 6:])


def read_control(path: Path, names: Sequence[str]) -> ControlFile:
    """Rows are `x y z column row photo [name]`. Points without a name are numbered from 1."""
    odm = _odm_rows(read_rows(path), (0, 1))
    if not odm:
        raise InputError(f"{path} must start with a coordinate system, such as EPSG:32616 or WGS84 UTM 16N")
    (system, rows), photos = odm, PhotoNames(names)
    points: dict[str, tuple[Row, list[float]]] = {}
    unnamed: dict[str, str] = {}
    marks = set()
    for row in rows:
        place = [row.number(0, "x"), row.number(1, "y"), row.number(2, "height", required=False, largest=FARTHEST_M)]
        pixel = row.number(3, "pixel column") + 0.5, row.number(4, "pixel row") + 0.5  # there, pixel centres are whole
        if not row.cell(5):
            raise row.error("a row needs x, y, z, the pixel's column and row, and the photo")
        name = row.cell(6) or unnamed.setdefault(repr(place), str(len(unnamed) + 1))
        if points.setdefault(name, (row, place))[1] != place:
            raise row.error(f"{name} already has other coordinates, on line {points[name][0].line}")
        if (photo := photos.find(row.cell(5), row)) is not None:
            marks.add((name, photo, pixel))
    if not marks:
        raise InputError(f"{path} has a mark in none of the photos, such as {names[0]}")
    geodetic, swapped = _converted(
        system, np.array([place for _, place in points.values()]), [row for row, _ in points.values()]
    )
    numbers = {name: number for number, name in enumerate(points)}
    point, photo_numbers, pixels = zip(
        *sorted((numbers[name], photo, pixel) for name, photo, pixel in marks), strict=True
    )
    return ControlFile(
        geodetic, system, swapped, tuple(points), np.array(point), np.array(photo_numbers), np.array(pixels)
    )
