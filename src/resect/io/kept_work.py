"""Finished pieces of a job, in an SQLite file that also locks the output folder for one run at a time."""

import hashlib
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from resect.io.packing import pack, unpack
from resect.runtime.errors import InputError
from resect.runtime.fingerprint import source_key

Value = TypeVar("Value")

FORMAT_VERSION = 1
_PART_BYTES = 1 << 26  # SQLite holds at most a gigabyte in a cell
_LONGEST_WAIT_S = 0.5  # of small values, which are cheaper to commit together
_SMALL_BYTES = 100_000
_TABLE = "CREATE TABLE work (key TEXT, part INTEGER, checksum INTEGER, data BLOB, PRIMARY KEY (key, part))"


def content_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def key_of(*causes: object) -> str:
    """Of a piece of work, from everything that it depends on. Each cause must show in full in its `repr`."""
    return hashlib.sha256(ascii((source_key(), causes)).encode()).hexdigest()[:32]


class KeptWork:
    """For any thread. Without a path it keeps nothing. What is damaged counts as not kept."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock, self._damaged = path, threading.Lock(), False
        self._used: set[str] = set()
        self._stored: set[str] = set()
        self._committed = time.monotonic()
        self._database: sqlite3.Connection | None = None
        if path is not None:
            self._open(path)
            if self._damaged:
                self.close()
                self._open(path)

    def _open(self, path: Path) -> None:
        self._damaged = False
        with self._guarded():
            self._database = database = sqlite3.connect(path, 0.5, isolation_level=None, check_same_thread=False)
            # A killed process loses nothing without syncing. After a power cut, the checksums tell.
            for setting in ("page_size = 65536", "synchronous = OFF", "secure_delete = OFF", "trusted_schema = OFF"):
                database.execute(f"PRAGMA {setting}")
            database.execute("BEGIN EXCLUSIVE")
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            schema = [row[0] for row in database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")]
            if not schema:
                database.execute(_TABLE)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            elif schema != [_TABLE] or database.execute("PRAGMA user_version").fetchone()[0] != FORMAT_VERSION:
                self._damaged = True
                return
            database.commit()
            self._stored = {row[0] for row in database.execute("SELECT key FROM work WHERE typeof(key) = 'text'")}

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.OperationalError as error:
                # Python's own complaint of text that is not UTF-8 has no code.
                if (code := getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)) == sqlite3.SQLITE_ERROR:
                    self._damaged = True
                    return
                self.close()
                if code == sqlite3.SQLITE_BUSY:
                    raise InputError(
                        f"another run is using {self._path}; wait for it, or give another folder"
                    ) from None
                raise OSError(f"{self._path} cannot be written ({error}); make room, and run again to go on") from None
            except sqlite3.DatabaseError:
                self._damaged = True

    def __contains__(self, key: str) -> bool:
        return key in self._stored

    def get(self, key: str, types: Sequence[type] = ()) -> Any:
        """None if there is none."""
        self._used.add(key)
        if key not in self._stored:
            return None
        rows: list[tuple[int, bytes]] = []
        with self._guarded():
            if database := self._database:
                rows = database.execute("SELECT checksum, data FROM work WHERE key = ? ORDER BY part", [key]).fetchall()
        try:
            whole = all(zlib.crc32(data) == checksum for checksum, data in rows)
            return unpack(b"".join(data for _, data in rows), types) if whole else None
        except (ValueError, TypeError):
            return None

    def put(self, key: str, value: Any) -> None:
        if self._database is None or self._damaged:
            return
        self._used.add(key)
        data = memoryview(pack(value))
        parts = [data[at : at + _PART_BYTES] for at in range(0, len(data), _PART_BYTES)]
        rows = [(key, number, zlib.crc32(part), part) for number, part in enumerate(parts)]
        self._change([key] if key in self._stored else [], rows)
        if len(data) > _SMALL_BYTES or time.monotonic() > self._committed + _LONGEST_WAIT_S:
            self.commit()

    def _change(self, removed: list[str], added: list[Any]) -> None:
        with self._guarded():
            if database := self._database:
                if not database.in_transaction:
                    database.execute("BEGIN")
                database.executemany("DELETE FROM work WHERE key = ?", zip(removed))
                database.executemany("INSERT OR REPLACE INTO work VALUES (?, ?, ?, ?)", added)
                self._stored.difference_update(removed)
                self._stored.update(row[0] for row in added)

    def commit(self) -> None:
        """Call before a long pause, and before closing: small values may still be waiting."""
        with self._guarded():
            if self._database:
                self._database.commit()
                self._committed = time.monotonic()

    def recall(
        self,
        key: str,
        compute: Callable[[], Value],
        types: Sequence[type] = (),
        is_sound: Callable[[Any], bool] = lambda _: True,
    ) -> Value:
        """Kernels check no bounds, so `is_sound` must vouch for whatever they will index with."""
        if (value := self.get(key, types)) is None or not is_sound(value):
            self.put(key, value := compute())
        return value

    def forget_unused(self) -> None:
        """Frees the room of everything that this run has not asked for."""
        self._change(sorted(self._stored - self._used), [])

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None
        if self._damaged and self._path:
            self._path.unlink(missing_ok=True)
