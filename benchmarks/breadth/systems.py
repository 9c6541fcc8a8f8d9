"""Sparse systems on grids, with data at a hundredth of the nodes. Errors are shares of the solution's range."""

from itertools import islice

import numpy as np
from grid_problems import interpolation_problem
from scipy import sparse
from scipy.sparse.linalg import cg, eigsh, splu

from breadth import Race, case
from resect import linear


def factors(matrix):
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def system(rng, size, plate=False):
    shape = round(size**0.5 * 0.9), round(size**0.5 / 0.9)
    matrix, side = interpolation_problem(shape, plate, 0.01, seed=rng)
    exact = factors(matrix).solve(side)
    return matrix, side, shape, lambda x: np.abs(x - exact).max() / np.ptp(exact)


def solved(matrix, side, preconditioner):
    return cg(matrix, side, rtol=1e-8, M=preconditioner)[0]


def classical_multigrid(matrix):
    import pyamg

    return pyamg.ruge_stuben_solver(matrix).aspreconditioner()


@case("linear.solve", peer="PyAMG Ruge–Stüben", size=6000, unit="nodes")
def membrane(size, rng, folder):
    matrix, side, _, error = system(rng, size)
    return Race(lambda: linear.solve(matrix, side), lambda: solved(matrix, side, classical_multigrid(matrix)), error)


@case("linear.Solver", peer="SuperLU", size=6000, unit="nodes")
def thin_plate(size, rng, folder):
    matrix, side, _, error = system(rng, size, True)
    return Race(lambda: linear.Solver(matrix).solve(side), lambda: factors(matrix).solve(side), error)


def preconditioned(rng, size, ours, peer):
    """Each side sets up its preconditioner and solves with it, by SciPy's conjugate gradients."""
    matrix, side, shape, error = system(rng, size)
    return Race(lambda: solved(matrix, side, ours(matrix, shape)), lambda: solved(matrix, side, peer(matrix)), error)


def jacobi(matrix):
    return sparse.diags_array(1 / matrix.diagonal())


@case("linear.multilevel", peer="PyAMG Ruge–Stüben", size=6000, unit="nodes")
def multilevel(size, rng, folder):
    return preconditioned(rng, size, lambda matrix, _: linear.multilevel(matrix), classical_multigrid)


@case("linear.multigrid", peer="PyAMG Ruge–Stüben", size=6000, unit="nodes")
def multigrid(size, rng, folder):
    return preconditioned(rng, size, linear.multigrid, classical_multigrid)


@case("linear.diagonal", peer="SciPy `diags_array`", size=6000, unit="nodes")
def diagonal(size, rng, folder):
    return preconditioned(rng, size, lambda matrix, _: linear.diagonal(matrix), jacobi)


@case("linear.incomplete_cholesky", peer="SciPy's conjugate gradients with the diagonal", size=6000, unit="nodes")
def incomplete_cholesky(size, rng, folder):
    return preconditioned(rng, size, lambda matrix, _: linear.incomplete_cholesky(matrix), jacobi)


@case("linear.hierarchical_basis", peer="SciPy's conjugate gradients with the diagonal", size=2000, unit="nodes")
def hierarchical_basis(size, rng, folder):
    matrix, side, shape, error = system(rng, size, True)
    return Race(
        lambda: solved(matrix, side, linear.hierarchical_basis(matrix, shape, levels=3)),
        lambda: solved(matrix, side, jacobi(matrix)),
        error,
    )


@case("linear.iterates", peer="SciPy `cg`, 200 steps", size=6000, unit="nodes")
def iterates(size, rng, folder):
    matrix, side, _, error = system(rng, size)
    return Race(
        lambda: next(islice(linear.iterates(matrix, side), 199, None)),
        lambda: cg(matrix, side, rtol=0, maxiter=200, callback=np.copy)[0],
        error,
    )


@case("linear.spectrum", peer="ARPACK, shifted and inverted for the smallest", size=2000, unit="nodes")
def spectrum(size, rng, folder):
    matrix = system(rng, size)[0]

    def peer(tolerance=1e-4):
        return eigsh(matrix, 1, tol=tolerance)[0][0] / eigsh(matrix, 1, sigma=0, tol=tolerance)[0][0]

    exact = peer(1e-8)
    return Race(lambda: linear.spectrum(matrix).condition_number, peer, lambda found: abs(found / exact - 1))
