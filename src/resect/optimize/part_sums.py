"""Vectors and matrices that are sums of the parts' terms. They are added in the parts' order, wherever those ran."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resect.linear.blocks import BlockMatrix, BlockPattern
from resect.linear.cholesky import Cholesky
from resect.linear.conjugate_gradients import Operator
from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.grouping import distinct_pairs


@dataclass(frozen=True)
class Overlap:
    """`count` rows, of which each part has some."""

    rows: Sequence[Array]
    count: int

    def split(self, whole: Array) -> list[Array]:
        return [whole[own] for own in self.rows]

    def sum(self, terms: Sequence[Array]) -> Array:
        total = np.zeros((self.count, *terms[0].shape[1:]), terms[0].dtype)
        for own, term in zip(self.rows, terms, strict=True):
            total[own] += term
        return total


class SummedMatrix:
    """Symmetric, with a block row for each row of an overlap."""

    def __init__(self, overlap: Overlap, places: Sequence[Array]) -> None:
        """`places` are (blocks, 2) each part's blocks of one triangle, among its own rows."""
        rows, columns = np.concatenate([own[at] for own, at in zip(overlap.rows, places, strict=True)]).T
        count, bounds = overlap.count, np.cumsum([len(own) for own in places])[:-1]
        # Sorted by their distance from the diagonal, a row's blocks start with that on it, as a pattern's must.
        starts, distances, block = distinct_pairs(np.maximum(rows, columns), np.abs(rows - columns), count, count)
        self._pattern = BlockPattern(starts, group_of_rows(starts) - distances)
        self._blocks = Overlap(np.split(block, bounds), len(distances))
        self._flipped = np.split((rows < columns)[:, None, None], bounds)
        self._cholesky: Cholesky | None = None

    def inverse(self, terms: Sequence[Array]) -> Operator | None:
        """None unless the sum of the parts' blocks is positive definite."""
        terms = [np.where(flip, own.swapaxes(1, 2), own) for own, flip in zip(terms, self._flipped, strict=True)]
        matrix = BlockMatrix(self._pattern, self._blocks.sum(terms))
        self._cholesky = self._cholesky or Cholesky(self._pattern, matrix.size)
        return self._cholesky.solve if self._cholesky.factorize(matrix) else None
