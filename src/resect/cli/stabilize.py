from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Seed, Threads


def stabilize(
    video: Path,
    out: Path,
    /,
    *,
    rig: Path | None = None,
    smoothing: float = 0.7,
    fov: float | None = None,
    fps: float = 30.0,
    threads: Threads = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Remove a video's rotational shake, level its horizon, and smooth its turns.

    Args:
        video: A video, or a folder of numbered frames. With --rig, the folder that holds every camera's.
        out: An .mp4 or .webm file.
        rig: A COLMAP rig configuration. All its cameras are tracked, and stitched into a panorama.
        smoothing: Seconds over which turns are spread. inf spreads a panorama's change of heading evenly.
        fov: Degrees along the long side; 360 for a panorama. By default 67, unless the frames show a panorama.
        fps: The rate of numbered frames.
    """
    from resect.workflows.stabilize import stabilize

    with showing_progress():
        report = stabilize(video, out, rig=rig, smoothing=smoothing, fov=fov, fps=fps, threads=threads, seed=seed)
    print_result(
        report,
        json,
        f"Steadied {report['frames']} frames that shook by {report['shake_deg']:.2f}°"
        + ("." if report["panoramic"] else f", and enlarged them {report['zoom']:.2f} times."),
        f"It has {report['shots']} shots, each steadied alone." * (report["shots"] > 1),
        "Too few vertical edges were seen to level the horizon by them." * (not report["leveled_by_edges"]),
    )
