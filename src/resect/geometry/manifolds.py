"""Planar poses, similarities and unit vectors, as variables of the optimiser."""

from __future__ import annotations

from typing import Any, overload

from resect.geometry.rotations import Rotation3
from resect.symbolic.scalar import Number, Scalar, angle_over_radius, cos, exp, log, scalar, sin, where, wrap_angle
from resect.symbolic.values import Matrix, Value, Vector


class Pose2(Value):
    """Stored as (x, y, θ). A step (vx, vy, ω) is composed on the right."""

    SHAPE, FREEDOM = (3,), 3

    def __init__(self, x: Number, y: Number, angle: Number) -> None:
        self.components, self.shape = (scalar(x), scalar(y), wrap_angle(angle)), (3,)

    @property
    def translation(self) -> Vector:
        return Vector(*self.components[:2])

    @property
    def angle(self) -> Scalar:
        return self.components[2]

    @property
    def rotation(self) -> Matrix:
        return Matrix([cos(self.angle), -sin(self.angle)], [sin(self.angle), cos(self.angle)])

    def to_local(self, point: Vector) -> Vector:
        return self.rotation.T @ (point - self.translation)

    def inverse(self) -> Pose2:
        x, y = self.to_local(Vector(0, 0))
        return Pose2(x, y, -self.angle)

    @overload
    def __matmul__(self, other: Vector) -> Vector: ...
    @overload
    def __matmul__(self, other: Pose2) -> Pose2: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Pose2):
            x, y = self @ other.translation
            return Pose2(x, y, self.angle + other.angle)
        return self.rotation @ other + self.translation

    @staticmethod
    def _arc(angle: Scalar) -> Matrix:
        """Takes a velocity to where it leads while turning by the angle."""
        small = angle * angle < 1e-8
        along = where(small, 1 - angle * angle / 6, sin(angle) / angle)
        across = where(small, angle / 2, 2 * sin(angle / 2) ** 2 / angle)
        return Matrix([along, -across], [across, along])

    @classmethod
    def exp(cls, twist: Vector) -> Pose2:
        x, y = cls._arc(twist[2]) @ twist[:2]
        return Pose2(x, y, twist[2])

    def log(self) -> Vector:
        arc = self._arc(angle := wrap_angle(self.angle))
        return Vector(*(arc.T @ self.translation / arc[0].squared_norm()), angle)

    def retract(self, step: Vector) -> Pose2:
        return self @ Pose2(*step)

    def local(self, other: Pose2) -> Vector:  # type: ignore[override]
        return Vector(*self.to_local(other.translation), wrap_angle(other.angle - self.angle))


class Similarity3(Value):
    """x ↦ s R x + t, stored as the 3×4 matrix [s R | t]. A step (ω, v, log s) is composed on the right."""

    SHAPE, FREEDOM = (3, 4), 7

    def __init__(self, scale: Number, rotation: Rotation3, translation: Vector) -> None:
        stacked = Matrix(*(rotation.matrix * scale).T, translation).T
        self.components, self.shape = stacked.components, stacked.shape

    @property
    def _linear(self) -> Matrix:
        return Matrix(*(self.components[first : first + 3] for first in (0, 4, 8)))

    @property
    def scale(self) -> Scalar:
        return self._linear.norm() / 3**0.5

    @property
    def rotation(self) -> Rotation3:
        return Rotation3(self._linear / self.scale)

    @property
    def translation(self) -> Vector:
        return Vector(*self.components[3::4])

    def inverse(self) -> Similarity3:
        back = self.rotation.inverse()
        return Similarity3(1 / self.scale, back, -(back @ self.translation) / self.scale)

    @overload
    def __matmul__(self, other: Vector) -> Vector: ...
    @overload
    def __matmul__(self, other: Similarity3) -> Similarity3: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Similarity3):
            return Similarity3(1, Rotation3(self._linear @ other._linear), self @ other.translation)
        return self._linear @ other + self.translation

    def retract(self, step: Vector) -> Similarity3:
        return self @ Similarity3(exp(step[6]), Rotation3.exp(step[:3]), step[3:6])

    def local(self, other: Similarity3) -> Vector:  # type: ignore[override]
        step = self.inverse() @ other
        return Vector(*step.rotation.log(), *step.translation, log(step.scale))

    @classmethod
    def fault(cls, values: Any) -> Any:
        linear = values[:, :, :3]
        return Rotation3.fault(linear / ((linear**2).sum(axis=(1, 2), keepdims=True) / 3 + 1e-300) ** 0.5)


class UnitVector3(Vector):
    """A direction. Its two freedoms are along an orthonormal basis across it (Duff et al. 2017)."""

    SHAPE, FREEDOM = (3,), 2

    def _across(self) -> Matrix:
        x, y, z = self
        sign = where(z < 0, -1, 1)
        a = -1 / (sign + z)
        return Matrix([1 + sign * x * x * a, sign * x * y * a, -sign * x], [x * y * a, sign + y * y * a, -y])

    def retract(self, step: Vector) -> Vector:
        return (self._across().T @ step + self).normalized()

    def local(self, other: Value) -> Vector:
        direction = Vector(*other.components)
        across = self._across() @ direction
        return across * angle_over_radius(across.squared_norm(), self.dot(direction))  # type: ignore[arg-type]

    @classmethod
    def fault(cls, values: Any) -> Any:
        return abs((values**2).sum(axis=1) - 1) > 1e-5
