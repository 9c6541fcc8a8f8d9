"""Rotations and rigid poses in 3D."""

from __future__ import annotations

from typing import Annotated, Any, overload

import numpy as np

from resect.runtime.arrays import Array, normalized
from resect.symbolic.function import Traced
from resect.symbolic.scalar import angle_over_radius, cos, sin, sqrt, where
from resect.symbolic.values import Matrix, Value, Vector, Vector3


class Rotation3(Value):
    """Stored as a 3×3 matrix R. A step ω moves it to R exp([ω]×)."""

    SHAPE, FREEDOM = (3, 3), 3

    def __init__(self, matrix: Matrix) -> None:
        self.components, self.shape = matrix.components, matrix.shape

    @property
    def matrix(self) -> Matrix:
        return Matrix.from_components(self.components, self.shape)

    @classmethod
    def from_quaternion(cls, quaternion: Vector) -> Rotation3:
        """From (w, x, y, z), of any length."""
        skew = Matrix.skew(quaternion[1:])
        return Rotation3(Matrix.identity(3) + (skew * quaternion[0] + skew @ skew) * (2 / quaternion.squared_norm()))

    @classmethod
    def exp(cls, vector: Vector) -> Rotation3:
        """From an axis scaled by the angle in radians."""
        squared = vector.squared_norm()
        angle, small = sqrt(squared), squared < 1e-8
        scale = where(small, 0.5 - squared / 48, sin(angle / 2) / angle)
        return cls.from_quaternion(Vector(where(small, 1 - squared / 8, cos(angle / 2)), *(vector * scale)))

    def quaternion(self) -> Vector:
        """The unit (w, x, y, z) with w ≥ 0."""
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self.matrix
        # These are the rows of 4 q qᵀ. The one with the largest diagonal entry is the accurate multiple of q.
        rows = [
            Vector(1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
            Vector(zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
            Vector(xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
            Vector(yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
        ]
        best, largest = rows[0], rows[0][0]
        for k in (1, 2, 3):
            larger = rows[k][k] > largest
            best = Vector(*(where(larger, new, old) for new, old in zip(rows[k], best, strict=True)))
            largest = where(larger, rows[k][k], largest)
        return best.normalized() * where(best[0] < 0, -1, 1)

    def log(self) -> Vector:
        """The axis scaled by the angle, which is at most π."""
        quaternion = self.quaternion()
        return quaternion[1:] * (2 * angle_over_radius(quaternion[1:].squared_norm(), quaternion[0]))

    def inverse(self) -> Rotation3:
        return Rotation3(self.matrix.T)

    @overload
    def __matmul__(self, other: Vector) -> Vector: ...
    @overload
    def __matmul__(self, other: Rotation3) -> Rotation3: ...
    def __matmul__(self, other: Any) -> Any:
        return Rotation3(self.matrix @ other.matrix) if isinstance(other, Rotation3) else self.matrix @ other

    def retract(self, step: Vector) -> Rotation3:
        return self @ Rotation3.exp(step)

    def local(self, other: Rotation3) -> Vector:  # type: ignore[override]
        return (self.inverse() @ other).log()

    @classmethod
    def fault(cls, values: Any) -> Any:
        matrices = values[:, :, :3]
        skewed = np.abs(matrices @ transposed(matrices) - np.eye(3)).max(axis=(1, 2), initial=0) > 1e-3
        return skewed | (np.linalg.det(matrices) < 0)


class Pose3(Value):
    """x ↦ R x + t, stored as the 3×4 matrix [R | t]. A step (ω, v) moves it to [R exp([ω]×) | t + R v]."""

    SHAPE, FREEDOM = (3, 4), 6

    def __init__(self, rotation: Rotation3, translation: Vector) -> None:
        stacked = Matrix(*rotation.matrix.T, translation).T
        self.components, self.shape = stacked.components, stacked.shape

    @property
    def rotation(self) -> Rotation3:
        return Rotation3(Matrix(*(self.components[first : first + 3] for first in (0, 4, 8))))

    @property
    def translation(self) -> Vector:
        return Vector(*self.components[3::4])

    def to_local(self, point: Vector) -> Vector:
        """The inverse pose applied to a point."""
        return self.rotation.inverse() @ (point - self.translation)

    def inverse(self) -> Pose3:
        return Pose3(self.rotation.inverse(), self.to_local(Vector(0, 0, 0)))

    @overload
    def __matmul__(self, other: Vector) -> Vector: ...
    @overload
    def __matmul__(self, other: Pose3) -> Pose3: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Pose3):
            return Pose3(self.rotation @ other.rotation, self @ other.translation)
        return self.rotation @ other + self.translation

    @classmethod
    def exp(cls, twist: Vector) -> Pose3:
        """From (ω, v)."""
        turn, velocity, squared = twist[:3], twist[3:], twist[:3].squared_norm()
        angle, small = sqrt(squared), squared < 1e-4
        first = where(small, 0.5 - squared / 24, (1 - cos(angle)) / squared)
        second = where(small, 1 / 6 - squared / 120, (1 - sin(angle) / angle) / squared)
        return Pose3(Rotation3.exp(turn), velocity + turn.cross(velocity * first + turn.cross(velocity) * second))

    def log(self) -> Vector:
        """(ω, v)."""
        quaternion, shift = self.rotation.quaternion(), self.translation
        ratio = angle_over_radius(quaternion[1:].squared_norm(), quaternion[0])  # (θ / 2) / sin(θ / 2)
        turn = quaternion[1:] * (2 * ratio)
        squared = turn.squared_norm()
        second = where(squared < 1e-4, 1 / 12 + squared / 720, (1 - ratio * quaternion[0]) / squared)
        return Vector(*turn, *(shift + turn.cross(turn.cross(shift) * second - shift * 0.5)))

    def retract(self, step: Vector) -> Pose3:
        return Pose3(self.rotation.retract(step[:3]), self @ step[3:])

    def local(self, other: Pose3) -> Vector:  # type: ignore[override]
        return Pose3(self.rotation.inverse() @ other.rotation, self.to_local(other.translation)).log()

    @classmethod
    def fault(cls, values: Any) -> Any:
        return Rotation3.fault(values)


@Traced
def rotation_from_vector(vector: Vector3) -> Rotation3:
    return Rotation3.exp(vector)


@Traced
def quaternion_from_rotation(rotation: Rotation3) -> Annotated[Vector, 4]:
    return rotation.quaternion()


@Traced
def rotation_from_quaternion(quaternion: Annotated[Vector, 4]) -> Rotation3:
    return Rotation3.from_quaternion(quaternion)


@Traced
def vector_from_rotation(rotation: Rotation3) -> Vector3:
    return rotation.log()


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def rotated(rotations: Array, vectors: Array) -> Array:
    """R v for rotations (..., 3, 3) and vectors (..., 3)."""
    return np.einsum("...ij,...j->...i", rotations, vectors)


def angles_between(first: Array, second: Array) -> Array:
    """The angle in radians that separates rotations (..., 3, 3), from ‖A − B‖ = √8 sin(θ / 2)."""
    return 2 * np.arcsin(np.minimum(np.linalg.norm(first - second, axis=(-2, -1)) / np.sqrt(8), 1))


def nearest_rotations(matrices: Array) -> Array:
    """The rotations closest to matrices (..., 3, 3). For Σ b aᵀ, that is the least-squares R in b ≈ R a."""
    u, _, vt = np.linalg.svd(matrices)
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[..., None]
    return u @ vt


def pose_matrices(rotations: Array, translations: Array) -> Array:
    """(..., 3, 4), as Pose3 stores them."""
    return np.concatenate([rotations, translations[..., None]], axis=-1)


def leveling(ups: Array) -> Array:
    """Rotations (..., 3, 3) that take directions (..., 3) to +z, and keep x as nearly as they can."""
    reference = np.where(np.abs(ups[..., :1]) < 0.9, [1.0, 0, 0], [0, 0, 1.0])
    north = normalized(np.cross(ups, reference))
    return np.stack([np.cross(north, ups), north, ups], axis=-2)


def turns_about_z(angles: Array) -> Array:
    return rotation_from_vector.evaluate(np.multiply.outer(angles, [0, 0, 1.0]))
