"""Values that would not all fit in memory: their arrays lie in a file, and are mapped while they are in use."""

import mmap
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

Value = TypeVar("Value")
Shelved: TypeAlias = Callable[[], Value]
"""Gives the value."""

_ALIGNMENT = 64


@dataclass(frozen=True)
class _InFile:
    """Small, and as good in any process that can read the file. Only the arrays' bytes come from there."""

    path: str
    frame: bytes
    spans: list[tuple[int, int]]

    def __call__(self) -> Any:
        first = self.spans[0][0] - self.spans[0][0] % mmap.ALLOCATIONGRANULARITY
        with Path(self.path).open("rb") as file:
            # Copy on write, since Numba would compile every kernel again for read-only arrays.
            pages = mmap.mmap(file.fileno(), self.spans[-1][1] - first, access=mmap.ACCESS_COPY, offset=first)
        view = memoryview(pages)
        return pickle.loads(self.frame, buffers=[view[start - first : stop - first] for start, stop in self.spans])


class Shelf:
    """For any thread. The first `resident_bytes` stay in memory, so a small job writes nothing."""

    def __init__(self, path: Path, resident_bytes: float) -> None:
        self._path, self._room, self._lock = path.absolute(), resident_bytes, threading.Lock()

    def put(self, value: Value) -> Shelved[Value]:
        buffers: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(value, 5, buffer_callback=buffers.append)
        parts, spans = [buffer.raw() for buffer in buffers], []
        with self._lock:
            if (size := sum(map(len, parts))) <= self._room:
                self._room -= size
                return lambda: value
            try:
                with self._path.open("ab") as file:  # closing is what shows it to other machines
                    for part in parts:
                        file.write(bytes(-file.tell() % _ALIGNMENT))
                        spans.append((file.tell(), file.tell() + file.write(part)))
            except OSError as error:
                raise OSError(f"{self._path} cannot be written ({error.strerror}); make room, and run again") from None
        return _InFile(str(self._path), frame, spans)
