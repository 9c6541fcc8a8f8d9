"""A video to a static site that plays it along its path."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.trajectory import Trajectory
from resect.io.pictures import read_picture, write_picture
from resect.io.tours import SOUND_SUFFIXES, read_tour, write_tour
from resect.io.video import Video
from resect.report.tours import write_tour_page
from resect.route.correlation import correlate
from resect.route.curves import interpolated, leveled, likely_ups, radius_of
from resect.route.tours import Sound, Tour, find_junctions
from resect.runtime import progress
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads
from resect.workflows import PathName
from resect.workflows.recordings import camera_of, write_clip
from resect.workflows.results import folder_for, report_of
from resect.workflows.revisits import revisits_of
from resect.workflows.route import path_on, rows_at, trajectory_of

_ENTRIES = ("index.html", "tour.xml", "media")
_LONGEST_SIDE = 3840  # what browsers decode everywhere


def _sound_file(text: str) -> tuple[Path, float | None]:
    timed = re.fullmatch(r"(.+)@(\d+\.?\d*)", text)
    path = Path(timed[1] if timed else text)
    if not (path.is_file() and path.suffix.lower() in SOUND_SUFFIXES):
        raise InputError(f"the sound {path} must be a file that ends in one of {', '.join(SOUND_SUFFIXES)}")
    return path, float(timed[2]) if timed else None


def _placed(file: str, time: float | None, walk: Trajectory) -> Sound:
    if time is None:
        return Sound(file, None, 0.0, 0.5)
    if time > walk.times[-1] + 1:
        raise InputError(f"a sound is placed at {time:g} s, but the walk ends at {walk.times[-1]:.1f} s")
    x, y = interpolated(np.array([time]), walk.times, walk.centers[:, :2])[0]
    return Sound(file, (x, y), radius_of(walk.centers[:, :2]) or 1.0)


def _summary(made: Tour, damage: str | None) -> dict[str, Any]:
    span = made.trajectory.times[[0, -1]].tolist()
    return report_of(
        "tour", panoramic=made.panoramic, seconds=span, junctions=made.junctions, sounds=len(made.sounds), damage=damage
    )


def _rebuilt(description: Path) -> dict[str, Any]:
    made, page = read_tour(description), description.with_name("index.html")
    if page.exists() and b'<meta name="generator" content="resect">' not in page.read_bytes():
        raise InputError(f"{page} was not written by resect; move it away")
    write_tour_page(made, description.parent)
    return _summary(made, None)


def tour(
    source: PathName,
    out: PathName | None = None,
    *,
    trajectory: PathName | None = None,
    path: PathName | None = None,
    map: PathName | None = None,
    sounds: Sequence[PathName] = (),
    threads: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Make a page that plays a video along its path, and return the report.

    Args:
        source: A video; or an edited tour.xml, whose index.html is then written again.
        out: A folder for index.html, tour.xml and media/.
        trajectory: The video's, as a file or the folder of `reconstruct` or `route`. By default it is reconstructed.
        path: A drawn path to lay the trajectory on, as for `route`.
        map: The picture that the path was drawn over.
        sounds: Files that play everywhere, or `FILE@SECONDS` to play around where the video is at that time.
    """
    if (source := Path(source)).suffix.lower() == ".xml":
        if out or trajectory or path or map or sounds:
            raise InputError(f"{source} describes the whole tour, and its page is written beside it; give nothing else")
        return _rebuilt(source)
    if out is None:
        raise InputError("give a folder for the tour")
    if map and not path:
        raise InputError("--map needs --path: the SVG drawn over it, which `resect route` saves as path.svg")
    video, heard = Video(source), [_sound_file(str(own)) for own in sounds]
    inputs = [source, *(Path(own) for own in (trajectory, path, map) if own), *(file for file, _ in heard)]
    folder = folder_for("tour", Path(out), _ENTRIES, inputs)
    picture = read_picture(Path(map)) if map else None
    drawn = path_on(Path(path), picture) if path else None
    with using_threads(threads):
        walk = trajectory_of(Path(trajectory or source), seed)
        if len(walk) < 2:
            raise InputError("a tour needs a trajectory of two or more poses")
        found = revisits_of(video, seed)
        walk = replace(walk, times=found.times_of(walk))
        revisits = found.within(walk.times)
        if drawn:
            walk = correlate(walk, drawn.points, rows_at(walk.times, revisits)).trajectory
        else:
            walk = leveled(walk, likely_ups(walk)[0])
        made = Tour(
            "media/video.mp4",
            camera_of(video).models[0] == "equirectangular",
            walk,
            find_junctions(walk, revisits, found.interval),
            [_placed(f"media/sound{k}{file.suffix.lower()}", time, walk) for k, (file, time) in enumerate(heard, 1)],
            None if picture is None else "media/map.png",
        )

        def write(new: Path) -> dict[str, Any]:
            # Encoded anew, so that browsers play it and seek quickly, and without the place that a phone records.
            with progress.stage("encoding"):
                write_clip(((own.rgb(_LONGEST_SIDE), own.seconds) for own in video), video, new / made.video)
            for sound, (file, _) in zip(made.sounds, heard, strict=True):
                shutil.copyfile(file, new / sound.file)
            if picture is not None:
                write_picture(picture, new / str(made.map))
            write_tour(made, new / "tour.xml")
            write_tour_page(made, new)
            return _summary(made, video.damage)

        return folder.write(write)
