"""Writing a result so that it is there whole or not at all, and never in place of an input."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
def _scratch_for(out: Path) -> Iterator[Path]:
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".resect-", dir=out.parent) as scratch:
        yield Path(scratch, out.name)


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yields a path of the same name to write, which then takes the place of `out`."""
    with _scratch_for(out) as new:
        yield new
        if out.is_dir():
            out.rmdir()
        new.replace(out)


@contextmanager
def replacing_together(*outs: Path) -> Iterator[list[Path]]:
    """As `replacing`, for files that belong together: an error or Ctrl-C leaves all as they were.

    The old ones leave before the first new one comes, so even a kill can leave some missing, but no mixture.
    """
    if len(outs) == 1:
        with replacing(outs[0]) as new:
            yield [new]
        return
    with ExitStack() as scratches:
        news = [scratches.enter_context(_scratch_for(out)) for out in outs]
        yield news
        for out in filter(Path.is_dir, outs):
            raise InputError(f"{out} is a folder; give another name")
        aside = [(out, new.with_name(f"~{new.name[:9]}")) for out, new in zip(outs, news, strict=True)]
        moves = [*(move for move in aside if os.path.lexists(move[0])), *zip(news, outs, strict=True)]
        begun = []
        try:
            for move in moves:
                begun.append(move)
                move[0].replace(move[1])
        except BaseException:
            for source, target in reversed(begun):
                if not os.path.lexists(source):
                    target.replace(source)
            raise
