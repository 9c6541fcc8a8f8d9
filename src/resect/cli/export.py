from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Threads
from resect.runtime.choices import ExportFormat


def export(
    out: Path,
    dest: Path,
    /,
    *,
    format: ExportFormat,
    photos: Path | None = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Write a model for another program, in the same world frame.

    Args:
        out: A folder of results, or a COLMAP model.
        dest: A new file for ply, bal and tum; otherwise a new or empty folder.
        format: splat is ready to train on: undistorted photos with centred pinhole cameras.
        photos: The folder of the photos, if it is not where the model was made from.
    """
    from resect.workflows.export import export

    with showing_progress():
        report = export(out, dest, format, photos=photos, threads=threads)
    print_result(report, json, f"Wrote {dest}, from {report['cameras']:,} cameras and {report['points']:,} points.")
