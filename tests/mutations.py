"""Seeded damage to valid files: what transfers, editors and other programs do to them."""

import copy
import json
import re
import sqlite3
import struct
from contextlib import closing, suppress

_NUMBER = re.compile(rb"-?\d+\.?\d*(e[-+]?\d+)?")
_WORDS = [
    *b"0 1 -1 2 7 0.5 255 256 65536 1000000 999999999 2147483648 4294967296 18446744073709551616".split(),
    *b"1e9 -1e15 1e25 1e40 1e155 -1e308 1e999 1e-30 1e-320 nan NaN inf -Infinity null x \xff \0".split(),
    b"",
    b"9" * 5000,
]
_FIELDS = [
    *(struct.pack(f"{order}i", value) for order in "<>" for value in (0, -1, 1, 70_000, 2**31 - 1)),
    *(struct.pack("<q", value) for value in (0, -1, 10**9, 2**61, 2**63 - 1)),
    *(struct.pack("<d", value) for value in (float("nan"), float("inf"), -1e308, 1e25, 1e9, 1e-320)),
    *(struct.pack("<f", value) for value in (float("nan"), float("inf"), 3e38)),
]
_VALUES = [None, True, "", "x", "\0", "\ud800", [], {}, [[]], [None], 0, -1, 0.5, 10**6, 10**400, 1e25, 1e308, 1e-320]
_VALUES += [float("nan"), float("inf")]


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _place(rng, data):
    """Headers are short and hold the counts, so the start is favoured."""
    return int(len(data) * rng.random() ** _pick(rng, (1, 4)))


def _in_bytes(rng, data):
    at = _place(rng, data)
    match rng.integers(6):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + rng.integers(1, 20) :]
        case 2:
            return data[:at] + rng.bytes(1) + data[at + 1 :]
    field, at = _pick(rng, _FIELDS), at // (step := _pick(rng, (1, 4, 8))) * step
    return data[:at] + field + data[at + len(field) :]


def _in_text(rng, data):
    lines, numbers = data.splitlines(keepends=True), list(_NUMBER.finditer(data))
    if not numbers or (kind := rng.integers(10)) < 2:
        return _in_bytes(rng, data)
    if kind < 4:
        first, second = sorted((_place(rng, lines), _place(rng, lines)))
        middle = _pick(rng, ([], lines[first : first + 1] * (second - first + 1), lines[first : second + 1][::-1]))
        return b"".join([*lines[:first], *middle, *lines[_pick(rng, (first, second)) + 1 :]])
    found = numbers[_place(rng, numbers)]
    return data[: found.start()] + _pick(rng, _WORDS) + data[found.end() :]


def mutated_value(rng, value):
    """Of JSON, with one part replaced, removed or repeated."""
    if not (isinstance(value, list | dict) and value) or rng.random() < 0.08:
        return _pick(rng, _VALUES)
    value = copy.copy(value)
    key = _pick(rng, list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := rng.random()) < 0.08:
        del value[key]
    elif chance < 0.16 and isinstance(value, list):
        value = [value[key]] * len(value)
    else:
        value[key] = mutated_value(rng, value[key])
    return value


def _in_database(rng, data):
    """One cell or row: most of the file's bytes are unused."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.deserialize(data[:18] + b"\1\1" + data[20:])  # as without a write-ahead log
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        table = _pick(rng, [name for name in tables if database.execute(f"SELECT * FROM {name}").fetchall()])
        rows = database.execute(f"SELECT rowid, * FROM {table}")
        row, column = _pick(rng, rows.fetchall()), rng.integers(1, len(rows.description))
        value = _pick(rng, (None, "x", b"", 0, -1, 1, 3, 0.5, 10**9, 2**32, 2**62, 1e308))
        value = _in_bytes(rng, row[column]) if isinstance(row[column], bytes) and rng.random() < 0.8 else value
        if rng.random() < 0.1:
            database.execute(f"DELETE FROM {table} WHERE rowid = {row[0]}")
        with suppress(sqlite3.IntegrityError):
            database.execute(f"UPDATE {table} SET {rows.description[column][0]} = ? WHERE rowid = {row[0]}", [value])
        return database.serialize()


def mutated(rng, data):
    if data.startswith(b"SQLite") and rng.random() < 0.8:
        return _in_database(rng, data)
    if data[:1] in b"[{" and rng.random() < 0.6:
        return json.dumps(mutated_value(rng, json.loads(data))).encode()
    mutate = _in_text if data.isascii() and b"\0" not in data else _in_bytes
    for _ in range(_pick(rng, (1, 1, 1, 2, 4))):
        data = mutate(rng, data)
    return data
