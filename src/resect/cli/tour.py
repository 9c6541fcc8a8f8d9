from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Seed, Threads


def tour(
    source: Path,
    out: Path | None = None,
    /,
    *,
    trajectory: Path | None = None,
    path: Path | None = None,
    map: Path | None = None,
    sound: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    threads: Threads = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Make a static page that plays a video along its path, with a map, junctions and sounds.

    Args:
        source: A video; or an edited tour.xml, whose index.html is then written again.
        out: A folder for index.html, tour.xml and media/.
        trajectory: The video's, as a file or the folder of reconstruct or route. By default it is reconstructed.
        path: A drawn path to lay the trajectory on, as GeoJSON, GPX or SVG.
        map: The picture that an SVG path was drawn over.
        sound: A file that plays everywhere, or FILE@SECONDS to play around where the video is then. Repeatable.
    """
    from resect.workflows.tour import tour

    with showing_progress():
        report = tour(source, out, trajectory=trajectory, path=path, map=map, sounds=sound, threads=threads, seed=seed)
    (first, last), kind = report["seconds"], "360° tour" if report["panoramic"] else "tour"
    print_result(
        report,
        json,
        f"A {kind} of {last - first:.1f} s. Junctions: {len(report['junctions'])}. Sounds: {report['sounds']}.",
        f"Open {(out or source.parent) / 'index.html'}.",
    )
