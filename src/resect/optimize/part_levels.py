"""One part's terms of the two-level preconditioner of the whole problem."""

import numpy as np

from resect.linear.blocks import BlockMatrix, BlockPattern
from resect.linear.cholesky import Cholesky
from resect.optimize.structure import Structure
from resect.optimize.two_level import TwoLevel
from resect.runtime.arrays import Array


def _places(matrix: BlockMatrix) -> Array:
    return np.column_stack([matrix.pattern.rows, matrix.pattern.columns])


def _without(matrix: BlockMatrix, left_out: Array) -> BlockMatrix:
    """With the identity in the rows and columns of some variables."""
    blocks, pattern = matrix.blocks.copy(), matrix.pattern
    blocks[left_out[pattern.rows] | left_out[pattern.columns]] = 0
    blocks[pattern.diagonal[left_out]] = np.eye(matrix.size)
    return BlockMatrix(pattern, blocks)


class PartLevels(TwoLevel):
    """All of a cluster has one owner, which finds its motions and tells the other parts."""

    def __init__(
        self,
        structure: Structure,
        pattern: BlockPattern,
        implicit: bool,
        clusters: tuple[Array, Array],
        shared: Array,
        foreign: Array,
    ) -> None:
        super().__init__(structure, pattern, implicit, clusters)
        slots = np.full(len(pattern), -1, np.int32)
        slots[shared] = np.arange(len(shared))
        self._shared, self._foreign, self._is_shared, local = shared, foreign, slots >= 0, slots[_places(self._local)]
        self._shared_blocks = np.flatnonzero(local.min(axis=1) >= 0)
        self.places = _places(self._coarse), local[self._shared_blocks]
        """(blocks, 2) where `terms` lie: among its clusters, and among its shared variables."""

    def owned_modes(self, hessian: Array, added: Array, coupling: Array, points: Array) -> Array | None:
        """The shared variables' rows of P, with zeros for those of other owners."""
        if (distinct := self._find_modes(hessian, added, coupling, points)) is None:
            return None
        self._modes[self._foreign], distinct[self._cluster[self._foreign]], self._distinct = 0, 1, distinct
        return self._modes[self._shared]

    def terms(
        self, modes: Array, matrix: BlockMatrix, coupling: Array, inverses: Array, cholesky: Cholesky | None
    ) -> tuple[Array, Array] | None:
        """Of Pᵀ S P and of B, given those rows. With the matrix's `cholesky`, all the interior is one block of B."""
        self._modes[self._shared] = modes
        self._assemble(matrix, self._distinct, coupling, inverses)
        self._interior = cholesky or self._factors[0]
        if not self._interior.factorize(_without(matrix if cholesky else self._local, self._is_shared)):
            return None
        return self._coarse.blocks, self._local.blocks[self._shared_blocks]

    def smoothed(self, vector: Array) -> Array:
        """B⁻¹ of it in the interior, and zero elsewhere."""
        return self._interior.solve(np.where(self._is_shared[:, None], 0.0, vector))
