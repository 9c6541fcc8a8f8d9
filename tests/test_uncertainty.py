from dataclasses import replace

import numpy as np
import pytest
from helpers import cameras_of
from test_optimize import dense_residuals, mixed_bundle, range_error

from resect.geometry.alignment import Similarity
from resect.optimize import Options, Problem
from resect.sfm.bundle import standard_deviations
from resect.sfm.mapper import map_collection
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, orbit


def dense_hessian(problem):
    residuals, count = dense_residuals(problem)
    jacobian = np.transpose([(residuals(step) - residuals(-step)) / 2e-5 for step in 1e-5 * np.eye(count)])
    return jacobian.T @ jacobian


@pytest.mark.parametrize("solver", ["qr", "cholesky", "cg"])
def test_marginals_equal_the_dense_inverse(solver):
    problem = mixed_bundle(np.random.default_rng(0))
    solution, groups = problem.solve(Options(200, 1e-9, linear_solver=solver)), problem._variables
    free, hessian = np.concatenate([group.free.ravel() for group in groups]), dense_hessian(problem)
    expected, first = np.zeros((len(free), len(free))), 0
    expected[np.ix_(free, free)] = np.linalg.inv(hessian)
    np.testing.assert_allclose(solution.joint_covariance(*groups), expected, rtol=1e-4, atol=1e-8)
    for group in groups:
        columns = first + np.arange(group.free.size).reshape(group.free.shape)
        np.testing.assert_allclose(
            solution.covariance(group), expected[columns[:, :, None], columns[:, None]], rtol=1e-4, atol=1e-8
        )
        first += group.free.size
    scaled = hessian / np.sqrt(np.outer(np.diag(hessian), np.diag(hessian)))
    np.testing.assert_allclose(solution.weakest_modes(3).eigenvalues, np.linalg.eigvalsh(scaled)[:3], rtol=1e-4)
    assert solution.gauge_freedoms == 0


def network(rng, count):
    sites = rng.uniform(0, 10, (count, 3))
    distances = np.linalg.norm(sites[:, None] - sites, axis=2)
    a, b = np.unique(np.sort(np.c_[np.repeat(range(count), 9), distances.argsort()[:, 1:10].ravel()]), axis=0).T
    problem = Problem()
    unknown = problem.variables(sites)
    return (
        problem,
        unknown,
        problem.add(range_error, unknown[a], unknown[b], distances[a, b], sigma=0.01),
        sites,
        distances[a, b],
    )


@pytest.mark.parametrize(("count", "solver"), [(12, "qr"), (230, "cholesky")])
def test_a_free_network_gets_the_pseudoinverse(count, solver):
    problem, unknown, *_ = network(np.random.default_rng(1), count)
    solution = problem.solve(Options(linear_solver=solver))
    expected = np.linalg.pinv(dense_hessian(problem), rcond=1e-9, hermitian=True).reshape(count, 3, count, 3)
    assert solution.converged
    assert solution.gauge_freedoms == 6
    np.testing.assert_allclose(
        solution.covariance(unknown), expected[range(count), :, range(count)], rtol=1e-4, atol=1e-9
    )
    eigenvalues = solution.weakest_modes(7).eigenvalues
    assert eigenvalues[5] < 1e-10 < 1e-4 < eigenvalues[6]


def test_covariances_match_monte_carlo():
    rng = np.random.default_rng(2)
    problem, unknown, rows, sites, ranges = network(rng, 12)
    predicted, misses = np.einsum("nii->n", problem.solve().covariance(unknown)), []
    for _ in range(400):
        rows.update(measured=ranges + rng.normal(0, 0.01, len(ranges)))
        found = problem.solve(Options(tolerance=1e-6))[unknown]
        rigid = replace(Similarity.between(found, sites), scale=1, translation=np.zeros(3))
        misses.append(rigid(found - found.mean(axis=0)) - (sites - sites.mean(axis=0)))
    np.testing.assert_allclose(np.mean(np.sum(np.square(misses), axis=2), axis=0), predicted, rtol=0.25)


def test_a_reconstructions_deviations_are_of_the_size_of_its_errors():
    rng, ratios = np.random.default_rng(3), []
    for _ in range(6):
        shoot = Shoot(cameras_of([700, 0, 400, 300]), np.zeros(10, int), orbit(rng, 10))
        points = rng.uniform(-6, 6, (400, 3))
        seen = Sightings.of(shoot, points, rng)
        model = map_collection(seen.collection, seen.matches()).models[0]
        truth = points[np.concatenate(seen.points)[model.tracks.features[model.tracks.starts[:-1]]]]
        deviations = standard_deviations(model, None)
        aligned = Similarity.between(
            np.vstack([model.centers] * 400 + [model.points]), np.vstack([shoot.poses[:, :, 3]] * 400 + [truth])
        )
        pairs = zip((model.centers, model.points), (shoot.poses[:, :, 3], truth), deviations, strict=True)
        ratios.append(
            [
                np.mean(np.sum((aligned(ours) - true) ** 2, axis=1) / (aligned.scale * own) ** 2)
                for ours, true, own in pairs
            ]
        )
    np.testing.assert_allclose(np.log(np.mean(ratios, axis=0)) / 2, 0, atol=np.log(2))
