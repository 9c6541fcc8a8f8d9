from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Flag, Json, Threads


def blend(
    source: Path,
    target: Path,
    out: Path,
    /,
    *,
    mask: Path | None = None,
    at: tuple[int, int] = (0, 0),
    mixed: Flag = False,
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
    print_result(report, json, f"Blended a region of {report['masked_pixels']:,} pixels.")
