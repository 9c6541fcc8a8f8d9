"""Corners followed from frame to frame (Lucas and Kanade 1981; Shi and Tomasi 1994)."""

from dataclasses import dataclass

import cv2
import numpy as np

from resect.runtime.arrays import Array, lengths

LEAST_TRACKED = 12
"""With fewer corners in common, two frames count as unrelated."""
_WINDOW, _LEVELS = (16, 16), 4
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02)
_ROUND_TRIP_PX = 0.5
_REFILL_BELOW, _CUT_BELOW = 0.85, 0.08  # shares of the corners there were


@dataclass(frozen=True)
class Corners:
    """Those of one frame."""

    ids: Array
    """(n,) int32, ascending. A corner keeps its number for as long as it is followed."""
    pixels: Array
    """(n, 2) float32; the top-left pixel's centre is (0.5, 0.5)."""

    def shared_with(self, other: "Corners") -> tuple[Array, Array]:
        """The rows, here and there, of the corners that both frames have."""
        _, here, there = np.intersect1d(self.ids, other.ids, assume_unique=True, return_indices=True)
        return here, there


def _follow(before: Array, after: Array, points: Array, guesses: Array) -> tuple[Array, Array]:
    """Where points went, and whether following them back leads to where they were."""

    def flow(first: Array, second: Array, start: Array, guess: Array, levels: int) -> tuple[Array, Array]:
        found, status, _ = cv2.calcOpticalFlowPyrLK(
            first, second, start, guess.copy(), None, None, _WINDOW, levels, _STOP, cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        return found, status.ravel() > 0

    moved, found = flow(before, after, points, guesses, _LEVELS)
    back, returned = flow(after, before, moved, points + 1, 1)  # started off the answer, which it has to find
    inside = ((moved > 3) & (moved < np.array(after.shape[::-1]) - 4)).all(axis=1)
    return moved, found & returned & inside & (lengths(back - points) < _ROUND_TRIP_PX)


class Tracker:
    """Call it with each (height, width) uint8 frame in turn. After a cut, no corner is shared with the frame before.

    `wraps` is for equirectangular frames, whose left edge continues their right.
    """

    def __init__(self, count: int = 400, wraps: bool = False) -> None:
        self._count, self._wraps = count, wraps
        self._previous: Array = np.empty((0, 0), np.uint8)
        self._ids, self._points = np.empty(0, np.int32), np.empty((0, 2), np.float32)
        self._steps, self._next_id, self._filled = self._points, 0, 0

    def __call__(self, gray: Array) -> Corners:
        width = gray.shape[1]
        margin = width // 16 * 2 if self._wraps else 0
        gray = cv2.copyMakeBorder(gray, 0, 0, margin, margin, cv2.BORDER_WRAP)
        if len(self._ids):
            self._advance(gray)
        if self._wraps:
            self._points[:, 0] = (self._points[:, 0] - margin + 0.5) % width + margin - 0.5
        if len(self._ids) < max(_REFILL_BELOW * self._filled, self._count / 4):
            self._refill(gray, margin)
        self._previous = gray
        return Corners(self._ids, self._points + np.array([0.5 - margin, 0.5], np.float32))

    def _advance(self, gray: Array) -> None:
        moved, kept = _follow(self._previous, gray, self._points, self._points + self._steps)
        if kept.mean() < 0.6:  # a jolt, or a jump of the exposure: try again from the whole picture's shift and gain
            small = [cv2.resize(own, None, None, 0.25, 0.25, cv2.INTER_AREA) for own in (self._previous, gray)]
            shift = np.float32(4) * np.array(cv2.phaseCorrelate(*(own.astype("f4") for own in small))[0], "f4")
            matched = cv2.convertScaleAbs(self._previous, alpha=(small[1].mean() + 1) / (small[0].mean() + 1))
            again, found = _follow(matched, gray, self._points, self._points + shift)
            moved, kept = np.where(kept[:, None], moved, again), kept | found
        kept &= kept.sum() >= max(LEAST_TRACKED, _CUT_BELOW * len(kept))
        self._ids, self._steps, self._points = self._ids[kept], (moved - self._points)[kept], moved[kept]

    def _refill(self, gray: Array, margin: int) -> None:
        """Corners are sought at half size, which is cheaper, and finds those that outlast blur."""
        half = cv2.pyrDown(gray)
        spacing = max(2, round(0.45 * (half.size / self._count) ** 0.5))
        taken = np.zeros_like(half)
        taken[tuple((self._points[:, ::-1] / 2).astype(int).T)] = 1
        free = 1 - cv2.dilate(taken, np.ones((2 * spacing - 1,) * 2, np.uint8))
        rows, columns = len(half) // 6 if self._wraps else 4, max(margin // 2, 4)  # the poles are too stretched
        free[:rows] = free[-rows:] = free[:, :columns] = free[:, -columns:] = 0
        found = cv2.goodFeaturesToTrack(half, max(self._count - len(self._ids), 1), 0.005, spacing, mask=free)
        if found is not None:
            usual = np.median(self._steps, axis=0) if len(self._steps) else np.zeros(2, np.float32)
            self._ids = np.r_[self._ids, self._next_id + np.arange(len(found), dtype=np.int32)]
            self._points = np.vstack([self._points, 2 * found.reshape(-1, 2).astype(np.float32)])
            self._steps = np.vstack([self._steps, np.tile(usual, (len(found), 1))])
            self._next_id += len(found)
        self._filled = len(self._ids)


def sharpness(gray: Array) -> float:
    """Fine detail for the contrast, so that blur lowers it and exposure does not."""
    return float(cv2.norm(cv2.Laplacian(gray, cv2.CV_16S)) / gray.size**0.5 / (cv2.meanStdDev(gray)[1].item() + 1))
