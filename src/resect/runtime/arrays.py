"""The array types of signatures, and NumPy idioms for data stored as flat arrays with group starts."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""Its shape and element type are in the docstring of whatever holds it."""


def starts_from_sizes(sizes: Any) -> Array:
    """(n + 1,) bounds of consecutive groups: group g is rows starts[g] to starts[g + 1]."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def group_of_rows(starts: Array) -> Array:
    """The group that each row is in."""
    return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))


def count_per_group(flags: Array, starts: Array) -> Array:
    """How many rows of each group are flagged."""
    return np.diff(starts_from_sizes(flags)[starts])


def rows_of_groups(starts: Array, groups: Array, limit: int | None = None) -> tuple[Array, Array]:
    """The starts and the rows of the chosen groups; with a limit, that many evenly spread rows of each."""
    sizes = starts[groups + 1] - starts[groups]
    taken = sizes if limit is None else np.minimum(sizes, limit)
    new_starts = starts_from_sizes(taken)
    if limit is None:
        rows = np.repeat(starts[groups] - new_starts[:-1], sizes)
        return new_starts, np.add(rows, np.arange(len(rows), dtype=np.min_scalar_type(-len(rows))), out=rows)
    rank = np.arange(new_starts[-1]) - np.repeat(new_starts[:-1], taken)
    return new_starts, np.repeat(starts[groups], taken) + rank * np.repeat(sizes, taken) // np.repeat(taken, taken)


def median_per_group(values: Array, starts: Array, quantile: float = 0.5) -> Array:
    """The upper median of each group, or another quantile; NaN for an empty group."""
    sizes = np.diff(starts)
    table = np.full((len(sizes), sizes.max(initial=0) + 1), np.nan)  # NaN sorts last
    table[np.arange(table.shape[1]) < sizes[:, None]] = values
    table.sort(axis=1)
    return table[np.arange(len(sizes)), (sizes * quantile).astype(int)]


def lengths(vectors: Array) -> Array:
    """Euclidean lengths along the last axis."""
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def normalized(vectors: Array) -> Array:
    """Unit vectors along the last axis; zero stays zero."""
    return vectors / np.maximum(lengths(vectors), 1e-300)[..., None]
