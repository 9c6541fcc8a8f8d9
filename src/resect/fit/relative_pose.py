"""The pose of a second camera from five matches: b ∝ R (depth · a) + t (Nistér 2004)."""

import itertools

import numpy as np

from resect.fit.algebra import epipolar_null_space, real_roots, reduce_rows
from resect.fit.epipolar import Match, of_matches, sampson_error
from resect.fit.ransac import Estimator
from resect.geometry.rotations import Pose3, Rotation3
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline
from resect.runtime.vectors import add_product, set_zero, stack
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar, sqrt, where
from resect.symbolic.values import Matrix, Matrix3, Vector


def _depth_signs(turned: Vector, b: Vector, translation: Vector) -> tuple[Scalar, Scalar]:
    """Positive multiples of the depths λ and μ in μ b = λ R a + t."""
    cosine, along_a, along_b = turned.dot(b), turned.dot(translation), b.dot(translation)
    return cosine * along_b - along_a, along_b - cosine * along_a


def is_in_front(turned: Vector, b: Vector, translation: Vector) -> Scalar:
    first, second = _depth_signs(turned, b, translation)
    return (first > 0) & (second > 0)


@Traced
def relative_pose_error(second_from_first: Pose3, match: Match) -> Scalar:
    """The Sampson error; or, where the rays would meet behind a camera, the error of a point at infinity."""
    rotation, translation, a, b = second_from_first.rotation, second_from_first.translation, match[:3], match[3:]
    sampson = sampson_error(Matrix.skew(translation) @ rotation.matrix, a, b)
    return where(is_in_front(rotation @ a, b, translation), sampson, sqrt((rotation @ a - b).squared_norm() / 2))


@Traced
def _pose_of_essential(essential: Matrix3, match: Match) -> Pose3:
    """Of the four poses with E ∝ [t]× R, the one that has this match in front (Horn 1990)."""
    essential = essential.normalized() * 2**0.5
    match = Vector(*match[:3].normalized(), *match[3:].normalized())
    cofactors = essential.cofactors()  # t (Rᵀt)ᵀ, so every column is a multiple of t
    columns = list(cofactors.T)
    translation = columns[0]
    for column in columns[1:]:
        longer = column.squared_norm() > translation.squared_norm()
        translation = Vector(*(where(longer, new, old) for new, old in zip(column, translation, strict=True)))
    translation = translation.normalized()
    twist = Matrix.skew(translation) @ essential
    # Under the wrong one of the two rotations, the depths have opposite signs.
    first, second = _depth_signs((cofactors - twist) @ match[:3], match[3:], translation)
    rotation = Rotation3(cofactors - twist * where(first * second > 0, 1, -1))
    rotation = Rotation3.from_quaternion(rotation.quaternion())  # an ill-conditioned root gives only a rough one
    first, _ = _depth_signs(rotation @ match[:3], match[3:], translation)
    return Pose3(rotation, translation * where(first > 0, 1, -1))


_null_space = of_matches(epipolar_null_space, 5).routine()
_decompose = _pose_of_essential.routine()

# E = x X + y Y + z Z + W. The cubic monomials of (x, y, z), in the order that makes elimination leave z alone.
_MONOMIALS = ["xxx", "yyy", "xxy", "xyy", "xxz", "xx", "yyz", "yy", "xyz", "xy"]
_MONOMIALS += ["xzz", "xz", "x", "yzz", "yz", "y", "zzz", "zz", "z", ""]
_COLUMNS = np.array(
    [_MONOMIALS.index("".join(sorted(factors))) for factors in itertools.product(["x", "y", "z", ""], repeat=3)]
)


@inline
def _constraints(basis: Array, matrix: Array) -> None:
    """The ten cubics (E Eᵀ − tr(E Eᵀ) / 2) E = 0 and det E = 0, as rows of coefficients."""
    entries, gram, minors, cubic = stack((3, 3, 4)), stack((3, 3, 16)), stack((3, 16)), stack(64)
    rows = stack((3, 3, 4))
    for i in range(3):
        for j in range(3):
            for k in range(4):
                rows[i, j, k] = entries[j, i, k] = basis[k, 3 * i + j]
    set_zero(gram, 144)
    set_zero(minors, 48)
    set_zero(matrix, 200)
    for i in range(3):
        for j in range(3):
            add_product(gram[i, j], 1.0, rows[i], rows[j], 3, 4, 4)
        add_product(minors[i], 1.0, rows[1, (i + 1) % 3], rows[2, (i + 2) % 3], 1, 4, 4)
        add_product(minors[i], -1.0, rows[1, (i + 2) % 3], rows[2, (i + 1) % 3], 1, 4, 4)
    for k in range(16):
        half_trace = (gram[0, 0, k] + gram[1, 1, k] + gram[2, 2, k]) / 2
        for i in range(3):
            gram[i, i, k] -= half_trace
    for row in range(10):
        set_zero(cubic, 64)
        add_product(
            cubic, 1.0, entries[row % 3] if row < 9 else rows[0], gram[row // 3] if row < 9 else minors, 3, 4, 16
        )
        for k in range(64):
            matrix[row, _COLUMNS[k]] += cubic[k]


@inline
def five_point(rays: Array, sample: Array, models: Array) -> int:
    basis, matrix, hidden = stack((4, 9)), stack((10, 20)), stack((3, 3, 5))
    _null_space(rays, sample, basis)
    _constraints(basis, matrix)
    reduce_rows(matrix)
    # Rows xxz − z·xx, yyz − z·yy and xyz − z·xy are linear in (x, y, 1), with polynomials in z as coefficients.
    set_zero(hidden, 45)
    for i in range(3):
        for j in range(3):
            constant = 12 + 3 * j + (j == 2)
            for power in range(3 + (j == 2)):
                hidden[i, j, power] += matrix[4 + 2 * i, constant - power]
                hidden[i, j, power + 1] -= matrix[5 + 2 * i, constant - power]
    determinant, roots = stack(13), stack(10)
    set_zero(determinant, 13)
    for j in range(3):
        left, right = (j + 1) % 3, (j + 2) % 3
        for p in range(5):
            for q in range(5):
                minor = hidden[1, left, p] * hidden[2, right, q] - hidden[1, right, p] * hidden[2, left, q]
                for r in range(5):
                    determinant[p + q + r] += minor * hidden[0, j, r]
    count, line, essential = real_roots(determinant[:11], roots), stack((2, 3)), stack((1, 9))
    for k in range(count):
        z = roots[k]
        for i in range(2):
            for j in range(3):
                terms = hidden[i, j]
                line[i, j] = terms[0] + z * (terms[1] + z * (terms[2] + z * (terms[3] + z * terms[4])))
        x, y = line[0, 1] * line[1, 2] - line[0, 2] * line[1, 1], line[0, 2] * line[1, 0] - line[0, 0] * line[1, 2]
        w = line[0, 0] * line[1, 1] - line[0, 1] * line[1, 0]
        for i in range(9):
            essential[0, i] = x * basis[0, i] + y * basis[1, i] + w * (z * basis[2, i] + basis[3, i])
        _decompose((essential, rays), (0, sample[0]), models[k])
    return count


RELATIVE_POSE_OF_RAYS = Estimator(relative_pose_error, 5, five_point, 10)
