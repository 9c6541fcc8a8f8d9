"""A similarity of the plane, as the complex numbers (a, b) in z ↦ a z + b."""

from typing import Annotated, TypeAlias

from resect.fit.ransac import Estimator, from_rows
from resect.symbolic.function import Traced
from resect.symbolic.values import Vector

PointPair: TypeAlias = Annotated[Vector, 4]
"""A point, then its image."""


def _times(a: Vector, b: Vector) -> Vector:
    return Vector(a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])


@Traced
def similarity_error(similarity: Annotated[Vector, 4], pair: PointPair) -> Vector:
    return _times(similarity[:2], pair[:2]) + similarity[2:] - pair[2:]


@Traced
def _through_two(first: PointPair, second: PointPair) -> Vector:
    step = second - first
    factor = _times(step[2:], Vector(step[0], -step[1])) / step[:2].squared_norm()
    return Vector(*factor, *(first[2:] - _times(factor, first[:2])))


PLANAR_SIMILARITY = Estimator(similarity_error, 2, from_rows(_through_two), 1)
