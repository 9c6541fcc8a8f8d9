"""Text tables as people save them: any common separator, decimal commas, titles, comments and empty rows."""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_MAX_BYTES = 200_000_000
_SAMPLE = 200  # lines, from which the layout is recognised
_MISSING = ("", "nan", "na", "n/a", "null", "none", "-", "?", "#n/a")
_ID_HEADS = re.compile(r"(\w*[ _]|user|item|row|sample)?id|index|row|unnamed: 0")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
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


def _words(row: Row) -> list[str]:
    return [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower()) for cell in row.cells]


def find_header(
    rows: Sequence[Row], names: Mapping[str, Sequence[str]], required: Sequence[str]
) -> tuple[int, dict[str, int]] | None:
    """The first row that names every required column, and each named column's place.

    `names` lists a column's spellings, best first, in lower case, without punctuation or units in brackets.
    """
    for index, row in enumerate(rows[:50]):
        words = _words(row)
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

    def titles(self) -> list[Row]:
        """The first lines as headers, which may be written as comments, and have a space before each unit."""
        lines = [re.sub(r" +(\([^()]*\)|\[[^][]*\])", "", line.lstrip("# ")) for line in self.lines[:50]]
        return _rows(self.path, lines, self.separator)

    def check_marks(self, rows: Iterable[Row], columns: Collection[int]) -> bool:
        """Whether the decimal mark is a comma."""
        cells = [(row, row.cell(k)) for row in rows for k in columns if row.is_number(k)]
        commas = [(row, cell) for row, cell in cells if "," in cell]
        if commas and any("." in cell for _, cell in cells):
            row, cell = commas[0]
            raise row.error(f"{cell[:40]!r} has a comma and other numbers a point; use one decimal mark")
        if commas and self.separator == "," and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
            row, cell = commas[0]
            raise row.error(f"the comma in {cell!r} may mark thousands or decimals; save plain numbers")
        return bool(commas)

    def values(self, first_line: int, columns: dict[str, int], optional: Sequence[str]) -> Array:
        """(rows, columns). An optional column may have empty cells, which become NaN."""
        lines = [line for line in self.lines[first_line - 1 :] if not line.startswith("# ")]
        head = [row for row in self.sample if row.line >= first_line]
        has_commas = self.check_marks(head, columns.values())
        try:
            values = np.loadtxt(
                [line.replace(",", ".") for line in lines] if has_commas and self.separator != "," else lines,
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
        rows = [row for row in self.rows(first_line) if any(row.cells)]
        self.check_marks(rows, columns.values())
        return np.array(
            [[row.number(k, name, required=name not in optional) for name, k in columns.items()] for row in rows]
        )


def read_columns(path: Path, names: Mapping[str, Sequence[str]], required: Sequence[str]) -> dict[str, Array]:
    """A float array for each of the columns in `names` that the table has; see `find_header`.

    If no header names them, the `required` ones are the first columns of numbers, in that order.
    """
    table, wanted = _NumericTable(path, len(required)), ", ".join(required)
    titled = table.titles()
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
    if header and first.is_number(len(titled[header[0]].cells)):
        raise first.error(f"it has {len(first.cells)} cells, but the header names {len(titled[header[0]].cells)}")
    if not header:
        above = [row for row in body if row.line < first.line and len(row.cells) == len(first.cells)]
        if above and any(map(above[-1].is_number, places)) and table.separator != " ":
            first = above[-1]
        elif above and len(numeric) > len(required):
            raise above[-1].error(f"name the columns {wanted}")
        elif above and (heads := _words(above[-1])) and required[-1] in heads and heads[places[-1]] != required[-1]:
            raise above[-1].error(f"{required[-1]} is not the last column, so name the columns {wanted}")
    values = table.values(first.line, columns, [name for name in columns if name not in required])
    if not header and len(numeric) > len(required) and values[0, 0] in (0, 1) and np.all(np.diff(values[:, 0]) == 1):
        raise InputError(f"{path}: the first column may be a row number; add a header that names {wanted}")
    return dict(zip(columns, np.ascontiguousarray(values.T), strict=True))


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether they are row or column numbers, or years."""
    return len(cells) > 1 and all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def read_matrix(path: Path, skip_ids: bool = False) -> Array:
    """NaN for an empty cell. Titles, a header and a first column of labels are left out.

    Numbers are labels too under an empty head; and with `skip_ids`, under one such as "id".
    """
    table = _NumericTable(path, 2)

    def heads_labels(row: Row) -> bool:
        return not row.cell(0) or (skip_ids and _ID_HEADS.fullmatch(row.cell(0).lower()) is not None)

    def is_body(row: Row) -> bool:
        """Most of it is numbers or gaps: a row with one bad cell is a fault to report, and no title."""
        given = [k for k in range(1, len(row.cells)) if row.cell(k).lower() not in _MISSING]
        numbers = sum(map(row.is_number, given)) + row.is_number(0)
        return numbers > 0 and (all(map(row.is_number, given)) or 2 * numbers > len(given) + 1)

    width = max((len(row.cells) for row in table.sample if is_body(row)), default=0)
    first = next((row for row in table.sample if is_body(row) and (row.is_number(0) or len(row.cells) == width)), None)
    if first is None:
        raise InputError(f"{path} has no rows of numbers")
    above = [row for row in table.sample if row.line < first.line and len(row.cells) == len(first.cells)]
    header = next((row for row in above if any(cell.lower() not in _MISSING for cell in row.cells[1:])), None)
    rows = table.rows(header.line + 1 if header else first.line)
    rows = [row for row in rows if row.line >= first.line or (row in above and not any(row.cells[1:]))]
    while not any(rows[-1].cells):
        rows.pop()
    if uneven := [row for row in rows if len(row.cells) != len(first.cells) and any(row.cells)]:
        raise uneven[0].error(f"it has {len(uneven[0].cells)} cells, but line {first.line} has {len(first.cells)}")
    heads = [row.cell(0) for row in rows]
    labelled = not any(row.is_number(0) for row in rows) and any(head.lower() not in _MISSING for head in heads)
    if header:
        labelled |= heads_labels(header) and len(set(heads)) == len(heads)
    elif len(rows) > 1 and not first.is_number(0):  # perhaps the corner of a table whose columns are numbered
        is_corner = heads_labels(first) and all(first.cells[1:])
        is_numbered = _counts_up(first.cells[1:]) and (is_corner or len(first.cells) > 4)
        if (labelled and is_corner) or (is_numbered and (labelled or _counts_up(heads[1:]))):
            if not is_corner:
                raise first.error("it may be a header or data; empty the first cell of a header, or remove the labels")
            rows, labelled = rows[1:], True
    elif len(rows) > 1 and width > 3 and first.cell(0) == "0" and _counts_up(first.cells):
        is_header = all("." in cell for cell in rows[1].cells if cell)  # as pandas numbers its columns
        rows = rows[is_header:]
    columns = range(labelled, len(first.cells))
    table.check_marks((row for row in rows if any("," in cell for cell in row.cells) or row is rows[0]), columns)
    return np.array([row.numbers(labelled, len(first.cells)) for row in rows])
