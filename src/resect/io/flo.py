"""Middlebury's .flo files (Baker et al. 2011)."""

import struct
from pathlib import Path

import numpy as np

from resect.io.atomic import replacing
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_HEADER, _TAG, _UNKNOWN = struct.Struct("<4sii"), b"PIEH", 1e9


def read_flo(path: Path) -> Array:
    """(height, width, 2) float32 (u, v); NaN where the file marks the flow as unknown."""
    data = Path(path).read_bytes()
    tag, width, height = _HEADER.unpack_from(data.ljust(_HEADER.size))
    if tag != _TAG:
        raise InputError(f"{path} is not a .flo file")
    if min(width, height) < 1 or len(data) != _HEADER.size + 8 * width * height:
        raise InputError(f"{path} is damaged: {len(data):,} bytes do not hold a flow of {width}×{height}")
    flow = np.frombuffer(data, "<f4", offset=_HEADER.size).reshape(height, width, 2)
    return np.where((np.abs(flow) <= _UNKNOWN).all(axis=2, keepdims=True), flow, np.nan)


def write_flo(flow: Array, path: Path) -> None:
    with replacing(Path(path)) as new, new.open("wb") as file:
        file.write(_HEADER.pack(_TAG, flow.shape[1], flow.shape[0]))
        np.where(np.isnan(flow), 10 * _UNKNOWN, flow).astype("<f4", copy=False).tofile(file)
