"""A walk bent onto a map: a chain of knots, each with its own place, turn and scale.

A knot is (x, y, θ, log s): where one station of the walk lies on the map, and the similarity that takes the walk's
surroundings there. A map says nothing of heights, so they only follow the scale.
"""

import warnings
from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np
from scipy.ndimage import gaussian_filter1d

from resect.geometry.rotations import turns_about_z
from resect.geometry.trajectory import Trajectory
from resect.optimize import Cauchy, NotConverged, Options, Problem, Scalar, Vector, Vector2, math, residual
from resect.route.curves import Curve, interpolated, radius_of
from resect.route.matching import BLUR, LABELS_PER_NODE, Ends
from resect.runtime.arrays import Array

Knot: TypeAlias = Annotated[Vector, 4]

MAP_ERROR = 0.007
"""Of a drawing, across the path, over its radius."""
_MAP_ERRORS_PER_RADIUS = 4  # a drawing's errors are smooth: this many are independent
_SLIP, _TURN_DRIFT, _SCALE_DRIFT = 0.002, 0.03, 0.15  # of odometry, as random walks, after one radius
_ALONG = 0.15  # a match fixes the place along the path so much less than the place across it


def _placed(knot: Vector, offset: Vector) -> Vector:
    cosine, sine = math.cos(knot[2]), math.sin(knot[2])
    turned = Vector(cosine * offset[0] - sine * offset[1], sine * offset[0] + cosine * offset[1])
    return knot[:2] + turned * math.exp(knot[3])


@residual
def _odometry_error(first: Knot, second: Knot, half: Vector2, weights: Knot) -> Vector:
    """Both knots put the point half way between them in one place, and are alike."""
    return Vector(*(_placed(second, -half) - _placed(first, half)), *(second[2:] - first[2:])) * weights


@residual
def _map_error(knot: Knot, offset: Vector2, drawn: Vector2, heading: Scalar, along: Scalar) -> Vector:
    (x, y), cosine, sine = _placed(knot, offset) - drawn, math.cos(heading), math.sin(heading)
    return Vector((cosine * x + sine * y) * along, cosine * y - sine * x)


@dataclass(frozen=True)
class Bend:
    walk: Curve
    knots: Array
    """(n, 4), at every LABELS_PER_NODE-th station."""
    looseness: float = 5.0
    """How much more than usual the odometry drifts."""
    end_deviations: tuple[float, float] = (np.inf, np.inf)
    """The standard deviations of the places of the first and the last match."""

    @classmethod
    def guessed(cls, walk: Curve, drawing: Curve, labels: Array) -> "Bend":
        """Straight from the matches: each knot on the drawing, with the smoothed differences of heading and pace."""
        stations, (labels, nodes) = np.arange(0, len(walk), LABELS_PER_NODE), np.unique(labels, return_index=True)
        nodes[0] = nodes[1] - 1  # the last of those that overhang the start
        turns = drawing.headings(BLUR)[nodes] - walk.headings(BLUR * LABELS_PER_NODE)[labels]
        scales = np.log(np.gradient(nodes, labels) * drawing.spacing / walk.spacing)
        smooth = gaussian_filter1d(np.column_stack([np.unwrap(turns), scales]), len(drawing) / 20, axis=0)
        return cls(walk, interpolated(stations, labels, np.column_stack([drawing.points[nodes], smooth])))

    @property
    def anchors(self) -> Array:
        """(n, 2) the knots' places in the walk."""
        return self.walk.points[::LABELS_PER_NODE]

    def _at(self, stations: Array) -> Array:
        return interpolated(stations / LABELS_PER_NODE, np.arange(len(self.knots)), self.knots)

    def place(self, points: Array, stations: Array) -> Array:
        """Points (n, 2) of the walk, on the map."""
        knots = self._at(stations)
        offsets = points - interpolated(stations / LABELS_PER_NODE, np.arange(len(self.knots)), self.anchors)
        moved = (offsets @ [1, 1j]) * np.exp(knots[:, 3] + 1j * knots[:, 2])
        return knots[:, :2] + np.column_stack([moved.real, moved.imag])

    def applied(self, level: Trajectory) -> Trajectory:
        """The trajectory whose view from above the walk is, on the map. It starts at a height of zero."""
        knots, stations = self._at(self.walk.stations), self.walk.stations
        heights = np.r_[0, np.cumsum(np.diff(level.centers[:, 2]) * np.exp(knots[1:, 3]))]
        centers = np.column_stack([self.place(level.centers[:, :2], stations), heights])
        return Trajectory(level.times, turns_about_z(knots[:, 2]) @ level.world_from_cam, centers)

    def fitted(self, drawing: Curve, used: Array, stations: Array, shared: Ends) -> "Bend":
        """Optimised under the odometry and the map, whose `used` nodes are matched to `stations` of the walk.

        Unless the drawing and the walk have both ends `shared`, only its corners fix places along it.
        """
        radius = radius_of(drawing.points)
        share = drawing.spacing / radius
        problem = Problem()
        knots, each = problem.variables(self.knots), np.arange(len(self.knots) - 1)
        drift = np.array([_SLIP * radius, _SLIP * radius, _TURN_DRIFT, _SCALE_DRIFT]) * share**0.5 * self.looseness
        steps = np.diff(self.anchors, axis=0) / 2, 1 / drift
        problem.add(_odometry_error, knots[each], knots[each + 1], *steps)

        nearest, headings = np.rint(stations / LABELS_PER_NODE).astype(int), drawing.headings(BLUR)[used]
        offsets = self.walk.at(stations) - self.anchors[nearest]
        pinned = np.isin(used, np.array([0, len(drawing) - 1])[list(shared)])
        along = np.where(pinned, 1, _ALONG if all(shared) else _ALONG / 10)
        sigma = MAP_ERROR * radius / (share * _MAP_ERRORS_PER_RADIUS) ** 0.5
        matches = knots[nearest], offsets, drawing.points[used], headings, along
        problem.add(_map_error, *matches, sigma=sigma, loss=Cauchy(3 * MAP_ERROR * radius / sigma))
        with warnings.catch_warnings(action="ignore", category=NotConverged):  # the caller judges the fit itself
            solution = problem.solve(Options(tolerance=1e-4, damping=1e-8))

        # The drift's variance is its sum of squares over the freedoms that the map determines (MacKay 1992).
        found, across = solution[knots], np.column_stack([-np.sin(headings), np.cos(headings)])
        covariances = solution.covariance(knots)[:, :2, :2]
        freedoms = np.einsum("ni,nij,nj", across, covariances[nearest], across) / sigma**2
        strain = np.sum(_odometry_error.evaluate(found[:-1], found[1:], *steps) ** 2)
        looseness = float(np.clip(self.looseness * (strain / max(freedoms - 4, 1)) ** 0.5, 0.3, 30))
        first, last = covariances[nearest[[0, -1]]].trace(axis1=1, axis2=2) ** 0.5
        return Bend(self.walk, found, looseness, (first, last))
