"""Writing a result so that it is there whole or not at all, and never in place of an input."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from resect.runtime.errors import InputError


def check_output(out: Path, *inputs: Path, suffixes: tuple[str, ...] = ()) -> None:
    """Call before the work, so that a wrong name costs no time."""
    if out.exists() and any(source.exists() and out.samefile(source) for source in inputs):
        raise InputError(f"{out} is the input; give another place for the result")
    if suffixes and out.suffix.lower() not in suffixes:
        raise InputError(f"{out} must end in one of {', '.join(suffixes)}")
    if suffixes and out.is_dir():
        raise InputError(f"{out} is a folder; give a file name")


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yields a path of the same name to write, which then takes the place of `out`."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".resect-", dir=out.parent) as scratch:
        yield (new := Path(scratch, out.name))
        if out.is_dir():
            out.rmdir()
        new.replace(out)
