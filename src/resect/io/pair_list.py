"""A list of the pairs of photos to match: two names on a line."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from resect.io.positions import PhotoNames
from resect.io.tables import Row, read_rows
from resect.runtime.errors import InputError

_GAP = re.compile(r"""["']?[\s,;|]+["']?""")
_MAX_GAPS = 40


def _pair(row: Row, photos: PhotoNames) -> tuple[str, str] | None:
    """Names may hold spaces and commas, so the line is cut wherever that gives two photos."""
    text = row.text.strip(",;|").strip("\"'")
    gaps = list(islice(_GAP.finditer(text), _MAX_GAPS))
    for number, gap in enumerate(gaps):
        if (first := photos.find(text[: gap.start()], row)) is None:
            continue
        for end in [len(text), *(later.start() for later in gaps[number + 1 :])]:  # a score may follow
            name = text[gap.end() : end]
            if (second := photos.find(name, row)) is not None:
                return photos.names[first], photos.names[second]
    return None


def read_pairs(path: Path, names: Sequence[str]) -> list[tuple[str, str]]:
    """Lines that do not name two of the photos are ignored."""
    photos = PhotoNames(names)
    pairs = [pair for row in read_rows(path) if not row.text.startswith("#") and (pair := _pair(row, photos))]
    if not pairs:
        raise InputError(f"no line of {path} names two of the photos; write pairs such as: {' '.join(names[:2])}")
    return pairs
