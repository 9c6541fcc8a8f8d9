"""Draping photos over the ground. Each place takes the photo that looks most nearly straight down on it."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.runtime import progress
from resect.runtime.arrays import Array, lengths
from resect.runtime.threads import parallel_map

BLOCK = 8
"""Pixels a side that share one exact projection; between those, it is interpolated."""
_FEATHER = 0.06  # photos whose score is within this share of the best are mixed
_MARGIN = 0.05  # of a photo's size, over which its score fades to nothing
_UNIT = 64  # of a grey level, in the sums

Window = tuple[slice, slice]


@dataclass(frozen=True)
class View:
    camera: Cameras
    """Just one."""
    pose: Array
    """(3, 4) world_from_cam as [R | centre], with z up."""
    pixels: Callable[[], Array]
    """Reads the photo, as uint8 RGB."""

    def look(self, ground: Array) -> tuple[Array, Array]:
        """For points (…, 3): their pixels (…, 2), and a score that is 0 for those out of sight."""
        offsets = ground.reshape(-1, 3) - self.pose[:, 3]
        rays, own, size = offsets @ self.pose[:, :3], np.zeros(len(offsets), np.int32), self.camera.sizes[0]
        pixels = np.nan_to_num(self.camera.project(own, rays)).clip(-size, 2 * size)
        fade = (np.minimum(pixels, size - pixels) / (_MARGIN * size)).min(axis=1).clip(0, 1)
        # Distortion can fold a ray from far outside the view back into the picture.
        seen = np.flatnonzero(fade > 0)
        fade[seen] *= np.sum(self.camera.bearings(own[seen], pixels[seen]) * rays[seen], 1) > 0.999 * lengths(
            rays[seen]
        )
        drop = np.maximum(-offsets[:, 2], 0)
        score = fade * drop / (drop + 2 * lengths(offsets[:, :2]) + 1e-300)
        return pixels.astype(np.float32).reshape(*ground.shape[:-1], 2), score.reshape(ground.shape[:-1])


def _around(flags: Array, step: int = 1) -> Window:
    """The bounding box of every `step`th node's flags, with a node to spare. Empty if there is no flag."""
    rows, columns = (np.flatnonzero(flags.any(axis=axis)) for axis in (1, 0))
    if len(rows) == 0:
        return np.s_[:0, :0]
    down, across = (slice(max(own[0] - 1, 0) * step, (own[-1] + 2) * step) for own in (rows, columns))
    return down, across


def _enlarged(values: Array) -> Array:
    return cv2.resize(values, None, fx=BLOCK, fy=BLOCK, interpolation=cv2.INTER_LINEAR)


def _resampled(photo: Array, pixels: Array, weights: Array) -> Array:
    """The photo at the enlarged pixels, shrunk first if they are far apart."""
    steps = np.maximum(*(lengths(np.gradient(pixels, axis=axis)) for axis in (0, 1)))[weights > 0] / BLOCK
    if (shrink := float(np.median(steps))) > 1.5:
        size = np.ceil(np.array(photo.shape[1::-1]) / shrink).astype(int)
        pixels = pixels * (size / photo.shape[1::-1]).astype(np.float32)
        photo = cv2.resize(photo, size.tolist(), interpolation=cv2.INTER_AREA)
    return cv2.remap(photo, _enlarged(pixels - 0.5), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def drape(ground: Array, views: list[View]) -> Array:
    """(BLOCK · rows, BLOCK · columns, 4) uint8 RGBA, for ground points (rows, columns, 3) at the blocks' centres."""
    best, total, lock = np.zeros(ground.shape[:2]), np.zeros(ground.shape[:2], np.float32), Lock()
    step = max(ground.shape) // 200 + 1

    def compete(view: View) -> Window:
        window = _around(view.look(ground[::step, ::step])[1] > 0, step)
        if ground[window].size:
            score = view.look(ground[window])[1]
            with lock:
                np.maximum(best[window], score, out=best[window])
        return window

    def share(view: View, window: Window) -> tuple[View, Window, Array, Array]:
        pixels, score = view.look(ground[window])
        weights = np.maximum(score / np.maximum(best[window], 1e-300) - (1 - _FEATHER), 0).astype(np.float32)
        part = _around(weights > 0)
        rows, columns = (range(ground.shape[axis])[window[axis]][part[axis]] for axis in (0, 1))
        inner = np.s_[rows.start : rows.stop, columns.start : columns.stop]
        return view, inner, pixels[part].copy(), weights[part].copy()

    seeing = [pair for pair in zip(views, parallel_map(compete, views), strict=True) if ground[pair[1]].size]
    shares = [own for own in parallel_map(lambda pair: share(*pair), seeing) if own[3].size]
    for _, window, _, weights in shares:
        total[window] += weights
    sums = np.zeros((BLOCK * ground.shape[0], BLOCK * ground.shape[1], 3), np.uint16)  # integers add in any order

    def paint(view: View, window: Window, pixels: Array, weights: Array) -> None:
        scales = _enlarged(_UNIT * weights / np.maximum(total[window], np.float32(1e-30)))
        colors = (_resampled(view.pixels(), pixels, weights) * scales[..., None]).astype(np.uint16)
        with lock:
            sums[*(slice(BLOCK * part.start, BLOCK * part.stop) for part in window)] += colors
        advance()

    with progress.stage("orthophoto", len(shares)) as advance:
        parallel_map(lambda own: paint(*own), shares)
    covered = _enlarged(np.uint8(255) * (total > 0)) == 255
    picture = cv2.cvtColor(cv2.convertScaleAbs(sums, alpha=1 / _UNIT), cv2.COLOR_RGB2RGBA)
    picture *= covered[..., None]
    return picture
