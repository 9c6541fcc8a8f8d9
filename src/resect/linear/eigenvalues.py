"""The extreme eigenpairs of a matrix, with or without a preconditioner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from resect.linear.checks import checked_rows
from resect.linear.conjugate_gradients import descend
from resect.linear.solver import as_function, definite_steps
from resect.runtime.arrays import Array
from resect.runtime.seeds import generator


@dataclass(frozen=True)
class Spectrum:
    smallest: float
    largest: float
    converged: bool
    """If not, the true spectrum is wider."""
    _find_vectors: Callable[[], Array] = field(repr=False)

    @cached_property
    def _vectors(self) -> Array:
        return self._find_vectors()

    @property
    def smallest_vector(self) -> Array:
        """(n,) of unit length."""
        return self._vectors[0]

    @property
    def largest_vector(self) -> Array:
        return self._vectors[1]

    @property
    def condition_number(self) -> float:
        return self.largest / self.smallest


def spectrum(matrix: Any, preconditioner: Any = None, *, max_iterations: int = 20_000, seed: int = 0) -> Spectrum:
    """Estimates for M⁻¹A, from the Lanczos process that conjugate gradients carry out on a random right side.

    No vector is stored. If an eigenvector is read, the run is made again to sum it.
    """
    rows, precondition = checked_rows(matrix), as_function(preconditioner)
    side = generator(seed).normal(size=rows.shape[0])
    lengths, alignments, converged = [], [], True
    for step in definite_steps(descend(rows.__matmul__, side, precondition)):
        lengths.append(step.length)
        alignments.append(step.alignment)
        if step.alignment < 1e-28 * alignments[0] or not (converged := len(lengths) < max_iterations):
            break
    alpha, beta = np.array(lengths), np.divide(alignments[1:], alignments[:-1])
    tridiagonal = 1 / alpha + np.append(0, beta / alpha[:-1]), -np.sqrt(beta) / alpha[:-1]
    ends = [eigh_tridiagonal(*tridiagonal, select="i", select_range=(k, k)) for k in (0, len(alpha) - 1)]

    def find_vectors() -> Array:
        # Lanczos vector k is zₖ / √(rₖᵀzₖ), with zₖ = dₖ − βₖ₋₁ dₖ₋₁ in terms of the directions.
        shares = np.hstack([vector for _, vector in ends]) / np.sqrt(alignments)[:, None]
        shares[:-1] -= beta[:, None] * shares[1:]
        vectors = np.zeros((2, len(side)))
        for share, step in zip(shares, islice(descend(rows.__matmul__, side, precondition), len(alpha)), strict=True):
            vectors += np.outer(share / step.length, step.change)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return Spectrum(float(ends[0][0][0]), float(ends[1][0][0]), converged, find_vectors)
