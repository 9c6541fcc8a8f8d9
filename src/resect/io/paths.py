"""Drawn paths, as GeoJSON, GPX or SVG. On the map, x is east or right, and y north or up."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from resect.geometry.map_frames import Origin, ReferenceSystem
from resect.io.atomic import replacing
from resect.io.gpx import read_gpx
from resect.io.json_files import read_json
from resect.io.numbers import LARGEST, are_usable
from resect.io.xml_files import read_xml
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError

_ALONG_CURVES = np.linspace(0, 1, 17)
_MOST_COPIES = 100_000
_LARGEST_GAP = 0.05  # between consecutive lines, over the size of the drawing


@dataclass(frozen=True)
class DrawnPath:
    points: Array
    """(n, 2) metres from `origin`, or pixels from the bottom left of a page of that `size`."""
    origin: Origin | None = None
    size: tuple[float, float] | None = None

    @classmethod
    def on_page(cls, pixels: Array, size: tuple[float, float]) -> "DrawnPath":
        """From pixels that are counted from the top left."""
        return cls(pixels * [1, -1] + [0, size[1]], size=size)

    @classmethod
    def on_earth(cls, degrees: Array) -> "DrawnPath":
        geodetic = np.column_stack([degrees, np.zeros(len(degrees))])
        origin = Origin.amid(geodetic)
        return cls(origin.to_local(geodetic)[:, :2], origin)


def _joined(lines: list[Array], path: Path, remedy: str) -> Array:
    if not (lines := [line for line in lines if len(line) > 1]):
        raise InputError(f"{path} holds no line")
    points, joints = np.concatenate(lines), np.cumsum([len(line) for line in lines])[:-1]
    if not are_usable(points):
        raise InputError(f"{path} has coordinates that are not numbers, or far too large")
    if np.any(lengths(points[joints] - points[joints - 1]) > _LARGEST_GAP * np.ptp(points, axis=0).max()):
        raise InputError(f"{path} holds {len(lines)} lines that do not follow on from each other; {remedy}")
    return points


def _geojson_lines(item: Any) -> Iterator[Any]:
    if item is None:
        return
    if item["type"] == "LineString":
        yield item["coordinates"]
    elif item["type"] in ("MultiLineString", "Polygon"):
        yield from item["coordinates"]
    for inner in [item.get("geometry"), *item.get("features", ()), *item.get("geometries", ())]:
        yield from _geojson_lines(inner)


def _read_geojson(path: Path) -> DrawnPath:
    content = read_json(path)
    try:
        lines = [
            np.array([[place[axis] for place in line] for axis in (0, 1)], float).reshape(2, len(line)).T
            for line in _geojson_lines(content)
        ]
        system = str(content["crs"]["properties"]["name"]) if content.get("crs") else None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"{path} is JSON, but not GeoJSON") from None
    points = _joined(lines, path, "keep only the walk")
    if system:
        points = ReferenceSystem.named(system).to_geodetic(np.column_stack([points, np.zeros(len(points))]))[:, :2]
    if not np.all(np.abs(points) <= [360, 90]):
        raise InputError(f"{path} has coordinates that are not longitude and latitude; export it in WGS 84")
    return DrawnPath.on_earth(points)


def _shown_elements(root: Element) -> int:
    """Each <use> copies an element, which may hold more of them, so a few lines can stand for billions."""
    named: dict[str, list[Element]] = {}
    for own in root.iter():
        named.setdefault(f"#{own.get('id')}", []).append(own)

    @cache
    def count(element: Element) -> int:
        links = [value for key, value in element.items() if element.tag == "use" and key.endswith("href")]
        return 1 + sum(map(count, [*element, *(own for link in links for own in named.get(link, ()))]))

    return count(root)


def _read_svg(path: Path) -> DrawnPath:
    import svgelements as svg  # type: ignore[import-untyped]

    root = read_xml(path, "svg")
    try:
        if _shown_elements(root) > len(list(root.iter())) + _MOST_COPIES:
            raise OverflowError
        page, lines = svg.SVG.parse(str(path), on_error="raise"), []
        shapes = [
            own for own in page.elements() if isinstance(own, svg.Path | svg.Polyline | svg.Polygon | svg.SimpleLine)
        ]
        for shape in [own for own in shapes if own.id == "route"] or shapes:
            for part in svg.Path(shape).as_subpaths():
                pieces = [own for own in abs(svg.Path(part)) if not isinstance(own, svg.Move)]
                places = [
                    place
                    for own in pieces
                    for place in (
                        (own.start, own.end) if isinstance(own, svg.Linear) else map(own.point, _ALONG_CURVES)
                    )
                ]
                lines.append(np.array([(place.x, place.y) for place in places], float))
        size = float(page.width), float(page.height)
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError):
        raise InputError(f"{path} has a shape or a size that cannot be read, or too many copies of one") from None
    if not all(0 < side < LARGEST for side in size):
        raise InputError(f"the page of {path} must have a positive width and height")
    return DrawnPath.on_page(_joined(lines, path, 'give the walk the id "route"'), size)


def read_path(path: Path) -> DrawnPath:
    match path.suffix.lower():
        case ".geojson" | ".json":
            return _read_geojson(path)
        case ".gpx":
            return DrawnPath.on_earth(read_gpx(path).geodetic[:, :2])
        case ".svg":
            return _read_svg(path)
    raise InputError(f"{path} must be a path as GeoJSON, GPX or SVG, or the picture of a map to draw one on")


def write_svg(drawn: DrawnPath, path: Path) -> None:
    if (size := drawn.size) is None:
        raise InputError("only a path on a page can be written as SVG")
    points = " ".join(f"{x:.2f},{size[1] - y:.2f}" for x, y in drawn.points)
    with replacing(path) as new:
        new.write_text(
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}">\n'
            f'<polyline id="route" fill="none" stroke="crimson" stroke-width="3" points="{points}"/>\n</svg>\n'
        )


def write_geojson(points: Array, origin: Origin, path: Path) -> None:
    """Metres (n, 2) east and north of the origin, as one line."""
    degrees = origin.to_geodetic(np.column_stack([points, np.zeros(len(points))]))[:, :2]
    line = {"type": "LineString", "coordinates": degrees.round(8).tolist()}
    with replacing(path) as new:
        new.write_text(json.dumps({"type": "Feature", "properties": {}, "geometry": line}) + "\n")
