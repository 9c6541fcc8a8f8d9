"""Relations between two images as 3×3 matrices: their freedoms, minimal solvers and costs.

A match is (x, y, 1) in the first image and then in the second.
"""

import math
from typing import Any

from resect.fit.epipolar import Match, of_matches
from resect.fit.four_point import from_four
from resect.fit.ransac import Estimator, from_rows
from resect.fit.seven_point import RankTwo, seven_point_matrices
from resect.symbolic.function import Kind, Traced
from resect.symbolic.scalar import Scalar, cos, sin, sqrt, total, where
from resect.symbolic.values import Matrix, Value, Vector, Vector2, Vector3


def _matrix(model: Value) -> Matrix:
    return Matrix.from_components(model.components, (3, 3))


class Projective2(Value):
    """A group of maps of the plane, each step composed on the right."""

    SHAPE, FREEDOM = (3, 3), 8

    def retract(self, step: Vector) -> Value:
        return _matrix(self) @ self.near_identity(*step)

    @staticmethod
    def near_identity(*step: Any) -> Matrix:
        return Matrix.from_components([*step, *[0] * (9 - len(step))], (3, 3)) + Matrix.identity(3)


class Affine2(Projective2):
    FREEDOM = 6


class Similar2(Projective2):
    FREEDOM = 4

    @staticmethod
    def near_identity(*step: Any) -> Matrix:
        return Matrix([1 + step[0], -step[1], step[2]], [step[1], 1 + step[0], step[3]], [0, 0, 1])


class Rigid2(Projective2):
    FREEDOM = 3

    @staticmethod
    def near_identity(*step: Any) -> Matrix:
        return Similar2.near_identity(cos(step[0]) - 1, sin(step[0]), *step[1:])


def _homogeneous(match: Vector) -> tuple[Vector, Vector]:
    return Vector(match[0], match[1], 1), Vector(match[3], match[4], 1)


def mapped(matrix: Matrix, point: Vector) -> Vector:
    image = matrix @ Vector(point[0], point[1], 1)
    return image[:2] / image[2]


@Traced
def map_transfer(model: Value, match: Match) -> Vector:
    return mapped(_matrix(model), match) - match[3:5]


@Traced
def map_symmetric(model: Value, match: Match) -> tuple[Vector, Vector]:
    return map_transfer(model, match), mapped(_matrix(model).cofactors().T, match[3:]) - match[:2]


@Traced
def map_sampson(model: Value, match: Match) -> Vector:
    """The algebraic error e, times a root of (J Jᵀ)⁻¹ with J its Jacobian by the four coordinates."""
    matrix, (a, b) = _matrix(model), _homogeneous(match)
    image = matrix @ a
    error, slopes = image[:2] - b[:2] * image[2], [(matrix[k] - matrix[2] * b[k])[:2] for k in range(2)]
    first, second = (slope.squared_norm() + image[2] * image[2] for slope in slopes)
    shared = slopes[0].dot(slopes[1]) / first
    return Vector(error[0] / sqrt(first), (error[1] - shared * error[0]) / sqrt(second - shared * shared * first))


@Traced
def map_reprojection(model: Value, corrected: Vector2, match: Match) -> tuple[Vector, Vector]:
    return corrected - match[:2], mapped(_matrix(model), corrected) - match[3:5]


def epipolar_distance(matrix: Matrix, a: Vector, b: Vector) -> Scalar:
    """Of b from the line of a."""
    line = matrix @ Vector(a[0], a[1], 1)
    return line.dot(Vector(b[0], b[1], 1)) / line[:2].norm()


def epipolar_sampson(matrix: Matrix, match: Vector) -> Scalar:
    a, b = _homogeneous(match)
    line_in_b, line_in_a = matrix @ a, matrix.T @ b
    return b.dot(line_in_b) / sqrt(line_in_a[:2].squared_norm() + line_in_b[:2].squared_norm())


def epipolar_costs(matrix_of: Any) -> dict[str, Traced[..., Any]]:
    """For a model whose matrix F, with bᵀ F a = 0, is `matrix_of(model)`."""

    def sampson(model: Value, match: Match) -> Scalar:
        return epipolar_sampson(matrix_of(model), match)

    def transfer(model: Value, match: Match) -> Scalar:
        return epipolar_distance(matrix_of(model), match, match[3:])

    def symmetric(model: Value, match: Match) -> tuple[Scalar, Scalar]:
        return transfer(model, match), epipolar_distance(matrix_of(model).T, match[3:], match)

    def reprojection(model: Value, corrected: Vector2, match: Match) -> tuple[Vector, Scalar]:
        """The second corrected point is the nearest one on the first one's line."""
        return corrected - match[:2], epipolar_distance(matrix_of(model), corrected, match[3:])

    return {cost.__name__: Traced(cost) for cost in (sampson, transfer, symmetric, reprojection)}


MAP_COSTS: dict[str, Traced[..., Any]] = {
    "sampson": map_sampson, "transfer": map_transfer, "symmetric": map_symmetric, "reprojection": map_reprojection,
}  # fmt: skip
EPIPOLAR_COSTS = epipolar_costs(_matrix)


def for_kind(cost: Traced[..., Any], kind: Any) -> Traced[..., Any]:
    """With its model of that type."""
    return cost.specialized([Kind(kind, kind.SHAPE), *[()] * (cost.function.__code__.co_argcount - 1)])


def _turn(p: Vector, q: Vector, r: Vector) -> Scalar:
    return (q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0])


def _unless(degenerate: Scalar, matrix: Matrix) -> Matrix:
    return matrix * where(degenerate, math.nan, 1)


def _similarity(p: Vector, q: Vector, rigid: bool) -> Matrix:
    a, b, middle = (q - p)[:2], (q - p)[3:5], (p + q) / 2
    x, y = Vector(a.dot(b), a[0] * b[1] - a[1] * b[0]) / (a.norm() * (b if rigid else a).norm())
    shift = middle[3:5] - Matrix([x, -y], [y, x]) @ middle[:2]
    return _unless(b.squared_norm() < 1e-20, Matrix([x, -y, shift[0]], [y, x, shift[1]], [0, 0, 1]))


@Traced
def _rigid_from_two(p: Match, q: Match) -> Matrix:
    return _similarity(p, q, True)


@Traced
def _similar_from_two(p: Match, q: Match) -> Matrix:
    return _similarity(p, q, False)


@Traced
def _affine_from_three(p: Match, q: Match, r: Match) -> Matrix:
    sources, targets = (Matrix(*side) for side in zip(*map(_homogeneous, (p, q, r)), strict=True))
    top = Matrix(*list(targets.T)[:2]) @ sources.cofactors() / _turn(p, q, r)
    return _unless(abs(_turn(p, q, r) * _turn(p[3:], q[3:], r[3:])) < 1e-20, Matrix(*top, [0, 0, 1]))


@Traced
def _projective_from_four(p: Match, q: Match, r: Match, s: Match) -> Matrix:
    """A plane seen from one side keeps the sense of all four triangles; a mirror reverses all four."""
    first, *others = (
        _turn(*trio) * _turn(*(own[3:] for own in trio)) for trio in ((p, q, r), (p, q, s), (p, r, s), (q, r, s))
    )
    return _unless(
        ~((first * others[0] > 1e-40) & (first * others[1] > 1e-40) & (first * others[2] > 1e-40)),
        from_four(p, q, r, s),
    )


def _oriented_from_seven(*matches: Vector) -> list[Matrix]:
    """With e the epipole, (e × b) · F a has one sign for all points in front (Chum, Werner and Matas 2004)."""
    oriented = []
    for matrix in seven_point_matrices(*matches):
        epipole = (matrix.T[0] + matrix.T[1] * 0.618).cross(matrix.T[2])
        sides = total(epipole.cross(match[3:]).dot(matrix @ match[:3]) > 0 for match in matches)
        oriented.append(_unless((sides > 0) & (sides < 7), matrix))
    return oriented


@Traced
def _parallax_error(epipole: Vector3, match: Match) -> Scalar:
    """For a match whose first point a plane's homography has carried into the second image: F = [e]× H."""
    return epipolar_sampson(Matrix.skew(epipole), match)


@Traced
def _epipole_from_two(p: Match, q: Match) -> Vector:
    return p[:3].cross(p[3:]).cross(q[:3].cross(q[3:])).normalized()


RIGID = Estimator(for_kind(map_sampson, Rigid2), 2, from_rows(_rigid_from_two), 1, paired=True)
SIMILARITY = Estimator(for_kind(map_sampson, Similar2), 2, from_rows(_similar_from_two), 1, paired=True)
AFFINE = Estimator(for_kind(map_sampson, Affine2), 3, from_rows(_affine_from_three), 1, paired=True)
HOMOGRAPHY_OF_PIXELS = Estimator(
    for_kind(map_sampson, Projective2), 4, from_rows(_projective_from_four), 1, paired=True
)
FUNDAMENTAL_OF_PIXELS = Estimator(
    for_kind(EPIPOLAR_COSTS["sampson"], RankTwo), 7, from_rows(of_matches(_oriented_from_seven, 7), 3), 3, paired=True
)
EPIPOLE = Estimator(_parallax_error, 2, from_rows(_epipole_from_two), 1)
