"""What minimal solvers share: real roots, elimination and null spaces."""

import math

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline
from resect.runtime.vectors import stack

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


@inline
def epipolar_null_space(rays: Array, sample: Array, basis: Array) -> None:
    """An orthonormal basis (9 − len(sample), 9) of the matrices M with bᵀ M a = 0 for the sampled rows (a, b).

    Householder reflections triangularise the constraints; their product's last columns are the basis.
    """
    count, reflectors = len(sample), stack((9, 9))
    for k in range(9):
        vector = reflectors[k] if k < count else basis[k - count]
        for i in range(9):
            vector[i] = rays[sample[k], 3 + i // 3] * rays[sample[k], i % 3] if k < count else 1.0 * (i == k)
        for step in range(min(k, count)):
            j, dot = step if k < count else count - 1 - step, 0.0
            for i in range(j, 9):
                dot += reflectors[j, i] * vector[i]
            for i in range(j, 9):
                vector[i] -= dot * reflectors[j, i]
        if k < count:
            squared = 0.0
            for i in range(k, 9):
                squared += vector[i] * vector[i]
            vector[k] += math.copysign(math.sqrt(squared), vector[k])
            scale = 1 / math.sqrt(math.fabs(vector[k]) * math.sqrt(squared))  # to a squared length of two
            for i in range(k, 9):
                vector[i] *= scale
