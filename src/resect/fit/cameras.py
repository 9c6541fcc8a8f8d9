"""Poses in space: of a camera from known points, of one camera from another, and of one set of points from another."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resect.fit.absolute_pose import Sighting, frame_of, three_point
from resect.fit.arguments import floats
from resect.fit.consensus import Consensus, Robust, Robustness, chosen, consensus, require_rows, rows_of, search
from resect.fit.epipolar import Match
from resect.fit.four_point import planar_motions
from resect.fit.matches import PixelMatches, algebraic_fundamental
from resect.fit.pixel_models import HOMOGRAPHY_OF_PIXELS, epipolar_costs, epipolar_sampson
from resect.fit.ransac import Estimator, from_rows
from resect.fit.refinement import lengths_and_squares, unit_covariance
from resect.fit.relative_pose import five_point, is_in_front
from resect.fit.results import Fit
from resect.fit.scatter import center_and_scatter
from resect.fit.two_views import TwoViews, refuse_mirrored, threshold_of
from resect.geometry.manifolds import Similarity3
from resect.geometry.rotations import Pose3, Rotation3, angles_between, nearest_rotations
from resect.runtime.arrays import Array, lengths, normalized
from resect.runtime.choices import Cost
from resect.runtime.errors import InputError, NoModelError
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar, where
from resect.symbolic.values import Matrix, Vector


def _essential(pose: Pose3) -> Matrix:
    return Matrix.skew(pose.translation) @ pose.rotation.matrix


@Traced
def _essential_error(pose: Pose3, match: Match) -> Scalar:
    """Where the rays would meet behind a camera, it is the error of a point at infinity."""
    turned = pose.rotation @ match[:3]
    distant = (turned[:2] / abs(turned[2]) - match[3:5]).norm() * 0.5**0.5
    ahead = is_in_front(turned.normalized(), match[3:].normalized(), pose.translation)
    return where(ahead, epipolar_sampson(_essential(pose), match), distant)


@Traced
def _image_error(world_from_cam: Pose3, sighting: Sighting) -> Vector:
    local = world_from_cam.to_local(sighting[3:])
    return local[:2] / where(local[2] > 1e-9, local[2], 1e-9) - sighting[:2] / sighting[2]


@Traced
def _point_error(similarity: Similarity3, pair: Match) -> Vector:
    return similarity @ pair[:3] - pair[3:]


@Traced
def _similarity_from_three(p: Match, q: Match, r: Match) -> Similarity3:
    rotation, middle = Rotation3(frame_of(p[3:], q[3:], r[3:]).T @ frame_of(p[:3], q[:3], r[:3])), (p + q + r) / 3
    sizes = [((p - q)[side].norm() + (q - r)[side].norm() + (r - p)[side].norm()) for side in (slice(3), slice(3, 6))]
    return Similarity3(sizes[1] / sizes[0], rotation, middle[3:] - rotation @ middle[:3] * (sizes[1] / sizes[0]))


_ESSENTIAL_COSTS = epipolar_costs(_essential)
RELATIVE_POSE_OF_PIXELS = Estimator(_essential_error, 5, five_point, 10, paired=True)
ABSOLUTE_POSE_OF_PIXELS = Estimator(_image_error, 3, three_point, 4, paired=True)
SIMILARITY_3D = Estimator(_point_error, 3, from_rows(_similarity_from_three), 1, paired=True)


class Pose(Fit):
    """`matrix` (3, 4) is [s R | t], with s = 1 but for a similarity."""

    @property
    def matrix(self) -> Array:
        return self.parameters

    @property
    def scale(self) -> float:
        return float(np.linalg.norm(self.parameters[0, :3]))

    @property
    def rotation(self) -> Array:
        return self.parameters[:, :3] / self.scale

    @property
    def translation(self) -> Array:
        return self.parameters[:, 3]


class Essential(TwoViews, Pose):
    """The parameters are [R | t], from the first camera's frame to the second's, with |t| = 1. `matrix` is [t]× R."""

    @property
    def matrix(self) -> Array:
        return self._relation(self.parameters)

    @staticmethod
    def _relation(model: Array) -> Array:
        return np.cross(model[:, 3], model[:, :3], axis=0)


@dataclass(frozen=True)
class _Calibrated(PixelMatches):
    cameras: tuple[Array, Array]

    def to_pixels(self, image: int) -> Array:
        return self.cameras[image]


def _ideal(pixels: Array, camera: Any) -> tuple[Array, Array]:
    """Points on the plane z = 1, and the checked camera matrix."""
    camera = floats(camera, "a camera")
    if camera.shape != (3, 3) or not (
        np.isfinite(camera).all() and np.all(np.diag(camera) > 0) and np.all(camera[2] == [0, 0, 1])
    ):
        raise InputError("a camera is the matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    return (pixels - camera[:2, 2]) @ np.linalg.inv(camera[:2, :2]).T, camera


def _unambiguous(matches: PixelMatches, found: Consensus, how: Robust | None) -> Consensus:
    rows, threshold = matches.rows[found.inliers], threshold_of(RELATIVE_POSE_OF_PIXELS, matches, found, how)
    a, b = normalized(rows[:, :3]), normalized(rows[:, 3:])
    turned = a @ found.model[:, :3].T
    for _ in range(3):  # the turn alone, on the half that it fits best
        near = lengths(turned - b) <= np.median(lengths(turned - b))
        turned = a @ nearest_rotations(b[near].T @ a[near]).T
    if np.count_nonzero(lengths(turned - b) > 1.5 * threshold) < max(0.1 * len(rows), 5):
        raise NoModelError(
            "no model: the camera only turned, which leaves the direction of its travel open; fit a homography"
        )
    plane = search(HOMOGRAPHY_OF_PIXELS, rows, matches.spread, Robust(threshold=threshold), samples=20)
    if plane is None or plane.count < 0.9 * len(rows):
        return found
    signed = plane.model * np.sign(np.sum(rows[:, :3] @ plane.model.T * rows[:, 3:]))
    loose = Robust(threshold=threshold)
    tried = [
        search(RELATIVE_POSE_OF_PIXELS, matches.rows, matches.narrowest, loose, guess=own, samples=0)
        for own in planar_motions(signed[None], a.mean(axis=0)[None])[0]
    ]
    twins = [own for own in tried if own]
    if len(twins) < 2 or angles_between(twins[0].model[None, :, :3], twins[1].model[None, :, :3])[0] < 0.01:
        return found
    if abs(twins[0].cost - twins[1].cost) < 3 * (threshold / matches.narrowest) ** 2:
        raise NoModelError("no model: the matches lie in one plane, which two different motions explain equally well")
    return min(twins, key=lambda own: own.cost)


def essential(
    first: Any, second: Any, camera: Any, second_camera: Any = None, *, cost: Cost = "sampson",
    robust: Robustness = True, sigma: float | None = None,
) -> Essential:  # fmt: skip
    """The motion between two views with known camera matrices (3, 3), from pixels (n, 2) without distortion."""
    name, how = "an essential matrix", chosen(robust)
    a, own = _ideal(rows_of(first, 2, "the first points"), camera)
    b, other = _ideal(rows_of(second, 2, "the second points"), camera if second_camera is None else second_camera)
    centered = PixelMatches.of(a, b, 8 if cost == "algebraic" else 6, name, bool(robust))
    centered.require_breadth(name)
    rows = [
        np.insert(part[:, [0, 1, 3, 4]] / centered.unit + centered.centers.ravel(), [2, 4], 1, axis=1)
        for part in (centered.rows, centered.crowded)
    ]
    unit, spreads = (
        4 / np.sum([own[0, 0], own[1, 1], other[0, 0], other[1, 1]]),
        (centered.widest / centered.unit, centered.narrowest / centered.unit),
    )
    matches = _Calibrated(
        np.ascontiguousarray(rows[0]),
        rows[1],
        centered.places,
        unit,
        centered.centers,
        spreads[0],
        spreads[1],
        (own, other),
    )
    found = _unambiguous(
        matches, consensus(name, RELATIVE_POSE_OF_PIXELS, matches.rows, matches.narrowest, how, unit), how
    )
    if cost == "algebraic":  # of the four poses in the linear solution, the one next to the search's
        u, _, vt = np.linalg.svd(algebraic_fundamental(matches.rows[found.inliers]))
        turns = [u @ np.array([[0, -s, 0], [s, 0, 0], [0, 0, 1]]) @ vt * np.linalg.det(u @ vt) for s in (1, -1)]
        rotation = max(turns, key=lambda turn: np.vdot(turn, found.model[:, :3]))
        found = replace(found, model=np.column_stack([rotation, u[:, 2] * np.sign(u[:, 2] @ found.model[:, 3])]))

    def parameters(model: Array) -> Array:
        return model / [1, 1, 1, np.linalg.norm(model[:, 3])]

    return Essential(matches, RELATIVE_POSE_OF_PIXELS.kind, _ESSENTIAL_COSTS, 5, parameters, found, cost, sigma)


def _centered(points: Array, name: str) -> tuple[Array, Array, float]:
    """The points about their centre and in units of their spread, then those two."""
    center, scatter = center_and_scatter(points)
    if not (scale := math.sqrt(np.trace(scatter))):
        raise NoModelError(f"no model: the points are all in one place, which does not determine {name}")
    return (points - center) / scale, center, scale


def _pose(
    name: str, estimator: Estimator, rows: Array, spread: float, unit: float, robust: Robustness, sigma: float | None,
    parameters: Any,
) -> Pose:  # fmt: skip
    found = consensus(name, estimator, rows, spread, chosen(robust), unit)
    inliers, error = rows[found.inliers], estimator.residual
    points = inliers[:, 3:] - inliers[:, 3:].sum(axis=0) / found.count
    axes = np.sqrt(np.abs(np.linalg.eigvalsh(points.T @ points / found.count)))[::-1]
    if estimator is SIMILARITY_3D:
        refuse_mirrored(name, estimator, rows, spread, chosen(robust), unit, found, axes[2])
    is_narrow = axes[1] <= 0.3 * axes[0]  # else no noise that is worth a fit could hide a line
    noise = math.sqrt(np.mean(error.evaluate(found.model, inliers) ** 2)) / spread if is_narrow else 0
    if axes[1] <= max(3 * noise if noise < 0.1 else 0, 1e-7) * axes[0]:
        raise NoModelError(f"no model: the points are collinear, which does not determine {name}")

    def errors() -> tuple[Array, float]:
        distances, squares = lengths_and_squares(error.evaluate(found.model, rows) / unit, found.inliers)
        return distances, squares / (sigma or 1) ** 2

    def covariance() -> Array:
        return (
            unit_covariance(error, estimator.kind, found.model, parameters, rows[found.inliers])
            * (unit * (sigma or 1)) ** 2
        )

    freedom = found.count * len(error.outputs) - estimator.kind.freedom
    return Pose(parameters(found.model), found.inliers, freedom, errors, covariance, sigma is not None)


def _paired(first: Any, second: Any, width: int, least: int, name: str) -> tuple[Array, Array]:
    a, b = rows_of(first, 3, "the points"), rows_of(second, width, "their matches")
    if len(a) != len(b):
        raise InputError(f"there are {len(a)} points, but {len(b)} matches")
    require_rows(len(a), least, name)
    return a, b


def camera_pose(
    points: Any, pixels: Any, camera: Any, *, robust: Robustness = True, sigma: float | None = None
) -> Pose:
    """[R | t] from the world to a camera (3, 3) that sees points (n, 3) at pixels (n, 2), by reprojection error."""
    points, pixels = _paired(points, pixels, 2, 4, name := "a camera's pose")
    (ideal, camera), (local, center, scale) = _ideal(pixels, camera), _centered(points, name)
    rows = np.hstack([normalized(np.insert(ideal, 2, 1, axis=1)), local])

    def parameters(model: Array) -> Array:
        return np.column_stack([model[:, :3].T, -(model[:, 3] * scale + center) @ model[:, :3]])

    spread = _centered(ideal, name)[2] * 0.5**0.5
    return _pose(
        name, ABSOLUTE_POSE_OF_PIXELS, rows, spread, 2 / (camera[0, 0] + camera[1, 1]), robust, sigma, parameters
    )


def similarity_3d(first: Any, second: Any, *, robust: Robustness = True, sigma: float | None = None) -> Pose:
    """[s R | t] that takes points (n, 3) nearest to their matches, whose noise is `sigma`."""
    first, second = _paired(first, second, 3, 3, name := "a similarity")
    (a, center_a, scale_a), (b, center_b, scale_b) = _centered(first, name), _centered(second, name)

    def parameters(model: Array) -> Array:
        linear = model[:, :3] * (scale_b / scale_a)
        return np.column_stack([linear, model[:, 3] * scale_b + center_b - linear @ center_a])

    return _pose(name, SIMILARITY_3D, np.hstack([a, b]), 3**-0.5, 1 / scale_b, robust, sigma, parameters)
