"""Where a small picture is in a large one. The measures are OpenCV's; the search goes from coarse to fine."""

from dataclasses import dataclass

import cv2
import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.choices import Measure, checked_choice
from resect.runtime.errors import InputError, NoModelError

_CODES = {
    "sqdiff": cv2.TM_SQDIFF, "sqdiff-normed": cv2.TM_SQDIFF_NORMED, "ccorr": cv2.TM_CCORR,
    "ccorr-normed": cv2.TM_CCORR_NORMED, "ccoeff": cv2.TM_CCOEFF, "ccoeff-normed": cv2.TM_CCOEFF_NORMED,
}  # fmt: skip
_LEAST_SIDE, _LEAST_PIXELS, _LEAST_LIKENESS = 9, 40_000, 0.6
_CALL_PIXELS = 3000  # what one call of matchTemplate costs beyond its pixels


@dataclass(frozen=True)
class Hits:
    """Best first."""

    corners: Array
    """(n, 2) x and y of the template's top-left pixel, to a fraction of a pixel."""
    peaks: Array
    """(n, 2) the same in whole pixels."""
    scores: Array
    """(n,) the measure there."""


@dataclass(frozen=True)
class _Level:
    image: Array
    template: Array
    mask: Array | None
    measure: str

    def scores(self, left: int = 0, top: int = 0, side: int | None = None) -> Array:
        """Higher is better, and for one pixel, so that levels compare. With a `side`, only that square."""
        height, width = self.template.shape[:2]
        part = self.image if side is None else self.image[top : top + side + height - 1, left : left + side + width - 1]
        found = cv2.matchTemplate(part, self.template, _CODES[self.measure], mask=self.mask)
        if self.mask is not None:  # flatness gives 0 / 0
            sound = np.abs(found) <= (1.001 if self.measure == "ccoeff-normed" else 1e30)
            found[~sound] = -np.sign(self.unit) * np.inf
        return found if self.unit == 1 else found * np.float32(self.unit)

    @property
    def unit(self) -> float:
        pixels = self.template[..., 0].size if self.mask is None else np.count_nonzero(self.mask)
        return (-1 if self.measure.startswith("sqdiff") else 1) / (1 if self.measure.endswith("normed") else pixels)

    def halved(self) -> "_Level":
        """Without the template's border, which blurring makes up. So a corner at x is then at x / 2 + 1."""
        template = cv2.pyrDown(self.template)[1:-1, 1:-1]
        mask = (
            None if self.mask is None else (cv2.pyrDown(self.mask * np.float32(1)) > 0.99)[1:-1, 1:-1].astype(np.uint8)
        )
        return _Level(_with_channels(cv2.pyrDown(self.image)), _with_channels(template), mask, self.measure)

    def climbed(self, x: int, y: int) -> tuple[float, int, int]:
        """The peak near a corner."""
        last_x, last_y = (self.image.shape[k] - self.template.shape[k] for k in (1, 0))
        for _ in range(30):
            left, top = max(min(x - 3, last_x - 6), 0), max(min(y - 3, last_y - 6), 0)
            _, best, _, (column, row) = cv2.minMaxLoc(self.scores(left, top, 7))
            moved, x, y = (left + column, top + row) != (x, y), left + column, top + row
            if not moved or (0 < column < 6 and 0 < row < 6):
                break
        return best, x, y


def _with_channels(picture: Array) -> Array:
    return np.ascontiguousarray(picture[..., None] if picture.ndim == 2 else picture)


def _maxima(scores: Array, least: float) -> Array:
    """(n, 3) score, x and y, best first."""
    rows, columns = np.nonzero((scores >= least) & (scores >= cv2.dilate(scores, np.ones((3, 3), np.uint8))))
    return np.column_stack([scores[rows, columns], columns, rows])[np.argsort(-scores[rows, columns], kind="stable")]


def _apart(peaks: Array, shape: tuple[int, ...], count: int | None) -> Array:
    """The best peaks, none within half a template of a better one."""
    kept: list[Array] = []
    while len(peaks) and len(kept) != count:
        kept.append(peaks[0])
        peaks = peaks[np.any(np.abs(peaks[:, 1:] - peaks[0, 1:]) > np.array(shape[1::-1]) // 2, axis=1)]
    return np.reshape(kept, (-1, 3))


def _pyramid(base: _Level) -> tuple[list[_Level], list[float]]:
    """The levels at which the template is still itself, and how much of its score it may lose at each."""
    levels, losses = [base], [0.0]
    while (
        min((last := levels[-1]).template.shape[:2]) >= 2 * _LEAST_SIDE + 4 and last.image[..., 0].size > _LEAST_PIXELS
    ):
        half = last.halved()
        shifted = _with_channels(cv2.pyrDown(last.template[1:, 1:])[1:-1, 1:-1])
        height, width = shifted.shape[:2]
        mask = None if half.mask is None else half.mask[:height, :width]
        if mask is not None and np.count_nonzero(mask) < _LEAST_SIDE**2:
            break
        likeness = _Level(shifted, half.template[:height, :width], mask, "ccoeff-normed").scores().item()
        if not likeness > _LEAST_LIKENESS:
            break
        levels.append(half)
        # Without a norm, the border that is cut off can decide between places too.
        cut = 1 - half.template.size * 4 ** (len(levels) - 1) / base.template.size
        losses.append(1 - likeness + cut * (base.measure == "ccoeff"))
    return levels, losses


def _contenders(levels: list[_Level], losses: list[float], count: int | None, least: float) -> Array | None:
    """Peaks at the finest level. None if so many contend that a finer start is quicker."""
    scores = levels[-1].scores()
    if len(levels) == 1:
        _, best, _, corner = cv2.minMaxLoc(scores)
        return np.array([[best, *corner]]) if count == 1 else _maxima(scores, least)
    sample = scores[:: 1 + len(scores) // 64, :: 1 + scores.shape[1] // 64]
    typical = float(np.median(sample[np.isfinite(sample)])) if np.isfinite(sample).any() else 0.0
    coarse = _maxima(scores, typical)

    def followed(peaks: Array, wanted: float) -> Array | None:
        """Those that could still reach `wanted`, level by level."""
        for depth in range(len(levels) - 1, 0, -1):
            peaks = peaks[peaks[:, 0] >= wanted - (1.2 * losses[depth] + 0.01 * depth) * abs(wanted - typical)]
            finer = levels[depth - 1]
            if len(peaks) * (2 * finer.template[..., 0].size + _CALL_PIXELS) > finer.image[..., 0].size:
                return None
            climbed = {finer.climbed(2 * int(x) - 2, 2 * int(y) - 2) for _, x, y in peaks}
            peaks = np.reshape(sorted(climbed, key=lambda peak: (-peak[0], peak[2], peak[1])), (-1, 3))
        return peaks

    # The most promising few set the score to beat.
    shape, found = levels[0].template.shape, np.empty((0, 3))
    if (
        count
        and (first := followed(_apart(coarse[: 50 * count], levels[-1].template.shape, count + 4), -1e30)) is not None
    ):
        found = _apart(first, shape, count)
    if (rest := followed(coarse, max(least, found[-1, 0]) if len(found) == count else least)) is None:
        return None
    return (both := np.vstack([found, rest]))[np.argsort(-both[:, 0], kind="stable")]


def _between_pixels(level: _Level, x: int, y: int) -> tuple[float, float]:
    """The top of the quadratic through the peak and its neighbours."""
    if (
        min(x, y) < 1
        or (near := level.scores(x - 1, y - 1, 3).astype(float)).shape != (3, 3)
        or not np.isfinite(near).all()
    ):
        return x, y
    twist = (near[0, 0] + near[2, 2] - near[0, 2] - near[2, 0]) / 4
    bend = np.array([[near[1] @ [1, -2, 1], twist], [twist, near[:, 1] @ [1, -2, 1]]])
    step = -np.linalg.lstsq(bend, np.array([near[1, 2] - near[1, 0], near[2, 1] - near[0, 1]]) / 2)[0]
    return (x + step[0], y + step[1]) if np.abs(step).max() < 1 else (x, y)


def match_template(
    template: Array, image: Array, measure: Measure, mask: Array | None, count: int | None, min_score: float | None,
    exhaustive: bool,
) -> Hits:  # fmt: skip
    """See `resect.find`."""
    checked_choice("measure", measure, _CODES)
    if count is not None and count < 1:
        raise InputError(f"the count must be at least 1, not {count}")
    kind = np.uint8 if template.dtype == image.dtype == np.uint8 else np.float32
    if kind is np.float32 and template.size and measure in ("ccoeff", "ccoeff-normed", "sqdiff"):
        # These ignore a common offset, which in single precision would drown the detail of heights or temperatures.
        offset = np.nan_to_num(template.mean(dtype=float))
        template, image = template - offset, image - offset
    template, image = (_with_channels(np.asarray(own, kind)) for own in (template, image))
    if not (template.ndim == image.ndim == 3 and template.shape[2] == image.shape[2] <= 4 and template.size):
        raise InputError(f"the template {template.shape} and the image {image.shape} must have the same channels")
    if template.shape[0] > image.shape[0] or template.shape[1] > image.shape[1]:
        raise InputError("the template is larger than the image; give the template first")
    if kind is np.float32 and not np.isfinite(template.sum() + image.sum()):
        raise InputError("the pictures must be finite")
    if mask is not None and (mask := (np.asarray(mask) > 0).astype(np.uint8)).shape != template.shape[:2]:
        raise InputError(f"the mask {mask.shape} must have the template's size {template.shape[:2]}")
    used = template.reshape(-1, template.shape[2]) if mask is None else template[mask > 0]
    if not len(used) or used.std(axis=0).max() <= (0.5 if kind is np.uint8 else 1e-6 * np.abs(used).max()):
        raise NoModelError("no model: the template is flat, and so fits everywhere alike")
    base = _Level(image, template, None if mask is None or mask.all() else mask, measure)
    if min_score is None and measure == "ccoeff-normed":  # six deviations of pure noise, for a tiny template
        min_score = min(max(0.5, 6 / np.sqrt(len(used))), 0.95)
    if min_score is None and count is None:
        raise InputError(f"every hit under {measure} needs a score to reach")
    least = -np.inf if min_score is None else min_score * base.unit
    # Plain correlation favours brightness, so a true match need be no peak at all once its detail is blurred.
    levels, losses = ([base], [0.0]) if exhaustive or measure == "ccorr" else _pyramid(base)
    while (peaks := _contenders(levels, losses, count, max(least, -1e30))) is None:
        levels.pop()
    hits = _apart(peaks[peaks[:, 0] >= least], template.shape, count)
    if not len(hits):
        lack = "has a score" if min_score is None else f"reaches a score of {min_score:.3g}"
        raise NoModelError(f"no model: the template is not in the image; no place {lack}")
    whole = hits[:, 1:].astype(int)
    return Hits(
        np.array([_between_pixels(base, x, y) for x, y in whole.tolist()], float), whole, hits[:, 0] / base.unit
    )
