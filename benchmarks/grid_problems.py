"""Interpolation problems as SciPy matrices, assembled independently of resect."""

import numpy as np
from scipy import sparse


def torn_edges(shape):
    """Which horizontal and vertical edges remain, with a ring, a slanting tear and one that ends inside."""
    y, x = np.mgrid[: shape[0], : shape[1]] / max(shape)
    piece = (np.hypot(x - 0.4, y - 0.45) < 0.23) + 2 * (x + 0.37 * y > 0.93)
    across, down = piece[:, 1:] == piece[:, :-1], piece[1:] == piece[:-1]
    across[: shape[0] // 3, shape[1] // 7] = False
    return across, down


def smoothness(shape, plate, torn=False):
    height, width = shape
    across, down = (
        torn_edges(shape) if torn else (np.ones((height, width - 1), bool), np.ones((height - 1, width), bool))
    )

    def energy(order_y, order_x, weights):
        stencils = [1.0], [-1.0, 1.0], [1.0, -2.0, 1.0]
        y, x = (
            sparse.diags_array(stencils[order], offsets=range(order + 1), shape=(size - order, size))
            for order, size in ((order_y, height), (order_x, width))
        )
        difference = sparse.kron(y, x, "csr")
        return difference.T @ sparse.diags_array(weights.ravel() * 1.0) @ difference

    if not plate:
        return (energy(0, 1, across) + energy(1, 0, down)).tocsr()
    cells = across[1:] & across[:-1] & down[:, 1:] & down[:, :-1]
    bending = (
        energy(0, 2, across[:, 1:] & across[:, :-1]) + energy(2, 0, down[1:] & down[:-1]) + energy(1, 1, 2 * cells)
    )
    return (bending + 1e-9 * smoothness(shape, False, torn) if torn else bending).tocsr()  # tension holds slivers


def interpolation_problem(shape, plate, share=0.001, torn=False, weight=100.0, seed=0):
    """A and b, with random heights at a share of the nodes."""
    rng, count = np.random.default_rng(seed), shape[0] * shape[1]
    weights = np.zeros(count)
    weights[rng.choice(count, round(share * count), replace=False)] = weight
    energy = smoothness(shape, plate, torn)
    if torn:  # a piece without data would make the matrix singular
        pieces = sparse.csgraph.connected_components(energy, directed=False)[1]
        weights[np.unique(pieces, return_index=True)[1][np.bincount(pieces, weights) == 0]] = weight
    matrix = (energy + sparse.diags_array(weights)).tocsr()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix, weights * rng.normal(size=count)
