"""From a folder to a collection: every photo decoded, described, and given a camera."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.model_names import ModelName
from resect.imaging.descriptors import LENGTH
from resect.imaging.edges import straight_edges
from resect.imaging.fields import GRID
from resect.imaging.sift import MAX_EXTREMA, WORKING_PIXELS, PhotoFeatures, Sift
from resect.io.exif import Metadata
from resect.io.kept_work import KeptWork
from resect.io.masks import read_mask
from resect.io.photos import Photo, colors_at, is_panorama, read_reduced
from resect.io.positions import Geotags
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map
from resect.sfm.calibration import GUESSED_FOCAL
from resect.sfm.data import Collection, Features, FocalSource
from resect.sfm.view_graph import MIN_MATCHES
from resect.workflows.contents import Contents

GUESSED_VIDEO_FOCAL = 0.75  # in lengths of the long side: people film with wider lenses, and do not crop
_COMMON_SHARE, _MOST_SHARE = 0.2, 0.5
_FLIGHT_GAP_S = 180.0


@dataclass(frozen=True)
class Extracted:
    size: tuple[int, int]
    is_panorama: bool
    metadata: Metadata
    features: PhotoFeatures
    colors: Array
    edges: Array
    clip: int = -1
    sweeps: Array | None = None
    """With `clip`, as in `Cues`."""


@contextmanager
def serial_opencv() -> Iterator[None]:
    """Each of our threads has a picture of its own."""
    own_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(own_threads)


def describe_photo(photo: Photo, mask: Array | None, sift: Sift) -> Extracted | str:
    """Or the reason why it is unusable."""
    gray, masks = (
        cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY),
        [own for own in (mask, photo.opaque) if own is not None],
    )
    features = sift(gray, masks)
    if len(features.keypoints) < MIN_MATCHES:
        return "it has almost no detail" + (" outside its mask" if masks else ": it is blank, blurred or tiny")
    colors, edges = colors_at(photo.pixels, features.keypoints), straight_edges(gray) * photo.reduction
    features.keypoints[:, :3] *= photo.reduction
    return Extracted(photo.size, is_panorama(gray), photo.metadata, features, colors, edges)


def _is_sound(found: object) -> bool:
    if not (isinstance(found, Extracted) and isinstance(found.features, PhotoFeatures)):
        return isinstance(found, str)
    arrays = found.features.keypoints, found.features.descriptors, found.colors
    shapes = [np.shape(own) for own in arrays]
    return shapes == [(*shapes[0][:1], width) for width in (4, LENGTH, 3)] and shapes[0][0] <= 2 * MAX_EXTREMA


def recall_photo(work: KeptWork, key: str, describe: Callable[[], Extracted | str]) -> Extracted | str:
    return work.recall(key, describe, (Extracted, Metadata, PhotoFeatures), _is_sound)


class _Unreadable(Exception):
    """Not kept as a photo's outcome: the cause may be gone by the next run."""


def extract_photos(contents: Contents, work: KeptWork) -> dict[str, Extracted | str]:
    sift = Sift()

    def describe(name: str) -> Extracted | str:
        try:
            photo = read_reduced(contents.stills[name], WORKING_PIXELS)
        except InputError as error:
            raise _Unreadable(error) from None
        mask = contents.masks.get(name)
        return describe_photo(photo, read_mask(mask, photo.size, photo.metadata.orientation) if mask else None, sift)

    def extract(name: str) -> Extracted | str:
        try:
            return recall_photo(work, contents.keys[name], lambda: describe(name))
        except _Unreadable as error:
            return str(error)
        finally:
            advance()

    with progress.stage("features", len(contents.stills)) as advance:
        return dict(zip(contents.stills, parallel_map(extract, list(contents.stills)), strict=True))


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


def collect(by_name: dict[str, Extracted], model: ModelName | None) -> tuple[Collection, Geotags]:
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
    features = Features.joined(
        [photo.features.keypoints[:, :3] for photo in photos], [photo.colors for photo in photos]
    )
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
