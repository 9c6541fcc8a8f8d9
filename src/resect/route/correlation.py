"""Map correlation: a trajectory that drifts, corrected by a roughly drawn path (Levin and Szeliski 2004)."""

from dataclasses import dataclass

import numpy as np

from resect.route.bending import MAP_ERROR, Bend
from resect.route.curves import Curve, leveled, likely_ups, radius_of
from resect.route.matching import BLUR, LABELS_PER_NODE, Matching, match_curves
from resect.route.trajectory import Trajectory
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError

_FEWEST_NODES, _MOST_NODES, _NODES_PER_RADIAN = 200, 800, 6
_ROUNDS = 4
_PLAIN_STRAIN = 1.5
_LEAST_TURN = np.radians(20)
_AS_DRAWN = 0.75  # another reading must have less than this share of the energy, since a symmetric path fits both ways
_MOST_LOOSENESS, _LARGEST_MISS, _LEAST_COVER = 9.0, 0.05, 0.5


@dataclass(frozen=True)
class Route:
    trajectory: Trajectory
    """Corrected: x and y are the map's, and z is up."""
    uncorrected: Array
    """(frames, 2) the trajectory as given, laid on the map by the best similarity."""
    map_points: Array
    """(points, 2) evenly spaced along the path, in the order of the walk; only those that the walk reaches."""
    frames: Array
    """(points,) the fractional row of the trajectory at each."""
    backwards: bool
    """Whether the path was drawn from the walk's end to its start."""
    miss: float
    """The root mean square distance between the map points and their frames, in the map's unit."""


@dataclass(frozen=True)
class _Reading:
    """One way to take the inputs: which way is up, and which end of the path is its start."""

    level: Trajectory
    walk: Curve
    drawing: Curve
    backwards: bool
    matching: Matching


@dataclass(frozen=True)
class _Fit:
    bend: Bend
    nodes: Array
    stations: Array
    miss: float

    def strain(self, radius: float) -> float:
        """What the odometry and the drawing have to be forgiven, in multiples of the usual."""
        return self.bend.looseness + self.miss / (2 * MAP_ERROR * radius)


def _turning(curve: Curve) -> float:
    return float(np.abs(np.diff(curve.headings(BLUR))).sum())


def _check_turns(points: Array, name: str) -> None:
    if len(points) < 2 or not np.ptp(points, axis=0).any():
        raise InputError(f"the {name} stays in one place, so there is nothing to match")
    if np.ptp(Curve.through(points, _FEWEST_NODES).headings(2 * BLUR)) < _LEAST_TURN:
        raise InputError(f"the {name} is a straight line, so it has no turns to match")


def _best_reading(trajectory: Trajectory, path: Array, revisits: Array) -> _Reading:
    levels = [leveled(trajectory, up) for up in likely_ups(trajectory)]
    _check_turns(levels[0].centers[:, :2], "trajectory")
    _check_turns(path, "path")
    turning = _turning(Curve.through(path, _MOST_NODES))
    nodes, readings = int(np.clip(_NODES_PER_RADIAN * turning, _FEWEST_NODES, _MOST_NODES)), []
    for level in levels:
        walk = Curve.through(level.centers[:, :2], (nodes - 1) * LABELS_PER_NODE + 1)
        for backwards in (False, True):
            drawing = Curve.through(path[::-1] if backwards else path, nodes)
            matching = match_curves(drawing, walk, walk.stations[revisits])
            readings.append(_Reading(level, walk, drawing, backwards, matching))
    return min(readings, key=lambda own: own.matching.energy * (1 if own.backwards else _AS_DRAWN))


def _another_walk(reason: str) -> InputError:
    return InputError(f"the path seems to be of another walk: {reason}")


def _reached(stations: Array, walk: Curve) -> Array:
    """The nodes that do not overhang the walk."""
    inside = np.flatnonzero((stations > 0) & (stations < len(walk) - 1))
    if len(np.unique(stations)) < _LEAST_COVER * len(stations) or np.ptp(stations) < _LEAST_COVER * len(walk):
        raise _another_walk("their turns agree along less than half of the way")
    return np.arange(max(inside[0] - 1, 0), min(inside[-1] + 2, len(stations)))


def _refined(reading: _Reading, revisits: Array, whole: bool) -> _Fit:
    """Optimise the poses and match again, in turn. Once the walk is on the map, nearness guides the matches too."""
    walk, drawing, stations = reading.walk, reading.drawing, reading.matching.labels
    nodes, tolerance = _reached(stations, walk), 3 * MAP_ERROR * radius_of(drawing.points)
    bend, revisited = Bend.guessed(walk, drawing, stations), np.rint(walk.stations[revisits]).astype(int)
    nodes = nodes if whole else nodes[len(nodes) // 8 : -len(nodes) // 8]  # the ends were matched to each other
    for _ in range(_ROUNDS):
        bend = bend.fitted(drawing, nodes, stations[nodes], whole)
        placed = Curve.through(bend.place(walk.points, np.arange(len(walk))), len(walk))
        labels = match_curves(drawing, placed, placed.stations[revisited], tolerance).labels
        nodes, stations = _reached(labels, walk), placed.sources(labels)
    miss = np.sqrt(np.mean(lengths(placed.points[labels] - drawing.points)[nodes] ** 2))
    return _Fit(bend, nodes, stations[nodes], float(miss))


def _laid_on(source: Array, target: Array) -> Array:
    """By the least-squares similarity of the plane, which is a complex factor and a shift."""
    before, after = ((own - own.mean(axis=0)) @ [1, 1j] for own in (source, target))
    moved = before * np.vdot(before, after) / np.vdot(before, before)
    return np.column_stack([moved.real, moved.imag]) + target.mean(axis=0)


def correlate(trajectory: Trajectory, path: Array, revisits: Array | None = None) -> Route:
    """Match a trajectory with a path, and bend it onto the path's map.

    Args:
        path: (n, 2) in order, either way. Seen from above, y is a quarter turn anticlockwise from x.
        revisits: (n, 2) rows of the trajectory that show the same place.
    """
    path, revisits = np.asarray(path, float), np.asarray([] if revisits is None else revisits, int).reshape(-1, 2)
    if path.ndim != 2 or path.shape[1] != 2 or not (np.isfinite(path).all() and np.isfinite(trajectory.centers).all()):
        raise InputError("a path is an (n, 2) array, and neither it nor the trajectory may hold NaN")
    if len(trajectory) < 3 or np.any((revisits < 0) | (revisits >= len(trajectory))):
        raise InputError("a trajectory needs at least three poses, and revisits must be rows of it")
    reading = _best_reading(trajectory, path, revisits)
    walk, drawing, radius = reading.walk, reading.drawing, radius_of(reading.drawing.points)
    fit = _refined(reading, revisits, whole=True)
    # A first or last stretch of the wrong length is either drift, or a drawing that starts or ends elsewhere.
    if fit.strain(radius) > _PLAIN_STRAIN and _turning(drawing) > np.pi:
        partial = _refined(reading, revisits, whole=False)
        fit = partial if partial.strain(radius) < min(0.6 * fit.strain(radius), 2 * _PLAIN_STRAIN) else fit
    bend, miss = fit.bend, fit.miss
    if miss > _LARGEST_MISS * radius:
        raise _another_walk(f"at best, the trajectory misses it by {miss / radius:.0%} of its radius")
    if bend.looseness > _MOST_LOOSENESS:
        turn, growth = np.degrees(np.ptp(bend.knots[:, 2])), np.exp(np.ptp(bend.knots[:, 3]))
        raise _another_walk(f"to fit, the heading would have to drift by {turn:.0f}° and the scale {growth:.1f}-fold")
    corrected = bend.applied(reading.level)
    uncorrected = _laid_on(reading.level.centers[:, :2], corrected.centers[:, :2])
    return Route(corrected, uncorrected, drawing.points[fit.nodes], walk.sources(fit.stations), reading.backwards, miss)
