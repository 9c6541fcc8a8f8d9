from itertools import islice

import numpy as np
import pytest
from grid_problems import interpolation_problem, smoothness
from scipy import linalg, sparse
from scipy.sparse.linalg import cg, spsolve

from resect import linear
from resect.linear.grid_matrix import GridMatrix
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads


def relative_error(found, matrix, side):
    expected = spsolve(matrix.tocsc(), side)
    return np.abs(found - expected).max() / np.ptp(expected)


def iterations_of(matrix, side, preconditioner=None):
    solver = linear.Solver(matrix, preconditioner)
    assert relative_error(solver.solve(side), matrix, side) < 1e-5
    return solver.iterations


@pytest.mark.parametrize("plate", [False, True])
@pytest.mark.parametrize("torn", [False, True])
@pytest.mark.parametrize(("shape", "share"), [((97, 120), 0.005), ((90, 81), 0.3)])
def test_the_default_needs_few_iterations(shape, share, plate, torn):
    assert iterations_of(*interpolation_problem(shape, plate, share, torn)) <= 16


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_with_random_cuts_and_weights_is_solved(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(3, 90), rng.integers(3, 90))
    terms = sparse.triu(smoothness(shape, False), 1).tocoo()
    strengths = 10 ** rng.uniform(-seed / 3, 0, terms.nnz) * (rng.random(terms.nnz) > 0.05 * (seed % 8))
    joins = sparse.coo_array((strengths, terms.coords), terms.shape)
    matrix = sparse.csgraph.laplacian(joins + joins.T).tocsr()
    matrix = (matrix @ matrix if seed % 2 else matrix) + sparse.diags_array(10 ** rng.uniform(-7, 0, terms.shape[0]))
    assert iterations_of(matrix, rng.normal(size=terms.shape[0])) <= 40


def test_the_grid_is_read_from_the_pattern():
    matrix, _ = interpolation_problem((12, 18), True, 0.1)
    grid = GridMatrix.recognized(matrix)
    assert grid.shape == (12, 18)
    assert abs(grid.tocsr() - matrix).max() == 0
    ring = sparse.diags_array([-1.0, -1, 5, -1, -1], offsets=[-10, -1, 0, 1, 10], shape=(100, 100), format="csr")
    assert GridMatrix.recognized(ring) is None
    assert relative_error(linear.solve(ring, np.arange(100)), ring, np.arange(100.0)) < 1e-6


def test_a_large_matrix_without_a_grid_is_aggregated():
    matrix, side = interpolation_problem((210, 200), False, 0.002, torn=True)
    order = np.random.default_rng(0).permutation(len(side))
    assert 2 < iterations_of(matrix[order][:, order], side[order]) < 40


def test_columns_starts_and_threads():
    matrix, side = interpolation_problem((500, 450), False)
    solver = linear.Solver(matrix)
    both = solver.solve(np.column_stack([side, 0 * side]))
    assert not both[:, 1].any()
    with using_threads(1):
        np.testing.assert_array_equal(linear.solve(matrix, side), both[:, 0])
    np.testing.assert_allclose(solver.solve(side, start=both[:, 0]), both[:, 0], atol=1e-5)
    assert solver.iterations == 1


SHAPE = (49, 36)
PRECONDITIONERS = {
    "diagonal": linear.diagonal,
    "cholesky": linear.incomplete_cholesky,
    "basis": lambda matrix: linear.hierarchical_basis(matrix, SHAPE, levels=3),
    "cubic": lambda matrix: linear.hierarchical_basis(matrix, SHAPE, interpolation="cubic"),
    "weighted": lambda matrix: linear.hierarchical_basis(matrix, SHAPE, weighted=True),
    "multigrid": lambda matrix: linear.multigrid(matrix, SHAPE),
    "multilevel": linear.multilevel,
}


@pytest.mark.parametrize("name", PRECONDITIONERS)
@pytest.mark.parametrize("plate", [False, True])
def test_scipy_converges_sooner_with_each_preconditioner(name, plate):
    matrix, side = interpolation_problem(SHAPE, plate, 0.005, weight=1.0)
    preconditioner, counts = PRECONDITIONERS[name](matrix), []
    for own in (None, preconditioner):
        found, failed = cg(matrix, side, rtol=1e-11, M=own, callback=(steps := []).append)
        assert not failed and relative_error(found, matrix, side) < 1e-6
        counts.append(len(steps))
    assert counts[1] < counts[0]
    assert iterations_of(matrix, side, preconditioner) <= counts[1] * 1.3 + 1


def test_the_cycle_is_symmetric_and_never_overshoots():
    matrix, _ = interpolation_problem((41, 38), True, 0.03, torn=True)
    inverse = linear.multilevel(matrix) @ np.eye(matrix.shape[0])
    np.testing.assert_allclose(inverse, inverse.T, atol=1e-5 * inverse.max())
    found = linear.spectrum(matrix, inverse)
    assert 0.3 < found.smallest < found.largest < 1.001


def test_weighting_pays_at_tears():
    matrix, side = interpolation_problem((65, 65), False, 0.005, torn=True, weight=0.3)
    plain, weighted = (linear.hierarchical_basis(matrix, (65, 65), levels=4, weighted=own) for own in (False, True))
    assert iterations_of(matrix, side, weighted) < 0.9 * iterations_of(matrix, side, plain)


def test_incomplete_cholesky_survives_kershaws_matrix():
    matrix = np.array([[3.0, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
    assert np.linalg.eigvalsh(linear.incomplete_cholesky(matrix) @ np.eye(4)).min() > 0
    full = matrix @ matrix + 1
    np.testing.assert_allclose(linear.incomplete_cholesky(full) @ full, np.eye(4), atol=1e-10)


def test_the_classic_methods_follow_their_definitions():
    matrix, side = interpolation_problem((8, 9), False, 0.1)
    dense, swept, descended = matrix.toarray(), np.zeros(72), np.zeros(72)
    methods = [linear.iterates(matrix, side, name) for name in ("gauss-seidel", "steepest descent")]
    for found in islice(zip(*methods, strict=False), 5):
        swept += np.linalg.solve(np.tril(dense), side - dense @ swept)
        residual = side - dense @ descended
        descended += residual * (residual @ residual) / (residual @ dense @ residual)
        np.testing.assert_allclose(found, [swept, descended], atol=1e-12)


@pytest.mark.parametrize("preconditioned", [False, True])
def test_the_spectrum_agrees_with_a_dense_one(preconditioned):
    matrix, _ = interpolation_problem((15, 17), True, 0.04, weight=1.0)
    inverse = linear.hierarchical_basis(matrix, (15, 17), levels=3) @ np.eye(255) if preconditioned else np.eye(255)
    values, vectors = linalg.eigh(matrix.toarray(), np.linalg.inv(inverse))
    found = linear.spectrum(matrix, inverse)
    np.testing.assert_allclose([found.smallest, found.largest], values[[0, -1]], rtol=1e-6)
    for own, expected in ((found.smallest_vector, vectors[:, 0]), (found.largest_vector, vectors[:, -1])):
        assert abs(own @ expected) / np.linalg.norm(expected) > 0.999


@pytest.mark.parametrize("shape", [(4, 4), (20, 20), (70, 70)])
@pytest.mark.parametrize("plate", [False, True])
def test_unfit_matrices_are_refused_with_the_reason(shape, plate):
    matrix, side = interpolation_problem(shape, plate, 0.3)
    identity = sparse.eye_array(len(side))
    for wrong, reason in (
        (matrix + 0.1 * sparse.triu(matrix, 1), "differs from column"),
        (-matrix, "diagonal entry"),
        (matrix * np.nan, "NaN"),
        (matrix[:-1], "shape"),
        (smoothness(shape, plate) - 0.01 * identity, "eigenvalue"),
        (smoothness(shape, plate), "eigenvalue"),
    ):
        with pytest.raises(InputError, match=reason):
            linear.solve(wrong, side)
    with pytest.raises(InputError, match="right side"):
        linear.solve(matrix, side[1:])
