"""Preconditioned conjugate gradients."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from resect.linear.blocks import BlockMatrix
from resect.runtime.arrays import Array

Operator = Callable[[Array], Array]


def block_jacobi(matrix: BlockMatrix) -> Operator:
    """The preconditioner that inverts the diagonal blocks."""
    inverses = np.linalg.inv(matrix.blocks[matrix.pattern.diagonal])
    return lambda residual: np.einsum("nij,nj->ni", inverses, residual)


def dot(first: Array, second: Array) -> float:
    """Not BLAS's, whose idle threads spin against ours, and whose sum depends on their number."""
    return np.einsum("i,i", first.ravel(), second.ravel())


class Step(NamedTuple):
    """Its arrays are overwritten by the next step."""

    x: Array
    change: Array
    length: float
    """Along the direction. NaN if A does not curve upwards there, and then x has not moved and no step follows."""
    alignment: float
    """rᵀ M⁻¹ r before the step."""


def descend(multiply: Operator, right_side: Array, precondition: Operator, conjugate: bool = True) -> Iterator[Step]:
    """The steps of conjugate gradients from zero, or of steepest descent, until the residual vanishes."""
    x, residual, change = np.zeros_like(right_side), right_side.copy(), np.empty_like(right_side)
    direction = np.array(precondition(residual))
    alignment = dot(residual, direction)
    while alignment > 0:
        product = multiply(direction)
        curvature = dot(direction, product)
        if not curvature > 0:
            break
        length = alignment / curvature
        x += np.multiply(length, direction, out=change)
        yield Step(x, change, length, alignment)
        residual -= np.multiply(length, product, out=change)
        preconditioned = precondition(residual)
        previous, alignment = alignment, dot(residual, preconditioned)
        direction *= conjugate * alignment / previous
        direction += preconditioned
    if alignment != 0:
        yield Step(x, change, np.nan, alignment)


def conjugate_gradients(
    multiply: Operator, right_side: Array, precondition: Operator, tolerance: float, max_iterations: int
) -> tuple[Array, int]:
    """x with A x ≈ b, and the iterations taken.

    Each iteration lowers ½ xᵀAx − bᵀx. It stops at iteration i when i times its gain is below `tolerance` times
    the whole gain so far (Nash and Sofer 1990): that quadratic is what an optimiser's step has to lower.
    """
    x, gained, iteration = np.zeros_like(right_side), 0.0, 0
    for iteration, step in enumerate(islice(descend(multiply, right_side, precondition), max_iterations), 1):
        x, gain = step.x, step.length * step.alignment
        gained += gain
        if iteration * gain < tolerance * gained:
            break
    return x, iteration
