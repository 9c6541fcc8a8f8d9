from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from resect.cli.console import print_report, showing_progress
from resect.cli.options import DEFAULT_MAPPING, Flag, Json, MappingOptions, Scheduler, Seed, Threads
from resect.runtime.choices import ModelName
from resect.runtime.errors import InputError


def reconstruct(
    *paths: Annotated[Path, Parameter(name="INPUT... OUT")],
    camera_model: ModelName | None = None,
    camera: Path | None = None,
    masks: Path | None = None,
    pairs: Path | None = None,
    frames: int | None = None,
    ordered: Flag = False,
    fps: float | None = None,
    gpx: Path | None = None,
    gpx_offset: float | None = None,
    mapping: MappingOptions = DEFAULT_MAPPING,
    threads: Threads = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Find the cameras and 3D points of photos and video.

    Args:
        paths: Videos, and folders of photos or videos with their subfolders. Last, a new folder for the results, or
            one that holds earlier results or an interrupted run, whose work is used again.
        camera_model: By default opencv, unless the photos show a fisheye or a panorama.
        camera: A known calibration, which is held fixed: resect's JSON, COLMAP's cameras.txt, or OpenCV's YAML or XML.
        masks: A folder of masks named after the photos, or one mask for all. Black parts are ignored.
        pairs: A text file with two photos' names on each line. Only those pairs are matched.
        frames: How many keyframes to take from video. By default as many as its motion needs.
        ordered: A folder's photos are the frames of one clip, in the order of the numbers in their names.
        fps: The rate of such frames, 30 by default. Implies --ordered.
        gpx: A GPS track, which gives geotags by time.
        gpx_offset: Seconds to add to the camera's clock. For a clip without a date, its start within the track.
    """
    if len(paths) < 2:
        raise InputError("give a video or a folder of photos, and then the folder OUT for the results")
    *inputs, out = paths
    from resect.workflows.reconstruct import reconstruct

    with showing_progress():
        result = reconstruct(
            inputs,
            out,
            camera_model=camera_model,
            camera=camera,
            masks=masks,
            pairs=pairs,
            frames=frames,
            ordered=ordered,
            fps=fps,
            gpx=gpx,
            gpx_offset=gpx_offset,
            threads=threads,
            executor=scheduler,
            seed=seed,
            **vars(mapping),
        )
    if result.unchanged:
        print_report(result.report, None, json, f"Nothing has changed: {out} already holds this result.")
    else:
        print_report(result.report, out, json)
