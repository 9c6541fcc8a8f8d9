"""Sparse Cholesky factorisation by blocks: A = UᵀU, with the analysis kept for matrices of one pattern."""

from collections.abc import Callable
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from resect.linear.blocks import BlockMatrix, BlockPattern, aligned_empty
from resect.linear.small import invert_factor
from resect.runtime.arrays import Array, group_of_rows, starts_from_sizes
from resect.runtime.grouping import group_by
from resect.runtime.kernel import inline, kernel
from resect.runtime.threads import parallel_map
from resect.runtime.vectors import add_product, add_times_vector, set_product, set_zero, stack

_NUMBERS_PER_PIECE = 200_000
_ALWAYS_CHEAP = 200  # block rows; below this, finding an order takes longer than a dense factorisation


def _fill_reducing_positions(pattern: BlockPattern) -> Array:
    """Where each block row goes in the elimination order."""
    count = len(pattern)
    if count <= _ALWAYS_CHEAP or len(pattern.columns) > count * count / 4:  # or it fills in whatever the order
        degrees = np.diff(pattern.starts) + np.bincount(pattern.columns, minlength=count)
        return np.argsort(np.argsort(degrees > 0.9 * count, kind="stable")).astype(np.int32)  # full rows last
    from scipy.sparse import csc_array, identity
    from scipy.sparse.linalg import spilu

    # SciPy offers minimum degree only through SuperLU. An incomplete factor that drops everything costs nothing.
    graph = csc_array((np.ones(len(pattern.columns)), pattern.columns, pattern.starts.astype(np.int32)), (count, count))
    options = {"SymmetricMode": True}
    factor = spilu(graph + count * identity(count, format="csc"), 1.0, 1.0, None, "MMD_AT_PLUS_A", 0.0, options=options)
    return np.array(factor.perm_c, np.int32)


@kernel
def _walk_elimination_tree(
    starts: Array, order: Array, earlier: Array, parent: Array, visited: Array, cursors: Array, columns: Array
) -> None:
    """Column j of U is the union of the tree paths from A's entries in it up to j (Liu 1990).

    Advances each row's cursor by its entries, and writes them there if `columns` has room.
    """
    for j in range(len(parent)):
        parent[j], visited[j] = -1, -1
        for at in range(starts[j], starts[j + 1]):
            k = earlier[order[at]]
            while k >= 0 and visited[k] != j:
                visited[k] = j
                if len(columns):
                    columns[cursors[k]] = j
                cursors[k] += 1
                if parent[k] < 0 and k < j:
                    parent[k] = j
                k = parent[k]


@cache
def _kernels(size: int) -> tuple[Callable[..., bool], Callable[..., None]]:
    @kernel
    def factorize(
        start: int, stop: int, matrix: Array, entries: tuple[Array, ...], starts: Array, columns: Array,
        above: tuple[Array, ...], slot: Array, factor: Array,
    ) -> bool:  # fmt: skip
        """Row j of U is U_jj⁻ᵀ (A_j − Σ U_kjᵀ U_k) over the rows k above it. U_jj is stored inverted."""
        entry_starts, entry_order, entry_columns, flipped = entries
        above_starts, above_blocks, above_ends = above
        inverse = stack((size, size))
        for j in range(start, stop):
            for at in range(starts[j], starts[j + 1]):
                slot[columns[at]] = at
                set_zero(factor[at], size * size)
            for at in range(entry_starts[j], entry_starts[j + 1]):
                entry = entry_order[at]
                source, target = matrix[entry], factor[slot[entry_columns[entry]]]
                for a in range(size):
                    for b in range(size):
                        target[a, b] = source[b, a] if flipped[entry] else source[a, b]
            for at in range(above_starts[j], above_starts[j + 1] - 1):
                first = above_blocks[at]
                for other in range(first, above_ends[at]):
                    add_product(factor[slot[columns[other]]], -1.0, factor[first], factor[other], size, size, size)
            if not invert_factor(factor[starts[j]], inverse, size):
                return False
            for at in range(starts[j] + 1, starts[j + 1]):
                set_product(factor[at], 1.0, inverse, factor[at], size, size, size)
            for a in range(size):
                for b in range(size):
                    factor[starts[j], a, b] = inverse[a, b]
        return True

    @kernel
    def substitute(start: int, stop: int, starts: Array, columns: Array, factor: Array, half: bool, x: Array) -> None:
        rest = stack(size)
        for j in range(start, start if half else stop):
            for a in range(size):
                rest[a] = x[j, a]
            set_product(x[j], 1.0, rest, factor[starts[j]], size, 1, size)
            for at in range(starts[j] + 1, starts[j + 1]):
                add_product(x[columns[at]], -1.0, x[j], factor[at], size, 1, size)
        for j in range(stop - 1, start - 1, -1):
            for a in range(size):
                rest[a], x[j, a] = x[j, a], 0.0
            for at in range(starts[j] + 1, starts[j + 1]):
                add_times_vector(rest, -1.0, factor[at], x[columns[at]], size, size)
            add_times_vector(x[j], 1.0, factor[starts[j]], rest, size, size)

    return factorize, substitute


@cache
def _inverse_kernel(size: int) -> Callable[..., None]:
    @inline
    def flip(source: Array, target: Array) -> None:
        for a in range(size):
            for b in range(size):
                target[a, b] = source[b, a]

    @kernel
    def invert_selected(
        starts: Array, columns: Array, factor: Array, slot: Array, scaled: Array, inverse: Array
    ) -> None:
        """Takahashi's recurrence: Z_j = U_jj⁻¹ (U_jj⁻ᵀ e_j − Σ U_jk Z_k), which needs Z only where U has blocks."""
        pivot, flipped = stack((size, size)), stack((size, size))
        for j in range(len(starts) - 2, -1, -1):
            first, last = starts[j], starts[j + 1]
            flip(factor[first], pivot)
            set_product(inverse[first], 1.0, pivot, pivot, size, size, size)
            for at in range(first + 1, last):
                slot[columns[at]] = at
                set_product(scaled[at - first], 1.0, factor[at], pivot, size, size, size)  # (U_jj⁻¹ U_jk)ᵀ
                set_zero(inverse[at], size * size)
            for at in range(first + 1, last):
                for known in range(starts[columns[at]], starts[columns[at] + 1]):
                    other = slot[columns[known]]
                    if first < other < last:
                        add_product(inverse[other], -1.0, scaled[at - first], inverse[known], size, size, size)
                        if other != at:
                            flip(inverse[known], flipped)
                            add_product(inverse[at], -1.0, scaled[other - first], flipped, size, size, size)
            for at in range(first + 1, last):
                flip(inverse[at], flipped)
                add_product(inverse[first], -1.0, scaled[at - first], flipped, size, size, size)

    return invert_selected


class Cholesky:
    """Analyse a pattern once; then `factorize` each matrix, and `solve` with it."""

    def __init__(self, pattern: BlockPattern, size: int) -> None:
        self._size, self._position = size, _fill_reducing_positions(pattern)
        rows, columns = self._position[pattern.rows], self._position[pattern.columns]
        self._earlier, self._later, self._flipped = np.minimum(rows, columns), np.maximum(rows, columns), rows > columns
        sizes = np.zeros(len(pattern), np.int64)
        self._walk(sizes, np.empty(0, np.int32))
        self._starts = starts_from_sizes(sizes)
        self.block_products = float(np.sum(sizes * (sizes + 1.0)) / 2)
        """The work of one factorisation, known before any memory is set aside for it."""

    def _walk(self, cursors: Array, columns: Array) -> None:
        parent, visited = np.empty((2, len(cursors)), np.int32)
        _walk_elimination_tree(*group_by(self._later, len(cursors)), self._earlier, parent, visited, cursors, columns)

    @cached_property
    def _storage(self) -> tuple[tuple[Array, ...], Array, tuple[Array, ...], Array]:
        count, columns = len(self._position), np.empty(self._starts[-1], np.int32)
        self._walk(self._starts[:-1].copy(), columns)
        above_starts, above_blocks = group_by(columns, count)
        row_ends = np.repeat(self._starts[1:], np.diff(self._starts))
        entries = (*group_by(self._earlier, count), self._later, self._flipped)
        above = (above_starts, above_blocks, row_ends[above_blocks])
        return entries, columns, above, aligned_empty(len(columns), self._size, self._size)

    @cached_property
    def _pieces(self) -> list[tuple[int, int]]:
        """Ranges of rows that share no block, and so can go to different threads."""
        reach = np.maximum.accumulate(self._storage[1][self._starts[1:] - 1])
        ends = np.flatnonzero(reach == np.arange(len(reach))) + 1
        shares = self._starts[ends] * self._size**2 // _NUMBERS_PER_PIECE
        return list(pairwise([0, *ends[:-1][np.diff(shares) > 0].tolist(), len(reach)]))

    def factorize(self, matrix: BlockMatrix) -> bool:
        """False if the matrix is not positive definite."""
        entries, columns, above, factor = self._storage
        slot = np.empty(len(self._position), np.int64)
        factorize, arguments = (
            _kernels(self._size)[0],
            (matrix.blocks, entries, self._starts, columns, above, slot, factor),
        )
        return all(parallel_map(lambda rows: factorize(*rows, *arguments), self._pieces))

    def solve(self, right_side: Array, half: bool = False) -> Array:
        """x (n, size) with A x = right_side, for the matrix last factorised.

        With `half`, U x = right_side, which turns white noise into noise of covariance A⁻¹.
        """
        _, columns, _, factor = self._storage
        x = np.empty_like(right_side)
        x[self._position] = right_side
        substitute = _kernels(self._size)[1]
        parallel_map(lambda rows: substitute(*rows, self._starts, columns, factor, half, x), self._pieces)
        return x[self._position]

    def selected_inverse(self) -> Array:
        """The blocks of A⁻¹ where A has blocks, for the matrix last factorised."""
        _, columns, _, factor = self._storage
        count, inverse = len(self._position), np.empty_like(factor)
        scaled = np.empty((np.diff(self._starts).max(initial=0), self._size, self._size))
        _inverse_kernel(self._size)(self._starts, columns, factor, np.full(count, -1), scaled, inverse)
        keys = group_of_rows(self._starts).astype(np.int64) * count + columns
        blocks = inverse[np.searchsorted(keys, self._earlier.astype(np.int64) * count + self._later)]
        return np.where(self._flipped[:, None, None], blocks.swapaxes(1, 2), blocks)
