"""A folder of results that is replaced as a whole, and never at the cost of anyone else's files.

Its report.json lists the files that resect wrote, with their checksums. Only those are ever replaced.
"""

import json
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from resect.runtime.errors import InputError

REPORT = "report.json"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        checksum = 0
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def _files_under(path: Path) -> Iterator[Path]:
    return (found for found in (path, *path.rglob("*")) if found.is_symlink() or found.is_file())


def _written_earlier(folder: Path) -> dict[str, str] | None:
    try:
        report = json.loads((folder / REPORT).read_bytes())
        return dict(report["files"]) if report["generator"].startswith("resect ") else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


class OutputFolder:
    """Checks at once that `entries`, the names at its top that results may take, are free or hold earlier results."""

    def __init__(self, folder: Path, entries: Sequence[str], inputs: Sequence[Path]) -> None:
        self.folder, self._entries, self._inputs = folder, entries, [path.resolve() for path in inputs]
        self._check()
        self.nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
        """The folder, or its nearest parent that exists: scratch files there can be moved into the results."""
        try:
            tempfile.TemporaryFile(dir=self.nearest).close()
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}") from None

    def _check(self) -> None:
        if not self.folder.exists():
            return
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file; give a new or empty folder for the results")
        earlier, foreign = _written_earlier(self.folder), []
        for entry in sorted(self.folder.iterdir()):
            if entry.name in self._entries:
                for path in _files_under(entry):
                    name = path.relative_to(self.folder).as_posix()
                    if path.name != ".DS_Store" and (path.is_symlink() or (earlier or {}).get(name) != _checksum(path)):
                        foreign.append(name)
            elif earlier is None and not entry.name.startswith(".") and entry.resolve() not in self._inputs:
                foreign.append(entry.name)
        if foreign:
            raise InputError(
                f"{self.folder} holds {foreign[0]}, which resect did not write; give a new or empty folder"
            )

    def write(self, write_entries: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
        """`write_entries` fills an empty folder and returns the report, which is returned with its list of files."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".resect-", dir=self.folder) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            report = write_entries(new)
            report["files"] = {path.relative_to(new).as_posix(): _checksum(path) for path in sorted(_files_under(new))}
            (new / REPORT).write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
            self._check()
            # In this order, whatever is in the folder at any moment is listed in the report that is there.
            for source, target, names in (
                (self.folder, old, self._entries),
                (new, self.folder, [REPORT, *self._entries]),
            ):
                for name in names:
                    if (source / name).exists():
                        (source / name).replace(target / name)
        return report
