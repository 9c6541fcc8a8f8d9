"""The bytes of text files of numbers, plain or .bz2, and the lines to write them with."""

import bz2
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

LARGEST = 1e30
"""No coordinate, time or parameter in a file is larger, and products of a few such numbers do not overflow."""
FARTHEST_M = 1e7
"""Of heights and accuracies."""
_MOST_EXPANSION = 1000  # problems expand about fourfold; a file of repeated bytes, a millionfold
_ROWS_AT_ONCE = 10_000


def are_usable(values: Array, axis: int | None = None) -> Any:
    """Whether all are numbers up to LARGEST."""
    return (values.min(axis, initial=0) >= -LARGEST) & (values.max(axis, initial=0) <= LARGEST)


def _expanded(path: Path) -> bytes:
    blocks, most = [], _MOST_EXPANSION * path.stat().st_size
    with bz2.open(path) as file:
        while block := file.read(1 << 20):
            blocks.append(block)
            if (len(blocks) - 1) << 20 > most:
                raise OSError(f"it expands more than {_MOST_EXPANSION:,} times; unpack it first if that is right")
    return b"".join(blocks)


def read_bytes(path: Path) -> bytes:
    try:
        return (_expanded(path) if path.suffix.lower() == ".bz2" else path.read_bytes()).removeprefix(b"\xef\xbb\xbf")
    except (OSError, EOFError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def unix_lines(text: bytes) -> bytes:
    """With one newline character at the end of every line."""
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
    return text if text.endswith(b"\n") else text + b"\n"


def write_lines(path: Path, lines: Iterable[str], compressed: bool) -> None:
    with (bz2.open if compressed else open)(
        path, "wt", encoding="utf-8", errors="surrogateescape", newline="\n"
    ) as file:
        file.writelines(f"{line}\n" for line in lines)


def lines_of(table: Array, layout: str) -> Iterable[str]:
    """Many rows to a line of this iterator, which is faster than one."""
    for first in range(0, len(table), _ROWS_AT_ONCE):
        rows = table[first : first + _ROWS_AT_ONCE]
        yield "\n".join([layout] * len(rows)) % tuple(rows.ravel().tolist())


def ragged_lines(heads: Array, head_layout: str, tails: Array, tail_layout: str, starts: Array) -> Iterable[str]:
    """Each row of `heads`, followed by its rows of `tails`, which `starts` bounds. Many to a line, as above."""
    layout = cache(lambda size: head_layout + tail_layout * size)
    for first in range(0, len(heads), _ROWS_AT_ONCE):
        rows, bounds = heads[first : first + _ROWS_AT_ONCE], starts[first : first + _ROWS_AT_ONCE + 1]
        sizes = np.diff(bounds)
        runs = np.column_stack([np.full(len(rows), heads.shape[1]), sizes * tails.shape[1]]).ravel()
        is_head = np.repeat(np.tile([True, False], len(rows)), runs)
        values = np.empty(len(is_head), object)
        values[is_head], values[~is_head] = rows.ravel(), tails[bounds[0] : bounds[-1]].ravel()
        yield "\n".join(map(layout, sizes.tolist())) % tuple(values.tolist())
