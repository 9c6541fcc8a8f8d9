"""From a folder to a collection: every photo decoded, described, and given a camera."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.imaging.descriptors import LENGTH
from resect.imaging.edges import straight_edges
from resect.imaging.fields import GRID
from resect.imaging.patches import AREA, cut_patches
from resect.imaging.sift import MAX_EXTREMA, WORKING_PIXELS, PhotoFeatures, Sift
from resect.io.exif import Metadata
from resect.io.masks import read_mask
from resect.io.photos import Photo, colors_at, is_panorama, read_reduced
from resect.io.positions import Geotags
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.choices import ModelName
from resect.runtime.errors import InputError
from resect.runtime.executors import cluster
from resect.runtime.shelf import Shelf, Shelved
from resect.runtime.tasks import distribute
from resect.runtime.threads import parallel_map
from resect.sfm.calibration import GUESSED_FOCAL
from resect.sfm.data import Collection, Features, FocalSource
from resect.sfm.view_graph import MIN_MATCHES
from resect.workflows.contents import Contents
from resect.workflows.storage import Storage, require_same_file

GUESSED_VIDEO_FOCAL = 0.75  # in lengths of the long side: people film with wider lenses, and do not crop
_COMMON_SHARE, _MOST_SHARE = 0.2, 0.5
_FLIGHT_GAP_S = 180.0
_SAMPLE = 16


@dataclass(frozen=True)
class Outline:
    """What stays in memory of a photo."""

    size: tuple[int, int]
    is_panorama: bool
    metadata: Metadata
    keypoints: Array
    colors: Array
    edges: Array
    clip: int = -1
    sweeps: Array | None = None
    """With `clip`, as in `Cues`."""


@dataclass(frozen=True)
class Described:
    outline: Outline
    descriptors: Array
    patches: Array | None
    """Only of a photo that is larger than its features are detected at."""


@dataclass(frozen=True)
class Extracted:
    outline: Outline
    features: Shelved[PhotoFeatures]
    patches: Shelved[Array] | None


_KEPT_TYPES = Described, Outline, Metadata


@contextmanager
def serial_opencv() -> Iterator[None]:
    """Each of our threads has a picture of its own."""
    own_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(own_threads)


def describe_photo(photo: Photo, mask: Array | None, sift: Sift) -> Described | str:
    """Or the reason why it is unusable."""
    gray, masks = (
        cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY),
        [own for own in (mask, photo.opaque) if own is not None],
    )
    features = sift(gray, masks)
    if len(features.keypoints) < MIN_MATCHES:
        return "it has almost no detail" + (" outside its mask" if masks else ": it is blank, blurred or tiny")
    colors, edges = colors_at(photo.pixels, features.keypoints), straight_edges(gray) * photo.reduction
    patches = cut_patches(gray, features.keypoints) if math.prod(photo.size) > WORKING_PIXELS else None
    features.keypoints[:, :3] *= photo.reduction
    outline = Outline(photo.size, is_panorama(gray), photo.metadata, features.keypoints, colors, edges)
    return Described(outline, features.descriptors, patches)


def _is_sound(found: object) -> bool:
    if not (isinstance(found, Described) and isinstance(found.outline, Outline)):
        return isinstance(found, str)
    arrays: dict[int, Any] = {
        4: found.outline.keypoints,
        3: found.outline.colors,
        LENGTH: found.descriptors,
        AREA: found.patches,
    }
    rows = np.shape(found.outline.keypoints)[:1]
    fitting = (np.shape(own) == (*rows, width) or (own is None and width == AREA) for width, own in arrays.items())
    return all(fitting) and rows <= (2 * MAX_EXTREMA,)


def _shelved(found: Described | str, shelf: Shelf) -> Extracted | str:
    if isinstance(found, str):
        return found
    features = PhotoFeatures(found.outline.keypoints, found.descriptors)
    return Extracted(found.outline, shelf.put(features), None if found.patches is None else shelf.put(found.patches))


def recall_photo(storage: Storage, key: str, describe: Callable[[], Described | str]) -> Extracted | str:
    return _shelved(storage.work.recall(key, describe, _KEPT_TYPES, _is_sound), storage.features)


@dataclass(frozen=True)
class _PhotoFiles:
    path: Path
    mask: Path | None
    expected: dict[Path, str]
    """For a worker: the content keys that these have on the job's own machine."""


def _check_on_worker(files: _PhotoFiles) -> None:
    for path, key in files.expected.items():
        require_same_file(path, key, "all workers must see the photos and masks under the same paths")


def _describe_files(sift: Sift, files: _PhotoFiles) -> Described | str | InputError:
    """The error is of a photo that cannot be decoded."""
    _check_on_worker(files)
    if cv2.getNumThreads() > 1:  # on a worker
        cv2.setNumThreads(1)
    try:
        photo = read_reduced(files.path, WORKING_PIXELS)
    except InputError as error:
        return error
    mask = read_mask(files.mask, photo.size, photo.metadata.orientation) if files.mask else None
    return describe_photo(photo, mask, sift)


def needs_of(photos: Iterable[Extracted | str]) -> tuple[int, int]:
    """Their features, and the bytes of their descriptors and patches."""
    counts = [(len(own.outline.keypoints), own.patches is not None) for own in photos if not isinstance(own, str)]
    return sum(count for count, _ in counts), sum(count * (LENGTH + AREA * patched) for count, patched in counts)


def extract_photos(contents: Contents, storage: Storage) -> dict[str, Extracted | str]:
    """A large job first describes a sample, which tells whether there is room for the rest."""
    describe, client, total = partial(_describe_files, Sift()), cluster(), len(contents.stills)
    found: dict[str, Extracted | str] = {}

    def files_of(name: str) -> _PhotoFiles:
        path, mask = contents.stills[name], contents.masks.get(name)
        expected = {own.absolute(): contents.file_keys[own] for own in (path, mask) if own in contents.file_keys}
        return _PhotoFiles(path.absolute(), mask and mask.absolute(), expected if client else {})

    def recall(name: str) -> None:
        if _is_sound(kept := storage.work.get(contents.keys[name], _KEPT_TYPES)):
            found[name] = _shelved(kept, storage.features)
            advance()

    def extract(names: list[str]) -> None:
        def keep(k: int, photo: Described | str | InputError) -> None:
            if client and isinstance(photo, InputError):  # the worker may only lack a decoder
                photo = describe(files_of(new[k]))
            if isinstance(photo, InputError):  # which is not kept: the cause may be gone by the next run
                found[new[k]] = str(photo)
            else:
                storage.work.put(contents.keys[new[k]], photo)
                found[new[k]] = _shelved(photo, storage.features)
            advance()

        parallel_map(recall, names)
        new = [name for name in names if name not in found]
        distribute(describe, list(map(files_of, new)), keep)

    with progress.stage("features", total) as advance:
        if client and total:
            client.run(_check_on_worker, files_of(next(iter(contents.stills))))
        if total > 4 * _SAMPLE:
            extract(list(contents.stills)[:: total // _SAMPLE])
            features, size = np.divide(needs_of(found.values()), len(found))
            rest = [contents.keys[name] in storage.work for name in contents.stills if name not in found]
            storage.require_room(total, features * total, size * len(rest), size * rest.count(False))
        extract([name for name in contents.stills if name not in found])
    return {name: found[name] for name in contents.stills}


def _labels(keys: Sequence[object]) -> Array:
    """Equal numbers for equal keys, from zero in order of appearance. NaN equals NaN here."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(repr(key), len(numbers)) for key in keys])


def _flights(names: Sequence[str], metadata: Sequence[Metadata]) -> Array:
    """Photos of one camera in one folder, without a pause between them."""
    source = _labels([(name.rpartition("/")[0], own.body) for name, own in zip(names, metadata, strict=True)])
    seconds = np.array([own.seconds for own in metadata])
    order, flights = np.lexsort((seconds, source)), np.zeros(len(names), int)
    flights[order[1:]] = np.cumsum((np.diff(source[order]) != 0) | (np.diff(seconds[order]) > _FLIGHT_GAP_S))
    return flights


def collect(by_name: dict[str, Outline], model: ModelName | None) -> tuple[Collection, Geotags]:
    """Photos that seem to come from one camera share it."""
    photos, metadata = list(by_name.values()), [photo.metadata for photo in by_name.values()]
    clips = np.array([photo.clip for photo in photos])
    camera = _labels(
        [p.clip if p.clip >= 0 else (p.size, p.metadata.body, p.metadata.focal_mm, p.metadata.focal_px) for p in photos]
    )
    first = np.unique(camera, return_index=True)[1]
    sizes, stated = np.array([photos[k].size for k in first]), np.array([metadata[k].focal_px for k in first])
    panoramic = np.bincount(camera, [photo.is_panorama for photo in photos]) > np.bincount(camera) / 2
    models: list[ModelName] = [model or ("equirectangular" if round_about else "opencv") for round_about in panoramic]
    guessed = np.where(clips[first] < 0, GUESSED_FOCAL, GUESSED_VIDEO_FOCAL) * sizes.max(axis=1)
    cameras = Cameras.centered(models, sizes, np.where(np.isnan(stated), guessed, stated))
    sources: list[FocalSource] = [
        "panorama" if name == "equirectangular" else "exif" if focal > 0 else "guess"
        for name, focal in zip(models, stated, strict=True)
    ]
    features = Features.joined([photo.keypoints[:, :3] for photo in photos], [photo.colors for photo in photos])
    collection = Collection.of(list(by_name), camera, cameras, sources, features)
    # Without EXIF only the size hints at the camera, and a size that few photos have is most likely a coincidence.
    nameless = np.array([not (own.body or own.focal_px > 0) for own in metadata]) & (clips < 0)
    bodies = _labels(
        [(sorted(p.size), p.metadata.body, p.metadata.focal_mm, p.metadata.focal_px, p.clip) for p in photos]
    )
    rare = nameless & (np.bincount(camera)[camera] < _COMMON_SHARE * nameless.sum())
    unknown = (clips >= 0) | nameless & (np.bincount(bodies)[bodies] < _MOST_SHARE * nameless.sum())
    unswept = np.zeros((len(GRID) * (clips.max() >= 0), 2))
    cues = replace(
        collection.cues,
        flights=_flights(collection.names, metadata),
        ups=np.array([own.up for own in metadata], float),
        up_measured=np.array([own.up_measured for own in metadata]),
        edges=np.stack([photo.edges for photo in photos]),
        seconds=np.array([own.seconds for own in metadata]),
        clips=clips,
        bodies=np.where(unknown, -1, bodies),
        sweeps=np.stack([unswept if photo.sweeps is None else photo.sweeps for photo in photos]),
    )
    collection = replace(collection, cues=cues).with_own_cameras(rare)
    geodetic = np.array([own.geotag for own in metadata])
    return collection, Geotags(geodetic, None, geodetic[:, [1, 0, 2]], np.array([own.accuracy for own in metadata]))
