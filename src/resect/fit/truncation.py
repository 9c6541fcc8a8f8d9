"""The nearest matrix of low rank to a complete one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from resect.fit.arguments import finite, whole
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_LEAST_SIDE = 100  # below it a whole SVD is as quick
_FAINTEST = 1e-4  # of the largest singular value; squaring would cost fainter ones over half of their digits


@dataclass(frozen=True)
class Truncation:
    left: Array
    """(rows, rank), or for an image with channels (channels, rows, rank); and likewise the others."""
    singular_values: Array
    right: Array
    """(rank, columns)."""
    storage: float
    """The numbers in the factors, as a share of those in the matrix."""
    error: float
    """The Frobenius norm of what is dropped, as a share of the matrix's."""
    spectral_error: float
    """The largest singular value dropped."""

    @property
    def matrix(self) -> Array:
        product = (self.left * self.singular_values[..., None, :]) @ self.right
        return product if product.ndim == 2 else np.moveaxis(product, 0, -1)


def leading_triplets(matrix: Array, count: int) -> tuple[Array, Array, Array]:
    """U, s and Vᵀ of at least the first `count` singular values. A few come from the smaller Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        u, singular, vt = leading_triplets(matrix.T, count)
        return vt.T, singular, u.T
    if len(matrix) >= max(_LEAST_SIDE, 4 * count) and 1e-100 < max(matrix.max(), -matrix.min()) < 1e100:
        from scipy.linalg import eigh

        wanted = len(matrix) - count, len(matrix) - 1
        basis = eigh((matrix @ matrix.T).T, overwrite_a=True, check_finite=False, subset_by_index=wanted)[1]
        u, singular, vt = np.linalg.svd(basis.T @ matrix, full_matrices=False)
        if len(singular) == count and singular[-1] > _FAINTEST * singular[0]:
            return basis @ u, singular, vt
    return np.linalg.svd(matrix, full_matrices=False)


def truncated_svd(matrix: Any, rank: int | None = None, *, error: float | None = None) -> Truncation:
    """The nearest matrix of that rank, or of the least rank within that `error`. A picture's, by channel."""
    matrix = finite(matrix, "the matrix")
    if matrix.ndim not in (2, 3) or not matrix.size or (rank is None) == (error is None):
        raise InputError("give a matrix or an image, and either a rank or an error")
    most = min(matrix.shape[:2])
    if rank is not None and not 1 <= whole(rank, "the rank") <= most:
        raise InputError(f"the rank must be from 1 to {most}, not {rank}")
    count, planes = min((rank or most) + 1, most), np.ascontiguousarray(np.moveaxis(np.atleast_3d(matrix), -1, 0))
    triplets = [(u[:, :count], s[:count], vt[:count]) for u, s, vt in (leading_triplets(own, count) for own in planes)]
    u, singular, vt = (np.array(part) if matrix.ndim == 3 else part[0] for part in zip(*triplets, strict=True))
    squares = np.sum(singular.reshape(-1, count) ** 2, axis=0)
    tails = np.append(np.cumsum(squares[::-1])[::-1], 0)
    if count < most:
        tails += np.sum(((u * singular[..., None, :]) @ vt - planes) ** 2)
    errors = np.sqrt(tails / (tails[0] or 1))
    rank = rank or max(1, min(int(np.count_nonzero(errors > error)), most))
    storage = rank * (sum(matrix.shape[:2]) + 1) / math.prod(matrix.shape[:2])
    factors = u[..., :rank].copy(), singular[..., :rank], vt[..., :rank, :].copy()
    return Truncation(*factors, storage, float(errors[rank]), float(singular[..., rank:].max(initial=0)))
