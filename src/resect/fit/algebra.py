"""What minimal solvers share: real roots, elimination and null spaces."""

import math
from functools import reduce

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline
from resect.runtime.vectors import stack
from resect.symbolic.scalar import Scalar, atan2, cos, exp, log, sqrt, where
from resect.symbolic.values import Matrix, Vector

_COEFFICIENTS = 11  # of the five-point polynomial, the longest


@inline
def real_roots(coefficients: Array, roots: Array) -> int:
    """The simple real roots of Σ coefficients[k] xᵏ, ascending. Returns how many.

    A polynomial is monotonic between the roots of its derivative, so each derivative brackets the next lower one.
    """
    degree, derivative, brackets = len(coefficients) - 1, stack(_COEFFICIENTS), stack(_COEFFICIENTS)
    bound, count = 0.0, 0
    for k in range(degree):  # Fujiwara's bound
        bound = max(bound, 2 * math.exp(math.log(math.fabs(coefficients[k] / coefficients[degree])) / (degree - k)))
    if not bound < 1e15:
        return 0
    for order in range(degree - 1, -1, -1):
        top, binomial = degree - order, 1.0
        for k in range(top + 1):
            derivative[k] = coefficients[k + order] * binomial
            binomial *= (k + order + 1) / (k + 1)
        for k in range(count):
            brackets[k] = roots[k]
        brackets[count], left, negative = bound, -bound, (derivative[top] < 0) != (top % 2 == 1)
        intervals, count = count + 1, 0
        for interval in range(intervals):
            low, high, value = left, brackets[interval], 0.0
            for k in range(top, -1, -1):
                value = value * high + derivative[k]
            left = high
            if (value < 0) == negative:
                continue
            x = (low + high) / 2
            for _ in range(200):  # Newton's method, and bisection where that leaves the bracket
                value, slope = 0.0, 0.0
                for k in range(top, -1, -1):
                    slope, value = slope * x + value, value * x + derivative[k]
                low, high = (x, high) if (value < 0) == negative else (low, x)
                previous, x = x, x - value / slope
                if not low <= x <= high:
                    x = (low + high) / 2
                if math.fabs(x - previous) <= 1e-8 * math.fabs(x):
                    break
            roots[count], negative = x, not negative
            count += 1
    return count


@inline
def reduce_rows(matrix: Array) -> None:
    """Gauss–Jordan elimination with row pivoting: the leading square becomes the identity, though is not written."""
    height, width = matrix.shape
    for column in range(height):
        pivot = column
        for row in range(column + 1, height):
            if math.fabs(matrix[row, column]) > math.fabs(matrix[pivot, column]):
                pivot = row
        scale = 1 / matrix[pivot, column]
        for k in range(column, width):
            matrix[pivot, k], matrix[column, k] = matrix[column, k], matrix[pivot, k] * scale
        for row in range(height):
            if row != column:
                factor = matrix[row, column]
                for k in range(column + 1, width):
                    matrix[row, k] -= factor * matrix[column, k]


def epipolar_null_space(*matches: Vector) -> Matrix:
    """An orthonormal basis (9 − n, 9) of the matrices M with bᵀ M a = 0 for n matches (a, b).

    Householder reflections triangularise the constraints; their product's last columns are the basis.
    """

    def reflected(vector: Vector, mirror: Vector) -> Vector:
        return vector - mirror * mirror.dot(vector)

    mirrors: list[Vector] = []
    for k, match in enumerate(matches):
        rest = reduce(reflected, mirrors, Vector(*(b * a for b in match[3:] for a in match[:3])))[k:]
        lead = rest[0] + where(rest[0] < 0, -1, 1) * rest.norm()
        mirrors.append(Vector(*[0] * k, lead, *rest[1:]) / sqrt(abs(lead) * rest.norm()))  # of squared length two
    return Matrix(*(reduce(reflected, mirrors[::-1], unit) for unit in list(Matrix.identity(9))[len(matches) :]))


def cubic_roots(constant: Scalar, linear: Scalar, square: Scalar, cube: Scalar) -> list[Scalar]:
    """By Viète's and Cardano's formulae. If only one is real, the other two are NaN."""
    a, b, c = square / (3 * cube), linear / cube, constant / cube
    q, r = a * a - b / 3, a * a * a + (c - a * b) / 2
    excess = r * r - q * q * q
    angle, radius = atan2(sqrt(-excess), r) / 3, -sqrt(q)
    along, across = radius * cos(angle), radius * sqrt(3 - 3 * cos(angle) ** 2)
    large = where(r < 0, 1, -1) * exp(log(abs(r) + sqrt(excess)) / 3)
    return [where(excess < 0, 2 * along, large + q / large) - a, across - along - a, -across - along - a]
