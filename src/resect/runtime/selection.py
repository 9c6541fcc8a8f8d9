"""Order statistics inside kernels."""

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline


@inline
def weighted_rank(keys: Array, weights: Array, rows: Array, count: int, wanted: float) -> int:
    """The row at which weights, summed in order of key, reach `wanted`: by quickselect on rows[:count].

    Empty `weights` are all one. It returns the last row if they never do, and −1 if there is none.
    """
    first, last, chosen, weighted = 0, count, -1, len(weights) > 0
    while first < last:
        middle = (first + last) // 2
        rows[middle], rows[last - 1] = rows[last - 1], rows[middle]
        pivot, split, below = rows[last - 1], first, 0.0
        for at in range(first, last - 1):
            row = rows[at]
            lower = (keys[row] < keys[pivot]) | ((keys[row] == keys[pivot]) & (at % 2 == 0))  # ties go both ways
            rows[at], rows[split] = rows[split], row
            below += (weights[row] if weighted else 1.0) * lower
            split += lower
        rows[last - 1], rows[split] = rows[split], pivot
        if below >= wanted:
            last = split
        else:
            wanted, first, chosen = wanted - below - (weights[pivot] if weighted else 1.0), split + 1, pivot
            if wanted <= 0:
                break
    return chosen
