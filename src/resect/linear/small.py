"""Dense algebra for matrices of a few rows, inside kernels."""

import math

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline


@inline
def invert_factor(matrix: Array, inverse: Array, size: int) -> bool:
    """Set `inverse` to U⁻¹, where matrix = UᵀU and U is upper triangular. So matrix⁻¹ = U⁻¹ U⁻ᵀ.

    Reads and destroys the upper triangle of `matrix`. False if that is not positive definite.
    """
    definite = True
    for j in range(size):
        for i in range(j + 1):
            entry = matrix[i, j]
            for k in range(i):
                entry -= matrix[k, i] * matrix[k, j]
            if i < j:
                matrix[i, j] = entry * inverse[i, i]
            else:
                definite &= entry > 0
                inverse[j, j] = 1 / math.sqrt(entry)
        for i in range(j):
            entry = 0.0
            for k in range(i, j):
                entry -= inverse[i, k] * matrix[k, j]
            inverse[i, j] = entry * inverse[j, j]
            inverse[j, i] = 0.0
    return definite


@inline
def invert(matrix: Array, factor: Array, size: int) -> bool:
    """Replace a positive definite matrix by its inverse. `factor` is scratch of the same shape."""
    definite = invert_factor(matrix, factor, size)
    for i in range(size):
        for j in range(size):
            entry = 0.0
            for k in range(size):
                entry += factor[i, k] * factor[j, k]
            matrix[i, j] = entry
    return definite
