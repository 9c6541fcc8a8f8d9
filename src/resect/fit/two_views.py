"""Maps and epipolar geometry between two images, from matched points."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from resect.fit import pixel_models as models
from resect.fit.consensus import Consensus, Robust, Robustness, chosen, consensus, is_rare, search
from resect.fit.matches import PixelMatches, algebraic_fundamental, algebraic_homography
from resect.fit.ransac import Estimator
from resect.fit.refinement import lengths_and_squares, refined, unit_covariance
from resect.fit.results import Fit
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.problem import Problem, solve_quietly
from resect.runtime.arrays import Array, lengths
from resect.runtime.choices import Cost, checked_choice
from resect.runtime.errors import InputError, NoModelError
from resect.symbolic.function import Kind, Traced

_LEAST_SCALING = 0.01  # a smaller change of scale leaves the rigid motion about right


class TwoViews(Fit):
    """`matrix` maps the first image to the second; or, for epipolar geometry, has (x₂, y₂, 1) F (x₁, y₁, 1)ᵀ = 0.

    Residuals and χ² are Sampson's errors, but under the transfer cost they are its own.
    """

    def __init__(
        self, matches: PixelMatches, kind: Kind, costs: Mapping[str, Traced[..., Any]], freedoms: int,
        parameters: Callable[[Array], Array], found: Consensus, cost: Cost, sigma: float | None,
    ) -> None:  # fmt: skip
        model, inliers = found.model, found.inliers
        checked_choice("cost", cost, get_args(Cost))
        if not (sigma is None or sigma > 0):
            raise InputError(f"sigma must be positive, not {sigma}")
        self._matches, self._kind, self._costs, self._epipolar = matches, kind, costs, costs is not models.MAP_COSTS
        if cost in ("transfer", "symmetric"):
            model = refined(costs[cost], kind, model, matches.rows[inliers])
        elif cost == "reprojection":
            model = self._corrected_by(model, matches.rows[inliers], False)[0]
        self._model, measure, unit = model, "transfer" if cost == "transfer" else "sampson", matches.unit * (sigma or 1)

        def errors() -> tuple[Array, float]:
            own = models.for_kind(costs[measure], kind.type).evaluate(model, self._rows)
            distances, squares = lengths_and_squares(own, np.r_[inliers, np.zeros(len(matches.crowded), bool)])
            return distances[matches.places] / matches.unit, squares / unit**2

        def covariance() -> Array:
            return unit_covariance(costs[measure], kind, model, parameters, matches.rows[inliers]) * unit**2

        freedom = int(np.count_nonzero(inliers)) * (2 - self._epipolar) - freedoms
        agreeing = inliers
        if len(matches.crowded):
            late = models.for_kind(costs["sampson"], kind.type).evaluate(model, matches.crowded, compiled=True)
            agreeing = np.concatenate([inliers, lengths(late.reshape(len(late), -1)) < found.threshold])
        super().__init__(parameters(model), agreeing[matches.places], freedom, errors, covariance, sigma is not None)

    @property
    def matrix(self) -> Array:
        return self.parameters

    @property
    def _rows(self) -> Array:
        return np.vstack([self._matches.rows, self._matches.crowded])

    def _corrected_by(self, model: Array, rows: Array, held: bool) -> tuple[Array, Array]:
        problem = Problem()
        unknown, points = problem.variables(model[None], self._kind.type, held=held), problem.variables(rows[:, :2])
        problem.add(self._costs["reprojection"], unknown, points, rows)
        solution = solve_quietly(problem, Options(500, 1e-12, 1e-8, eliminate=points))
        return solution[unknown][0], solution[points]

    @cached_property
    def corrected(self) -> tuple[Array, Array]:
        """For each inlier, the nearest two points that fit the matrix exactly."""
        rows = self._rows[self._matches.places[self.inliers]]
        first = self._corrected_by(self._model, rows, True)[1]
        images = np.insert(first, 2, 1, axis=1) @ self._relation(self._model).T
        second = images[:, :2] / (
            np.linalg.norm(images[:, :2], axis=1, keepdims=True) if self._epipolar else images[:, 2:]
        )
        if self._epipolar:
            second = rows[:, 3:5] - second * (np.sum(images * rows[:, 3:], axis=1) / lengths(images[:, :2]))[:, None]
        return self._matches.pixels(first, 0), self._matches.pixels(second, 1)

    @staticmethod
    def _relation(model: Array) -> Array:
        return model


def _fits_better(
    estimator: Estimator, rival: tuple[Consensus, Array], own: tuple[Consensus, Array], factor: float
) -> bool:
    """Whether a rival has about as many inliers or more, and as many rows fit our own model only far more loosely."""
    if (count := rival[0].count) < max(0.8 * own[0].count, estimator.sample_size + 2):
        return False
    theirs, ours = (
        np.sort(lengths(estimator.residual.evaluate(fit.model, rows)))[count - 1] for fit, rows in (rival, own)
    )
    return bool(ours > factor * theirs + 1e-6)


def refuse_mirrored(
    name: str, estimator: Estimator, rows: Array, spread: float, how: Robust | None, unit: float, found: Consensus,
    thickness: float,
) -> None:  # fmt: skip
    """A turn fits the strip along a mirror's axis, as between pixels, whose y points down, and a map.

    `thickness` is the inliers' deviation along their shortest axis.
    """
    if found.threshold < 0.2 * thickness:  # they lie in no such strip
        return
    flipped = rows * [1, -1, 1, 1, 1, 1]
    other = search(estimator, flipped, spread, how, unit, samples=50)
    if other and _fits_better(estimator, (other, flipped), (found, rows), 10):
        raise NoModelError(f"no model: the second points mirror the first, which {name} cannot do; negate one axis")


def _refuse_scaled(matches: PixelMatches, how: Robust, found: Consensus) -> None:
    """Under a change of scale, a rigid motion fits the points around any one of them, or all of them loosely."""
    inliers, half = np.flatnonzero(found.inliers), min(found.count // 2, 32)
    spans = matches.rows[inliers[:half]] - matches.rows[inliers[-half:]]
    scales = np.hypot(spans[:, 3], spans[:, 4]) / (np.hypot(spans[:, 0], spans[:, 1]) + 1e-100)
    if abs(np.sort(scales)[half // 2] - 1) < _LEAST_SCALING:
        return
    other = search(models.SIMILARITY, matches.rows, matches.spread, how, matches.unit, found.model, 50)
    if other and _fits_better(models.RIGID, (other, matches.rows), (found, matches.rows), 3):
        raise NoModelError(
            f"no model: the second points are {math.hypot(*other.model[0, :2]):.3g} times as far apart as the first, "
            "which a rigid motion cannot do; fit a similarity"
        )


def _map(
    name: str, estimator: Estimator, first: Any, second: Any, cost: Cost, robust: Robustness, sigma: float | None
) -> TwoViews:
    matches, how, kind = (
        PixelMatches.of(first, second, estimator.sample_size, name, bool(robust)),
        chosen(robust),
        estimator.kind,
    )
    projective, flexible = estimator is models.HOMOGRAPHY_OF_PIXELS, estimator.sample_size > 2
    if flexible and matches.narrowest < 1e-7 * matches.widest:
        matches.require_breadth(name)
    guess = algebraic_homography(matches.rows) if projective and not how else None
    try:
        found = consensus(name, estimator, matches.rows, matches.spread, how, matches.unit, guess)
    except NoModelError:
        if flexible and matches.narrowest < 0.05 * matches.widest:
            raise NoModelError(f"no model: the points are nearly collinear, which does not determine {name}") from None
        raise
    if flexible:
        matches.require_breadth(
            name, found.inliers, threshold_of(estimator, matches, found, how), estimator.sample_size - 3
        )
    else:
        thickness = matches.breadth(found.inliers)[1]
        refuse_mirrored(name, estimator, matches.rows, matches.spread, how, matches.unit, found, thickness)
    if how and estimator is models.RIGID:
        _refuse_scaled(matches, how, found)
    if projective and cost == "algebraic":
        found = replace(found, model=algebraic_homography(matches.rows[found.inliers]))

    def parameters(model: Array) -> Array:
        matrix = matches.to_pixels(1) @ model @ matches.from_pixels(0)
        return matrix / (matrix[2, 2] or np.linalg.norm(matrix))

    cost = "transfer" if cost == "algebraic" and not projective else cost  # they are one and the same
    return TwoViews(matches, kind, models.MAP_COSTS, kind.freedom, parameters, found, cost, sigma)


def threshold_of(estimator: Estimator, matches: PixelMatches, found: Consensus, how: Robust | None) -> float:
    """A plain fit has none, so it is given one of five deviations."""
    if how and len(matches.rows) > estimator.sample_size:
        return max(found.threshold, 1e-7)
    errors = estimator.residual.evaluate(found.model, matches.rows)
    return 5 * math.sqrt(np.sum(errors**2) / max(errors.size - estimator.sample_size * errors[0].size, 1)) + 1e-7


def rigid(
    first: Any, second: Any, *, cost: Cost = "sampson", robust: Robustness = True, sigma: float | None = None
) -> TwoViews:
    """A turn and a shift, from points (n, 2) to their matches. `sigma` is the noise of a coordinate, if it is known."""
    return _map("a rigid motion", models.RIGID, first, second, cost, robust, sigma)


def similarity(
    first: Any, second: Any, *, cost: Cost = "sampson", robust: Robustness = True, sigma: float | None = None
) -> TwoViews:
    """A turn, a change of scale and a shift; see `rigid`."""
    return _map("a similarity", models.SIMILARITY, first, second, cost, robust, sigma)


def affine(
    first: Any, second: Any, *, cost: Cost = "sampson", robust: Robustness = True, sigma: float | None = None
) -> TwoViews:
    """Any linear map and a shift; see `rigid`."""
    return _map("an affine map", models.AFFINE, first, second, cost, robust, sigma)


def homography(
    first: Any, second: Any, *, cost: Cost = "sampson", robust: Robustness = True, sigma: float | None = None
) -> TwoViews:
    """The map between two views of a plane, with its last entry one; see `rigid`."""
    return _map("a homography", models.HOMOGRAPHY_OF_PIXELS, first, second, cost, robust, sigma)


def _beyond_the_plane(matches: PixelMatches, found: Consensus, how: Robust | None) -> Consensus:
    """A plane and any two wrong matches give a matrix that most rows fit, so the rest must find the epipole again.

    After Chum, Werner and Matas (2005).
    """
    rows, threshold = matches.rows, threshold_of(models.FUNDAMENTAL_OF_PIXELS, matches, found, how)
    sample = np.ascontiguousarray(rows[found.inliers][:: -(-found.count // 100)])
    plane = search(models.HOMOGRAPHY_OF_PIXELS, sample, matches.spread, Robust(threshold=threshold), samples=20)
    if plane is None or plane.count < 0.5 * len(sample):
        return found
    parallax = lengths(models.HOMOGRAPHY_OF_PIXELS.residual.evaluate(plane.model, rows, compiled=True))
    away = parallax > threshold
    carried, spread = rows[away], matches.narrowest
    images = carried[:, :3] @ plane.model.T
    carried[:, :2] = images[:, :2] / (images[:, 2:] + 1e-300)
    if how and (
        epipole := search(models.EPIPOLE, carried, spread, replace(how, ordered=False), matches.unit, samples=2000)
    ):
        other = search(
            models.FUNDAMENTAL_OF_PIXELS,
            rows,
            spread,
            how,
            matches.unit,
            np.cross(epipole.model, plane.model, axis=0),
            1,
        )
        found = other if other and other.cost < found.cost else found
    witnesses = away & found.inliers
    if np.count_nonzero(witnesses) > max(0.25 * found.count, 6):
        return found
    # A match close to the plane fits many epipoles, and is weak evidence for this one; but many such add up.
    errors = models.FUNDAMENTAL_OF_PIXELS.residual.evaluate(found.model, rows[witnesses], compiled=True)
    for reach in np.sort(parallax[witnesses])[:1:-1][:3]:  # wrong matches are mostly farther off than right ones
        count = int(np.count_nonzero(near := parallax[witnesses] <= reach))
        chance = 1.25 * np.exp(np.log(np.minimum(parallax[witnesses][near], spread)).mean())
        variance, level = np.sum(errors[near] ** 2) / (count - 2), 1 if count >= max(0.1 * found.count, 8) else 3e-4
        if is_rare(int(np.count_nonzero(away & (parallax <= reach))), count, 2, 1, variance / chance**2, level):
            return found
    raise NoModelError(
        "no model: the matches lie in one plane, or the camera only turned, which does not determine a fundamental "
        "matrix; fit a homography"
    )


def fundamental(
    first: Any, second: Any, *, cost: Cost = "sampson", robust: Robustness = True, sigma: float | None = None
) -> TwoViews:
    """The epipolar geometry of two uncalibrated views, as a matrix of rank two and unit norm; see `rigid`."""
    name, how, estimator = "a fundamental matrix", chosen(robust), models.FUNDAMENTAL_OF_PIXELS
    matches = PixelMatches.of(first, second, 8, name, bool(robust))
    if matches.narrowest < 1e-7 * matches.widest:
        matches.require_breadth(name)
    guess = None if how else algebraic_fundamental(matches.rows)
    found = consensus(name, estimator, matches.rows, matches.narrowest, how, matches.unit, guess)
    found = _beyond_the_plane(matches, found, how)
    if cost == "algebraic":
        found = replace(found, model=algebraic_fundamental(matches.rows[found.inliers]))

    def parameters(model: Array) -> Array:
        matrix = matches.from_pixels(1).T @ model @ matches.from_pixels(0)
        return matrix / math.sqrt(np.vdot(matrix, matrix))

    return TwoViews(matches, estimator.kind, models.EPIPOLAR_COSTS, 7, parameters, found, cost, sigma)
