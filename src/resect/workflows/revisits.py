"""A clip to its revisits, and to the times of a trajectory's poses in it."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.trajectory import Trajectory
from resect.io.video import Video
from resect.route.revisits import find_revisits
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads
from resect.workflows import PathName
from resect.workflows.extraction import serial_opencv
from resect.workflows.recordings import camera_of, open_clip
from resect.workflows.sources import Clip

_INTERVAL_S, _MOST_SAMPLES = 1 / 3, 2000
_SIDE, _PANORAMA_SIDE = 640, 1024


@dataclass(frozen=True)
class ClipRevisits:
    pairs: Array
    """(n, 2) a frame and an earlier one of the same place, numbered from 0."""
    rotations: Array
    """(n, 3, 3) earlier_from_later for panoramas; else NaN."""
    funnel: tuple[int, int, int]
    """The pairs of compared frames: all, those left after histograms, and those whose features were matched."""
    seconds: Array
    """(frames,) of the whole clip."""
    interval: float
    """Seconds between the compared frames."""

    def times_of(self, trajectory: Trajectory) -> Array:
        """Seconds into the clip of a trajectory that has a pose for each frame, frame numbers, or such seconds."""
        times, count = trajectory.times, len(self.seconds)
        if len(times) == count:
            return self.seconds
        if np.all(times == np.rint(times)) and times[0] >= 0 and count > times[-1] > self.seconds[-1] + 1:
            return self.seconds[times.astype(int)]
        if times[0] >= 0 and times[-1] <= self.seconds[-1] + self.interval:
            return times
        raise InputError(
            f"the trajectory is not of this video: it has {len(times)} poses at times {times[0]:g} to {times[-1]:g}, "
            f"and the video has {count} frames in {self.seconds[-1]:.1f} s"
        )

    def within(self, times: Array) -> Array:
        """(n, 2) the seconds of the revisits that lie within the span of `times`."""
        seconds = self.seconds[self.pairs]
        return seconds[((seconds >= times[0] - 1e-3) & (seconds <= times[-1] + 1e-3)).all(axis=1)]


def revisits_of(clip: Clip, seed: int) -> ClipRevisits:
    """The compared frames are kept small and compressed, and thinned out whenever they become too many."""
    camera = camera_of(clip)
    scale = min(1, (_PANORAMA_SIDE if camera.models[0] == "equirectangular" else _SIDE) / max(clip.size))
    size = np.rint(camera.sizes * scale).astype(int).clip(1)
    stride = max(round(_INTERVAL_S * clip.rate), 1) if isinstance(clip, Video) else 1
    kept, seconds = [], []
    for frame in clip:
        seconds.append(frame.seconds)
        if frame.number % stride == 0:
            kept.append(cv2.imencode(".jpg", cv2.resize(frame.rgb(), size[0], interpolation=cv2.INTER_AREA))[1])
            if len(kept) > _MOST_SAMPLES:
                kept, stride = kept[::2], 2 * stride
    small = Cameras.centered(camera.models, size, camera.focals * scale)
    with serial_opencv():
        found = find_revisits(lambda k: np.asarray(cv2.imdecode(kept[k], cv2.IMREAD_COLOR)), len(kept), small, seed)
    return ClipRevisits(found.pairs * stride, found.rotations, found.funnel, np.array(seconds), stride / clip.rate)


def revisits(video: PathName, *, threads: int | None = None, seed: int = 0) -> ClipRevisits:
    """Find where a video, or a folder of numbered frames a step or two apart, comes back to an earlier place."""
    with using_threads(threads):
        return revisits_of(open_clip(Path(video)), seed)
