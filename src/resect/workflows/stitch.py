"""The frames of a multi-camera head to equirectangular panoramas."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from resect.io.atomic import check_output
from resect.io.pictures import PICTURE_SUFFIXES, write_picture
from resect.io.video import WRITTEN_SUFFIXES
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map, using_threads
from resect.workflows import PathName
from resect.workflows.extraction import serial_opencv
from resect.workflows.recordings import Recording, write_clip
from resect.workflows.results import folder_for, report_of


def stitch(
    rig: PathName,
    frames: PathName,
    out: PathName,
    *,
    width: int | None = None,
    distance: float | None = None,
    fps: float = 30.0,
    threads: int | None = None,
) -> dict[str, Any]:
    """Stitch what a calibrated multi-camera head recorded, and return a report.

    Args:
        rig: A COLMAP rig configuration, with every camera's pose and intrinsics.
        frames: The folder that its image prefixes refer to. Each camera has numbered frames, or one video.
        out: A video, a picture if there is one frame, or a folder for images/000000.jpg and so on.
        width: Of the panoramas. By default it keeps the cameras' resolution.
        distance: At which things line up exactly, in the rig's unit. By default, where the overlaps agree best.
        fps: The rate of numbered frames.
    """
    out, recording = Path(out), Recording.of_rig(Path(rig), Path(frames), fps)
    inputs, suffix = [Path(rig), *recording.files], out.suffix.lower()
    folder = None if suffix and not out.is_dir() else folder_for("stitch", out, ["images"], inputs)
    if folder is None:
        check_output(out, *inputs, suffixes=WRITTEN_SUFFIXES + PICTURE_SUFFIXES)
        if suffix in PICTURE_SUFFIXES and len(list(islice(recording, 2))) > 1:
            raise InputError(f"there are several frames, and {out} holds one; give a video's name or a folder")
    with using_threads(threads), serial_opencv():
        stitcher, nearness = recording.stitcher(width, distance)
        report = report_of("stitch", frames=0, width=stitcher.width, distance=1 / nearness if nearness else None)

        def panoramas() -> Iterator[tuple[Array, float]]:
            with progress.stage("stitching", recording.clips[0].count or None) as advance:
                for together in recording:
                    report["frames"] += 1
                    yield stitcher(parallel_map(lambda frame: frame.rgb(), together)), together[0].seconds
                    advance()

        def write_frames(new: Path) -> dict[str, Any]:
            for number, (pixels, _) in enumerate(panoramas()):
                write_picture(pixels, new / "images" / f"{number:06d}.jpg")
            return report | {"damage": recording.damage}

        if folder:
            return folder.write(write_frames)
        if suffix in PICTURE_SUFFIXES:
            [(pixels, _)] = panoramas()
            write_picture(pixels, out)
        else:
            write_clip(panoramas(), recording.clips[0], out)
    return report | {"damage": recording.damage}
