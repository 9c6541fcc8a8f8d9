"""A symmetric sparse matrix made of equal square blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_map
from resect.runtime.vectors import add_product, add_times_vector


def aligned_empty(*shape: int) -> Array:
    """A float64 array that starts on a cache line, so that a row of eight never straddles two."""
    count = int(np.prod(shape))
    memory = np.empty(count + 8)
    first = -memory.ctypes.data % 64 // 8
    return memory[first : first + count].reshape(shape)


@dataclass(frozen=True)
class BlockPattern:
    """Which blocks of the lower triangle are stored. Each row starts with its diagonal block."""

    starts: Array
    """(n + 1,) block row a is blocks starts[a] to starts[a + 1]."""
    columns: Array
    """(blocks,) int32, in any order after the diagonal."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def rows(self) -> Array:
        return group_of_rows(self.starts)

    @property
    def diagonal(self) -> Array:
        return self.starts[:-1]


@cache
def _multiply_kernel(size: int) -> Callable[..., None]:
    @kernel
    def multiply(start: int, stop: int, starts: Array, columns: Array, blocks: Array, x: Array, y: Array) -> None:
        for a in range(start, stop):
            add_product(y[a], 1.0, x[a], blocks[starts[a]], size, 1, size)
            for k in range(starts[a] + 1, starts[a + 1]):
                add_times_vector(y[a], 1.0, blocks[k], x[columns[k]], size, size)
                add_product(y[columns[k]], 1.0, x[a], blocks[k], size, 1, size)

    return multiply


@dataclass(frozen=True)
class BlockMatrix:
    pattern: BlockPattern
    blocks: Array
    """(blocks, size, size). Diagonal blocks are stored whole."""

    @property
    def size(self) -> int:
        return int(self.blocks.shape[1])

    def __matmul__(self, x: Array) -> Array:
        """For x (n, size). Each part sums into a vector of its own."""
        starts, multiply = self.pattern.starts, _multiply_kernel(self.size)
        parts = int(np.clip(self.blocks.size // 500_000, 1, 16))
        bounds = np.searchsorted(starts, np.arange(parts + 1) * starts[-1] // parts).tolist()
        sums = np.zeros((parts, *x.shape))
        parallel_map(
            lambda k: multiply(bounds[k], bounds[k + 1], starts, self.pattern.columns, self.blocks, x, sums[k]),
            range(parts),
        )
        return sums.sum(axis=0)

    def dense(self) -> Array:
        count = len(self.pattern)
        matrix = np.zeros((count, self.size, count, self.size))
        matrix[self.pattern.columns, :, self.pattern.rows] = self.blocks.swapaxes(1, 2)
        matrix[self.pattern.rows, :, self.pattern.columns] = self.blocks
        return matrix.reshape(count * self.size, -1)
