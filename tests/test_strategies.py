import itertools

import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from resect.optimize import L1, Likelihood, Options, Poisson, Problem, Scalar, Vector2, math, prior, residual
from resect.optimize.blockwise import BlockRows
from resect.runtime.errors import InputError

STRATEGIES = ["simultaneous", "alternating", "wiberg"]


@residual
def bilinear(u: Vector2, v: Vector2, y: Scalar):
    return u.dot(v) - y


@residual
def curved(u: Vector2, v: Vector2, y: Scalar):
    return math.exp(0.3 * u.dot(v)) + u[0] * math.sin(v[1]) / 5 - y


@residual
def scaled(u: Vector2, v: Vector2, d: Scalar, y: Vector2):
    return u * v * d + u[::-1] * v[0] - y


@residual
def line(p: Vector2, x: Scalar, y: Scalar):
    return p[0] + p[1] * x - y


class Grid:
    """Every u with every v. Two of the u are held, which fixes the gauge."""

    def __init__(self, function, noise=0.0, offset=0.05, seed=0):
        self.rng, self.function = np.random.default_rng(seed), function
        self.u, self.v = self.rng.uniform(0.5, 2, (11, 2)), self.rng.uniform(0.5, 2, (14, 2))
        self.u[:2] = [[2, 0.2], [0.2, 2]]
        self.i, self.j = np.indices((11, 14)).reshape(2, -1)
        self.clean = function.evaluate(self.u[self.i], self.v[self.j], 0.0)
        self.y, self.held = self.clean + self.rng.normal(0, noise, len(self.i)), np.arange(11) < 2
        self.start = [own + self.rng.normal(0, offset, own.shape) for own in (self.u, self.v)]
        self.start[0][:2] = self.u[:2]

    def solve(self, loss=None, start=None, **options):
        problem, (u, v) = Problem(), start or self.start
        self.us, self.vs = problem.variables(u, held=self.held), problem.variables(v)
        data = 0.0 if isinstance(loss, Likelihood) else self.y
        problem.add(self.function, self.us[self.i], self.vs[self.j], data, loss=loss)
        return problem.solve(Options(**{"linear_solver": "cholesky"} | options))

    def values(self, solution):
        return self.function.evaluate(solution[self.us][self.i], solution[self.vs][self.j], 0.0)


def least_absolute(jacobian, residuals, bounds=(None, None)):
    count, size = jacobian.shape
    sides = np.hstack([jacobian, -np.eye(count), np.eye(count)])
    limits = [bounds] * size + [(0, None)] * 2 * count
    return linprog(np.r_[np.zeros(size), np.ones(2 * count)], A_eq=sides, b_eq=-residuals, bounds=limits).fun


@pytest.mark.parametrize("whole", [False, True], ids=["generic", "degenerate"])
def test_the_tiny_programs_reach_the_optimum_of_highs(whole):
    rng = np.random.default_rng(0)
    starts = np.r_[0, np.cumsum(rng.integers(1, 30, 60))]
    jacobian, residuals = rng.normal(size=(starts[-1], 2)), rng.normal(size=starts[-1])
    if whole:  # repeated rows, ties and zeros everywhere
        jacobian, residuals = jacobian.round(), residuals.round()
    for limit in (np.inf, 0.2):
        room = np.multiply.outer([-limit, limit], np.ones((60, 2)))
        steps, gains, _, _ = BlockRows(starts, jacobian, residuals).least_absolute(np.full(60, 1e6), room)
        for block, rows in enumerate(map(slice, starts, starts[1:])):
            cost = np.abs(residuals[rows] + jacobian[rows] @ steps[block]).sum()
            assert cost == pytest.approx(least_absolute(jacobian[rows], residuals[rows], (-limit, limit)), abs=1e-6)
            assert gains[block] == pytest.approx(np.abs(residuals[rows]).sum() - cost, abs=1e-9)


@pytest.mark.parametrize(("function", "strategy"), list(itertools.product([bilinear, curved], STRATEGIES)))
def test_every_strategy_finds_scipys_optimum_of_squares_and_of_a_likelihood(function, strategy):
    grid = Grid(function, 0.02)
    counts = grid.rng.poisson(grid.clean * 3000) / 3000

    def predicted(x):
        return function.evaluate(np.r_[grid.u[:2], x[:18].reshape(-1, 2)][grid.i], x[18:].reshape(-1, 2)[grid.j], 0.0)

    for loss, cost in (
        (None, lambda values: np.sum((values - grid.y) ** 2) / 2),
        (Poisson(counts), lambda values: np.sum(values - counts - counts * np.log(np.abs(values) / counts))),
    ):
        solution = grid.solve(loss, strategy=strategy, tolerance=1e-10, max_iterations=5000)
        best = minimize(lambda x, cost=cost: cost(predicted(x)), np.r_[grid.u[2:].ravel(), grid.v.ravel()])
        assert solution.cost == pytest.approx(cost(grid.values(solution))) == pytest.approx(best.fun, rel=1e-4)


@pytest.mark.parametrize("function", [bilinear, curved])
def test_l1_ignores_outliers_under_every_strategy(function):
    grid = Grid(function)
    grid.y[::13] += 3
    for options in ({}, {"strategy": "wiberg"}, {"strategy": "wiberg", "linear_solver": "highs"}):
        solution = grid.solve(L1(), tolerance=1e-10, **options)
        assert np.abs(grid.values(solution) - grid.clean).max() < 1e-6
        assert solution.cost == pytest.approx(3 * len(grid.y[::13]))
    alternated = grid.solve(L1(), strategy="alternating")  # which stops at a corner, short of the optimum
    assert np.median(np.abs(grid.values(alternated) - grid.clean)) < 0.01
    assert np.abs(grid.values(grid.solve()) - grid.clean).max() > 0.5


@pytest.mark.parametrize("loss", [None, L1()], ids=["l2", "l1"])
def test_wiberg_converges_quadratically_without_noise(loss):
    solution = Grid(curved, offset=0.1).solve(loss, strategy="wiberg", damping=1e-10, tolerance=1e-14)
    errors = np.array([cost for _, cost in solution.history[1:]]) ** (1 if loss else 0.5)
    errors = errors[: np.argmax(errors < 1e-10) + 1]
    assert len(errors) <= 6 and errors[-1] < 1e-10
    assert np.all(errors[1:] < 10 * errors[:-1] ** 2 + 1e-11)


@pytest.mark.parametrize("loss", [None, L1()], ids=["l2", "l1"])
@pytest.mark.parametrize("nested", [False, True], ids=["general", "nested"])
def test_the_inner_derivatives_agree_with_finite_differences(loss, nested):
    grid = Grid(curved, 0.05)
    pairs = scaled.evaluate(grid.u[grid.i], grid.v[grid.j], 1.0, np.zeros(2)) + grid.rng.normal(0, 0.05, (154, 2))

    def inner_optimum(u):
        problem = Problem()
        groups = [problem.variables(u, held=True), problem.variables(grid.v)]
        if nested:
            groups.append(problem.variables(np.ones(154)))
            problem.add(scaled, groups[0][grid.i], groups[1][grid.j], groups[2], pairs, loss=loss)
        else:
            problem.add(curved, groups[0][grid.i], groups[1][grid.j], grid.y, loss=loss)
        return problem.solve(Options(strategy="wiberg", eliminate=tuple(groups[1:]), tolerance=1e-14)), groups

    solution, groups = inner_optimum(grid.u)
    direction = 1e-5 * grid.rng.normal(size=grid.u.shape)
    (ahead, others), (behind, thirds) = inner_optimum(grid.u + direction), inner_optimum(grid.u - direction)
    for group, other, third in list(zip(groups, others, thirds, strict=True))[1:]:
        change = np.einsum("nkmf,mf->nk", solution.derivative(group, groups[0]), direction)
        difference = (ahead[other] - behind[third]).reshape(change.shape) / 2
        agrees = np.abs(change - difference).max(axis=1) < 2e-3 * np.abs(difference).max()
        assert agrees.mean() > 0.9 if loss and nested else agrees.all()  # one v is on an edge there, with no basis


def test_newton_converges_quadratically_with_large_residuals():
    grid = Grid(bilinear, 0.3, seed=3)
    best = grid.solve(tolerance=1e-15, max_iterations=2000)
    near = [best[own] + grid.rng.normal(0, 1e-3, best[own].shape) * own.free for own in (grid.us, grid.vs)]
    steps = {way: grid.solve(start=near, hessian=way, damping=1e-12, tolerance=1e-13) for way in ("exact", "auto")}
    assert steps["exact"].cost == pytest.approx(best.cost, rel=1e-11)
    assert steps["exact"].iterations <= 5 < steps["auto"].iterations


def test_a_users_likelihood_of_two_predictions_gives_the_textbook_estimate_and_covariance():
    @residual
    def mean_and_spread(p: Vector2):
        return p

    def gaussian(predicted, y):
        return predicted[1] + (y - predicted[0]) ** 2 * math.exp(-2 * predicted[1]) / 2

    y, problem = np.random.default_rng(0).normal(3, 0.1, 400), Problem()
    p = problem.variables([[0.0, 0.0]])
    problem.add(mean_and_spread, p[np.zeros(400, int)], loss=Likelihood(gaussian, y))
    solution = problem.solve()
    assert solution.converged and solution.cost < 0
    np.testing.assert_allclose(solution[p][0], [y.mean(), np.log(y.std())], atol=1e-6)
    np.testing.assert_allclose(solution.covariance(p[0]), np.diag([y.var() / 400, 1 / 800]), rtol=1e-3, atol=1e-8)


def test_a_tiny_l1_fit_with_bounds_or_with_a_squared_prior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=41)
    y = 1 + 2 * x + rng.standard_cauchy(41)
    for upper in (np.inf, 1.5):
        problem = Problem()
        p = problem.variables([[0.0, 0.0]], upper=upper)
        problem.add(line, p, x, y, loss=L1())
        assert problem.solve().cost == pytest.approx(least_absolute(np.c_[x * 0 + 1, x], -y, (None, upper)))
    with pytest.raises(InputError, match="no covariance"):
        problem.solve().covariance(p)
    problem = Problem()
    z = problem.variables(np.zeros(41))
    problem.add(prior, z, y)
    problem.add(prior, z, 0.0, loss=L1())
    np.testing.assert_allclose(problem.solve(Options(tolerance=1e-13))[z], y - np.clip(y, -1, 1), atol=1e-3)


def test_the_implicit_schur_complement_and_wiberg_give_the_same_optimum_and_covariance():
    grid, found = Grid(bilinear, 0.05), []
    for options in ({}, {"linear_solver": "implicit"}, {"strategy": "wiberg"}):
        solution = grid.solve(tolerance=1e-13, **options)
        found.append(np.r_[solution[grid.vs].ravel(), solution.covariance(grid.vs).ravel() / 100])
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-5)


def test_what_cannot_be_eliminated_is_refused():
    problem = Problem()
    u = problem.variables(np.ones((3, 2)))
    problem.add(bilinear, u[:2], u[1:], 1.0)
    with pytest.raises(InputError, match="Wiberg needs"):
        problem.solve(Options(strategy="wiberg"))
    with pytest.raises(InputError, match="strategy must be one of"):
        Options(strategy="other")
    with pytest.raises(InputError, match="count 1 is -2"):
        Poisson([1, -2])
