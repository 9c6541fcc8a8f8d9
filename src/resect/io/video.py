"""Reading video a frame at a time, as a player shows it, and writing video that browsers play."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from itertools import chain, count
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from resect.imaging.tone_mapping import tone_mapped
from resect.io.atomic import replacing
from resect.io.photos import VIDEO_SUFFIXES
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

__all__ = ["VIDEO_SUFFIXES", "WRITTEN_SUFFIXES", "Frame", "Video", "write_video"]

_ENCODERS = {
    ".mp4": ("libx264", {"crf": "20", "preset": "veryfast", "mbtree": "0"}),  # with it, no two runs give one file
    ".webm": ("libvpx-vp9", {"crf": "28", "b": "0", "deadline": "realtime", "cpu-used": "8", "row-mt": "1"}),
}
WRITTEN_SUFFIXES = tuple(_ENCODERS)
_TRANSFERS = {16: "PQ", 18: "HLG"}  # ITU-T H.273
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_TICK = Fraction(1, 90000)
_NOT_PLAYLISTS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,h264,hevc,yuv4mpegpipe"}


@dataclass(frozen=True)
class Frame:
    """Its pixels are converted only when asked for: upright, square, and tone-mapped if they are HDR."""

    number: int
    """From 0."""
    seconds: float
    """Since the first frame."""
    size: tuple[int, int]
    """Width and height, upright."""
    turns: int
    """Quarter turns counter-clockwise, from the stored picture to the upright one."""
    _stored: Any

    def gray(self, max_side: int | None = None) -> Array:
        """(height, width) uint8, shrunk if a side is longer than `max_side`."""
        return self._pixels("gray", "gray16le", max_side)

    def rgb(self, max_side: int | None = None) -> Array:
        """(height, width, 3) uint8, likewise."""
        return self._pixels("rgb24", "rgb48le", max_side)

    def _pixels(self, plain: str, deep: str, max_side: int | None) -> Array:
        scale = min(1, (max_side or math.inf) / max(self.size))
        width, height = (max(round(side * scale), 1) for side in self.size[:: -1 if self.turns % 2 else 1])
        transfer = _TRANSFERS.get(self._stored.color_trc)
        pixels = self._stored.to_ndarray(
            format=deep if transfer else plain, width=width, height=height, interpolation="AREA", threads=1
        )
        pixels = tone_mapped(pixels, transfer) if transfer else pixels
        return cv2.rotate(pixels, _TURNS[self.turns]) if self.turns else np.ascontiguousarray(pixels)


class Video:
    """A video file. Each iteration decodes it from the start, and holds one frame at a time."""

    size: tuple[int, int]
    """Width and height, upright."""
    rate: float
    """Frames a second, on average."""
    count: int
    """The frames that the file claims, or 0; fewer may decode."""
    started: float
    """When it says that it was recorded, in seconds since 1970 UTC, or NaN."""
    damage: str | None = None
    """After a whole iteration: a sentence for the user, if part of the file did not decode."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as container:
            stream = container.streams.best("video")
            self.rate = float(stream.average_rate or stream.guessed_rate or 30)
            self.count, self.started = stream.frames, _recorded(container.metadata)
        if (first := next(iter(self), None)) is None:
            raise InputError(f"no frame of {path} can be decoded")
        self.size = first.size

    def _open(self) -> Any:
        if not self.path.is_file():
            raise InputError(f"{self.path} is not a file; give a video")
        try:
            container = av.open(str(self.path.resolve()), container_options=_NOT_PLAYLISTS)
        except av.FFmpegError:
            raise InputError(f"{self.path} is not a video, or it was cut short before its index was written") from None
        if not container.streams.video:
            container.close()
            raise InputError(f"{self.path} holds no pictures")
        if getattr(container.streams.best("video"), "codec_context", None) is None:
            container.close()
            raise InputError(f"{self.path} is damaged, or its codec is not known; convert it to H.264")
        return container

    def _decoded(self, container: Any, stream: Any) -> Iterator[Any]:
        lost, end, start = False, 0.0, float((stream.start_time or 0) * stream.time_base)
        packets = 0
        with suppress(av.FFmpegError):
            for packet in container.demux(stream):
                packets += packet.size > 0
                try:
                    for stored in packet.decode():
                        end = (stored.time or 0) + float(stored.duration * stream.time_base) - start
                        yield stored
                except av.FFmpegError:
                    lost = True
        # A container that does not count its frames gives the length of its longest stream, which may be the sound.
        early = not stream.frames and 0 < end < 0.95 * (container.duration or 0) / av.time_base - 0.2
        if lost or early or (packets < stream.frames and end < 0.99 * (stream.duration or 0) * stream.time_base):
            self.damage = f"{self.path.name} is cut short or damaged; what decodes was used, up to {end:.1f} s"

    def __iter__(self) -> Iterator[Frame]:
        with self._open() as container:
            stream = container.streams.best("video")
            stream.codec_context.thread_type = "AUTO"
            seconds = -1 / self.rate
            for number, stored in enumerate(self._decoded(container, stream)):
                if number == 0:
                    origin, turns = stored.time or 0.0, _quarter_turns(stored)
                    size = round(stored.width * (stream.sample_aspect_ratio or 1)), stored.height
                    size = (size[1], size[0]) if turns % 2 else size
                stamped = -math.inf if stored.time is None else stored.time - origin
                seconds = stamped if stamped > seconds else seconds + 1 / self.rate
                yield Frame(number, seconds, size, turns, stored)


def _quarter_turns(stored: Any) -> int:
    try:
        return round(stored.rotation / 90) % 4
    except ValueError:  # a display matrix of zeros
        return 0


def _recorded(tags: dict[str, str]) -> float:
    try:
        moment = datetime.fromisoformat(tags.get("com.apple.quicktime.creationdate") or tags.get("creation_time", ""))
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def write_video(frames: Iterable[Array], path: Path, rate: float, seconds: Iterable[float] | None = None) -> None:
    """(height, width, 3) uint8 RGB frames, as H.264 (.mp4) or VP9 (.webm). An odd side loses its last pixel.

    `seconds` gives each frame's time, where the rate varies. Players can seek to every second quickly.
    """
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        raise InputError(f"there is no frame to write to {path}")
    height, width = (side // 2 * 2 for side in first.shape[:2])
    codec, options = _ENCODERS[path.suffix.lower()]
    times = (number / rate for number in count()) if seconds is None else seconds
    layout = {} if path.suffix.lower() == ".webm" else {"movflags": "+faststart"}
    with replacing(path) as new, av.open(str(new.resolve()), "w", options=layout) as container:
        stream: Any = container.add_stream(codec, Fraction(rate).limit_denominator(1001), dict(options))
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = width, height, "yuv420p"
        context.time_base, context.gop_size = _TICK, max(round(rate), 1)
        context.colorspace = context.color_primaries = context.color_trc = 1  # BT.709, or players would guess
        for pixels, time in zip(chain([first], frames), times, strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[:height, :width]), "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
