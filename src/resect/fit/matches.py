"""Matched points, moved to the origin and scaled to about one, so that coordinates in the millions lose nothing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from resect.fit.consensus import require_rows, rows_of
from resect.fit.scatter import axes, measure
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError, NoModelError
from resect.runtime.kernel import inline, kernel
from resect.runtime.vectors import set_zero, stack

_CROWD = 4  # matches of one point


@inline
def _first_equal(xs: Array, ys: Array, slots: Array, firsts: Array) -> None:
    """For each (x, y), the first that equals it, through a hash table whose size is a power of two."""
    set_zero(slots, len(slots))
    for k in range(len(xs)):
        key = np.float64(xs[k]).view(np.int64)
        key = (key ^ key >> 31) * 6364136223846793005 + np.float64(ys[k]).view(np.int64)
        slot = ((key ^ key >> 31) * 6364136223846793005) >> 33 & len(slots) - 1
        while slots[slot] and (xs[slots[slot] - 1] != xs[k] or ys[slots[slot] - 1] != ys[k]):
            slot = slot + 1 & len(slots) - 1
        slots[slot] = slots[slot] or k + 1
        firsts[k] = slots[slot] - 1


@kernel
def _normalize(
    a: Array, b: Array, least: int, slots: Array, firsts: Array, rows: Array, places: Array, centers: Array
) -> tuple[int, int, float, float, float]:
    """Returns the counts of distinct and of searched rows, the unit, and the spreads. `firsts` (5, n) is zero."""
    scatter, count, crowded = stack((3, 2)), 0, 0
    measure(a, centers[0], scatter)
    long_a, short_a = axes(scatter)
    measure(b, centers[1], scatter)
    long_b, short_b = axes(scatter)
    unit = 1 / math.sqrt(long_a * long_b)
    for image in range(2):
        _first_equal((b if image else a)[:, 0], (b if image else a)[:, 1], slots, firsts[image])
    _first_equal(firsts[0], firsts[1], slots, firsts[2])
    for k in range(len(a)):
        firsts[3, firsts[0, k]] += firsts[2, k] == k
        firsts[4, firsts[1, k]] += firsts[2, k] == k
    for k in range(len(a)):
        places[k] = max(firsts[3, firsts[0, k]], firsts[4, firsts[1, k]]) >= _CROWD
        count += firsts[2, k] == k
        crowded += firsts[2, k] == k and places[k]
    searched = count - crowded if count - crowded >= 3 * least else count
    front, back = 0, searched
    for k in range(len(a)):
        if firsts[2, k] < k:
            places[k] = places[firsts[2, k]]
            continue
        last = places[k] != 0 and searched < count
        places[k], front, back = back if last else front, front + (not last), back + last
        row = rows[places[k]]
        for j in range(2):
            row[j], row[3 + j], row[2 + 3 * j] = (a[k, j] - centers[0, j]) * unit, (b[k, j] - centers[1, j]) * unit, 1.0
    widest = unit / math.hypot(1 / long_a, 1 / long_b)
    return count, searched, unit, widest, widest * max(min(short_a / long_a, short_b / long_b), 1e-9)


@kernel
def _breadth(rows: Array, chosen: Array, spare: int, points: Array) -> tuple[float, float]:
    """The long and the short axis of the chosen rows in the image where they are thinner, less its `spare` farthest."""
    center, scatter, longest, shortest = stack(2), stack((3, 2)), 0.0, math.inf
    for image in range(0, 6, 3):
        count = 0
        for k in range(len(rows)):
            points[count, 0], points[count, 1] = rows[k, image], rows[k, image + 1]
            count += chosen[k]
        dropped = min(spare, (count - 3) // 3)
        for _ in range(dropped + 1):
            measure(points[:count], center, scatter)
            long, short = axes(scatter)
            angle, worst, farthest = math.atan2(2 * scatter[0, 1], scatter[0, 0] - scatter[1, 1]) / 2, 0, 0.0
            for k in range(count):
                distance = abs(
                    (points[k, 1] - center[1]) * math.cos(angle) - (points[k, 0] - center[0]) * math.sin(angle)
                )
                worst, farthest = k if distance > farthest else worst, max(distance, farthest)
            count -= 1
            points[worst, 0], points[worst, 1] = points[count, 0], points[count, 1]
            if short < shortest:
                longest, shortest = long, short
    return longest, shortest


@dataclass(frozen=True)
class PixelMatches:
    rows: Array
    """(distinct matches, 6): (x, y, 1) in each image. Detectors repeat a keypoint, which makes it no surer."""
    crowded: Array
    """More rows, of points that have many matches. A map that sends everything to such a point would fit them all."""
    places: Array
    """The row of each given match, counting on through `crowded`."""
    unit: float
    """A pixel. It is the same in both images, so that errors keep their proportion and a rigid map stays one."""
    centers: Array
    widest: float
    """With `narrowest`: the deviation of a wrong match's error, along the points' long and short axis."""
    narrowest: float

    @classmethod
    def of(cls, first: Any, second: Any, least: int, name: str, robust: bool) -> "PixelMatches":
        a, b = rows_of(first, 2, "the first points"), rows_of(second, 2, "the second points")
        if len(a) != len(b):
            raise InputError(f"there are {len(a)} first points, but {len(b)} second ones")
        require_rows(len(a), least, name)
        rows, places, centers = np.empty((len(a), 6)), np.empty(len(a), np.intp), np.empty((2, 2))
        scratch = np.empty(2 << len(a).bit_length(), np.int32), np.zeros((5, len(a)), np.int32)
        count, searched, unit, *spreads = _normalize(a, b, least if robust else len(a), *scratch, rows, places, centers)
        if not unit < math.inf:
            raise NoModelError(
                f"no model: the points of one image are all in one place, which does not determine {name}"
            )
        require_rows(count, least, name)
        return cls(rows[:searched], rows[searched:count], places, unit, centers, *spreads)

    def breadth(self, chosen: Array, spare: int = 0) -> tuple[float, float]:
        """See `_breadth`."""
        return _breadth(self.rows, chosen, spare, np.empty((len(self.rows) + 1, 2)))

    def require_breadth(self, name: str, inliers: Array | None = None, threshold: float = 0, spare: int = 0) -> None:
        """The inliers must leave a line by more than the noise does, and not only in `spare` rows."""
        long, short = self.breadth(np.ones(len(self.rows), bool) if inliers is None else inliers, spare)
        if short <= max(threshold / 3 if threshold < long else 0.0, 1e-7 * long):
            raise NoModelError(f"no model: the points are collinear, which does not determine {name}")

    @property
    def spread(self) -> float:
        """For an error of two components."""
        return math.sqrt(self.widest * max(self.narrowest, 0.1 * self.widest))

    def from_pixels(self, image: int) -> Array:
        x, y = self.centers[image].tolist()
        return np.array([[self.unit, 0, -x * self.unit], [0, self.unit, -y * self.unit], [0, 0, 1]])

    def to_pixels(self, image: int) -> Array:
        x, y = self.centers[image].tolist()
        return np.array([[1 / self.unit, 0, x], [0, 1 / self.unit, y], [0, 0, 1]])

    def pixels(self, points: Array, image: int) -> Array:
        return np.insert(points, 2, 1, axis=1) @ self.to_pixels(image)[:2].T


def conditioner(points: Array) -> Array:
    """Hartley's (1997) similarity (3, 3), to a mean of zero and a mean distance of √2."""
    center = points.mean(axis=0)
    scale = math.sqrt(2) / max(np.linalg.norm(points - center, axis=1).mean(), 1e-300)
    return np.array([[scale, 0, -scale * center[0]], [0, scale, -scale * center[1]], [0, 0, 1]])


def least_direction(equations: Array) -> Array:
    """The 3×3 matrix of unit norm that least violates equations (n, 9)."""
    return np.linalg.svd(np.linalg.qr(equations, "r"))[2][-1].reshape(3, 3)


def algebraic_homography(rows: Array) -> Array:
    first, second = conditioner(rows[:, :2]), conditioner(rows[:, 3:5])
    a, b = rows[:, :3] @ first.T, rows[:, 3:] @ second.T
    equations = np.block([[a, 0 * a, -b[:, :1] * a], [0 * a, a, -b[:, 1:2] * a]])
    return np.linalg.solve(second, least_direction(equations) @ first)


def algebraic_fundamental(rows: Array) -> Array:
    first, second = conditioner(rows[:, :2]), conditioner(rows[:, 3:5])
    a, b = rows[:, :3] @ first.T, rows[:, 3:] @ second.T
    u, singular, vt = np.linalg.svd(least_direction((b[:, :, None] * a[:, None]).reshape(-1, 9)))
    return second.T @ (u[:, :2] * singular[:2]) @ vt[:2] @ first
