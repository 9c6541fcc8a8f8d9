import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from resect.geometry.rotations import Pose3, Rotation3, quaternion_from_rotation, rotation_from_vector
from resect.optimize import Problem, residual
from resect.runtime.errors import InputError
from resect.symbolic.function import Rows, Traced
from resect.symbolic.program import Program
from resect.symbolic.scalar import Scalar, atan2, cos, exp, log, maximum, sin, sqrt, where
from resect.symbolic.values import Vector, Vector2, Vector3


def run(program, *tables):
    out = np.empty((len(tables[0]), len(program.outputs)))
    program.interpret([table.reshape(len(table), -1) for table in tables], out)
    return out


def check_jacobians(function, *arrays):
    for argument, kind in enumerate(function.kinds.values()):
        derived = run(Program([entry for row in function.jacobian(argument) for entry in row]), *arrays)
        columns = []
        for step in 1e-6 * np.eye(kind.freedom):
            ends = []
            for sign in (1, -1):
                moved = run(kind.retraction(), arrays[argument], sign * step[None])
                ends.append(run(function.program, *arrays[:argument], moved, *arrays[argument + 1 :]))
            columns.append((ends[0] - ends[1]) / 2e-6)
        np.testing.assert_allclose(derived, np.stack(columns, axis=-1).reshape(derived.shape), atol=1e-6, rtol=1e-6)


@Traced
def everything(v: Vector3, s: Scalar):
    x, y, z = v
    branch = where(s > 0, log(s) * sqrt(s), exp(s) / (1 + x * x))
    return Vector(
        atan2(x, y) * sin(z),
        branch + maximum(x, y) ** 3,
        abs(z) * cos(s),
        v.norm(),
        (2 + z * z) ** -1.5,
        branch * x,
        4,
        y,
        z,
    )


def test_every_operation_has_the_right_value_and_derivative():
    rng = np.random.default_rng(0)
    v, s = rng.normal(size=(53, 3)), rng.normal(size=53)
    x, y, z = v.T
    branch = np.where(s > 0, np.log(np.abs(s)) * np.sqrt(np.abs(s)), np.exp(s) / (1 + x * x))
    columns = [
        np.arctan2(x, y) * np.sin(z),
        branch + np.maximum(x, y) ** 3,
        abs(z) * np.cos(s),
        np.linalg.norm(v, axis=1),
    ]
    expected = np.column_stack([*columns, (2 + z * z) ** -1.5, branch * x, 4 + 0 * x, y, z])
    np.testing.assert_allclose(everything.evaluate(v, s), expected, rtol=1e-12)
    np.testing.assert_allclose(everything.evaluate(v, s, compiled=True), expected, rtol=1e-12)
    check_jacobians(everything, v, s)  # log(s) is NaN wherever its branch is not taken


def test_jacobians_on_manifolds():
    @Traced
    def mixed(pose: Pose3, turn: Rotation3, point: Vector3):
        return pose.to_local(turn @ point), (pose.rotation.inverse() @ turn).log()

    rng = np.random.default_rng(1)
    first, second = (Rotation.random(30, rng).as_matrix() for _ in range(2))
    check_jacobians(
        mixed, np.concatenate([first, rng.normal(size=(30, 3, 1))], axis=2), second, rng.normal(size=(30, 3))
    )


@pytest.mark.parametrize("angle", [0, 1e-9, 1e-4, 1, math.pi - 1e-3])
def test_exp_and_log_at_awkward_angles(angle):
    @Traced
    def there_and_back(vector: Vector3):
        return Rotation3.exp(vector).log()

    vectors = angle * np.vstack([np.eye(3), [0.6, 0, -0.8]])
    rotations = Rotation.from_rotvec(vectors)
    np.testing.assert_allclose(rotation_from_vector.evaluate(vectors), rotations.as_matrix(), atol=1e-14)
    expected = rotations.as_quat(canonical=True, scalar_first=True)
    np.testing.assert_allclose(quaternion_from_rotation.evaluate(rotations.as_matrix()), expected, atol=1e-14)
    np.testing.assert_allclose(there_and_back.evaluate(vectors), vectors, atol=1e-12)
    check_jacobians(there_and_back, vectors)


def test_jacobians_are_finite_at_zero_distance_and_a_half_turn():
    @Traced
    def edge_cases(vector: Vector3, turn: Rotation3):
        return vector.norm(), turn.log()

    entries = [entry for argument in (0, 1) for row in edge_cases.jacobian(argument) for entry in row]
    assert np.isfinite(run(Program(entries), np.zeros((1, 3)), np.diag([1.0, -1, -1])[None])).all()


def test_a_python_branch_is_refused():
    @Traced
    def branching(x: Scalar):
        return x if x == 0 else -x

    with pytest.raises(InputError, match="where"):
        branching.evaluate(np.zeros(2))


@pytest.mark.parametrize(
    ("v", "s", "message"),
    [
        (np.zeros((4, 2)), np.zeros(4), "`v` needs rows of shape"),
        (np.zeros((4, 3)), np.zeros(5), "different numbers of rows"),
        (Rows(np.zeros((4, 3)), np.array([0, 4])), np.zeros(2), "`v` in row 1 is number 4 of 4"),
    ],
)
def test_bad_arguments_never_reach_a_kernel(v, s, message):
    with pytest.raises(InputError, match=message):
        everything.evaluate(v, s, compiled=True)


def test_a_newcomers_mistakes_name_their_remedy():
    @residual
    def decay(p: Vector2, t: Scalar):
        return p[0] * np.exp(-p[1] * t)

    problem, t = Problem(), np.arange(5.0)
    with pytest.raises(InputError, match="a row for each variable"):
        problem.add(decay, problem.variables([1.0, 1.0]), t)
    with pytest.raises(InputError, match=r"decay, line \d+: .*resect\.optimize\.math"):
        problem.add(decay, problem.variables([[1.0, 1.0]]), t)
