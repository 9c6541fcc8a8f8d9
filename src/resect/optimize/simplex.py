"""Many tiny linear programs: min Σ |r + J δ| within a box, by the simplex method of Barrodale and Roberts (1973).

A vertex is where as many rows as unknowns are zero: its *basis*. Each unknown has three artificial rows. A heavy one at
either side of the box has no slope inside it; a faint one at δ = 0 gives the first vertex, and holds a direction that
no row sees.
"""

from collections.abc import Callable
from functools import cache

from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel
from resect.runtime.selection import weighted_rank
from resect.runtime.vectors import stack

_FAINT, _PERTURBATION = 1e-9, 1e-10


@cache
def simplex_kernel(size: int) -> Callable[..., None]:
    @kernel
    def minimize_absolute(
        start: int, stop: int, starts: Array, jacobian: Array, residuals: Array, radii: Array, room: Array,
        steps: Array, gains: Array, bases: Array, inverses: Array, table: Array, rows: Array,
    ) -> None:  # fmt: skip
        """An unknown may change its rows by about `radii`. `bases` gets row numbers, or −1 for an artificial row.

        `table` (size + 5, n) and `rows` (n,) are scratch, for the most rows of any block and 3 · size more.
        """
        current, exact, weights = table[size], table[size + 1], table[size + 2]
        lengths, rises, slopes = table[size + 3], table[size + 4], stack(size)
        for block in range(start, stop):
            first, count = starts[block], starts[block + 1] - starts[block]
            height, basis, inverse, cost = count + 3 * size, bases[block], inverses[block], 0.0
            for i in range(count):
                cost += abs(residuals[first + i])
            for i in range(count):
                # Unequal perturbations leave no vertex degenerate, so each pivot descends and none can recur.
                exact[i], weights[i] = residuals[first + i], 1.0
                current[i] = exact[i] + (_PERTURBATION * cost / count + 1e-100) * (
                    (i * i + 1) * 0.6180339887498949 % 1 - 0.5
                )
            for j in range(size):  # table[j] is how every row changes along the edge that frees basis row j
                reach = 0.0
                for i in range(count):
                    table[j, i] = jacobian[first + i, j] * (room[0, block, j] < room[1, block, j])
                    reach += abs(table[j, i])
                radius, own = radii[block] * count / (reach + 1e-100), count + 3 * j
                for i in range(count, height):
                    table[j, i] = 1.0 * (own <= i < own + 3)
                exact[own], exact[own + 1], exact[own + 2] = (
                    0.0,
                    -max(room[0, block, j], -radius),
                    -min(room[1, block, j], radius),
                )
                current[own], current[own + 1], current[own + 2] = 0.0, exact[own + 1] + 1e-200, exact[own + 2] - 1e-200
                weights[own], weights[own + 1], weights[own + 2] = _FAINT * reach, reach, reach
                basis[j] = own
            for _ in range(50 * size + count):
                leaving, steepest = -1, 0.0
                for i in range(height):
                    rises[i] = weights[i] if current[i] > 0 else -weights[i] if current[i] < 0 else 0.0
                for j in range(size):
                    slope, reach = 0.0, 1e-200
                    for i in range(height):
                        slope += rises[i] * table[j, i]
                    for i in range(count):
                        reach += abs(table[j, i])
                    slopes[j] = slope
                    descent = (abs(slope) - weights[basis[j]]) / reach
                    if descent > max(steepest, 1e-11):
                        leaving, steepest = j, descent
                if leaving < 0:
                    break
                edge, sign, ahead = table[leaving], -1.0 if slopes[leaving] > 0 else 1.0, 0
                for i in range(height):
                    lengths[i], rises[i], rows[ahead] = -sign * current[i] / edge[i], 2 * weights[i] * abs(edge[i]), i
                    ahead += (lengths[i] > 0) & (edge[i] != 0)
                entering = weighted_rank(lengths, rises, rows, ahead, abs(slopes[leaving]) - weights[basis[leaving]])
                if entering < 0:
                    break
                pivot, basis[leaving] = edge[entering], entering
                for i in range(height):
                    edge[i] /= pivot
                edge[entering] = 1.0
                for j in range(size + 2):  # the other edges, and both columns of residuals
                    factor = table[j, entering]
                    if j != leaving:
                        for i in range(height):
                            table[j, i] -= factor * edge[i]
            for i in range(count):
                cost -= abs(exact[i])
            gains[block] = cost
            for j in range(size):
                steps[block, j] = exact[count + 3 * j]
                for k in range(size):
                    inverse[j, k] = table[k, count + 3 * j]
                basis[j] = first + basis[j] if basis[j] < count else -1

    return minimize_absolute
