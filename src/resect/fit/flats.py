"""Lines and planes nearest to points, with errors in every coordinate."""

import math
from functools import cached_property
from typing import Annotated, Any, TypeAlias

import numpy as np

from resect.fit.consensus import Robust, Robustness, beats_chance, chosen, require_rows, rows_of, search
from resect.fit.ransac import Estimator, from_rows
from resect.fit.refinement import lengths_and_squares, refined, unit_covariance
from resect.fit.results import Fit
from resect.fit.scatter import center_and_scatter
from resect.runtime.arrays import Array, normalized
from resect.runtime.errors import InputError, NoModelError
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar, sqrt
from resect.symbolic.values import Matrix, Vector, Vector2, Vector3

_Axis: TypeAlias = Annotated[Vector, 6]


@Traced
def _distance(flat: Vector, point: Vector) -> Scalar:
    """From normal · x = offset."""
    return (flat[:-1].dot(point) - flat[-1]) / flat[:-1].norm()


@Traced
def _deviations(flat: Vector, point: Vector, covariance: Matrix) -> Scalar:
    """The Mahalanobis distance, whose least squares is York's (1966) fit."""
    return (flat[:-1].dot(point) - flat[-1]) / sqrt(flat[:-1].dot(covariance @ flat[:-1]))


@Traced
def _from_axis(axis: _Axis, point: Vector3) -> Vector:
    return (point - axis[:3]).cross(axis[3:].normalized())


@Traced
def _line_through(p: Vector2, q: Vector2) -> Vector:
    normal = Vector(p[1] - q[1], q[0] - p[0]).normalized()
    return Vector(*normal, normal.dot(p))


@Traced
def _plane_through(p: Vector3, q: Vector3, r: Vector3) -> Vector:
    normal = (q - p).cross(r - p).normalized()
    return Vector(*normal, normal.dot(p))


@Traced
def _axis_through(p: Vector3, q: Vector3) -> Vector:
    direction = (q - p).normalized()
    return Vector(*(p - direction * direction.dot(p)), *direction)


LINE = Estimator(_distance.specialized([(3,), (2,)]), 2, from_rows(_line_through), 1)
PLANE = Estimator(_distance.specialized([(4,), (3,)]), 3, from_rows(_plane_through), 1)
AXIS = Estimator(_from_axis, 2, from_rows(_axis_through), 1, dimensions=2)


class Flat(Fit):
    """A line in the plane, or a plane: `normal · x = offset`, with a unit normal. Residuals are signed distances."""

    @property
    def normal(self) -> Array:
        return self.parameters[:-1]

    @property
    def offset(self) -> float:
        return float(self.parameters[-1])

    @property
    def coefficients(self) -> Array:
        """c, in y = c₀ + c₁ x or in z = c₀ + c₁ x + c₂ y. NaN if it is vertical."""
        upright = abs(self.normal[-1]) < 1e-14
        return np.append(self.offset, -self.normal[:-1]) / (math.nan if upright else self.normal[-1])

    @cached_property
    def coefficient_covariance(self) -> Array:
        size = len(self.normal)
        slopes = np.zeros((size, size + 1))
        slopes[0, -1], slopes[1:, :-2], slopes[:, -2] = 1, -np.eye(size - 1), -self.coefficients
        return slopes @ self.covariance @ slopes.T / (self.normal[-1] ** 2 or math.nan)


class Axis(Fit):
    """A line in space."""

    @property
    def point(self) -> Array:
        """On it, amid the inliers."""
        return self.parameters[:3]

    @property
    def direction(self) -> Array:
        return self.parameters[3:]


def _covariances(shape: tuple[int, ...], sigma: Any, covariance: Any) -> Array | None:
    if sigma is None and covariance is None:
        return None
    try:
        given = np.broadcast_to(sigma, shape)[:, None] ** 2 * np.eye(shape[1]) if covariance is None else covariance
        matrices = np.broadcast_to(np.asarray(given, float), (*shape, shape[1]))
        values = np.linalg.eigvalsh(matrices)
        sound = (values[:, 0] >= -1e-12 * values[:, -1]) & (values[:, -1] > 0) & np.isfinite(values[:, -1])
    except (ValueError, np.linalg.LinAlgError):
        raise InputError(
            f"sigma must be finite and fit the shape {shape}, or the covariance {(*shape, shape[1])}"
        ) from None
    if not sound.all() or (sigma is not None and (covariance is not None or np.min(sigma) < 0)):
        raise InputError(
            f"give either sigma or a covariance, not negative and not all zero; see row {np.argmin(sound)}"
        )
    return matrices


def _principal(points: Array, estimator: Estimator, units: Any = 1.0) -> tuple[Array, Array]:
    """The orthogonal least-squares model, and the points' deviation along each axis, widest first, in those units."""
    center = points.mean(axis=0)
    _, singular, axes = np.linalg.svd(np.linalg.qr(points - center, "r") / units)
    normal = normalized(axes[-1] / units)
    model = np.append(center, axes[0]) if estimator is AXIS else np.append(normal, normal @ center)
    return model, np.append(singular, 0)[: len(center)] / math.sqrt(len(points))


def _is_determined(deviations: Array, count: int, freedom: int) -> bool:
    """Whether the flat's narrowest axis is longer than the next, by more than round noise makes it (Mauchly 1940)."""
    inside, across = deviations[freedom - 1 : freedom + 1]
    if inside <= 1e-9 * deviations[0]:
        return False
    return bool(count <= freedom + 1 or (2 * inside * across / (inside**2 + across**2)) ** (count - freedom - 1) < 0.01)


def _are_related(estimator: Estimator, points: Array) -> bool:
    """Whether the coordinates are correlated, whatever their units."""
    deviations = _principal(points, estimator, points.std(axis=0) + 1e-9)[1]
    return _is_determined(deviations, len(points), estimator.sample_size - 1)


def _start(name: str, estimator: Estimator, points: Array, noise: Array | None) -> Array:
    """The orthogonal fit, in units of each coordinate's noise if that is known."""
    inside, widths = estimator.sample_size - 1, points.std(axis=0)
    units: Any = 1.0
    if noise is not None and widths.min() > 1e-9:
        units = np.maximum(np.sqrt(np.einsum("nii->i", noise) / len(noise)), 1e-4 * widths)
    model, deviations = _principal(points, estimator, units)
    determined = _is_determined(deviations, len(points), inside)
    if determined and noise is None and 3 * deviations[inside] > deviations[inside - 1]:
        # Noise that fills an oblong frame is longer than it is wide too, but its coordinates are unrelated.
        determined = _are_related(estimator, points)
    if not determined:
        fault = "are collinear" if deviations[inside - 1] < 0.2 * deviations[0] else "scatter in all directions"
        raise NoModelError(f"no model: the points {fault}, which does not determine {name}")
    if noise is not None and np.einsum("i,nij,j->n", model[:-1], noise, model[:-1]).min() <= 0:
        raise NoModelError("no model: the points lie along the one coordinate that has noise; give sigma for each")
    return model


def _searched(estimator: Estimator, points: Array, unit: float, how: Robust) -> Array:
    """All of them, unless a part is clearly the better explanation."""
    axes = np.sqrt(np.abs(np.linalg.eigvalsh(center_and_scatter(points)[1])))[::-1]
    spread = max(axes[estimator.sample_size - 2], 1e-9)
    if (found := search(estimator, points, spread, how, unit)) and beats_chance(estimator, points, spread, found):
        return found.inliers
    if how.threshold and not (found and found.inliers.all()):
        raise NoModelError(f"no model: no more of the {len(points)} rows agree within {how.threshold:g} than by chance")
    return np.ones(len(points), bool)


def _unrounded(points: Array) -> Array:
    """Coordinates that are rounded, or set to a few levels, spread over their step: each value is an exact flat."""
    steps = np.zeros(points.shape[1])
    for axis, column in enumerate(points.T):
        values, counts = np.unique(column, return_counts=True)
        if 2 <= len(values) <= len(points) / 2:
            gaps, (rival, most) = np.sort(np.diff(values)), np.sort(counts)[-2:]
            if 2 * rival > most or (len(gaps) > 1 and gaps[1] < 1.001 * gaps[0]):
                steps[axis] = gaps[0]
    return points + steps * np.random.default_rng(0).uniform(-0.5, 0.5, points.shape)


def _inliers(estimator: Estimator, points: Array, unit: float, how: Robust | None) -> Array:
    if not how:
        return np.ones(len(points), bool)
    if how.threshold:
        return _searched(estimator, points, unit, how)

    def agreeing(rows: Array) -> Array:
        found = _searched(estimator, rows, unit, how)
        if found.all() or np.ptp(rows[found], axis=0).min() > 0:
            return found
        # They share one value of a coordinate. That is only a step of a slope, if the wider set has one.
        wider = _searched(estimator, _unrounded(rows), unit, how)
        return wider if _are_related(estimator, rows[wider]) else found

    inliers = agreeing(points)
    # Where one coordinate's numbers dwarf another's, even the outliers lie along the flat. So look again at one scale.
    widths = points[inliers].std(axis=0)
    if 1e-14 < widths.min() < widths.max() / 2:
        even = (points[inliers] - points[inliers].mean(axis=0)) / widths
        core, across = agreeing(even), estimator.sample_size - 1
        if _principal(even[core], estimator)[1][across] < _principal(even, estimator)[1][across] / 2:
            inliers[inliers] = core
    return inliers


def _flat(name: str, estimator: Estimator, given: Array, sigma: Any, covariance: Any, robust: Robustness) -> Any:
    require_rows(len(given), estimator.sample_size, name)
    noise, (center, scatter) = _covariances(given.shape, sigma, covariance), center_and_scatter(given)
    if not (scale := math.sqrt(max(np.trace(scatter), 0)) or float(np.ptp(given, axis=0).max())):
        raise NoModelError(f"no model: the points are all in one place, which does not determine {name}")
    points, kind, how = (given - center) / scale, estimator.kind, chosen(robust)
    if noise is not None and estimator is AXIS:
        raise InputError("a line in space takes no sigma or covariance")
    error, data = (estimator.residual, [points]) if noise is None else (_deviations, [points, noise / scale**2])
    error = error.specialized([kind, *(own.shape for own in data)])

    def fitted(inliers: Array) -> Any:
        rows = [own[inliers] for own in data]
        model = _start(name, estimator, rows[0], None if noise is None else rows[1])
        model = model if noise is None else refined(error, kind, model, *rows)
        sign = np.sign(model[-2] if abs(model[-2]) > 1e-12 else model[np.argmax(np.abs(model[:-1]))])

        def parameters(model: Array) -> Array:
            if estimator is AXIS:
                direction = model[3:] / np.linalg.norm(model[3:])
                along = direction * (direction @ (points[inliers].mean(axis=0) - model[:3]))
                return np.append((model[:3] + along) * scale + center, direction)
            unit = model * (sign / np.linalg.norm(model[:-1]))
            return np.append(unit[:-1], unit[-1] * scale + unit[:-1] @ center)

        def errors() -> tuple[Array, float]:
            distances, squares = lengths_and_squares(
                estimator.residual.evaluate(model * (sign if estimator is not AXIS else 1), points), inliers
            )
            return distances * scale, squares * scale**2 if noise is None else float(
                np.sum(error.evaluate(model, *rows) ** 2)
            )

        def unit() -> Array:
            return unit_covariance(error, kind, model, parameters, *rows) / (scale**2 if noise is None else 1)

        freedom = (int(inliers.sum()) - estimator.sample_size) * (2 if estimator is AXIS else 1)
        return (Axis if estimator is AXIS else Flat)(
            parameters(model), inliers, freedom, errors, unit, noise is not None
        )

    inliers = _inliers(estimator, points, 1 / scale, how)
    if noise is not None and how and how.threshold is None and not inliers.all():
        # The search measures plain distances. A row that its own noise explains is no outlier.
        first = fitted(inliers)
        allowed = (
            3.5
            * np.sqrt(np.einsum("i,nij,j->n", first.normal, noise, first.normal))
            * max(1, np.nan_to_num(first.sigma))
        )
        inliers = inliers | (np.abs(first.residuals) < allowed)
    return fitted(inliers)


def line(points: Any, *, sigma: Any = None, covariance: Any = None, robust: Robustness = True) -> Any:
    """The line nearest to points (n, 2), as a `Flat`; or to points (n, 3), as an `Axis`.

    Args:
        sigma: The noise of each coordinate: one, (2,) or (n, 2). With (0, σ) it is the regression of y on x.
        covariance: Instead, (2, 2) or (n, 2, 2).
    """
    points = rows_of(points, (2, 3), "the points")
    return _flat("a line", LINE if points.shape[1] == 2 else AXIS, points, sigma, covariance, robust)


def plane(points: Any, *, sigma: Any = None, covariance: Any = None, robust: Robustness = True) -> Flat:
    """The plane nearest to points (n, 3); see `line`."""
    return _flat("a plane", PLANE, rows_of(points, 3, "the points"), sigma, covariance, robust)
