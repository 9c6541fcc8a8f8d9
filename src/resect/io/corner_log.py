"""Every frame's tracked corners, kept on disk so that memory does not grow with a clip's length."""

import threading
from array import array
from collections.abc import Sequence
from typing import IO

import numpy as np

from resect.imaging.tracking import Corners

_ROW = np.dtype([("id", "i4"), ("pixel", "f4", 2)])


class CornerLog(Sequence[Corners]):
    """Append all frames first, then read them, from any thread."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._file, self._ends, self._lock = scratch, array("q", [0]), threading.Lock()

    def append(self, corners: Corners) -> None:
        rows = np.empty(len(corners.ids), _ROW)
        rows["id"], rows["pixel"] = corners.ids, corners.pixels
        self._ends.append(self._ends[-1] + self._file.write(rows.tobytes()))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, frame: int) -> Corners:  # type: ignore[override]
        with self._lock:
            self._file.seek(self._ends[frame])
            rows = np.frombuffer(self._file.read(self._ends[frame + 1] - self._ends[frame]), _ROW)
        return Corners(rows["id"].copy(), rows["pixel"].astype(float))
