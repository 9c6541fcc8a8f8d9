"""The fundamental matrix F, with bᵀ F a = 0, from seven matches (Hartley and Zisserman 2004, §11.1.2)."""

from resect.fit.algebra import epipolar_null_space, real_roots
from resect.fit.epipolar import Match, sampson_error
from resect.fit.ransac import Estimator
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline
from resect.runtime.vectors import stack
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Matrix, Matrix3, Value, Vector


class RankTwo(Value):
    """A singular 3×3 matrix. Multiplying by invertible ones keeps it so; damping absorbs the spare freedoms."""

    SHAPE, FREEDOM = (3, 3), 12

    @property
    def matrix(self) -> Matrix:
        return Matrix.from_components(self.components, self.shape)

    def retract(self, step: Vector) -> Value:
        left, right = Matrix.from_components(step[:9], (3, 3)), Matrix.skew(step[9:])
        return (Matrix.identity(3) + left) @ self.matrix @ (Matrix.identity(3) + right)


@Traced
def fundamental_error(fundamental: RankTwo, match: Match) -> Scalar:
    return sampson_error(fundamental.matrix, match[:3], match[3:])


@Traced
def _determinant_cubic(a: Matrix3, b: Matrix3) -> Vector:
    """The coefficients of det(A + x B)."""
    cofactors_a, cofactors_b = a.cofactors(), b.cofactors()
    return Vector(cofactors_a[0].dot(a[0]), cofactors_a.dot(b), cofactors_b.dot(a), cofactors_b[0].dot(b[0]))


_cubic = _determinant_cubic.routine()


@inline
def seven_point(rays: Array, sample: Array, models: Array) -> int:
    basis, cubic, roots = stack((2, 9)), stack(4), stack(3)
    epipolar_null_space(rays, sample, basis)
    _cubic((basis, basis), (0, 1), cubic)
    count = real_roots(cubic, roots)
    for k in range(count):
        for i in range(9):
            models[k, i] = basis[0, i] + roots[k] * basis[1, i]
    return count


FUNDAMENTAL = Estimator(fundamental_error, 7, seven_point, 3)
