"""A shaky video to a steady one, in two passes: measure every turn, then resample every frame."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import angles_between, transposed
from resect.imaging.panoramas import panorama_camera
from resect.imaging.stitching import Head
from resect.imaging.warping import Turning
from resect.io.atomic import check_output
from resect.io.video import WRITTEN_SUFFIXES
from resect.route.shake import ShakeMeter, Shot
from resect.route.steadying import needed_zoom, steady_panorama, steady_view
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map, using_threads
from resect.workflows import PathName
from resect.workflows.extraction import serial_opencv
from resect.workflows.recordings import Recording, camera_of, open_clip, write_clip
from resect.workflows.results import report_of

_TRACKED_SIDE, _TRACKED_PANORAMA_SIDE = 640, 1280
_BATCH = 4


def _measure(recording: Recording, seed: int) -> list[Shot]:
    head = recording.head
    meter = ShakeMeter(head.cameras, head.cam_from_rig[:, :, :3], seed)
    side = _TRACKED_PANORAMA_SIDE if head.cameras[0].models[0] == "equirectangular" else _TRACKED_SIDE
    with progress.stage("tracking", recording.clips[0].count or None) as advance:
        for frames in recording:
            meter.add(parallel_map(lambda frame: frame.gray(side), frames))
            advance()
        return meter.shots()


def _corrections(shots: list[Shot], camera: Cameras, frames: float) -> tuple[Array, float]:
    """rig_from_steady for every frame, and the zoom that hides the borders."""
    if camera.models[0] == "equirectangular":
        return np.concatenate([steady_panorama(shot, frames) for shot in shots]), 1.0
    turns = np.concatenate([steady_view(shot, frames, camera) for shot in shots])
    return turns, float(needed_zoom(turns, camera).max())


def _shake_deg(shots: list[Shot]) -> float:
    """The root mean square change of the turn from one frame to the next."""
    steps = [transposed(shot.world_from_rig[:-1]) @ shot.world_from_rig[1:] for shot in shots]
    changes = np.concatenate([angles_between(own[:-1], own[1:]) for own in steps])
    return float(np.degrees(np.sqrt(np.sum(changes**2) / max(len(changes), 1))))


def stabilize(
    video: PathName,
    out: PathName,
    *,
    rig: PathName | None = None,
    smoothing: float = 0.7,
    fov: float | None = None,
    fps: float = 30.0,
    threads: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Remove a video's rotational shake and level its horizon, and return a report.

    Args:
        video: A video, or a folder of numbered frames. With a rig, the folder that its image prefixes refer to.
        out: An .mp4 or .webm file.
        rig: A COLMAP rig configuration. All its cameras are tracked, and stitched into a panorama.
        smoothing: Seconds over which turns are spread. Infinity spreads a panorama's change of heading evenly.
        fov: Degrees along the long side; 360 for a panorama. By default 67, unless the frames show a panorama.
        fps: The rate of numbered frames.
    """
    if not smoothing > 0:
        raise InputError(f"--smoothing must be a positive number of seconds, not {smoothing:g}")
    if rig is not None and fov is not None:
        raise InputError("a rig file gives its cameras' fields of view; leave out --fov")
    if rig is None:
        clip = open_clip(Path(video), fps)
        recording = Recording([clip], Head([camera_of(clip, fov)], np.eye(3, 4)[None]))
    else:
        recording = Recording.of_rig(Path(rig), Path(video), fps)
    check_output(out := Path(out), *recording.files, suffixes=WRITTEN_SUFFIXES)
    with using_threads(threads), serial_opencv():
        stitcher = None if rig is None else recording.stitcher(None, None)[0]
        camera = panorama_camera(stitcher.width) if stitcher else recording.head.cameras[0]
        shots = _measure(recording, seed)
        if all(len(shot.world_from_rig) == 1 for shot in shots):
            raise InputError(f"nothing in {video} can be followed from one frame to the next")
        turns, zoom = _corrections(shots, camera, smoothing * recording.clips[0].rate)
        turning = Turning(camera, camera.with_focals(camera.focals * zoom))

        def steady(frames: tuple[Any, ...]) -> tuple[Array, float]:
            pixels = stitcher([own.rgb() for own in frames]) if stitcher else frames[0].rgb()
            return turning(pixels, turns[frames[0].number]), frames[0].seconds

        def steady_frames() -> Iterator[tuple[Array, float]]:
            with progress.stage("resampling", len(turns)) as advance:
                remaining = islice(recording, len(turns))
                while batch := list(islice(remaining, _BATCH)):
                    for frame in parallel_map(steady, batch):
                        yield frame
                        advance()

        write_clip(steady_frames(), recording.clips[0], out)
    return report_of(
        "stabilize",
        frames=len(turns),
        shots=len(shots),
        panoramic=camera.models[0] == "equirectangular",
        leveled_by_edges=bool(np.concatenate([shot.level for shot in shots]).mean() > 0.25),
        shake_deg=_shake_deg(shots),
        zoom=zoom,
        damage=recording.damage,
    )
