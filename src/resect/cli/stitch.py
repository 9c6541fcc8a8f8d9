from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Threads


def stitch(
    rig: Path,
    frames: Path,
    out: Path,
    /,
    *,
    width: int | None = None,
    distance: float | None = None,
    fps: float = 30.0,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Stitch what a calibrated multi-camera head recorded into equirectangular panoramas.

    Args:
        rig: A COLMAP rig configuration, with every camera's pose and intrinsics.
        frames: The folder that its image prefixes refer to. Each camera has numbered frames, or one video.
        out: An .mp4 or .webm file, a picture if there is one frame, or a folder.
        width: Of the panoramas. By default it keeps the cameras' resolution.
        distance: At which things line up exactly, in the rig's unit. By default, where the overlaps agree best.
        fps: The rate of numbered frames.
    """
    from resect.workflows.stitch import stitch

    with showing_progress():
        report = stitch(rig, frames, out, width=width, distance=distance, fps=fps, threads=threads)
    size, far = f"{report['width']}×{report['width'] // 2}", report["distance"] or float("inf")
    print_result(report, json, f"Panoramas: {report['frames']}, of {size}, lined up at a distance of {far:.3g}.")
