import json as json_text
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from resect.cli.console import showing_progress
from resect.cli.options import Json, Threads


def blend(
    source: Path,
    target: Path,
    out: Path,
    /,
    *,
    mask: Path | None = None,
    at: tuple[int, int] = (0, 0),
    mixed: Annotated[bool, Parameter(show_default=False)] = False,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Paste part of one picture into another without a seam.

    Args:
        source: The picture to take from.
        target: The picture to paste into.
        out: The picture to write.
        mask: A picture of the source's size, white where it is taken. By default, wherever the source is opaque.
        at: X Y in the target of the source's top left pixel.
        mixed: Keep the target's texture where it is the stronger.
    """
    from resect.workflows.blend import blend_files

    with showing_progress():
        report = blend_files(source, target, out, mask=mask, at=at, mixed=mixed, threads=threads)
    print(json_text.dumps(report) if json else f"Blended a region of {report['masked_pixels']:,} pixels.")
