"""Text tables as people save them: any common separator, decimal commas, titles, comments and empty rows."""

import csv
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_MAX_BYTES = 200_000_000
_SAMPLE = 200  # lines, from which the layout is recognised
_MISSING = ("", "nan", "na", "n/a", "null", "none", "-")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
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

    def number(self, column: int | None, meaning: str, *, required: bool = True) -> float:
        """NaN for an empty cell that is not required."""
        cell = self.cell(column)
        if not required and cell.lower() in _MISSING:
            return math.nan
        if (
            column is not None
            and self.is_number(column)
            and math.isfinite(number := float(cell.replace(",", ".").replace("−", "-")))
        ):
            return number
        raise self.error(f"the {meaning} must be a plain decimal number, not {cell[:40]!r}")

    def numbers(self, first: int, stop: int) -> list[float]:
        return [
            self.number(k, f"cell in column {k + 1}", required=False) if self.cell(k) else math.nan
            for k in range(first, stop)
        ]


def _is_comment(cell: str) -> bool:
    """Spreadsheets write their errors, such as #N/A and #DIV/0!, with the same mark."""
    return cell.startswith("#") and not re.fullmatch(r"#(N/A|[A-ZÄÖÜ/0]+[!?])", cell)


def _split(line: str, separator: str) -> tuple[str, ...]:
    line = line.replace("\t", " ").replace("\xa0", " ").strip() if separator == " " else line
    return tuple(cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than the {_MAX_BYTES // 10**6} MB that a table may be")
        return path.read_text("utf-8-sig").split("\n")
    except UnicodeError:
        raise InputError(f"{path} is not a text table in UTF-8; save it as one") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def _rows(path: Path, lines: list[str], separator: str, first: int = 1) -> list[Row]:
    try:
        return [Row(path, number, line.strip(), _split(line, separator)) for number, line in enumerate(lines, first)]
    except csv.Error:
        raise InputError(f"{path} is not a text table in UTF-8; save it as one") from None


def _separator(path: Path, lines: list[str], least_columns: int = 1) -> str:
    """The one that finds most numbers."""

    def numbers(separator: str) -> float:
        sample = [row for row in _rows(path, lines, separator) if any(row.cells) and len(row.cells) >= least_columns]
        sample = sample[len(sample) // 2 :]  # clear of any titles
        cells = [row.is_number(column) for row in sample for column in range(min(len(row.cells), 2000))]
        if separator == " " and any(cell.endswith(",") for row in sample for cell in row.cells[:1]):
            return 0
        # A comma also cuts decimals in two, so it needs a clear lead.
        return (sum(cells) + 1e-6 * (len(cells) - len(sample))) * (0.49 if separator == "," else 1)

    return max(("\t", ";", "|", " ", ","), key=numbers)


def read_rows(path: Path) -> list[Row]:
    """The rows that hold anything."""
    lines = _lines(path)
    return [row for row in _rows(path, lines, _separator(path, lines[:_SAMPLE])) if any(row.cells)]


def find_header(
    rows: Sequence[Row], names: Mapping[str, Sequence[str]], required: Sequence[str]
) -> tuple[int, dict[str, int]] | None:
    """The first row that names every required column, and each named column's place.

    `names` lists a column's spellings, best first, in lower case, without punctuation or units in brackets.
    """
    for index, row in enumerate(rows[:50]):
        words = [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower()) for cell in row.cells]
        found = {key: next((word for word in spellings if word in words), None) for key, spellings in names.items()}
        if all(found[key] for key in required):
            if twice := [word for word in found.values() if word and words.count(word) > 1]:
                raise row.error(f"two columns are called {twice[0]}")
            return index, {key: words.index(word) for key, word in found.items() if word}
    return None


class _NumericTable:
    """The layout is read from the first lines, and the body by NumPy, or cell by cell if it is irregular."""

    def __init__(self, path: Path, least_columns: int) -> None:
        self.path, self.lines = path, _lines(path)
        self.separator = _separator(path, self.lines[:_SAMPLE], least_columns)
        self.sample = [row for row in self.rows(1, _SAMPLE) if any(row.cells)]

    def rows(self, first_line: int, count: int | None = None) -> list[Row]:
        rows = _rows(self.path, self.lines[first_line - 1 :][:count], self.separator, first_line)
        return [row for row in rows if (row.text or len(row.cells) > 1) and not _is_comment(row.cell(0))]

    def values(self, first_line: int, columns: dict[str, int], optional: Sequence[str]) -> Array:
        """(rows, columns). An optional column may have empty cells, which become NaN."""
        lines = [line for line in self.lines[first_line - 1 :] if not line.startswith("# ")]
        head = [row for row in self.sample if row.line >= first_line]
        marks = {
            mark: (row, cell)
            for row in head
            for cell in map(row.cell, columns.values())
            for mark in ".,"
            if mark in cell
        }
        if len(marks) == 2:
            raise marks[","][0].error(
                f"{marks[','][1][:40]!r} has a comma and other numbers a point; use one decimal mark"
            )
        try:
            values = np.loadtxt(
                [line.replace(",", ".") for line in lines] if "," in marks and self.separator != "," else lines,
                delimiter=None if self.separator == " " else self.separator,
                usecols=list(columns.values()),
                quotechar='"',
                comments=None,
                ndmin=2,
            )
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
        return np.array(
            [
                [row.number(column, name, required=name not in optional) for name, column in columns.items()]
                for row in self.rows(first_line)
                if any(row.cells)
            ]
        )


def read_columns(path: Path, names: Mapping[str, Sequence[str]], required: Sequence[str]) -> dict[str, Array]:
    """A float array for each of the columns in `names` that the table has; see `find_header`.

    If no header names them, the `required` ones are the first columns of numbers, in that order.
    """
    table, wanted = _NumericTable(path, len(required)), ", ".join(required)
    # A header may be written as a comment.
    titled = _rows(path, [line.lstrip("# ") for line in table.lines[:50]], table.separator)
    patterns = Counter(tuple(k for k in range(len(row.cells)) if row.is_number(k)) for row in table.sample)
    numeric = next((pattern for pattern, _ in patterns.most_common() if len(pattern) >= len(required)), ())
    header = find_header(titled, names, required)
    if not header and not numeric:
        raise InputError(f"{path} has no rows of numbers with the columns {wanted}")
    after, columns = (titled[header[0]].line, header[1]) if header else (0, dict(zip(required, numeric, strict=False)))
    places = [columns[name] for name in required]
    body = [row for row in table.sample if row.line > after]
    # Without a header, a title may hold a number too, but not most of them.
    first = next((row for row in body if sum(map(row.is_number, places)) > (0 if header else len(places) / 2)), None)
    if first is None:
        raise InputError(f"{path} has no rows of numbers with the columns {wanted}")
    if not header:
        above = [row for row in body if row.line < first.line and len(row.cells) == len(first.cells)]
        if above and any(map(above[-1].is_number, places)) and table.separator != " ":
            first = above[-1]
        elif above and len(numeric) > len(required):
            raise above[-1].error(f"name the columns {wanted}")
    values = table.values(first.line, columns, [name for name in columns if name not in required])
    if not header and len(numeric) > len(required) and values[0, 0] in (0, 1) and np.all(np.diff(values[:, 0]) == 1):
        raise InputError(f"{path}: the first column may be a row number; add a header that names {wanted}")
    return dict(zip(columns, np.ascontiguousarray(values.T), strict=True))


def read_matrix(path: Path) -> Array:
    """NaN for an empty cell. Titles, a header and a first column of labels are left out."""
    table = _NumericTable(path, 2)

    def is_body(row: Row) -> bool:
        return all(row.is_number(k) or row.cell(k).lower() in _MISSING for k in range(1, len(row.cells))) and (
            any(map(row.is_number, range(1, len(row.cells)))) or row.is_number(0)
        )

    width = max((len(row.cells) for row in table.sample if is_body(row)), default=0)
    first = next((row for row in table.sample if is_body(row) and (row.is_number(0) or len(row.cells) == width)), None)
    if first is None:
        raise InputError(f"{path} has no rows of numbers")
    rows = table.rows(first.line)
    labelled = int(
        not any(row.is_number(0) for row in rows) and any(row.cell(0).lower() not in _MISSING for row in rows)
    )
    if first.cells[:3] == ("", "0", "1") and [row.cell(0) for row in rows[1:3]] == ["0", "1"]:  # as pandas numbers them
        rows, labelled = rows[1:], 1
    while not any(rows[-1].cells):
        rows.pop()
    if uneven := [row for row in rows if len(row.cells) != len(first.cells) and any(row.cells)]:
        raise uneven[0].error(f"it has {len(uneven[0].cells)} cells, but line {first.line} has {len(first.cells)}")
    return np.array([row.numbers(labelled, len(first.cells)) for row in rows])
