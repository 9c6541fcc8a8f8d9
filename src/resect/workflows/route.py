"""A trajectory or a video, and a drawn path, to a corrected trajectory on the map."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.trajectory import Trajectory
from resect.io.numbers import lines_of, write_lines
from resect.io.paths import DrawnPath, read_path, write_geojson, write_svg
from resect.io.photos import VIDEO_SUFFIXES
from resect.io.pictures import PICTURE_SUFFIXES, read_picture
from resect.io.trajectories import read_trajectory, write_trajectory
from resect.route.correlation import Route, correlate
from resect.runtime import progress
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads
from resect.workflows import PathName
from resect.workflows.results import folder_for, report_of

_ENTRIES = ("trajectory.txt", "matches.csv", "route.png", "route.geojson", "path.svg")


def trajectory_of(source: Path, seed: int) -> Trajectory:
    """Of a trajectory file, a reconstruction's folder, or a video, which is reconstructed for it."""
    if source.suffix.lower() not in VIDEO_SUFFIXES:
        return read_trajectory(source / "trajectory.txt" if source.is_dir() else source)
    from resect.workflows.reconstruct import reconstruct

    if (trajectory := reconstruct(source, seed=seed).trajectory) is None:
        raise InputError(f"the camera cannot be followed through {source}")
    return trajectory


def path_on(path: Path, picture: Array | None) -> DrawnPath:
    """With the picture of a map, an SVG's page is laid over it, and its pixels become the unit."""
    drawn = read_path(path)
    if picture is None:
        return drawn
    size = picture.shape[1], picture.shape[0]
    if drawn.size is None:
        raise InputError(f"{path} is in degrees, and a picture is not; draw the path over the picture, or leave it out")
    if abs(drawn.size[0] * size[1] - drawn.size[1] * size[0]) > 0.02 * drawn.size[0] * size[1]:
        raise InputError(f"the page of {path} has another shape than the map; make it {size[0]}×{size[1]}")
    return DrawnPath(drawn.points * size[0] / drawn.size[0], size=size)


def rows_at(times: Array, seconds: Array) -> Array:
    return np.rint(np.interp(seconds, times, np.arange(len(times)))).astype(int)


def _revisited_rows(trajectory: Trajectory, video: Path | None, seed: int) -> tuple[Array, str | None]:
    if video is None:
        return np.empty((0, 2), int), None
    from resect.workflows.recordings import open_clip
    from resect.workflows.revisits import revisits_of

    found = revisits_of(clip := open_clip(video), seed)
    times = found.times_of(trajectory)
    return rows_at(times, found.within(times)), clip.damage


def _drawn_in_browser(
    picture: Array, match: Callable[[DrawnPath], Route], browser: bool, announce: Callable[[str], None]
) -> tuple[DrawnPath, Route]:
    """A path that is refused stays on the page, to be corrected."""
    from resect.report.pages import picture_url, render_page
    from resect.workflows.serving import serving

    size, accepted = (picture.shape[1], picture.shape[0]), []

    def finish(points: Any) -> list[list[float]]:
        try:
            drawn = DrawnPath.on_page(np.array(points, float).reshape(len(points), 2), size)
        except (TypeError, ValueError):
            raise InputError("a path is a list of points") from None
        accepted.append((drawn, found := match(drawn)))
        server.finish()
        return (found.trajectory.centers[:, :2] * [1, -1] + [0, size[1]]).round(1).tolist()

    page = render_page("drawing.html", picture=picture_url(picture), size=size)
    with serving(page, {"finish": finish}, browser=browser) as server:
        announce(server.url)
        server.wait()
    if not accepted:
        raise InputError("no path was drawn")
    return accepted[-1]


def fit_route(
    source: PathName,
    path: PathName,
    out: PathName,
    *,
    video: PathName | None = None,
    map: PathName | None = None,
    browser: bool = True,
    announce: Callable[[str], None] = print,
    threads: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Correct a trajectory's drift by a roughly drawn path, and return the report.

    Args:
        source: A trajectory in KITTI's or TUM's format, a reconstruction's folder, or a video.
        path: GeoJSON, GPX or SVG; or the picture of a map, to draw the path on in the browser.
        out: A folder for trajectory.txt, matches.csv, route.png and report.json.
        video: The video of a trajectory, whose revisits help to match the path's crossings.
        map: The picture that an SVG path was drawn over.
        browser: Whether to open the drawing page.
        announce: Is given that page's address.
    """
    source, path = Path(source), Path(path)
    drawing = path.suffix.lower() in PICTURE_SUFFIXES
    filmed = source if source.suffix.lower() in VIDEO_SUFFIXES else None if video is None else Path(video)
    map_file = path if drawing else None if map is None else Path(map)
    folder = folder_for("route", Path(out), _ENTRIES, [own for own in (source, path, filmed, map_file) if own])
    picture = read_picture(map_file) if map_file else None
    drawn = None if drawing else path_on(path, picture)
    with using_threads(threads):
        trajectory = trajectory_of(source, seed)
        revisits, damage = _revisited_rows(trajectory, filmed, seed)

        def match(own: DrawnPath) -> Route:
            with progress.stage("map correlation"):
                return correlate(trajectory, own.points, revisits)

        if drawn is None:
            assert picture is not None
            drawn, found = _drawn_in_browser(picture, match, browser, announce)
        else:
            found = match(drawn)
    report = report_of(
        "route",
        poses=len(trajectory),
        unit="metre" if drawn.origin else "pixel",
        origin=drawn.origin and {"latitude": drawn.origin.latitude, "longitude": drawn.origin.longitude},
        backwards=found.backwards,
        matched_rows=[round(found.frames[0]), round(found.frames[-1])],
        revisits=revisits.tolist(),
        miss=found.miss,
        correction=float(np.sqrt(np.mean(lengths(found.uncorrected - found.trajectory.centers[:, :2]) ** 2))),
        damage=damage,
    )

    def write(new: Path) -> dict[str, Any]:
        from resect.report.routes import plot_route

        write_trajectory(found.trajectory, new / "trajectory.txt")
        times = np.interp(found.frames, np.arange(len(trajectory)), trajectory.times)
        table = np.column_stack([found.map_points, found.frames, times])
        write_lines(new / "matches.csv", ["x,y,row,time", *lines_of(table, "%.8g,%.8g,%.2f,%.4f")], False)
        if drawn.origin:
            write_geojson(found.trajectory.centers[:, :2], drawn.origin, new / "route.geojson")
        if drawing:
            write_svg(drawn, new / "path.svg")
        plot_route(found, drawn, picture, new / "route.png")
        return report

    return folder.write(write)
