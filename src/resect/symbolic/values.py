"""Traced values made of several numbers: vectors and matrices, and the base of every other type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Self, TypeAlias, overload

from resect.runtime.errors import InputError
from resect.symbolic.scalar import Number, Scalar, scalar, sqrt, total


class Value:
    """Numbers stored row-major as an array of `shape`, which an optimiser moves with `retract`."""

    SHAPE: ClassVar[tuple[int, ...] | None] = None
    """Set by the types whose shape is always the same."""

    FREEDOM: ClassVar[int | None] = None
    """Set by the types that have fewer degrees of freedom than numbers."""

    components: tuple[Scalar, ...]
    shape: tuple[int, ...]
    __array_ufunc__ = None

    @classmethod
    def from_components(cls, components: Iterable[Number], shape: tuple[int, ...]) -> Self:
        value = cls.__new__(cls)
        value.components, value.shape = tuple(map(scalar, components)), shape
        return value

    def retract(self, step: Vector) -> Value:
        """This value, moved by a step in its degrees of freedom. Its Jacobian is derived from this."""
        return self.from_components((a + b for a, b in zip(self.components, step, strict=True)), self.shape)

    def local(self, other: Value) -> Vector:
        """The step that leads to another value: the inverse of `retract`, at least to first order."""
        return Vector(*(b - a for a, b in zip(self.components, other.components, strict=True)))

    @classmethod
    def fault(cls, values: Any) -> Any:
        """Which rows of an array are no value of this type."""
        return False


class _Linear(Value):
    """A value that adds and scales."""

    def _like(self, components: Iterable[Number]) -> Self:
        plain: Any = Vector if isinstance(self, Vector) else Matrix  # a sum of unit vectors is none
        return plain.from_components(components, self.shape)

    def _paired(self, other: Self | Number) -> Iterator[tuple[Scalar, Number]]:
        if not isinstance(other, _Linear):
            if isinstance(other, Iterable):
                raise InputError("combine a traced vector with a Vector(...), not with a list or an array")
            return ((a, other) for a in self.components)
        if other.shape != self.shape:
            raise InputError(f"values of shapes {self.shape} and {other.shape} cannot be combined")
        return zip(self.components, other.components, strict=True)

    def __add__(self, other: Self | Number) -> Self:
        return self._like(a + b for a, b in self._paired(other))

    def __sub__(self, other: Self | Number) -> Self:
        return self._like(a - b for a, b in self._paired(other))

    def __mul__(self, other: Self | Number) -> Self:
        return self._like(a * b for a, b in self._paired(other))

    def __radd__(self, other: Number) -> Self:
        return self + other

    def __rsub__(self, other: Number) -> Self:
        return -self + other

    def __abs__(self) -> Self:
        return self._like(map(abs, self.components))

    def __pow__(self, exponent: Number) -> Self:
        return self._like(a**exponent for a in self.components)

    def __rmul__(self, other: Number) -> Self:
        return self * other

    def __truediv__(self, other: Self | Number) -> Self:
        return self._like(a * (1 / scalar(b)) for a, b in self._paired(other))

    def __neg__(self) -> Self:
        return self._like(-a for a in self.components)

    def dot(self, other: Self) -> Scalar:
        return total((self * other).components)

    def squared_norm(self) -> Scalar:
        return self.dot(self)

    def norm(self) -> Scalar:
        return sqrt(self.squared_norm())

    def normalized(self) -> Self:
        return self / self.norm()


class Vector(_Linear):
    """`Vector(x, y, z)`. Arithmetic is by component."""

    def __init__(self, *components: Number) -> None:
        self.components, self.shape = tuple(map(scalar, components)), (len(components),)

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[Scalar]:
        return iter(self.components)

    @overload
    def __getitem__(self, index: int) -> Scalar: ...
    @overload
    def __getitem__(self, index: slice) -> Vector: ...
    def __getitem__(self, index: int | slice) -> Scalar | Vector:
        return Vector(*self.components[index]) if isinstance(index, slice) else self.components[index]

    def cross(self, other: Vector) -> Vector:
        (a, b, c), (x, y, z) = self, other
        return Vector(b * z - c * y, c * x - a * z, a * y - b * x)


class Matrix(_Linear):
    """`Matrix(row, row, ...)`. `@` is the matrix product, `*` is by component."""

    def __init__(self, *rows: Iterable[Number]) -> None:
        self.components = tuple(scalar(entry) for row in rows for entry in row)
        self.shape = (len(rows), len(self.components) // len(rows))

    @classmethod
    def identity(cls, size: int) -> Matrix:
        return Matrix(*([float(i == j) for j in range(size)] for i in range(size)))

    @classmethod
    def skew(cls, vector: Vector) -> Matrix:
        """[v]×, for which [v]× w = v × w."""
        x, y, z = vector
        return Matrix([0, -z, y], [z, 0, -x], [-y, x, 0])

    def __iter__(self) -> Iterator[Vector]:
        return (self[row] for row in range(self.shape[0]))

    def __getitem__(self, row: int) -> Vector:
        first = range(self.shape[0])[row] * self.shape[1]
        return Vector(*self.components[first : first + self.shape[1]])

    @property
    def T(self) -> Matrix:
        return Matrix(*zip(*self, strict=True))

    def cofactors(self) -> Matrix:
        """Of a 3×3 matrix: its determinant times its inverse transposed."""
        a, b, c = self
        return Matrix(b.cross(c), c.cross(a), a.cross(b))

    def trace(self) -> Scalar:
        return total(row[k] for k, row in enumerate(self))

    @overload
    def __matmul__(self, other: Vector) -> Vector: ...
    @overload
    def __matmul__(self, other: Matrix) -> Matrix: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Vector):
            return Vector(*(row.dot(other) for row in self))
        return Matrix(*(self @ column for column in other.T)).T


Vector2: TypeAlias = Annotated[Vector, 2]
Vector3: TypeAlias = Annotated[Vector, 3]
Matrix3: TypeAlias = Annotated[Matrix, 3, 3]
