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


def _move(moves: list[tuple[Path, Path]]) -> None:
    """Each is taken off the list once it is done."""
    while moves:
        if moves[0][0].exists():
            moves[0][0].replace(moves[0][1])
        del moves[0]


class OutputFolder:
    """Checks at once that `entries`, the names at its top that results may take, are free or hold earlier results."""

    def __init__(self, folder: Path, entries: Sequence[str], inputs: Sequence[Path]) -> None:
        self.folder, self._entries, self._inputs = folder, entries, [path.resolve() for path in inputs]
        self._check()
        nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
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

    def holds(self, report: dict[str, Any]) -> bool:
        """Whether that report and all its files are there. Those that are have been checked."""
        try:
            same = json.loads((self.folder / REPORT).read_bytes()) == report
            return same and all((self.folder / name).is_file() for name in report["files"])
        except (OSError, ValueError):
            return False

    def write(self, write_entries: Callable[[Path], dict[str, Any]], scratch_in: Path | None = None) -> dict[str, Any]:
        """`write_entries` fills an empty folder and returns the report, which is returned with its list of files."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".resect-", dir=scratch_in or self.folder) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            report = write_entries(new)
            report["files"] = {path.relative_to(new).as_posix(): _checksum(path) for path in sorted(_files_under(new))}
            (new / REPORT).write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
            self._check()
            # In this order, whatever is in the folder at any moment is listed in the report that is there.
            moves = [(self.folder / name, old / name) for name in reversed(self._entries)]
            moves += [(new / name, self.folder / name) for name in (REPORT, *self._entries)]
            moves = [(source, target) for source, target in moves if source.exists()]
            try:
                _move(moves)
            finally:  # Ctrl-C must not leave both the old and the new results in the scratch folder
                _move(moves)
        return report
