"""A point from the rays that see it."""

from typing import Annotated, TypeAlias

from resect.fit.ransac import Estimator, from_rows
from resect.symbolic.function import Traced
from resect.symbolic.values import Vector, Vector3

WorldRay: TypeAlias = Annotated[Vector, 7]
"""Its origin, its unit direction, and the pixels in a radian."""


@Traced
def sighting_error(point: Vector3, ray: WorldRay) -> Vector:
    return ((point - ray[:3]).normalized() - ray[3:6]) * ray[6]


@Traced
def _midpoint(first: WorldRay, second: WorldRay) -> Vector:
    a, b, baseline = first[3:6], second[3:6], second[:3] - first[:3]
    normal = a.cross(b)
    depths = Vector(baseline.cross(b).dot(normal), baseline.cross(a).dot(normal)) / normal.squared_norm()
    return (first[:3] + a * depths[0] + second[:3] + b * depths[1]) * 0.5


TRIANGULATION = Estimator(sighting_error, 2, from_rows(_midpoint), 1)
