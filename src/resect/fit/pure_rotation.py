"""The rotation that takes vectors to their matches, from two of them."""

from typing import Annotated, TypeAlias

from resect.fit.ransac import Estimator, from_rows
from resect.geometry.rotations import Rotation3
from resect.symbolic.function import Traced
from resect.symbolic.values import Matrix, Vector

VectorPair: TypeAlias = Annotated[Vector, 6]


@Traced
def rotation_error(second_from_first: Rotation3, pair: VectorPair) -> Vector:
    return second_from_first @ pair[:3] - pair[3:]


def _triad(a: Vector, b: Vector) -> Matrix:
    middle, normal = (a.normalized() + b.normalized()).normalized(), a.cross(b).normalized()
    return Matrix(middle, normal, middle.cross(normal))


@Traced
def _from_two(p: VectorPair, q: VectorPair) -> Rotation3:
    return Rotation3(_triad(p[3:], q[3:]).T @ _triad(p[:3], q[:3]))


ROTATION = Estimator(rotation_error, 2, from_rows(_from_two), 1)
"""R with b ≈ R a, for rows of two vectors (a, b)."""
