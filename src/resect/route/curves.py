"""A walk or a drawing as seen from above: evenly spaced stations, and the direction of travel at each."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from resect.geometry.rotations import leveling
from resect.geometry.trajectory import Trajectory
from resect.runtime.arrays import Array, lengths, normalized

_NEARLY_Z = np.cos(np.radians(10))


def interpolated(at: Array, known: Array, values: Array) -> Array:
    """Rows (n, k) given at `known` (n,), linearly interpolated and held beyond the ends."""
    return np.column_stack([np.interp(at, known, column) for column in values.T])


def distances_along(points: Array) -> Array:
    return np.r_[0, np.cumsum(lengths(np.diff(points, axis=0)))]


def radius_of(points: Array) -> float:
    """The root mean square distance from the middle."""
    return float(np.sqrt(points.var(axis=0).sum()))


def _progress(points: Array, stride: float) -> Array:
    """The distance covered at each point, in strides, so that trembling on the spot adds nothing."""
    rows, kept = points.tolist(), [0]
    for index, (x, y) in enumerate(rows):
        if (x - rows[kept[-1]][0]) ** 2 + (y - rows[kept[-1]][1]) ** 2 >= stride**2:
            kept.append(index)
    kept = np.unique([*kept, len(points) - 1]).tolist()
    along, last = distances_along(points[kept]), np.searchsorted(kept, np.arange(len(points)), "right") - 1
    ahead = np.diff(points[kept], axis=0, append=points[-1:])[last]
    partly = np.sum((points - points[kept][last]) * normalized(ahead), axis=1).clip(0, lengths(ahead))
    return np.maximum.accumulate(along[last] + partly)


@dataclass(frozen=True)
class Curve:
    points: Array
    """(stations, 2)."""
    spacing: float
    stations: Array
    """(n,) where each of the original points lies, as a fractional station number."""

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def through(cls, points: Array, count: int) -> "Curve":
        """For points (n, 2) that are not all the same."""
        along = _progress(points, min(distances_along(points)[-1], 30 * radius_of(points)) / count)
        spacing = along[-1] / (count - 1)
        return cls(interpolated(np.arange(count) * spacing, along, points), spacing, along / spacing)

    def at(self, stations: Array) -> Array:
        return interpolated(stations, np.arange(len(self)), self.points)

    def sources(self, stations: Array) -> Array:
        """The fractional number of the original point at each station."""
        return np.interp(stations, self.stations, np.arange(len(self.stations)))

    def headings(self, blur: float) -> Array:
        """(stations,) radians, smoothed over `blur` stations and unwrapped, so that differences are turns."""
        x, y = gaussian_filter1d(np.gradient(self.points, axis=0), blur, axis=0, mode="nearest").T
        return np.unwrap(np.arctan2(y, x))


def likely_ups(trajectory: Trajectory) -> list[Array]:
    """The world's vertical: the axis that the camera turns about, and does not travel along.

    Its sign comes from the top of the picture. A camera that looks along the vertical leaves both signs open.
    """
    axes, steps = trajectory.world_from_cam, np.diff(trajectory.centers[:: 1 + len(trajectory) // 200], axis=0)
    mean, sides = axes.mean(axis=0), axes[:, :, 0]
    travel = normalized(steps).T @ steps / max(lengths(steps).sum(), 1e-300)
    up = np.linalg.eigh(travel - mean @ mean.T + 0.1 * sides.T @ sides / len(sides))[1][:, 0]
    up = np.array([0, 0, 1.0]) if abs(up[2]) > _NEARLY_Z else up  # a reconstruction is upright already
    up *= -1 if up @ (mean[:, 1] + 0.1 * mean[:, 2]) > 0 else 1
    return [up, -up] if abs(up @ mean[:, 2]) > 0.9 else [up]


def leveled(trajectory: Trajectory, up: Array) -> Trajectory:
    """Turned so that z is up."""
    turn = leveling(up)
    return Trajectory(trajectory.times, turn @ trajectory.world_from_cam, trajectory.centers @ turn.T)
