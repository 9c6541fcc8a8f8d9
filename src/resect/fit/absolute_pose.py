"""A camera's pose from three known points and their rays (Grunert 1841, as in Haralick et al. 1994)."""

from typing import Annotated, TypeAlias

from resect.fit.algebra import real_roots
from resect.fit.ransac import Estimator
from resect.geometry.rotations import Pose3, Rotation3
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline
from resect.runtime.vectors import stack
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar, sqrt, total
from resect.symbolic.values import Matrix, Vector

Sighting: TypeAlias = Annotated[Vector, 6]
"""A unit ray in the camera, then the point in the world."""


@Traced
def ray_error(world_from_cam: Pose3, sighting: Sighting) -> Vector:
    return world_from_cam.to_local(sighting[3:]).normalized() - sighting[:3]


def _times(a: Vector, b: Vector) -> Vector:
    """The product of polynomials, kept to degree four."""
    return Vector(*(total(a[i] * b[k - i] for i in range(len(a)) if 0 <= k - i < len(b)) for k in range(5)))


def _depth_ratios(p: Vector, q: Vector, r: Vector) -> tuple[Vector, Vector, Vector, Scalar]:
    """With depths s, u s and v s, the law of cosines holds for each side of the triangle.

    Returns polynomials in v: |p − r|² / s², and the numerator and denominator of u; then |p − q|² / |p − r|².
    """
    side = (p[3:] - r[3:]).squared_norm()
    near, far = (p[3:] - q[3:]).squared_norm() / side, (q[3:] - r[3:]).squared_norm() / side
    base = Vector(1, -2 * p[:3].dot(r[:3]), 1)
    return base, base * (far - near) + Vector(1, 0, -1), Vector(2 * p[:3].dot(q[:3]), -2 * q[:3].dot(r[:3]), 0), near


@Traced
def _quartic(p: Sighting, q: Sighting, r: Sighting) -> Vector:
    """1 + u² − 2 u cos(p, q) = near · base, times the squared denominator."""
    base, top, bottom, near = _depth_ratios(p, q, r)
    return _times(top, top - bottom * bottom[0]) + _times(_times(bottom, bottom), Vector(1, 0, 0) - base * near)


def frame_of(a: Vector, b: Vector, c: Vector) -> Matrix:
    along, normal = (b - a).normalized(), (b - a).cross(c - a).normalized()
    return Matrix(along, normal, along.cross(normal))


@Traced
def _pose_at_root(p: Sighting, q: Sighting, r: Sighting, v: Scalar) -> Pose3:
    base, top, bottom = (polynomial.dot(Vector(1, v, v * v)) for polynomial in _depth_ratios(p, q, r)[:3])
    depth = sqrt((p[3:] - r[3:]).squared_norm() / base)
    local = p[:3] * depth, q[:3] * (depth * top / bottom), r[:3] * (depth * v)
    rotation = Rotation3(frame_of(p[3:], q[3:], r[3:]).T @ frame_of(*local))
    return Pose3(rotation, p[3:] - rotation @ local[0])


_coefficients, _pose = _quartic.routine(), _pose_at_root.routine()


@inline
def three_point(sightings: Array, sample: Array, models: Array) -> int:
    quartic, roots, ratio, count = stack(5), stack(4), stack((1, 1)), 0
    _coefficients((sightings, sightings, sightings), sample, quartic)
    for k in range(real_roots(quartic, roots)):
        if roots[k] > 0:
            ratio[0, 0] = roots[k]
            _pose((sightings, sightings, sightings, ratio), (sample[0], sample[1], sample[2], 0), models[count])
            count += 1
    return count


ABSOLUTE_POSE_OF_RAYS = Estimator(ray_error, 3, three_point, 4)
