"""The fundamental matrix F, with bᵀ F a = 0, from seven matches (Hartley and Zisserman 2004, §11.1.2)."""

from resect.fit.algebra import cubic_roots, epipolar_null_space
from resect.fit.epipolar import Match, of_matches, sampson_error
from resect.fit.ransac import Estimator, from_rows
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Matrix, Value, Vector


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


def seven_point_matrices(*matches: Vector) -> list[Matrix]:
    """The three singular matrices A + x B of the null space; NaN for a root that is not real."""
    a, b = (Matrix.from_components(own, (3, 3)) for own in epipolar_null_space(*matches))
    cofactors_a, cofactors_b = a.cofactors(), b.cofactors()
    roots = cubic_roots(cofactors_a[0].dot(a[0]), cofactors_a.dot(b), cofactors_b.dot(a), cofactors_b[0].dot(b[0]))
    return [a + b * root for root in roots]


FUNDAMENTAL_OF_RAYS = Estimator(fundamental_error, 7, from_rows(of_matches(seven_point_matrices, 7), 3), 3)
