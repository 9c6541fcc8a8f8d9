"""Tables of numbers: named columns, or a matrix with gaps."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from resect.io.numbers import LARGEST
from resect.io.tables import MISSING, Row, find_header, find_separator, first_lines, head_words, split_rows, table_text
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_ID_HEADS = re.compile(r"(\w*[ _]|user|item|row|sample)?id|index|row|unnamed: 0")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GAPS = [*MISSING, *map(str.upper, MISSING), "NaN", "None"]  # other spellings are read cell by cell
_TOTALS = re.compile(rb'"?(grand )?(totals?|sum)"?[,;\t| ]+"?[-+.\d]', re.IGNORECASE)
_YEAR = re.compile(r"(18|19|20|21)\d\d")
_UNIT = re.compile(r"(?<! ) +(\([^()]*\)|\[[^][]*\])")


def _is_comment(cell: str) -> bool:
    """Spreadsheets write their errors, such as #N/A and #DIV/0!, with the same mark."""
    return cell.startswith("#") and not re.fullmatch(r"#(N/A|[A-ZÄÖÜ/0]+[!?])", cell)


class _NumericTable:
    """The first lines give the layout. A short table is read cell by cell, as is any line that is not plain."""

    def __init__(self, path: Path, least_columns: int, largest: float = LARGEST) -> None:
        self.path, self._text, self._largest = path, table_text(path), largest
        self._lines = first_lines(self._text)
        self.separator = find_separator(path, self._lines, least_columns)
        self.first_rows = self._rows(self._lines, 1)
        self.sample = [row for row in self.first_rows if any(row.cells)]
        end = len(self._text) - len(tail := self._text[-100_000:]) + len(tail.rstrip())
        if _TOTALS.match(self._text, start := self._text.rfind(b"\n", 0, end) + 1):
            line = self._text.count(b"\n", 0, start) + 1
            raise InputError(f"{path}, line {line}: this seems to be a row of totals; remove it, or put # before it")

    def _rows(self, lines: list[str], first_line: int) -> list[Row]:
        rows = split_rows(self.path, lines, self.separator, first_line)
        return [row for row in rows if (row.text or len(row.cells) > 1) and not _is_comment(row.cell(0))]

    def titles(self) -> list[Row]:
        """The first lines as headers, which may be written as comments, and have a space before each unit."""
        return split_rows(self.path, [_UNIT.sub("", line.lstrip("# ")) for line in self._lines[:50]], self.separator)

    def _with_comma(self, rows: Iterable[Row], columns: Collection[int]) -> Row | None:
        """The first row that shows the decimal mark to be a comma."""
        rows = list(rows)
        commas = [
            (row, row.cell(k))
            for row in rows
            if "," in "".join(row.cells)
            for k in columns
            if "," in row.cell(k) and row.is_number(k)
        ]
        if not commas:
            return None
        row, cell = commas[0]
        if any("." in own.cell(k) and own.is_number(k) for own in rows for k in columns):
            raise row.error(f"{cell[:40]!r} has a comma and other numbers a point; use one decimal mark")
        if self.separator == "," and all(_THOUSANDS.fullmatch(own) for _, own in commas):
            raise row.error(f"the comma in {cell!r} may mark thousands or decimals; save plain numbers")
        return row

    def _body(
        self, rows: list[Row], columns: Collection[int], gaps: Array, mark: str
    ) -> tuple[Array, Array, list[Row]]:
        """From those first rows on: the numbers and the values of the plain lines, and the rows that are not plain."""
        if len("\n".join(self._lines).encode()) + 1 == len(self._text):
            return np.empty(0, int), np.empty((0, len(columns))), rows
        from resect.io.words import Words  # a small table needs no kernel

        words, places = Words(self._text, self.separator, mark), np.array(list(columns))
        if gaps.any():  # they are infinite for now, to tell them from faults
            words.values[words.odd[words.odd_among(_GAPS)]] = np.inf
        sizes, width = np.diff(words.starts), len(next(row for row in rows if any(row.cells)).cells)
        sizes[: len(self._lines)][~np.isin(np.arange(len(self._lines)) + 1, [row.line for row in rows])] = 0
        lines = np.flatnonzero((sizes == width) & ~words.comments() & (places.max() < width))
        if len(lines) and lines[-1] - lines[0] < len(lines):  # one block
            values = words.values[words.starts[lines[0]] :][: len(lines) * width].reshape(-1, width)
            values = values if np.array_equal(places, range(width)) else values.take(places, axis=1)
        else:
            values = words.values[words.starts[lines, None] + places]
        if not -self._largest <= values.min(initial=0) <= values.max(initial=0) <= self._largest:
            empty = np.isinf(values)
            plain = ((np.abs(values) <= self._largest) | (empty & gaps)).all(axis=1) & ~empty.all(axis=1)
            np.putmask(values, empty, np.nan)
            lines, values = (lines, values) if plain.all() else (lines[plain], values[plain])
        sizes[lines] = 0
        others = np.flatnonzero(sizes).tolist()
        return lines + 1, values, [row for k in others for row in self._rows([words.line(k).decode()], k + 1)]

    def values(
        self, rows: list[Row], columns: Mapping[int, str], gaps: Collection[int], is_matrix: bool = False
    ) -> Array:
        """Of those among the first rows, and of all later ones. `gaps` are the columns in which a cell may be NaN.

        A matrix keeps its empty rows, up to the last that holds anything.
        """
        model = next(row for row in rows if any(row.cells))
        has_gaps, comma = np.array([k in gaps for k in columns]), self._with_comma(rows, columns)
        lines, values, others = self._body(rows, columns, has_gaps, "," if comma else ".")
        if (later := self._with_comma(rows + others, columns)) and not comma:
            lines, values, others = self._body(rows, columns, has_gaps, ",")
            if any("." in row.cell(k) for row in others for k in columns):  # the comma was not the mark after all
                self._with_comma([later, *others], columns)
        last = max([*lines[-1:], *(row.line for row in others if any(row.cells))])
        rows = [row for row in others if any(row.cells) or (is_matrix and row.line < last)]
        if is_matrix and (uneven := [row for row in rows if len(row.cells) != len(model.cells) and any(row.cells)]):
            raise uneven[0].error(f"it has {len(uneven[0].cells)} cells, but line {model.line} has {len(model.cells)}")
        read = [
            [row.number(k, name, required=k not in gaps, largest=self._largest) for k, name in columns.items()]
            for row in rows
        ]
        return np.insert(values, np.searchsorted(lines, [row.line for row in rows]), read, axis=0) if rows else values


def read_columns(
    path: Path,
    names: Mapping[str, Sequence[str]],
    required: Sequence[str],
    gapped: Sequence[str] = (),
    largest: float = LARGEST,
) -> dict[str, Array]:
    """A float array for each of the columns in `names` that the table has; see `find_header`.

    If no header names them, the `required` ones are the first columns of numbers, in that order. Cells may be
    missing, as NaN, only in columns that are `gapped` or not required.
    """
    table, wanted = _NumericTable(path, len(required), largest), ", ".join(required)
    titled = table.titles()
    patterns = Counter(tuple(row.numeric()) for row in table.sample)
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
        elif above and (heads := head_words(above[-1])) and required[-1] in heads and heads[places[-1]] != required[-1]:
            raise above[-1].error(f"{required[-1]} is not the last column, so name the columns {wanted}")
    gaps = [k for name, k in columns.items() if name not in required or name in gapped]
    values = table.values(
        [row for row in body if row.line >= first.line], {k: name for name, k in columns.items()}, gaps
    )
    if not header and len(numeric) > len(required) and values[0, 0] in (0, 1) and np.all(np.diff(values[:, 0]) == 1):
        raise InputError(f"{path}: the first column may be a row number; add a header that names {wanted}")
    return dict(zip(columns, np.ascontiguousarray(values.T), strict=True))


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether they are row or column numbers, or years."""
    whole = len(cells) > 1 and all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return whole and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def _heads_years(rows: Sequence[Row]) -> bool:
    """Whether the first row is years in order, perhaps after a corner, and the others are nothing like them."""
    years = [int(cell) for cell in rows[0].cells if _YEAR.fullmatch(cell)]
    steps = np.diff(years)
    if len(years) < max(len(rows[0].cells) - (not rows[0].is_number(0)), 2) or steps.min() * steps.max() <= 0:
        return False
    below = [row.number(k, "cell") for row in rows[1:] for k in range(1, len(row.cells)) if row.is_number(k)]
    if not any(1800 <= value < 2200 for value in below):
        return bool(below)
    if len(steps) > 1 and steps.min() == steps.max():
        raise rows[0].error("it may be a header of years or data; put # before a header, or write data as 2001.0")
    return False


def read_matrix(path: Path, skip_ids: bool = False) -> Array:
    """NaN for an empty cell. Titles, a header and a first column of labels are left out.

    Numbers are labels too under an empty head; and with `skip_ids`, under one such as "id".
    """
    table = _NumericTable(path, 2)

    def heads_labels(row: Row) -> bool:
        return not row.cell(0) or (skip_ids and _ID_HEADS.fullmatch(row.cell(0).lower()) is not None)

    def is_body(row: Row) -> bool:
        """Most of it is numbers or gaps: a row with one bad cell is a fault to report, and no title."""
        given = sum(cell.lower() not in MISSING for cell in row.cells[1:])
        numbers = len(row.numeric())
        return numbers > 0 and (numbers - row.is_number(0) == given or 2 * numbers > given + 1)

    widest = sorted(table.sample, key=lambda row: -len(row.cells))
    width = next((len(row.cells) for row in widest if is_body(row)), 0)
    first = next((row for row in table.sample if is_body(row) and (row.is_number(0) or len(row.cells) == width)), None)
    if first is None:
        raise InputError(f"{path} has no rows of numbers")
    above = [row for row in table.sample if row.line < first.line and len(row.cells) == len(first.cells)]
    header = next((row for row in above[::-1] if any(cell.lower() not in MISSING for cell in row.cells[1:])), None)
    rows = [row for row in table.first_rows if row.line > (header.line if header else first.line - 1)]
    rows = [row for row in rows if row.line >= first.line or (row in above and not any(row.cells[1:]))]
    if skip_ids and not header and first.cell(0) and _heads_years(rows):
        header, rows = first, rows[1:]
    heads = [row.cell(0) for row in rows if any(row.cells)]
    labelled = not any(row.is_number(0) for row in rows) and any(head.lower() not in MISSING for head in heads)
    if header:
        named = [row for row in above if row.cell(0)]  # a row of units may follow the names
        labelled |= any(map(heads_labels, [header, *named])) and len(set(heads)) == len(heads)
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
    columns = {k: f"cell in column {k + 1}" for k in range(labelled, len(first.cells))}
    if header and columns:
        last = max(columns)
        is_padding = not any(row.cell(last) for row in (header, *rows))  # after a separator at each line's end
        if is_padding or (skip_ids and not labelled and _ID_HEADS.fullmatch(header.cell(last).lower())):
            del columns[last]
    if not (columns and any(any(row.cells) for row in rows)):
        raise InputError(f"{path} has no rows of numbers")
    return table.values(rows, columns, columns, is_matrix=True)
