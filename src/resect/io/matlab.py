"""Real matrices, full or sparse, in MATLAB's files of versions 5 to 7.

SciPy's reader of these trusts their type codes and indices, so a damaged file crashes the process.
"""

import math
import struct
import zlib
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.memory import require_memory

_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_MATRIX, _COMPRESSED = 14, 15
_SPARSE, _LAST_CLASS, _LOGICAL, _COMPLEX = 5, 15, 0x200, 0x800


def _elements(data: memoryview, order: str, outermost: bool = False) -> Iterator[tuple[int, memoryview]]:
    """Each one's type and bytes."""
    at = 0
    while at + 8 <= len(data):
        kind, size = struct.unpack_from(f"{order}II", data, at)
        if kind >> 16:  # up to four bytes share a word with their tag
            yield kind & 0xFFFF, data[at + 4 : at + 4 + min(kind >> 16, 4)]
            at += 8
            continue
        if at + 8 + size > len(data):
            raise ValueError("it is cut short")
        if kind == _COMPRESSED:
            if not outermost:  # each layer could expand a thousandfold
                raise ValueError("it is compressed twice")
            yield from _elements(memoryview(zlib.decompress(data[at + 8 : at + 8 + size])), order)
        else:
            yield kind, data[at + 8 : at + 8 + size]
        at += 8 + size + (0 if kind == _COMPRESSED else -size % 8)


def _matrix(flags: Array, shape: Array, *parts: Array) -> Array:
    if not _SPARSE <= flags[0] & 0xFF <= _LAST_CLASS or flags[0] & _COMPLEX:
        raise ValueError("it holds complex numbers, text or cells")
    if flags[0] & 0xFF != _SPARSE:
        return parts[0].reshape(shape, order="F")
    rows, starts, values = parts
    if len(starts) != shape[1] + 1 or starts[0] != 0 or starts[-1] > len(values) or np.any(starts[1:] < starts[:-1]):
        raise ValueError("its sparse columns are damaged")
    require_memory(64.0 * math.prod(shape.tolist()), f"a matrix of {shape[0]:,}×{shape[1]:,}", "give a smaller one")
    full = np.zeros(shape)
    full[rows[: starts[-1]].astype(np.uint32), group_of_rows(starts)] = values[: starts[-1]]
    return full


def read_matlab(data: bytes, names: Collection[str]) -> dict[str, Array]:
    """Those of the named variables that there are. Damage raises whatever NumPy or zlib makes of it."""
    if not (order := {b"\0\1IM": "<", b"\1\0MI": ">"}.get(data[124:128])):
        raise ValueError("it is not of MATLAB's versions 5 to 7; save it with -v7")
    found = {}
    for kind, content in _elements(memoryview(data)[128:], order, outermost=True):
        parts = list(islice(_elements(content, order), 6)) if kind == _MATRIX else []
        if len(parts) > 3 and (name := str(parts.pop(2)[1], "latin-1")) in names:
            if any(code not in _NUMBERS for code, _ in parts):
                raise ValueError(f"{name} holds something else")
            if len(parts) == 5 and struct.unpack_from(f"{order}I", parts[0][1])[0] & _LOGICAL:
                parts[4] = 2, memoryview(b"\1" * len(parts[4][1]))  # MATLAB stores bytes, and calls them doubles
            found[name] = _matrix(*(np.frombuffer(own, order + _NUMBERS[code]) for code, own in parts))
    return found
