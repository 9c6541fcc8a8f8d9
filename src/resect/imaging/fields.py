"""Quantities that vary smoothly over a picture, such as its motion or its depth, from scattered samples."""

import numpy as np

from resect.runtime.arrays import Array

_SIDE = 12
GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, _SIDE)] * 2), axis=-1).reshape(-1, 2)
"""Places, as shares of the width and the height."""


def spread(places: Array, values: Array, wanted: Array) -> Array:
    """(m, k) at the wanted places (m, 2), of values (n, k) at places (n, 2): a plane, and a local mean of the rest."""
    middle, mean = places.mean(axis=0), values.mean(axis=0)
    places, wanted = places - middle, wanted - middle
    slopes = np.linalg.solve(places.T @ places + 0.01 * np.eye(2), places.T @ (values - mean))
    weights = 1 / (np.sum(wanted**2, axis=1)[:, None] + np.sum(places**2, axis=1) - 2 * wanted @ places.T + 1e-3)
    weights *= weights * weights
    return mean + wanted @ slopes + weights @ (values - mean - places @ slopes) / weights.sum(axis=1, keepdims=True)


def sample_grids(grids: Array, which: Array, places: Array) -> Array:
    """(n, k) bilinearly, from grids (pictures, len(GRID), k), in the pictures `which` (n,)."""
    scaled = np.clip(places, 0, 1 - 1e-9) * (_SIDE - 1)
    cells = scaled.astype(int)
    (x, y), flat = (scaled - cells).T[..., None], grids.reshape(-1, grids.shape[-1])
    a, b, c, d = (flat.take(which * len(GRID) + cells @ [1, _SIDE] + step, axis=0) for step in (0, 1, _SIDE, _SIDE + 1))
    return (a + (b - a) * x) * (1 - y) + (c + (d - c) * x) * y
