"""Text tables as people save them: any common separator, decimal commas, titles, comments and empty rows."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice
from pathlib import Path

from resect.io.numbers import LARGEST, unix_lines
from resect.runtime.errors import InputError

_MAX_BYTES = 200_000_000
_SAMPLE_LINES, _SAMPLE_BYTES, _FEWEST_LINES = 200, 20_000, 20  # from which the layout is recognised
_JUDGED_ROWS = 60
MISSING = ("", "nan", "na", "n/a", "null", "none", "-", "?", "#n/a")
_DECORATION = re.compile(r"\(.*\)|\[.*\]|[\W_]")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(slots=True)
class Row:
    path: Path
    line: int
    text: str
    cells: tuple[str, ...]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def is_number(self, column: int) -> bool:
        return _NUMBER.fullmatch(self.cell(column).replace("−", "-")) is not None

    def numeric(self) -> list[int]:
        """The columns that hold numbers."""
        cells = [cell.replace("−", "-") for cell in self.cells] if "−" in self.text else self.cells
        return list(compress(count(), map(_NUMBER.fullmatch, cells)))

    def number(self, column: int | None, meaning: str, *, required: bool = True, largest: float = LARGEST) -> float:
        """NaN for an empty cell that is not required."""
        cell = self.cell(column)
        if not _NUMBER.fullmatch(plain := cell.replace("−", "-")):
            if not required and cell.lower() in MISSING:
                return math.nan
            raise self.error(f"the {meaning} must be a plain decimal number, not {cell[:40]!r}")
        if not abs(number := float(plain.replace(",", "."))) <= largest:
            raise self.error(f"the {meaning} is {cell[:40]}, and may be at most {largest:g} in size")
        return number


def _split(line: str, separator: str) -> tuple[str, ...]:
    line = line.replace("\t", " ").replace("\xa0", " ").strip() if separator == " " else line
    if '"' not in line:  # the same, faster
        return tuple(line.split() if separator == " " else map(str.strip, line.split(separator))) if line else ()
    return tuple(cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))


def table_text(path: Path) -> bytes:
    """UTF-8, in which every line ends in a newline."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than the {_MAX_BYTES // 10**6} MB that a table may be")
        return unix_lines(text if (text := path.read_bytes()).isascii() else text.decode("utf-8-sig").encode())
    except UnicodeError:
        raise InputError(f"{path} is not a text table in UTF-8; save it as one") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def first_lines(text: bytes) -> list[str]:
    """Enough of them to tell the layout."""
    end = taken = 0
    while end < len(text) and taken < _SAMPLE_LINES and (taken < _FEWEST_LINES or end < _SAMPLE_BYTES):
        end, taken = text.index(b"\n", end) + 1, taken + 1
    return text[:end].decode().split("\n")[:-1]


def split_rows(path: Path, lines: list[str], separator: str, first: int = 1) -> list[Row]:
    try:
        return [Row(path, number, line.strip(), _split(line, separator)) for number, line in enumerate(lines, first)]
    except csv.Error:
        raise InputError(f"{path} is not a text table in UTF-8; save it as one") from None


def find_separator(path: Path, lines: list[str], least_columns: int = 1) -> str:
    """The one that finds most numbers."""

    def numbers(separator: str) -> float:
        rows = (split_rows(path, [line], separator)[0] for line in reversed(lines))
        sample = list(islice((row for row in rows if any(row.cells) and len(row.cells) >= least_columns), _JUDGED_ROWS))
        sample = sample[: (len(sample) + 1) // 2]  # clear of any titles
        found, cells = sum(len(row.numeric()) for row in sample), sum(len(row.cells) for row in sample)
        if separator == " " and any(cell.endswith(",") for row in sample for cell in row.cells[:1]):
            return 0
        # A comma also cuts decimals in two, so it needs a clear lead.
        return (found + 1e-6 * (cells - len(sample))) * (0.49 if separator == "," else 1)

    text = "".join(lines)
    return max(
        ["\t", *(own for own in ";| ," if own in text or (own == " " and ("\t" in text or "\xa0" in text)))],
        key=numbers,
    )


def read_rows(path: Path) -> list[Row]:
    """The rows that hold anything."""
    text = table_text(path)
    rows = split_rows(path, text.decode().split("\n"), find_separator(path, first_lines(text)))
    return [row for row in rows if any(row.cells)]


def head_words(row: Row) -> list[str]:
    return [_DECORATION.sub("", cell[:200].lower()) for cell in row.cells]


def find_header(
    rows: Sequence[Row], names: Mapping[str, Sequence[str]], required: Sequence[str]
) -> tuple[int, dict[str, int]] | None:
    """The first row that names every required column, and each named column's place.

    `names` lists a column's spellings, best first, in lower case, without punctuation or units in brackets.
    """
    for index, row in enumerate(rows[:50]):
        words = head_words(row)
        found = {key: next((word for word in spellings if word in words), None) for key, spellings in names.items()}
        if all(found[key] for key in required):
            if twice := [word for word in found.values() if word and words.count(word) > 1]:
                raise row.error(f"two columns are called {twice[0]}")
            return index, {key: words.index(word) for key, word in found.items() if word}
    return None
