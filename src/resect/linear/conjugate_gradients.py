"""Preconditioned conjugate gradients."""

from collections.abc import Callable

import numpy as np

from resect.linear.blocks import BlockMatrix
from resect.runtime.arrays import Array

Operator = Callable[[Array], Array]


def block_jacobi(matrix: BlockMatrix) -> Operator:
    """The preconditioner that inverts the diagonal blocks."""
    inverses = np.linalg.inv(matrix.blocks[matrix.pattern.diagonal])
    return lambda residual: np.einsum("nij,nj->ni", inverses, residual)


def conjugate_gradients(
    multiply: Operator, right_side: Array, precondition: Operator, tolerance: float, max_iterations: int
) -> tuple[Array, int]:
    """x with A x ≈ b, and the iterations taken.

    Each iteration lowers ½ xᵀAx − bᵀx. It stops at iteration i when i times its gain is below `tolerance` times
    the whole gain so far (Nash and Sofer 1990): that quadratic is what an optimiser's step has to lower.
    """
    x, residual = np.zeros_like(right_side), right_side.copy()
    direction = precondition(residual)
    alignment, gained, iteration = np.vdot(residual, direction), 0.0, 0
    while iteration < max_iterations and alignment > 0:
        iteration += 1
        product = multiply(direction)
        curvature = np.vdot(direction, product)
        if not curvature > 0:
            break
        length = alignment / curvature
        x += length * direction
        gained += length * alignment
        if iteration * length * alignment < tolerance * gained:
            break
        residual -= length * product
        preconditioned = precondition(residual)
        previous, alignment = alignment, np.vdot(residual, preconditioned)
        direction = preconditioned + alignment / previous * direction
    return x, iteration
