"""A folder of results that is replaced as a whole, and never at the cost of anyone else's files.

Its report.json lists the files that resect wrote, with their checksums. Only those are ever replaced.
New results are complete in a hidden folder before the first is moved into place, so a later run can finish the moves.
"""

import json
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from resect.runtime.errors import InputError

REPORT = "report.json"
_READY = ".resect-ready"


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


def wrote_into(folder: Path, entry: str) -> bool:
    """Whether the results in a folder include files under that entry."""
    return any(name.startswith(f"{entry}/") for name in _written_earlier(folder) or ())


class OutputFolder:
    """Checks at once that `entries`, the names at its top that results may take, are free or hold earlier results."""

    def __init__(self, folder: Path, entries: Sequence[str], inputs: Sequence[Path]) -> None:
        self.folder, self._entries, self._inputs = folder, entries, [path.resolve() for path in inputs]
        self._ready = folder / _READY
        self._check()
        nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}") from None

    def _names(self) -> list[str]:
        """The entries, and any others that a stopped run has left waiting."""
        waiting = {path.name for path in self._ready.glob("[!.]*")}
        return [*self._entries, *sorted(waiting - {REPORT, *self._entries})]

    def _check(self) -> None:
        if not self.folder.exists():
            return
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file; give a new or empty folder for the results")
        if self._ready.is_symlink():
            raise InputError(f"{self._ready} is a link, which resect did not make; remove it")
        reports = [files for own in (self.folder, self._ready) if (files := _written_earlier(own)) is not None]
        names, foreign = self._names(), []
        for entry in sorted(self.folder.iterdir()):
            if entry.name in names:
                for path in _files_under(entry):
                    name = path.relative_to(self.folder).as_posix()
                    listed = [files[name] for files in reports if name in files]
                    if path.name != ".DS_Store" and (path.is_symlink() or not listed or _checksum(path) not in listed):
                        foreign.append(name)
            elif not reports and not entry.name.startswith(".") and entry.resolve() not in self._inputs:
                foreign.append(entry.name)
        if foreign:
            raise InputError(
                f"{self.folder} holds {foreign[0]}, which resect did not write; give a new or empty folder"
            )

    def _swap(self) -> None:
        """Can be stopped anywhere and called again. A file is never absent, and a folder only between two renames."""
        if (files := _written_earlier(self._ready)) is not None:
            wanted = {name.partition("/")[0] for name in files}
            for name in (*self._names(), REPORT):
                new, target, aside = self._ready / name, self.folder / name, self._ready / f".old-{name}"
                if new.exists():
                    if target.is_dir():  # no portable call renames onto a folder that holds files
                        target.replace(aside)
                    new.replace(target)
                elif name not in wanted and target.exists():
                    target.replace(aside)
        shutil.rmtree(self._ready, ignore_errors=True)

    def recover(self) -> None:
        """Puts in place the complete results that a killed run has left waiting, if any."""
        if self._ready.exists():
            self._check()
            self._swap()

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
        self.recover()
        with tempfile.TemporaryDirectory(prefix=".resect-", dir=scratch_in or self.folder) as scratch:
            (new := Path(scratch, "new")).mkdir()
            report = write_entries(new)
            report["files"] = {path.relative_to(new).as_posix(): _checksum(path) for path in sorted(_files_under(new))}
            (new / REPORT).write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
            self._check()
            try:
                new.replace(self._ready)
                self._swap()
            finally:  # Ctrl-C must not leave a mixture of old and new
                self._swap()
        return report
