import nist
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.ndimage import map_coordinates
from scipy.optimize import least_squares, minimize
from scipy.spatial.transform import Rotation
from test_symbolic import check_jacobians

from resect.optimize import (
    Cauchy,
    Grid,
    Huber,
    NotConverged,
    Options,
    Pose2,
    Pose3,
    Problem,
    Rotation3,
    Scalar,
    Similarity3,
    Truncated,
    Tukey,
    UnitVector3,
    Vector,
    Vector2,
    batched,
    between,
    math,
    prior,
    residual,
)
from resect.runtime.errors import InfeasibleError, InputError
from resect.symbolic.function import kind_of

SOLVERS = pytest.mark.parametrize(
    "options", [Options(linear_solver="qr"), Options(500, 1e-14, linear_solver="cholesky")], ids=["qr", "sparse"]
)


def random_values(kind, rng, count):
    turns, shifts = Rotation.random(count, rng).as_matrix(), rng.normal(size=(count, 3))
    return {
        Rotation3: turns,
        Pose3: np.dstack([turns, shifts]),
        Similarity3: np.dstack([turns * rng.uniform(0.5, 2, (count, 1, 1)), shifts]),
        Pose2: shifts,
        UnitVector3: turns[:, 0],
    }[kind]


@residual
def line(p: Vector2, x: Scalar, y: Scalar):
    return p[0] * x + p[1] - y


@residual
def distance(a: Vector2, b: Vector2, measured: Scalar):
    return (a - b).norm() - measured


@pytest.mark.parametrize("kind", [Rotation3, Pose3, Pose2, Similarity3, UnitVector3])
def test_priors_on_every_manifold(kind):
    rng = np.random.default_rng(0)
    start, target = random_values(kind, rng, 5), random_values(kind, rng, 5)
    function = prior.specialized([kind_of(kind), start.shape])
    check_jacobians(function, start, target)
    check_jacobians(function, start, start)
    problem = Problem()
    values = problem.variables(start, kind)
    problem.add(prior, values, target, sigma=0.5)
    solution = problem.solve()
    np.testing.assert_allclose(solution[values], target, atol=1e-9)
    np.testing.assert_allclose(solution.covariance(values[0]), np.eye(kind.FREEDOM) / 4, atol=1e-9)


@pytest.mark.parametrize(("kind", "size"), [(Pose2, 3), (Pose3, 6)])
def test_exp_is_the_matrix_exponential_and_log_its_inverse(kind, size):

    @residual
    def there_and_back(twist: Vector):
        return kind.exp(twist).translation, kind.exp(twist).log()

    for twist in np.random.default_rng(1).normal(size=(3, size)) * [[1e-3], [0.5], [1]]:
        if size == 3:
            generator = [[0, -twist[2], twist[0]], [twist[2], 0, twist[1]], [0, 0, 0]]
        else:
            generator = np.r_[np.c_[np.cross(np.eye(3), twist[:3]), twist[3:]], np.zeros((1, 4))]
        found = there_and_back.specialized([twist.shape]).evaluate(twist)[0]
        np.testing.assert_allclose(found, np.r_[expm(generator)[:-1, -1], twist], atol=1e-9)


@SOLVERS
def test_full_covariances_give_generalised_least_squares(options):
    rng = np.random.default_rng(2)
    roots, measured = rng.normal(size=(6, 3, 3)), rng.normal(size=(6, 3))
    information = np.linalg.inv(covariances := roots @ roots.swapaxes(1, 2))
    problem = Problem()
    x = problem.variables(np.zeros((1, 3)))
    problem.add(prior, x[0], measured[:3], covariance=covariances[:3])
    problem.add(prior, x[0], measured[3:], information=information[3:])
    solution, expected = problem.solve(options), np.linalg.inv(information.sum(axis=0))
    np.testing.assert_allclose(solution[x[0]], expected @ np.einsum("nij,nj->i", information, measured), atol=1e-7)
    np.testing.assert_allclose(solution.covariance(x[0]), expected, atol=1e-8)


@SOLVERS
@pytest.mark.parametrize("loss", [Huber(), Cauchy(), Tukey(), Truncated()], ids=lambda loss: type(loss).__name__)
def test_estimated_scales_see_through_outliers(loss, options):
    rng = np.random.default_rng(3)
    x = np.linspace(0, 1, 200)
    y = 2 * x + 1 + rng.normal(0, 0.01, 200) + (rng.random(200) < 0.15) * rng.uniform(1, 5, 200)
    problem = Problem()
    p = problem.variables([[0.0, 0.0]])
    problem.add(line, p[0], x, y, loss=loss)
    np.testing.assert_allclose(problem.solve(options)[p[0]], [2, 1], atol=0.012)


@residual
def rosenbrock(p: Vector2):
    return 10 * (p[1] - p[0] ** 2), 1 - p[0]


@residual
def off_circle(p: Vector2, radius: Scalar):
    return p.squared_norm() - radius**2


@SOLVERS
@pytest.mark.parametrize(
    ("relation", "radius", "method"),
    [("==", 1, "multipliers"), ("==", 2, "penalty"), ("<=", 1, "multipliers"), ("<=", 2, "multipliers")],
)
def test_constrained_optima_are_scipys(relation, radius, method, options):
    problem = Problem()
    p = problem.variables([[0.5, 0.1]])
    problem.add(rosenbrock, p)
    constraint = problem.constrain(off_circle, p, radius, relation=relation, method=method)
    solution = problem.solve(options)
    theirs = {"type": "eq" if relation == "==" else "ineq", "fun": lambda p: radius**2 - p @ p}
    expected = minimize(
        lambda p: np.sum(rosenbrock.evaluate(p) ** 2) / 2, [0.5, 0.1], method="SLSQP", constraints=theirs, tol=1e-14
    )
    np.testing.assert_allclose(solution[p[0]], expected.x, atol=1e-5)
    assert solution.cost == pytest.approx(expected.fun, abs=1e-6)
    gradient = expected.jac + solution.multipliers(constraint)[0] * 2 * expected.x
    np.testing.assert_allclose(gradient, 0, atol=1e-3)


@SOLVERS
def test_bounds_are_never_crossed(options):
    seen = []

    @batched
    def watched(p):
        seen.append(p.copy())
        return rosenbrock.evaluate(p)

    problem = Problem()
    p = problem.variables([[-1.2, 1.0]], lower=[-2, 0.3], upper=[0.5, 2])
    problem.add(watched, p)
    expected = least_squares(lambda p: rosenbrock.evaluate(p)[0], [0.4, 1], bounds=([-2, 0.3], [0.5, 2]), xtol=1e-14)
    p.guess[:] = 0.4, 1
    np.testing.assert_allclose(problem.solve(options)[p[0]], expected.x, atol=1e-6)
    assert np.all((np.vstack(seen) >= [-2, 0.3]) & (np.vstack(seen) <= [0.5, 2]))


def test_contradictory_constraints_are_named():
    problem = Problem()
    p = problem.variables([[0.5, 0.1]])
    problem.add(rosenbrock, p)
    problem.constrain(off_circle, p[0], [1.0, 2.0])
    with pytest.raises(InfeasibleError, match="of off_circle"):
        problem.solve(Options(50))


@SOLVERS
@pytest.mark.parametrize("own_jacobians", [False, True])
def test_numpy_and_traced_residuals_share_a_problem(own_jacobians, options):
    @batched(jacobians=own_jacobians)
    def carried(turn, point, seen):
        misses = np.einsum("nij,nj->ni", turn, point) - seen
        return (misses, [-turn @ np.cross(np.eye(3), point[:, None]), turn]) if own_jacobians else misses

    rng = np.random.default_rng(4)
    truth, points = Rotation.from_rotvec([0.3, -0.5, 0.2]), rng.normal(size=(8, 3))
    problem, order = Problem(), rng.permutation(8)
    turn, unknown = problem.variables(np.eye(3)[None], Rotation3), problem.variables(points + 0.1)
    problem.add(carried, turn[0], unknown[order], truth.apply(points[order]), sigma=0.1)
    problem.add(prior, unknown[:3], points[:3])
    solution = problem.solve(options)
    np.testing.assert_allclose(solution[turn[0]], truth.as_matrix(), atol=1e-7)
    np.testing.assert_allclose(solution[unknown], points, atol=1e-7)


def test_look_ups_interpolate_and_stay_inside_the_array():
    @residual
    def sample(at: Vector2, image: Grid):
        return image.linear(*at), image.cubic(*at)

    rng = np.random.default_rng(5)
    image, at = np.add.outer(np.arange(7.0) ** 2, 3 * np.arange(9.0)), rng.uniform(1, 5, (20, 2))
    function = sample.specialized([at.shape, image.shape])
    for compiled in (False, True):
        found = function.evaluate(at, image, compiled=compiled)
        np.testing.assert_allclose(found, np.c_[map_coordinates(image, at.T, order=1), at[:, 0] ** 2 + 3 * at[:, 1]])
        outside = function.evaluate(np.array([[-1e30, np.nan], [np.inf, 1e9]]), image, compiled=compiled)
        np.testing.assert_allclose(outside, [[0, 0], [60, 60]])
    problem = Problem()
    where = problem.variables([[3.0, 3.0]], held=[[False, True]])
    problem.add(residual(sample_error), where, image, 15.25)
    np.testing.assert_allclose(problem.solve()[where[0]], [2.5, 3])


def sample_error(at: Vector2, image: Grid, value: Scalar):
    return image.cubic(*at) - value


@SOLVERS
def test_a_marginalising_window_equals_the_whole_solve(options):
    """For a linear problem, exactly."""
    rng = np.random.default_rng(6)
    steps, skips, estimates = rng.normal(size=(12, 2)), rng.normal(size=(12, 2)), []
    for window in (3, 99):
        problem = Problem()
        x = problem.variables(np.zeros((2, 2)))
        problem.add(prior, x, steps[:2])
        for k in range(2, 12):
            assert x.extend(np.zeros((1, 2))).tolist() == [k]
            problem.add(between, x[[k - 1, k - 2]], x[k], np.array([steps[k], skips[k]]), sigma=[[0.1], [0.3]])
            if k >= window:
                problem.marginalize(x[k - window])
            solution = problem.solve(options)
        estimates.append((solution[x[9:]], solution.joint_covariance(x[9:])))
    for ours, whole in zip(*estimates, strict=True):
        np.testing.assert_allclose(ours, whole, atol=1e-6)


def test_a_large_random_graph_is_never_ordered_for_cholesky():
    rng = np.random.default_rng(7)
    truth, (a, b) = rng.uniform(0, 10, (2000, 2)), rng.integers(2000, size=(2, 40_000))
    problem = Problem()
    sites = problem.variables(truth + rng.normal(0, 0.05, truth.shape))
    problem.add(distance, sites[a], sites[b], np.linalg.norm(truth[a] - truth[b], axis=1) + 1e-3)
    solution = problem.solve()
    assert solution.converged
    assert solution.cost < 40_000 * 1e-6 / 2
    assert solution._objective.cholesky is None


def test_new_measurements_and_removed_batches():
    problem = Problem()
    p = problem.variables([[0.0, 0.0]])
    rows, extra = problem.add(line, p, [0.0, 1.0], [1.0, 3.0]), problem.add(prior, p, np.zeros(2))
    first = problem.solve()
    problem.remove(extra)
    rows.update(y=[5.0, 4.0])
    second = problem.solve()
    np.testing.assert_allclose([first[p[0]], second[p[0]]], [[1, 1], [-1, 5]], atol=1e-8)
    assert second.history[0][1] == pytest.approx((4**2 + 2**2) / 2)


@pytest.mark.parametrize("reason", ["callback", "interrupted"])
def test_stopping_early_returns_the_best_so_far(reason):
    def stop(solution):
        if len(solution.history) == 3 and reason == "interrupted":
            raise KeyboardInterrupt
        return len(solution.history) == 3

    problem = Problem()
    p = problem.variables([[-1.2, 1.0]])
    problem.add(rosenbrock, p)
    solution = problem.solve(callback=stop)
    assert (solution.reason, solution.converged) == (reason, False)
    assert solution.cost == pytest.approx(np.sum(rosenbrock.evaluate(solution[p]) ** 2) / 2)
    assert solution.cost < solution.history[0][1]


@SOLVERS
def test_a_solve_that_does_not_converge_says_so(options):
    @batched(jacobians=True)
    def wrong_jacobian(p):
        return p - 1, [-np.eye(2)[None]]

    for function, limit, reason in ((rosenbrock, 2, "iteration limit"), (wrong_jacobian, 500, "stalled")):
        problem = Problem()
        problem.add(function, problem.variables([[-1.2, 0.0]]))
        with pytest.warns(NotConverged, match=reason):
            problem.solve(Options(limit, linear_solver=options.linear_solver))


@residual
def branching(p: Vector2):
    return p[0] if p[1] > 0 else p[1]


@residual
def logarithm(p: Vector2, x: Scalar):
    return math.log(x - p[0])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda problem, p: problem.add(line, p[0], [1, 2], [1, np.nan]), "line: `y` is not finite in row 1"),
        (lambda problem, p: problem.add(distance, p[[0, 1]], p[[1, 2]], 1), "distance: `b` in row 1 is number 2 of 2"),
        (lambda problem, p: problem.add(line, p, [1, 2, 3], 1), "line: the arguments have different numbers of rows"),
        (lambda problem, p: problem.add(branching, p), r"branching, line \d+: .*where"),
        (lambda problem, p: problem.add(logarithm, p, [1, -1]), "logarithm is nan in row 1"),
        (lambda problem, p: problem.add(prior, p, np.zeros(2), covariance=-np.eye(2)), "prior: the matrix of row 0"),
        (
            lambda problem, p: problem.add(prior, problem.variables(np.ones((1, 3, 3)), Rotation3)),
            "no Rotation3 in row 0",
        ),
        (lambda problem, p: problem.add(rosenbrock, Problem().variables([[0, 0]])), "another problem"),
        (lambda problem, p: problem.add(line, p[[0.5]], 1, 1), "whole numbers"),
    ],
)
def test_bad_input_names_its_place(state, message):
    problem = Problem()
    with pytest.raises(InputError, match=message):
        state(problem, problem.variables(np.zeros((2, 2))))
        problem.solve()


def test_nists_certified_values(data, monkeypatch):
    monkeypatch.setattr(nist, "DATA", data)
    found = [row for row in nist.results() if row[2] >= 6]
    assert len(found) >= 53
    assert all(row[3] >= 4 for row in found if row[0] != "Lanczos1")
