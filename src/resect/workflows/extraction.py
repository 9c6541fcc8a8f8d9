"""From a folder to a collection: every photo decoded, described, and given a camera."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.model_names import ModelName
from resect.imaging.edges import straight_edges
from resect.imaging.fields import GRID
from resect.imaging.sift import PhotoFeatures, Sift
from resect.io.exif import Metadata
from resect.io.photos import colors_at, is_panorama, read_photo
from resect.io.positions import Geotags
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map
from resect.sfm.calibration import GUESSED_FOCAL
from resect.sfm.data import Collection, Features, FocalSource
from resect.sfm.view_graph import MIN_MATCHES

GUESSED_VIDEO_FOCAL = 0.75  # in lengths of the long side: people film with wider lenses, and do not crop
_COMMON_SHARE = 0.2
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


def describe_photo(pixels: Array, metadata: Metadata, sift: Sift) -> Extracted | str:
    """Or the reason why it is unusable."""
    features = sift(gray := cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    if len(features.keypoints) < MIN_MATCHES:
        return "it has almost no detail: it is blank, blurred or tiny"
    size, colors = (gray.shape[1], gray.shape[0]), colors_at(pixels, features.keypoints)
    return Extracted(size, is_panorama(gray), metadata, features, colors, straight_edges(gray))


def extract_photos(files: dict[str, Path]) -> dict[str, Extracted | str]:
    sift = Sift()

    def extract(path: Path) -> Extracted | str:
        try:
            return describe_photo(*read_photo(path), sift)
        except InputError as error:
            return str(error)
        finally:
            advance()

    with progress.stage("features", len(files)) as advance:
        return dict(zip(files, parallel_map(extract, list(files.values())), strict=True))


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
    unswept = np.zeros((len(GRID) * (clips.max() >= 0), 2))
    cues = replace(
        collection.cues,
        flights=_flights(collection.names, metadata),
        ups=np.array([own.up for own in metadata], float),
        up_measured=np.array([own.up_measured for own in metadata]),
        edges=np.stack([photo.edges for photo in photos]),
        seconds=np.array([own.seconds for own in metadata]),
        clips=clips,
        sweeps=np.stack([unswept if photo.sweeps is None else photo.sweeps for photo in photos]),
    )
    # Without EXIF only the size hints at the camera, and a size that few photos have is most likely a coincidence.
    nameless = np.array([not (own.body or own.focal_px > 0) for own in metadata]) & (clips < 0)
    collection = replace(collection, cues=cues).with_own_cameras(
        nameless & (np.bincount(camera)[camera] < _COMMON_SHARE * nameless.sum())
    )
    geodetic = np.array([own.geotag for own in metadata])
    return collection, Geotags(geodetic, None, geodetic[:, [1, 0, 2]], np.array([own.accuracy for own in metadata]))
