"""The records of a COLMAP model's binary files. What is damaged raises ValueError, OverflowError or struct.error."""

import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import uint64

from resect.io.colmap_cameras import FOREIGN_MODELS, parameter_count
from resect.io.colmap_model import KEYPOINT, POINT
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel

_POINT_BYTES = POINT.itemsize
_WRONG_LENGTH = "its length does not match its records"


class _Bytes:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        self.at += struct.calcsize(layout)
        if self.at > len(self.data):
            raise ValueError(_WRONG_LENGTH)
        return struct.unpack_from(layout, self.data, self.at - struct.calcsize(layout))

    def records(self) -> Iterator[int]:
        yield from range(self.take("<Q")[0])
        if self.at != len(self.data):
            raise ValueError(_WRONG_LENGTH)


def cameras(data: bytes) -> Iterator[tuple[Any, ...]]:
    for _ in (file := _Bytes(data)).records():
        head = file.take("<IiQQ")
        count = FOREIGN_MODELS[head[1]][1] if head[1] in FOREIGN_MODELS else parameter_count(head[1])
        yield *head, np.array(file.take(f"<{count}d"))


def images(data: bytes) -> Iterator[tuple[Any, ...]]:
    for _ in (file := _Bytes(data)).records():
        head = file.take("<I7dI")
        name, count = file.take(f"<{max(data.find(0, file.at) - file.at, 0)}sxQ")
        file.take(f"{min(count, len(data)) * KEYPOINT.itemsize}x")
        keypoints = np.frombuffer(data, KEYPOINT, count, file.at - count * KEYPOINT.itemsize)
        yield head[0], head[1:8], head[8], os.fsdecode(name), keypoints["pixel"]


def frames(data: bytes) -> Iterator[tuple[Any, ...]]:
    for _ in (file := _Bytes(data)).records():
        frame = file.take("<II7dIiIQ")
        file.at += 16 * (frame[9] - 1)  # the frame's other sensors
        yield frame[1], frame[9], frame[11], frame[12], frame[2:9]


@inline
def _copy(source: Array, first: int, target: Array, place: int, count: int) -> None:
    for k in range(count):
        target[uint64(place + k)] = source[uint64(first + k)]


@kernel
def _part_points(data: Array, points: Array, views: Array) -> bool:
    """Each point's bytes end in its count of views, which follow. False unless they fill both outputs exactly."""
    filled = 0
    for place in range(0, len(points), _POINT_BYTES):
        at, count = place + filled + _POINT_BYTES, 0
        for byte in range(8):
            count = count << 8 | data[at - 1 - byte]
        if not 0 <= count <= (len(views) - filled) // 8:
            return False
        _copy(data, at - _POINT_BYTES, points, place, _POINT_BYTES)
        _copy(data, at, views, filled, 8 * count)
        filled += 8 * count
    return filled == len(views)


def points3D(data: bytes) -> tuple[Array, Array]:
    """The points, and all their views as (image id, keypoint number)."""
    size, body = _Bytes(data).take("<Q")[0] * _POINT_BYTES, np.frombuffer(data, np.uint8, offset=8)
    if size > len(body):
        raise ValueError(_WRONG_LENGTH)
    points, views = np.empty(size, np.uint8), np.empty(len(body) - size, np.uint8)
    if not _part_points(body, points, views):
        raise ValueError(_WRONG_LENGTH)
    return points.view(POINT), views.view("<u4").reshape(-1, 2)
