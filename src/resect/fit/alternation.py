"""The short way to factorise a matrix whose entries are many and well spread."""

import numpy as np

from resect.runtime.arrays import Array

_MOST_SWEEPS, _TRIAL_SWEEPS = 100, 8
_SLOWEST = 0.7  # a sweep's gain over that of the one before


def _best_factor(other: Array, weights: Array, weighted: Array) -> tuple[Array, float]:
    """Each row's least squares, and how much of Σ w y² they explain."""
    squares = (other[:, :, None] * other[:, None]).reshape(len(other), -1)
    sides, rank = weighted @ other, other.shape[1]
    factor = np.linalg.solve((weights @ squares).reshape(-1, rank, rank), sides[..., None])[..., 0]
    return factor, float(np.vdot(factor, sides))


def _alternated(values: Array, weights: Array, weighted: Array, right: Array) -> tuple[float, Array, Array] | None:
    total = cost = gain = float(np.vdot(weighted, values))
    for sweep in range(_MOST_SWEEPS):
        left = _best_factor(right, weights, weighted)[0]
        right, explained = _best_factor(left, weights.T, weighted.T)
        if (now := total - explained) < 1e-5 * total:  # the difference has lost its digits
            now = float(np.vdot(weights, (left @ right.T - values) ** 2))
        earlier, gain, cost = gain, cost - now, now
        if abs(gain) <= 1e-9 * cost + 1e-22 * total:
            return cost, left, right
        if sweep >= _TRIAL_SWEEPS and not gain < _SLOWEST * earlier:
            break
    return None


def easy_factors(values: Array, weights: Array, rank: int, rng: np.random.Generator) -> tuple[Array, Array] | None:
    """If alternating least squares runs quickly to one optimum from two random starts. Gaps have a weight of zero.

    Matrices with many optima have flat valleys too, where alternation crawls and is given up.
    """
    weighted = values * weights
    found = []
    for _ in range(2):
        start = np.linalg.qr(weighted.T @ (weighted @ rng.normal(size=(values.shape[1], rank))))[0]
        try:
            own = _alternated(values, weights, weighted, start)
        except np.linalg.LinAlgError:
            return None
        if own is None:
            return None
        found.append(own)
    (first, left, right), (second, _, _) = found
    return (left, right) if abs(first - second) <= 1e-7 * first + 1e-20 * np.vdot(weighted, values) else None
