"""Two passes over a clip: one tracks every frame, and one describes and saves the keyframes."""

import threading
from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from resect.geometry.cameras import Cameras
from resect.imaging.keyframes import Odometer, choose_keyframes, natural_count
from resect.imaging.sift import Sift, allowed
from resect.imaging.tracking import Corners, Tracker, sharpness
from resect.io.corner_log import CornerLog
from resect.io.exif import NO_METADATA
from resect.io.frame_folder import PictureFrame
from resect.io.kept_work import KeptWork, key_of
from resect.io.photos import Photo, is_panorama, read_photo
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.choices import ModelName
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map
from resect.sfm.footage import Footage
from resect.workflows.extraction import GUESSED_VIDEO_FOCAL, Described, Extracted, describe_photo, recall_photo
from resect.workflows.sources import Clip, ClipFrame
from resect.workflows.storage import Storage

_TRACKED_SIDE, _TRACKED_PANORAMA_SIDE = 800, 1280
_BATCH, _FRAMES_KEPT_TOGETHER = 16, 256


@dataclass(frozen=True)
class Tracked:
    clip: Clip
    footage: Footage
    """As yet without keyframes."""
    is_panorama: bool
    steps: Array
    sharpness: Array
    mask: Array | None


def is_round(clip: Clip) -> bool:
    """By the vote of a few early frames: a clip may fade in."""
    if clip.size[0] != 2 * clip.size[1]:
        return False
    return bool(np.mean([is_panorama(frame.gray(1024)) for frame in islice(clip, 0, 50, 7)]) > 0.3)


def track(
    clip: Clip, model: ModelName | None, mask: Array | None, scratch: IO[bytes], advance: Callable[[], None]
) -> Tracked:
    size, wraps = np.array(clip.size), model == "equirectangular" if model else is_round(clip)
    camera = Cameras.centered("equirectangular" if wraps else "pinhole", size[None], GUESSED_VIDEO_FOCAL * size.max())
    tracker, odometer, log, frames = Tracker(wraps=wraps), Odometer(camera), CornerLog(scratch), iter(clip)
    seconds, steps, sharp = array("d"), array("d"), array("d")

    def decode() -> list[Array]:
        batch = []
        for frame in islice(frames, _BATCH):
            batch.append(frame.gray(_TRACKED_PANORAMA_SIDE if wraps else _TRACKED_SIDE))
            seconds.append(frame.seconds)
            sharp.append(sharpness(batch[-1]))
        return batch

    def follow() -> list[Array]:
        for gray in batch:
            corners = tracker(gray)
            if mask is not None:
                used = allowed(mask, corners.pixels / gray.shape[::-1])
                corners = Corners(corners.ids[used], corners.pixels[used])
            log.append(corners := Corners(corners.ids, corners.pixels * (size / gray.shape[::-1])))
            steps.append(odometer(corners))
            advance()
        return []

    batch = decode()
    while batch:
        batch = parallel_map(lambda work: work(), [follow, decode])[1]
    footage = Footage(np.array(seconds), log, size, next(iter(clip)).turns, {})
    return Tracked(clip, footage, wraps, np.array(steps), np.array(sharp), mask)


def keep_tracks(tracked: Tracked, work: KeptWork, key: str) -> None:
    footage = tracked.footage
    for first in range(0, len(footage.corners), _FRAMES_KEPT_TOGETHER):
        frames = map(footage.corners.__getitem__, range(first, len(footage.corners))[:_FRAMES_KEPT_TOGETHER])
        work.put(key_of(key, first), [Corners(own.ids, own.pixels.astype(np.float32)) for own in frames])
    work.put(
        key,
        (footage.seconds, footage.turns, tracked.is_panorama, tracked.steps, tracked.sharpness, tracked.clip.damage),
    )


def kept_tracks(clip: Clip, mask: Array | None, scratch: IO[bytes], work: KeptWork, key: str) -> Tracked | None:
    if (kept := work.get(key)) is None:
        return None
    seconds, turns, wraps, steps, sharp, damage = kept
    log = CornerLog(scratch)
    for first in range(0, len(seconds), _FRAMES_KEPT_TOGETHER):
        if (frames := work.get(key_of(key, first), [Corners])) is None:
            scratch.seek(0)
            return None
        for corners in frames:
            log.append(corners)
    clip.damage = damage
    return Tracked(clip, Footage(seconds, log, np.array(clip.size), turns, {}), wraps, steps, sharp, mask)


def with_keyframes(clips: dict[str, Tracked], total: int | None, in_folders: bool) -> dict[str, Tracked]:
    """A total is shared out in proportion to what each clip would get by itself."""
    counts = np.array([natural_count(own.steps) for own in clips.values()])
    if total is not None:
        counts = np.diff(np.rint(np.r_[0, np.cumsum(counts)] * total / counts.sum())).astype(int)
    chosen = {}
    for (name, own), count in zip(clips.items(), counts.tolist(), strict=True):
        frames = choose_keyframes(own.steps, own.sharpness, count).tolist()
        keyframes = {f"{name}/" * in_folders + f"{frame:06d}.jpg": frame for frame in frames}
        chosen[name] = replace(own, footage=replace(own.footage, keyframes=keyframes))
    return chosen


def extract_keyframes(
    tracked: Tracked, number: int, folder: Path | None, storage: Storage, keys: dict[str, str]
) -> dict[str, Extracted | str]:
    """Each keyframe of clip `number`, or why it is unusable. They are saved in the folder, if there is one."""
    footage, clip, sift, lock = tracked.footage, tracked.clip, Sift(), threading.Lock()
    names = {frame: name for name, frame in footage.keyframes.items()}
    frames = (frame for frame in clip if frame.number in names)

    def describe(frame: ClipFrame, pixels: Array) -> Described | str:
        metadata = replace(NO_METADATA, seconds=clip.started + frame.seconds)
        if isinstance(frame, PictureFrame):
            own = read_photo(frame.path)[1]
            seconds = metadata.seconds if np.isnan(own.seconds) else own.seconds
            metadata = replace(own, seconds=seconds, up=NO_METADATA.up, up_measured=False, orientation=1)
        return describe_photo(Photo(pixels, metadata, (pixels.shape[1], pixels.shape[0])), tracked.mask, sift)

    def extract(_: int) -> tuple[str, Extracted | str]:
        with lock:
            frame = next(frames, None)
        if frame is None:
            raise InputError(f"{clip.path} changed while it was read")
        name, pixels = names[frame.number], frame.rgb()
        if folder:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / name, quality=95)
        found = recall_photo(storage, keys[name], lambda: describe(frame, pixels))
        advance()
        if isinstance(found, str):
            return name, found
        sweeps = None if tracked.is_panorama else footage.sweeps(frame.number)
        outline = replace(found.outline, is_panorama=tracked.is_panorama, clip=number, sweeps=sweeps)
        return name, replace(found, outline=outline)

    with progress.stage("features", len(names)) as advance:
        return dict(sorted(parallel_map(extract, range(len(names))), key=lambda item: footage.keyframes[item[0]]))
