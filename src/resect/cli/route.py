import sys
from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, NoBrowser, Seed, Threads


def route(
    source: Path,
    path: Path,
    out: Path,
    /,
    *,
    video: Path | None = None,
    map: Path | None = None,
    no_browser: NoBrowser = False,
    threads: Threads = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Correct the drift of a trajectory or a video by a roughly drawn path, and put it on the map.

    Args:
        source: A trajectory in KITTI's or TUM's format, a reconstruction's folder, or a video.
        path: The whole walk as GeoJSON, GPX or SVG; or the picture of a map, to draw it on in the browser.
        out: A folder for trajectory.txt, matches.csv, route.png and report.json.
        video: The video of a trajectory, whose revisits help to match the path's crossings.
        map: The picture that an SVG path was drawn over.
    """
    from resect.workflows.route import fit_route

    def announce(url: str) -> None:
        print(f"Draw the path at {url}", file=sys.stderr)

    with showing_progress():
        report = fit_route(
            source,
            path,
            out,
            video=video,
            map=map,
            browser=not no_browser,
            announce=announce,
            threads=threads,
            seed=seed,
        )
    (first, last), unit = report["matched_rows"], "m" if report["origin"] else "px"
    print_result(
        report,
        json,
        f"Poses {first} to {last} of {report['poses']} follow the path to {report['miss']:.3g} {unit}, "
        f"after a correction of {report['correction']:.3g} {unit} (RMS).",
        "The path covers only part of the walk; the other poses keep their drift."
        * (last - first < 0.95 * (report["poses"] - 1)),
        "The path was drawn backwards." * report["backwards"],
        f"Wrote {out}: {', '.join(report['files'])}, report.json.",
    )
