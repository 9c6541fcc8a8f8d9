import numpy as np
import pytest
from scipy.optimize import least_squares

from resect.geometry.cameras import EQUIDISTANT, PERSPECTIVE, Intrinsics
from resect.geometry.rotations import Pose3
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy, Huber, Loss
from resect.optimize.problem import Problem, solve_stage
from resect.optimize.residuals import residual
from resect.optimize.schur import SchurObjective
from resect.runtime.threads import using_threads
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector2, Vector3
from resect.synthetic.shoots import orbit


def reprojection(lens):
    @residual
    def error(pose: Pose3, intrinsics: Intrinsics, point: Vector3, pixel: Vector2):
        return lens.pixel(intrinsics, pose.to_local(point)) - pixel

    return error


REPROJECTIONS = reprojection(PERSPECTIVE), reprojection(EQUIDISTANT)


@residual
def point_prior(point: Vector3, expected: Vector3):
    return (point - expected) * 20


@residual
def range_error(a: Vector3, b: Vector3, measured: Scalar):
    return (a - b).norm() - measured


@residual
def baseline(a: Pose3, b: Pose3, measured: Scalar):
    return range_error(a.translation, b.translation, measured) * 10


def mixed_bundle(rng, point_count=25):
    """Three photos share a camera, one has its own, two share a fisheye; some points have priors, some are held."""
    poses, points = orbit(rng, 6), rng.uniform(-4, 4, (point_count, 3))
    intrinsics = np.array(
        [[700, 0, 400, 300, -0.1, 0, 0, 0], [900, 0, 400, 300, 0, 0, 0, 0], [400, 0, 400, 300, 0.02, 0, 0, 0]]
    )
    camera = np.array([0, 0, 1, 0, 2, 2])
    problem = Problem()
    unknown_poses = problem.variables(poses, Pose3, held=np.arange(6) == 0)
    unknown_intrinsics = problem.variables(intrinsics, held=np.tile(~np.isin(range(8), [0, 4]), (3, 1)))
    unknown_points = problem.variables(points + rng.normal(0, 0.05, points.shape), held=rng.random(points.shape) < 0.1)
    for function, photos in zip(REPROJECTIONS, ([0, 1, 2, 3], [4, 5]), strict=True):
        photo, point = rng.permutation([(i, j) for i in photos for j in range(point_count) if rng.random() < 0.9]).T
        pixels = function.evaluate(poses[photo], intrinsics[camera[photo]], points[point], np.zeros(2))
        pixels += rng.normal(0, 0.5, pixels.shape)
        problem.add(function, unknown_poses[photo], unknown_intrinsics[camera[photo]], unknown_points[point], pixels)
    problem.add(point_prior, unknown_points[:8], points[:8])
    problem.add(baseline, unknown_poses[[1, 4, 2, 3]], unknown_poses[[2, 1, 1, 3]], [3.0, 9.0, 3.5, 0.1])
    return problem


def dense_residuals(problem):
    """The residuals as a function of one step in all free directions, without any derived Jacobian."""
    groups = problem._variables

    def residuals(free_step):
        pieces, state = np.split(free_step, np.cumsum([group.free.sum() for group in groups])), {}
        for group, piece in zip(groups, pieces, strict=False):
            step = np.zeros(group.free.shape)
            step[group.free] = piece
            state[group] = group.moved(group.guess, step)
        found = []
        for batch in problem._batches:
            kinds, tables = batch.function.kinds.values(), batch.tables(state)
            rows = [
                table[index].reshape(-1, *kind.shape)
                for kind, table, index in zip(kinds, tables, batch.index.T, strict=True)
            ]
            found.append(batch.function.evaluate(*rows).ravel())
        return np.concatenate(found)

    return residuals, sum(group.free.sum() for group in groups)


@pytest.mark.parametrize("damping", [1e-8, 0.3])
def test_a_step_equals_the_dense_solve(damping):
    problem = mixed_bundle(np.random.default_rng(0))
    residuals, count = dense_residuals(problem)
    jacobian = np.transpose([(residuals(step) - residuals(-step)) / 2e-5 for step in 1e-5 * np.eye(count)])
    hessian, start = jacobian.T @ jacobian, residuals(np.zeros(count))
    expected = np.linalg.solve(hessian + damping * np.diag(np.diag(hessian)), -jacobian.T @ start)

    objective = SchurObjective(problem._variables, problem._batches, "cholesky")
    state = {group: group.guess for group in problem._variables}
    assert objective.cost(state) == pytest.approx(start @ start / 2)
    objective.linearize(state)
    step, predicted = objective.solve(damping)
    assert objective.structure.eliminated == [problem._variables[2]]
    assert predicted == pytest.approx((start @ start - np.sum((start + jacobian @ expected) ** 2)) / 2, rel=1e-6)
    assert objective.cost(objective.retract(state, step)) == pytest.approx(
        np.sum(residuals(expected) ** 2) / 2, rel=1e-6
    )
    np.testing.assert_allclose(
        step[1][problem._variables[2].free], expected[-problem._variables[2].free.sum() :], atol=1e-6
    )


@pytest.mark.parametrize("linear_solver", ["qr", "cholesky", "cg"])
def test_the_optimum_is_scipys(linear_solver):
    problem = mixed_bundle(np.random.default_rng(1))
    residuals, count = dense_residuals(problem)
    best, guess = least_squares(residuals, np.zeros(count), x_scale="jac").cost, problem._variables[2].guess
    solution = problem.solve(Options(200, 1e-12, linear_solver=linear_solver))
    assert solution.reason == "converged"
    assert solution.cost == pytest.approx(best, rel=1e-5)
    points = problem._variables[2]
    np.testing.assert_array_equal(solution[points][~points.free], guess[~points.free])


@pytest.mark.parametrize(("loss", "name"), [(Loss(), "linear"), (Huber(0.1), "huber"), (Cauchy(0.1), "cauchy")])
def test_losses_without_elimination_agree_with_scipy(loss, name):
    rng = np.random.default_rng(2)
    sites, (a, b) = rng.uniform(0, 10, (12, 3)), np.triu_indices(12, 1)
    ranges = np.linalg.norm(sites[a] - sites[b], axis=1) + rng.normal(0, 0.02, len(a)) + (rng.random(len(a)) < 0.06)
    problem = Problem()
    unknown = problem.variables(sites)
    problem.add(range_error, unknown[a], unknown[b], ranges, loss=loss)

    def residuals(x):
        return np.linalg.norm(x.reshape(-1, 3)[a] - x.reshape(-1, 3)[b], axis=1) - ranges

    solution = problem.solve(Options(500, 1e-13))
    polished = least_squares(residuals, solution[unknown].ravel(), loss=name, f_scale=loss.scale or 1)
    assert solution.cost == pytest.approx(polished.cost, rel=1e-6)


def test_the_result_does_not_depend_on_the_thread_count():
    costs = []
    for threads in (1, 3):
        with using_threads(threads):
            solution = solve_stage(mixed_bundle(np.random.default_rng(3), 9000), Options(3))
        costs.append([cost for _, cost in solution.history])
    assert len(costs[0]) == 4
    assert costs[0] == costs[1]
