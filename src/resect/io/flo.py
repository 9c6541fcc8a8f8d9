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
    data = np.fromfile(path, np.uint8)
    tag, width, height = _HEADER.unpack(data[: _HEADER.size].tobytes().ljust(_HEADER.size))
    if tag != _TAG:
        raise InputError(f"{path} is not a .flo file")
    if min(width, height) < 1 or len(data) != _HEADER.size + 8 * width * height:
        raise InputError(f"{path} is damaged: {len(data):,} bytes do not hold a flow of {width}×{height}")
    flow = data[_HEADER.size :].view("<f4").reshape(height, width, 2)
    if not -_UNKNOWN <= flow.min() <= flow.max() <= _UNKNOWN:
        known = np.abs(flow) <= _UNKNOWN
        flow[~(known[..., 0] & known[..., 1])] = np.nan
    return flow


def write_flo(flow: Array, path: Path) -> None:
    with replacing(Path(path)) as new, new.open("wb") as file:
        file.write(_HEADER.pack(_TAG, flow.shape[1], flow.shape[0]))
        np.where(np.isnan(flow), 10 * _UNKNOWN, flow).astype("<f4", copy=False).tofile(file)
