"""The error of a match under an epipolar constraint. A match is two unit rays (a, b), so errors are in radians."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from resect.symbolic.function import Traced, kind_of
from resect.symbolic.scalar import Scalar, sqrt
from resect.symbolic.values import Matrix, Vector

Match: TypeAlias = Annotated[Vector, 6]


def sampson_error(matrix: Matrix, a: Vector, b: Vector) -> Scalar:
    """To first order, how far the two rays must turn in all for bᵀ M a = 0."""
    line_in_b, line_in_a = matrix @ a, matrix.T @ b
    product = b.dot(line_in_b)
    # A unit ray moves only across itself, so each gradient loses its part along the ray, which is the product.
    return product / sqrt(line_in_a.squared_norm() + line_in_b.squared_norm() - 2 * product * product)


def of_matches(function: Callable[..., Any], count: int) -> Traced[..., Any]:
    """For a function of any number of matches."""
    return Traced(function, {f"match {k}": kind_of(Match) for k in range(count)})
