"""Map correlation: a trajectory that drifts, corrected by a roughly drawn path (Levin and Szeliski 2004)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from resect.geometry.trajectory import Trajectory
from resect.route.bending import MAP_ERROR, Bend
from resect.route.curves import Curve, leveled, likely_ups, radius_of
from resect.route.matching import BLUR, BOTH_ENDS, LABELS_PER_NODE, NEITHER_END, Ends, Matching, match_curves
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError

_FEWEST_NODES, _MOST_NODES, _NODES_PER_RADIAN = 200, 800, 6
_ROUNDS = 4
_HIGH_STRAIN = 5.0
_MOST_STRAINED_GROWTH = 6.0  # the scale may drift more only where the turns agree with ease, along the whole path
_END_DEVIATIONS, _END_GAPS = 2.5, (0.1, 0.3)  # ends are apart beyond so many deviations, held between these radii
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
class _Attempt:
    bend: Bend
    nodes: Array
    stations: Array
    miss: float
    reading: _Reading

    @property
    def strain(self) -> float:
        """What the odometry and the drawing have to be forgiven, in multiples of the usual."""
        return self.bend.looseness + self.miss / (2 * MAP_ERROR * radius_of(self.reading.drawing.points))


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
    return InputError(f"the path seems to be of another walk, or of a much longer or shorter one: {reason}")


def _reached(stations: Array, walk: Curve) -> Array:
    """The nodes that do not overhang the walk."""
    inside = np.flatnonzero((stations > 0) & (stations < len(walk) - 1))
    if len(np.unique(stations)) < _LEAST_COVER * len(stations) or np.ptp(stations) < _LEAST_COVER * len(walk):
        raise _another_walk("their turns agree along less than half of the way")
    return np.arange(max(inside[0] - 1, 0), min(inside[-1] + 2, len(stations)))


def _refined(reading: _Reading, revisits: Array, shared: Ends) -> _Attempt:
    """Optimise the poses and match again, in turn. Once the walk is on the map, nearness guides the matches too."""
    walk, drawing, stations = reading.walk, reading.drawing, reading.matching.labels
    nodes, tolerance = _reached(stations, walk), 3 * MAP_ERROR * radius_of(drawing.points)
    bend, revisited = Bend.guessed(walk, drawing, stations), np.rint(walk.stations[revisits]).astype(int)
    first, last = (0 if own else len(nodes) // 8 for own in shared)
    nodes = nodes[first : len(nodes) - last]  # the ends were matched to each other
    for _ in range(_ROUNDS):
        bend = bend.fitted(drawing, nodes, stations[nodes], shared)
        placed = Curve.through(bend.place(walk.points, np.arange(len(walk))), len(walk))
        labels = match_curves(drawing, placed, placed.stations[revisited], tolerance, shared).labels
        nodes, stations = _reached(labels, walk), placed.sources(labels)
    miss = np.sqrt(np.mean(lengths(placed.points[labels] - drawing.points)[nodes] ** 2))
    return _Attempt(bend, nodes, stations[nodes], float(miss), reading)


def _best_fit(reading: _Reading, revisits: Array) -> _Attempt:
    """A first or last stretch of the wrong length is either drift, or a drawing that starts or ends elsewhere.

    A fit to the turns alone tells which: it shows where the walk's ends lie, and how far drift could move them.
    """
    whole, radius = _refined(reading, revisits, BOTH_ENDS), radius_of(reading.drawing.points)
    if _turning(reading.drawing) <= np.pi:
        return whole
    with suppress(InputError):
        free = _refined(reading, revisits, NEITHER_END)
        gaps = lengths(free.bend.knots[[0, -1], :2] - reading.drawing.points[[0, -1]]) / radius
        start, end = gaps < np.clip(_END_DEVIATIONS * np.array(free.bend.end_deviations) / radius, *_END_GAPS)
        if not (start and end):
            partial = _refined(reading, revisits, (bool(start), bool(end))) if start or end else free
            return partial if partial.strain < 1.2 * whole.strain else whole
    return whole


def _shortened_fits(trajectory: Trajectory, path: Array, revisits: Array) -> Iterator[_Attempt]:
    """Without a quarter at either end: a long overshoot tempts the matching to stretch the walk over all of it."""
    points = Curve.through(path, 4 * _MOST_NODES).points
    for part in (points[len(points) // 4 :], points[: -len(points) // 4]):
        if _turning(Curve.through(part, _FEWEST_NODES)) > 2 * np.pi:  # fewer turns would fit by chance
            with suppress(InputError):
                yield _best_fit(_best_reading(trajectory, part, revisits), revisits)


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
    fit = _best_fit(_best_reading(trajectory, path, revisits), revisits)
    if fit.strain > _HIGH_STRAIN:
        shortened = [
            own for own in _shortened_fits(trajectory, path, revisits) if own.strain < min(_HIGH_STRAIN, fit.strain / 2)
        ]
        fit = min(shortened, key=lambda own: own.strain, default=fit)
    reading, bend, miss = fit.reading, fit.bend, fit.miss
    walk, drawing, radius = reading.walk, reading.drawing, radius_of(reading.drawing.points)
    if miss > _LARGEST_MISS * radius:
        raise _another_walk(f"at best, the trajectory misses it by {miss / radius:.0%} of its radius")
    turn, growth = np.degrees(np.ptp(bend.knots[:, 2])), np.exp(np.ptp(bend.knots[:, 3]))
    # A walk that goes on past the path's end can be shrunk to end before it, and then seems to fit with ease.
    is_doubtful = fit.strain > _HIGH_STRAIN or len(fit.nodes) < 0.95 * len(drawing)
    if bend.looseness > _MOST_LOOSENESS or (is_doubtful and growth > _MOST_STRAINED_GROWTH):
        raise _another_walk(f"to fit, the heading would have to drift by {turn:.0f}° and the scale {growth:.1f}-fold")
    corrected = bend.applied(reading.level)
    uncorrected = _laid_on(reading.level.centers[:, :2], corrected.centers[:, :2])
    return Route(corrected, uncorrected, drawing.points[fit.nodes], walk.sources(fit.stations), reading.backwards, miss)
