"""Text files that are one stream of numbers, with errors that name the line."""

from pathlib import Path

import numpy as np

from resect.io.numbers import LARGEST, are_usable
from resect.io.words import Words
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError


class Numbers:
    def __init__(self, path: Path, text: bytes) -> None:
        self.path, self._words, self.at = path, Words(text), 0
        self.values = self._words.values
        if not are_usable(self.values):
            place = int(np.argmin(np.abs(self.values) <= LARGEST))
            if np.isfinite(self.values[place]):
                raise self.error(place, f"{self.values[place]:g} is too large")
            raise self.error(place, f"{self._words.odd_words(30)[0].decode(errors='replace')!r} is not a finite number")

    def error(self, position: int, problem: str) -> InputError:
        line = self._words.line_of(max(min(position, len(self.values) - 1), 0))
        return InputError(f"{self.path}, line {line + 1}: {problem}")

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
