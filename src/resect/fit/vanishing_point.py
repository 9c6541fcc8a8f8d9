"""The direction that many edges share. An edge is the unit normal of the plane through it and its camera."""

from resect.fit.ransac import Estimator, from_rows
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector, Vector3


@Traced
def edge_error(direction: Vector3, normal: Vector3) -> Scalar:
    return direction.normalized().dot(normal)


@Traced
def _intersection(first: Vector3, second: Vector3) -> Vector:
    return first.cross(second).normalized()


VANISHING_POINT = Estimator(edge_error, 2, from_rows(_intersection), 1)
