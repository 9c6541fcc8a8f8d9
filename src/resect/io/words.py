"""Text cut into lines and words, with every decimal number converted. All large text files are read through this."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.cpython.unsafe.numbers import leading_zeros

from resect.io.numbers import unix_lines
from resect.runtime.arrays import Array, starts_from_sizes
from resect.runtime.kernel import inline, kernel
from resect.runtime.threads import parallel_map
from resect.runtime.vectors import INT64, primitive

_NEWLINE, _TAB, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _NINE, _LOWER_E, _UPPER_E = b'\n\t "+-09eE'
_PIECE = 1 << 20  # bytes
_REACH = 280  # of the decimal exponents that the kernel converts: no result overflows or is subnormal
_ROOM = 10**18  # a smaller integer can take another digit


def _power_of_ten(power: int) -> tuple[int, int]:
    """Its first 64 bits, rounded down, and their binary exponent."""
    scaled = (10 ** max(power, 0) << 1024) // 10 ** max(-power, 0)
    return scaled >> (extra := scaled.bit_length() - 64), extra - 1024


_POWERS = [_power_of_ten(power) for power in range(-_REACH, _REACH + 1)]
_BITS, _EXPONENTS = np.array([bits for bits, _ in _POWERS], np.uint64), np.array([shift for _, shift in _POWERS])
_POWERS_OF_TWO = np.ldexp(1.0, np.arange(-1000, 1000))


@primitive
def _high_product(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        return builder.trunc(builder.lshr(builder.mul(*(builder.zext(arg, wide) for arg in args)), wide(64)), INT64)

    return types.uint64(types.uint64, types.uint64), generate


@inline
def _nearest(digits: Any, power: Any) -> float:
    """digits × 10^power, correctly rounded, after Lemire (2021). Infinite where 64 bits do not decide."""
    if digits == 0 or (power == 0 and digits < uint64(_ROOM)):
        return float(np.int64(digits))
    if abs(power) > _REACH:
        return np.inf
    zeros = leading_zeros(digits)
    product = _high_product(digits << zeros, _BITS[power + _REACH])  # too small by less than two
    dropped = 10 + np.int64(product >> uint64(63))
    rest, half = np.int64(product) & ((1 << dropped) - 1), 1 << (dropped - 1)
    if half - 1 <= rest <= half:
        return np.inf
    rounded = np.int64(product >> uint64(dropped)) + (rest > half)
    return rounded * _POWERS_OF_TWO[1000 + _EXPONENTS[power + _REACH] + 64 + dropped - np.int64(zeros)]


@inline
def _digits(text: Array, at: Any, digits: Any) -> tuple[Any, Any, bool]:
    """Appends those at `at`. Returns where they end, the integer, and whether it held them all."""
    fits = True
    while _ZERO <= text[at] <= _NINE:
        fits &= digits < uint64(_ROOM)
        digits, at = digits * uint64(10) + uint64(text[at] - _ZERO), at + uint64(1)
    return at, digits, fits


@inline
def _after_sign(text: Array, at: Any) -> Any:
    return at + uint64(text[at] == _MINUS or text[at] == _PLUS)


@inline
def _number(text: Array, begin: Any, mark: int) -> tuple[float, Any]:
    """The number at `begin`, or NaN, and where it ends."""
    first = _after_sign(text, begin)
    at, digits, fits = _digits(text, first, uint64(0))
    power, whole = np.int64(0), at > first
    if text[at] == mark:
        first = at + uint64(1)
        at, digits, fraction_fits = _digits(text, first, digits)
        power, fits = np.int64(first - at), fits & fraction_fits
    if not (whole or power):
        return np.nan, at
    if text[at] == _LOWER_E or text[at] == _UPPER_E:
        first = _after_sign(text, at + uint64(1))
        at, exponent, exponent_fits = _digits(text, first, uint64(0))
        if at == first:
            return np.nan, at
        fits &= exponent_fits and exponent < uint64(_ROOM)
        power += -np.int64(exponent) if text[first - uint64(1)] == _MINUS else np.int64(exponent)
    value = _nearest(digits, power) if fits else np.inf
    return -value if text[begin] == _MINUS else value, at


@inline
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or (_TAB <= byte <= _TAB + 3 and byte != _NEWLINE)


@kernel
def _scan(text: Array, separator: int, mark: int, values: Array, odd: Array, lines: Array) -> tuple[int, int, int]:
    """`text` ends in a newline. `odd` gets the place and the span of each value that is not finite, and `lines` the
    words and the bytes up to each line's end. Returns how many of the three there are."""
    at, one, spaced = uint64(0), uint64(1), separator == _SPACE
    count = odd_count = line_count = first = 0
    while at < uint64(len(text)):
        while _is_blank(text[at]) and (spaced or text[at] != separator):
            at += one
        if text[at] != _NEWLINE or not (spaced or count == first):
            quoted = text[at] == _QUOTE
            begin = at + uint64(quoted)
            value, end = _number(text, begin, mark if quoted or mark != separator else -1)
            at = end
            while text[at] != _NEWLINE and (quoted or not (text[at] == separator or (spaced and _is_blank(text[at])))):
                if quoted and text[at] == _QUOTE:
                    quoted = False
                elif not _is_blank(text[at]):
                    value, end = np.nan, at + one
                at += one
            if not math.isfinite(value):
                odd[odd_count, 0], odd[odd_count, 1], odd[odd_count, 2] = count, begin, end
                odd_count += 1
            values[count] = value
            count += 1
        if text[at] == _NEWLINE:
            lines[line_count, 0], lines[line_count, 1] = count, at + one
            line_count, first = line_count + 1, count
        at += one
    return count, odd_count, line_count


class Words:
    """Words lie between separators, or runs of blanks, and may be quoted. `mark` is the decimal one."""

    values: Array
    """(words,) NaN for one that is no finite number."""
    starts: Array
    """(lines + 1,) line k has words starts[k] to starts[k + 1]. A blank line has none."""
    odd: Array
    """The places of the NaN."""

    def __init__(self, text: bytes, separator: str = " ", mark: str = ".") -> None:
        self._text, self._separator, self._mark = unix_lines(text), ord(separator), mark.encode()
        cuts = [0]
        while cuts[-1] < len(self._text):
            cuts.append(self._text.find(b"\n", cuts[-1] + _PIECE) + 1 or len(self._text))
        values, odd, lines = zip(
            *parallel_map(lambda k: self._piece(*cuts[k : k + 2]), range(len(cuts) - 1)), strict=True
        )
        firsts = starts_from_sizes([len(own) for own in values])
        self.values, self.odd = (
            np.concatenate(values),
            np.concatenate([own[:, 0] + first for own, first in zip(odd, firsts, strict=False)]),
        )
        self._spans = np.concatenate([own[:, 1:] + cut for own, cut in zip(odd, cuts, strict=False)])
        self.starts, self._offsets = (
            np.concatenate([[0], *(own[:, side] + shift for own, shift in zip(lines, shifts, strict=False))])
            for side, shifts in enumerate((firsts.tolist(), cuts))
        )

    def _piece(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        text = np.frombuffer(self._text, np.uint8, stop - start, start)
        breaks = np.count_nonzero(text == _NEWLINE)
        most = np.count_nonzero(text <= _SPACE if self._separator == _SPACE else text == self._separator) + breaks
        outputs = np.empty(most), np.empty((most, 3), int), np.empty((breaks, 2), int)
        counts = _scan(text, self._separator, self._mark[0], *outputs)
        values, odd, lines = (output[:count] for output, count in zip(outputs, counts, strict=True))
        for place, begin, end in odd.compress(np.isinf(values.take(odd[:, 0])), axis=0).tolist():
            value = float(self._text[start + begin : start + end].replace(self._mark, b"."))
            values[place] = value if math.isfinite(value) else math.nan
        return values, odd.compress(np.isnan(values.take(odd[:, 0])), axis=0), lines

    def line(self, number: int) -> bytes:
        """From 0, without its newline."""
        return self._text[self._offsets[number] : self._offsets[number + 1] - 1]

    def line_of(self, places: Any) -> Any:
        return np.searchsorted(self.starts, places, "right") - 1

    def odd_words(self, width: int, chosen: Array | slice = slice(None)) -> Array:
        """The first bytes of each word in `odd`, as strings of that width."""
        places = (spans := self._spans[chosen])[:, :1] + np.arange(width)
        letters = np.frombuffer(self._text, np.uint8).take(places, mode="clip") * (places < spans[:, 1:])
        return letters.view(f"S{width}")[:, 0]

    def odd_among(self, texts: Sequence[str]) -> Array:
        """Which words in `odd` are one of those short texts."""
        found = (self._spans[:, 0] == self._spans[:, 1]) & ("" in texts)
        written = np.flatnonzero(self._spans[:, 0] < self._spans[:, 1])
        found[written] = np.isin(self.odd_words(8, written).view(np.uint64), np.array(texts, "S8").view(np.uint64))
        return found

    def comments(self) -> Array:
        """(lines,) which begin with #."""
        marked = self.odd[np.frombuffer(self._text, np.uint8)[self._spans[:, 0]] == ord("#")]
        flags = np.zeros(len(self.starts) - 1, bool)
        lines = self.line_of(marked)
        flags[lines[self.starts[lines] == marked]] = True
        return flags
