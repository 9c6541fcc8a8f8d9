"""From a folder to a collection: every photo decoded, described, and given a camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.model_names import ModelName
from resect.imaging.sift import PhotoFeatures, Sift
from resect.io.photos import PhotoInfo, colors_at, read_photo
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map
from resect.sfm.calibration import GUESSED_FOCAL
from resect.sfm.data import Collection, Features, FocalSource
from resect.sfm.view_graph import MIN_MATCHES

_COMMON_SHARE = 0.2


@dataclass(frozen=True)
class Extracted:
    info: PhotoInfo
    features: PhotoFeatures
    colors: Array


def extract_photos(folder: Path, names: Sequence[str]) -> tuple[dict[str, Extracted], dict[str, str]]:
    """The usable photos, and the reason for each of the others."""
    sift = Sift()

    def extract(name: str) -> Extracted | str:
        try:
            pixels, info = read_photo(folder / name)
            features = sift(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
        except InputError as error:
            return str(error)
        finally:
            advance()
        if len(features.keypoints) < MIN_MATCHES:
            return "it has almost no detail: it is blank, blurred or tiny"
        return Extracted(info, features, colors_at(pixels, features.keypoints))

    own_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # each of our threads has a photo of its own
    try:
        with progress.stage("features", len(names)) as advance:
            results = dict(zip(names, parallel_map(extract, names), strict=True))
    finally:
        cv2.setNumThreads(own_threads)
    usable = {name: result for name, result in results.items() if isinstance(result, Extracted)}
    return usable, {name: result for name, result in results.items() if isinstance(result, str)}


def collect(photos: dict[str, Extracted], model: ModelName) -> Collection:
    infos = {photo.info.camera_key: photo.info for photo in photos.values()}
    numbers = {key: number for number, key in enumerate(infos)}
    focals = np.array([info.focal_px or GUESSED_FOCAL * max(info.size) for info in infos.values()])
    cameras = Cameras.centered(model, np.array([info.size for info in infos.values()]), focals)
    sources: tuple[FocalSource, ...] = tuple("exif" if info.focal_px else "guess" for info in infos.values())
    features = Features.joined(
        [p.features.keypoints[:, :3] for p in photos.values()], [p.colors for p in photos.values()]
    )
    camera = np.array([numbers[photo.info.camera_key] for photo in photos.values()])
    collection = Collection(
        tuple(photos), np.arange(len(photos)) + 1, camera, cameras, cameras.intrinsics, sources, features
    )
    # Without EXIF only the size hints at the camera, and a size that few photos have is most likely a coincidence.
    nameless = np.array([not photo.info.identified for photo in photos.values()])
    return collection.with_own_cameras(nameless & (np.bincount(camera)[camera] < _COMMON_SHARE * nameless.sum()))
