"""Text files that are a stream of numbers, plain or .bz2, with errors that name the line."""

import bz2
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError


def read_bytes(path: Path) -> bytes:
    try:
        with (bz2.open if path.suffix.lower() == ".bz2" else open)(path, "rb") as file:
            return file.read().removeprefix(b"\xef\xbb\xbf")
    except (OSError, EOFError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def write_lines(path: Path, lines: Iterable[str], compressed: bool) -> None:
    with (bz2.open if compressed else open)(
        path, "wt", encoding="utf-8", errors="surrogateescape", newline="\n"
    ) as file:
        file.writelines(f"{line}\n" for line in lines)


def lines_of(table: Array, layout: str) -> Iterable[str]:
    """Many rows to a line of this iterator, which is faster than one."""
    for first in range(0, len(table), 10_000):
        rows = table[first : first + 10_000]
        yield "\n".join([layout] * len(rows)) % tuple(rows.ravel().tolist())


class Numbers:
    def __init__(self, path: Path, text: bytes) -> None:
        self.path, self._text, self.at = path, text, 0
        try:
            self.values = np.fromstring(text, sep=" ")
        except (ValueError, DeprecationWarning):
            self.values = np.array([np.nan])
        if not np.isfinite(self.values).all():
            for line, words in enumerate(map(bytes.split, text.split(b"\n")), 1):
                if wrong := [word for word in words if not _is_finite(word)]:
                    raise InputError(
                        f"{path}, line {line}: {wrong[0][:30].decode(errors='replace')!r} is not a finite number"
                    )
            raise InputError(f"{path} is not a list of numbers")

    def error(self, position: int, problem: str) -> InputError:
        ends = np.cumsum([len(line.split()) for line in self._text.split(b"\n")])
        return InputError(
            f"{self.path}, line {np.searchsorted(ends, min(position, ends[-1] - 1), 'right') + 1}: {problem}"
        )

    def take(self, count: int, width: int, what: str) -> Array:
        if count * width > len(self.values) - self.at:
            raise self.error(len(self.values), f"the file ends here, but {count:,} {what} should follow its header")
        self.at += count * width
        return self.values[self.at - count * width : self.at].reshape(count, width)

    def indices(self, positions: Array, limit: float, what: str) -> Array:
        values = self.values[positions]
        if len(wrong := np.flatnonzero((values < 0) | (values >= limit) | (values != np.floor(values)))):
            raise self.error(positions[wrong[0]], f"{values[wrong[0]]:g} is no {what} number from 0 to {limit - 1:,}")
        return values.astype(np.int32 if limit <= 2**31 else np.int64)

    def finish(self) -> None:
        if self.at < len(self.values):
            raise self.error(self.at, "there are more numbers than the header announces")


def _is_finite(word: bytes) -> bool:
    try:
        return bool(np.isfinite(float(word)))
    except ValueError:
        return False
