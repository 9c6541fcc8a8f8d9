"""tour.xml. Angles are degrees: the heading clockwise from the map's top, the pitch upwards, the roll clockwise."""

import math
import warnings
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
from scipy.spatial.transform import Rotation

from resect.geometry.trajectory import Trajectory
from resect.io.atomic import replacing
from resect.io.numbers import LARGEST
from resect.io.pictures import PICTURE_SUFFIXES
from resect.io.video import WRITTEN_SUFFIXES
from resect.io.xml_files import read_xml
from resect.route.tours import Sound, Tour
from resect.runtime.errors import InputError, naming

VERSION = "1"
SOUND_SUFFIXES = (".mp3", ".ogg", ".oga", ".opus", ".wav", ".m4a", ".aac", ".flac")
_POSE = ("time", "x", "y", "heading", "pitch", "roll")
_CAMERA_FROM_MAP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # of a level camera that looks up the map
_PROJECTIONS = ("flat", "equirectangular")


def write_tour(tour: Tour, path: Path) -> None:
    root, walk = Element("tour", version=VERSION), tour.trajectory
    SubElement(root, "video", file=tour.video, projection=_PROJECTIONS[tour.panoramic])
    if tour.map:
        SubElement(root, "map", file=tour.map)
    for sound in tour.sounds:
        place = dict(zip(("x", "y", "reach"), (*sound.place, sound.reach), strict=True)) if sound.place else {}
        numbers = {name: f"{value:.7g}" for name, value in (place | {"volume": sound.volume}).items()}
        SubElement(root, "sound", {"file": sound.file, **numbers})
    for times in tour.junctions:
        junction = SubElement(root, "junction")
        junction.extend(Element("pass", time=f"{time:.3f}") for time in times)
    with warnings.catch_warnings(action="ignore"):  # looking straight down, heading and roll are one angle
        angles = Rotation.from_matrix(_CAMERA_FROM_MAP @ walk.world_from_cam).as_euler("YXZ", degrees=True).round(3)
    rows = np.column_stack([walk.times, walk.centers[:, :2], angles])
    SubElement(root, "path").extend(
        Element("pose", dict(zip(_POSE, (f"{own:.8g}" for own in row), strict=True))) for row in rows
    )
    indent(root)
    with replacing(path) as new:
        ElementTree(root).write(new, "utf-8", xml_declaration=True)


def _number(element: Element, name: str, default: str = "", least: float = -math.inf, most: float = math.inf) -> float:
    try:
        if abs(value := float(element.get(name, default))) <= LARGEST and least <= value <= most:
            return value
    except ValueError:
        pass
    bounds = f" from {least:g} to {most:g}" if least > -math.inf else ""
    raise InputError(f"the {name} of a <{element.tag}> must be a number{bounds}, not {element.get(name, '')[:40]!r}")


def _file(element: Element, folder: Path, suffixes: tuple[str, ...]) -> str:
    """Only from the tour's own folder: the result is meant to be published, and a tour may come from anyone."""
    name = element.get("file", "")
    if not (folder / name).resolve().is_relative_to(folder.resolve()) or ".." in Path(name).parts or Path(name).anchor:
        raise InputError(f"{name[:80]!r} is outside the tour's folder; copy it there")
    if not (name.lower().endswith(suffixes) and (folder / name).is_file()):
        raise InputError(f"the <{element.tag}> {name[:80]!r} must be a file that ends in one of {', '.join(suffixes)}")
    return name


def _sound(element: Element, folder: Path) -> Sound:
    place = (_number(element, "x"), _number(element, "y")) if {"x", "y"} & element.attrib.keys() else None
    reach = _number(element, "reach", least=1e-9) if place else 0.0
    return Sound(_file(element, folder, SOUND_SUFFIXES), place, reach, _number(element, "volume", "1", 0, 1))


def _tour(root: Element, folder: Path) -> Tour:
    if root.get("version") != VERSION:
        raise InputError(f"it has version {root.get('version')}, and this resect reads version {VERSION}")
    if unknown := [own.tag for own in root if own.tag not in ("video", "map", "sound", "junction", "path")]:
        raise InputError(f"a tour has no <{unknown[0][:40]}>")
    video, picture = root.find("video"), root.find("map")
    if video is None or video.get("projection") not in _PROJECTIONS:
        raise InputError(f"it needs a <video> whose projection is {' or '.join(_PROJECTIONS)}")
    rows = np.array([[_number(pose, name) for name in _POSE] for pose in root.iterfind("path/pose")])
    if len(rows) < 2 or np.any(np.diff(rows[:, 0]) <= 0):
        raise InputError("its <path> needs two or more poses, in the order of time")
    axes = _CAMERA_FROM_MAP.T @ Rotation.from_euler("YXZ", rows[:, 3:], degrees=True).as_matrix()
    return Tour(
        _file(video, folder, WRITTEN_SUFFIXES),
        video.get("projection") == "equirectangular",
        Trajectory(rows[:, 0], axes, np.column_stack([rows[:, 1:3], np.zeros(len(rows))])),
        [
            [_number(own, "time", "", rows[0, 0] - 1e-3, rows[-1, 0] + 1e-3) for own in junction]
            for junction in root.iterfind("junction")
        ],
        [_sound(own, folder) for own in root.iterfind("sound")],
        None if picture is None else _file(picture, folder, PICTURE_SUFFIXES),
    )


def read_tour(path: Path) -> Tour:
    root = read_xml(path, "tour")
    with naming(path):
        return _tour(root, path.parent)
