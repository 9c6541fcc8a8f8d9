import numpy as np
import pytest

from resect.linear.blocks import BlockMatrix, BlockPattern
from resect.linear.cholesky import Cholesky
from resect.linear.conjugate_gradients import block_jacobi, conjugate_gradients
from resect.runtime.arrays import starts_from_sizes


def random_system(rng, count, size):
    rows = [[a, *rng.permutation(a)[: rng.integers(4)]] for a in range(count)]
    pattern = BlockPattern(starts_from_sizes([len(row) for row in rows]), np.concatenate(rows).astype(np.int32))
    matrix = BlockMatrix(pattern, rng.normal(size=(len(pattern.columns), size, size)))
    matrix.blocks[pattern.diagonal] += matrix.blocks[pattern.diagonal].swapaxes(1, 2)
    matrix.blocks[pattern.diagonal] += (0.5 - np.linalg.eigvalsh(matrix.dense())[0]) * np.eye(size)
    return matrix, rng.normal(size=(count, size))


@pytest.mark.parametrize(("count", "size"), [(1, 3), (40, 8), (30, 7), (300, 3)])
def test_solvers_agree_with_a_dense_solve(count, size):
    matrix, right_side = random_system(np.random.default_rng(count), count, size)
    expected = np.linalg.solve(matrix.dense(), right_side.ravel()).reshape(count, size)
    cholesky = Cholesky(matrix.pattern, size)
    assert cholesky.factorize(matrix)
    np.testing.assert_allclose(cholesky.solve(right_side), expected, atol=1e-10)
    found, _ = conjugate_gradients(matrix.__matmul__, right_side, block_jacobi(matrix), 1e-18, 500)
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_an_indefinite_matrix_is_reported():
    matrix, _ = random_system(np.random.default_rng(0), 20, 3)
    matrix.blocks[matrix.pattern.diagonal] -= np.eye(3)
    assert not Cholesky(matrix.pattern, 3).factorize(matrix)


def test_the_order_keeps_a_scrambled_chain_free_of_fill():
    chain = np.random.default_rng(1).permutation(1000)
    rows = [[a] for a in range(1000)]
    for a, b in np.sort(np.c_[chain[:-1], chain[1:]]):
        rows[b].append(a)
    pattern = BlockPattern(starts_from_sizes([len(row) for row in rows]), np.concatenate(rows).astype(np.int32))
    assert Cholesky(pattern, 3).block_products <= 3 * 1000
