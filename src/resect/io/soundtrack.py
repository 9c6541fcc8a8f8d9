"""The sound of one video, laid under the pictures of another."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av

from resect.io.atomic import replacing

_CODECS = {".mp4": "aac", ".webm": "libopus"}


def _sound_packets(source: Any, stream: Any) -> Iterator[Any]:
    """Timed from the source's first picture, and as far as it decodes."""
    pictures = source.streams.best("video")
    start = (pictures.start_time or 0) * pictures.time_base
    with suppress(av.FFmpegError):
        for frame in source.decode(audio=0):
            frame.pts = (frame.pts or 0) - round(start / frame.time_base)
            if frame.pts >= 0:
                yield from stream.encode(frame)
    yield from stream.encode()


def add_soundtrack(video: Path, source: Path) -> None:
    """Gives a silent video the first sound track of `source`, if that has one."""
    with av.open(str(source.resolve())) as heard:
        if not heard.streams.audio:
            return
        options = {"movflags": "+faststart"} if video.suffix.lower() == ".mp4" else {}
        with (
            replacing(video) as new,
            av.open(str(video.resolve())) as seen,
            av.open(str(new.resolve()), "w", options=options) as both,
        ):
            pictures = both.add_stream_from_template(seen.streams.video[0])
            sound = both.add_stream(_CODECS[video.suffix.lower()], 48000, layout="stereo", bit_rate=192_000)

            def copied() -> Iterator[Any]:
                for packet in seen.demux():
                    if packet.size:
                        packet.stream = pictures
                        yield packet

            for packet in heapq.merge(copied(), _sound_packets(heard, sound), key=lambda own: own.pts * own.time_base):
                both.mux(packet)
