"""A folder of numbered pictures, read as a video is."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2

from resect.io.pictures import read_picture
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError


def natural_order(name: str) -> list[str | float]:
    """2.jpg comes before 10.jpg."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d{1,100})", name))]


def checked_rate(rate: float) -> float:
    if not 1e-3 <= rate <= 1e4:
        raise InputError(f"--fps must be a number of frames a second, not {rate}")
    return rate


@dataclass(frozen=True)
class PictureFrame:
    """As `video.Frame`."""

    number: int
    seconds: float
    size: tuple[int, int]
    path: Path
    turns: int = 0

    def gray(self, max_side: int) -> Array:
        scale = min(1, max_side / max(self.size))
        size = [max(round(side * scale), 1) for side in self.size]
        return cv2.resize(cv2.cvtColor(self.rgb(), cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)

    def rgb(self) -> Array:
        if (pixels := read_picture(self.path)).shape[1::-1] != self.size:
            raise InputError(f"{self.path} differs in size from the first frame; a clip's frames have one size")
        return pixels


class FrameFolder:
    """As `video.Video`."""

    started = math.nan
    damage: str | None = None

    def __init__(self, path: Path, names: list[str], rate: float) -> None:
        self.path, self.rate, self.count = path, checked_rate(rate), len(names)
        self.files = [path / name for name in sorted(names, key=natural_order)]
        height, width, _ = read_picture(self.files[0]).shape
        self.size = width, height

    def __iter__(self) -> Iterator[PictureFrame]:
        return (PictureFrame(number, number / self.rate, self.size, file) for number, file in enumerate(self.files))
