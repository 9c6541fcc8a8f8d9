"""Clips for route, tour, stabilize and stitch: one alone, or those of a multi-camera head."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import Cameras
from resect.imaging.stitching import Head, Stitcher, best_nearness
from resect.io.atomic import replacing
from resect.io.frame_folder import FrameFolder
from resect.io.photos import PHOTO_SUFFIXES, VIDEO_SUFFIXES, find_photos
from resect.io.rigs import read_rig
from resect.io.soundtrack import add_soundtrack
from resect.io.video import Video, write_video
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map
from resect.workflows.clips import is_round
from resect.workflows.extraction import GUESSED_VIDEO_FOCAL
from resect.workflows.sources import Clip

_WIDTHS = (64, 16384)


def open_clip(path: Path, rate: float = 30.0) -> Clip:
    """A video, or a folder of numbered frames at that rate."""
    if not path.is_dir():
        return Video(path)
    if not (names := find_photos(path)):
        raise InputError(f"{path} holds no frames")
    return FrameFolder(path, names, rate)


def camera_of(clip: Clip, fov: float | None = None) -> Cameras:
    """A panorama's, or a pinhole that sees `fov` degrees along the long side."""
    size = np.array([clip.size])
    if fov is not None and not (5 <= fov <= 150 or fov == 360):
        raise InputError(f"--fov must be from 5 to 150 degrees, or 360, not {fov:g}")
    if fov == 360 or (fov is None and is_round(clip)):
        return Cameras.centered("equirectangular", size, np.ones(1))
    focal = GUESSED_VIDEO_FOCAL if fov is None else 0.5 / math.tan(math.radians(fov) / 2)
    return Cameras.centered("pinhole", size, focal * size.max(axis=1))


def write_clip(frames: Iterable[tuple[Array, float]], source: Clip, out: Path) -> None:
    """Pictures and their seconds, with the source's sound."""
    seconds: list[float] = []

    def pictures() -> Iterator[Array]:
        for pixels, time in frames:
            seconds.append(time)
            yield pixels

    with replacing(out) as new:
        write_video(pictures(), new, source.rate, seconds)  # each time is listed just before it is read
        if isinstance(source, Video):
            add_soundtrack(new, source.path)


def _clip_of_camera(folder: Path, names: list[str], prefix: str, rate: float) -> Clip:
    own = [name for name in names if name.startswith(prefix)]
    videos = [name for name in own if name.lower().endswith(VIDEO_SUFFIXES)]
    if not own or (videos and len(own) > 1):
        raise InputError(f"{folder} must hold one video, or frames, whose names start with {prefix!r}")
    return Video(folder / videos[0]) if videos else FrameFolder(folder, own, rate)


@dataclass(frozen=True)
class Recording:
    """Clips that were taken together."""

    clips: list[Clip]
    head: Head

    @classmethod
    def of_rig(cls, rig: Path, folder: Path, rate: float) -> "Recording":
        cameras, names = read_rig(rig), find_photos(folder, PHOTO_SUFFIXES + VIDEO_SUFFIXES)
        prefixes = sorted(own.prefix for own in cameras)
        if clash := [a for a, b in pairwise(prefixes) if b.startswith(a)]:
            raise InputError(f"{rig}: the image_prefix {clash[0]!r} also fits another camera's frames")
        clips = [_clip_of_camera(folder, names, own.prefix, rate) for own in cameras]
        if len(counts := {clip.count for clip in clips if isinstance(clip, FrameFolder)}) > 1:
            raise InputError(f"the cameras have from {min(counts)} to {max(counts)} frames; each needs every frame")
        sized = [camera.sized(clip.size) for camera, clip in zip(cameras, clips, strict=True)]
        return cls(clips, Head(sized, np.array([own.cam_from_rig for own in cameras])))

    @property
    def files(self) -> list[Path]:
        return [file for clip in self.clips for file in (clip.files if isinstance(clip, FrameFolder) else [clip.path])]

    @property
    def damage(self) -> str | None:
        return next((clip.damage for clip in self.clips if clip.damage), None)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """A frame of every clip, for as long as each has one."""
        for frames in zip_longest(*self.clips):
            if None in frames:
                short = self.clips[frames.index(None)]
                short.damage = short.damage or f"{short.path.name} ends before the others, and so does the result"
                return
            yield frames

    def stitcher(self, width: int | None, distance: float | None) -> tuple[Stitcher, float]:
        """And one over the distance that it stitches at."""
        if width is None:  # as sharp as the cameras are at their middles
            width = int(np.clip(round(np.pi * np.median([own.focals for own in self.head.cameras]) / 8) * 16, *_WIDTHS))
        if not _WIDTHS[0] <= width <= _WIDTHS[1] or width % 4:
            raise InputError(f"--width must be a multiple of 4 from {_WIDTHS[0]} to {_WIDTHS[1]}, not {width}")
        if distance is None:
            moments = [parallel_map(lambda frame: frame.rgb(), frames) for frames in islice(self, 0, 30, 10)]
            nearness = best_nearness(self.head, moments)
        elif distance > 0:
            nearness = 1 / distance
        else:
            raise InputError(f"--distance must be positive, not {distance:g}")
        return Stitcher(self.head, width, nearness), nearness
