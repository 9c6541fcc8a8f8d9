"""What the data say about themselves: how much smoothing predicts them best, and which of them are wrong."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.seeds import generator
from resect.runtime.threads import parallel_map
from resect.surface.measurements import Measurements

_DECADES = range(-3, 9)
_FOLDS = 6
_ENOUGH = 1000  # held-out measurements
_FLAT = 0.99  # a decade that gains less ends the search
_NEIGHBORS = 12
_OUTLYING = 9.0  # median errors, which is six standard deviations
_ROUNDS = 7


def _natural_smoothing(cells_per_point: float, tension: float) -> float:
    """At which a point has about a quarter of the say in its own height."""
    return 1 / (tension + (1 - tension) * 4 / max(cells_per_point, 1))


class Choice(NamedTuple):
    smoothing: float
    error: float | None = None
    """RMS, on held-out measurements."""
    start: Array | None = None
    """A surface close to the one that it gives."""


class _Trials:
    """Fits without some of the measurements, at powers of ten of the smoothing."""

    def __init__(self, data: Measurements, weights: Array, fold: Array) -> None:
        self._data, self._weights, self._fold = data, weights / weights[weights > 0].mean(), fold
        self._folds = min(_FOLDS, math.ceil(_ENOUGH * _FOLDS / np.count_nonzero(weights)))
        self._tolerance = 1e-2
        self.errors: dict[int, float] = {}
        self.fits: dict[int, list[Array]] = {}

    def _fit(self, decade: int, fold: int) -> Array:
        start = self.fits[min(self.fits, key=lambda own: abs(own - decade))][fold] if self.fits else None
        return self._data.fit(self._weights * (self._fold != fold), 10.0**decade, start, self._tolerance)

    def run(self, decades: list[int]) -> None:
        fits = parallel_map(lambda pair: self._fit(*pair), list(product(decades, range(self._folds))))
        self.fits = {decade: fits[k * self._folds : (k + 1) * self._folds] for k, decade in enumerate(decades)}
        for decade, own in self.fits.items():
            misses = sum(self._data.errors(z) ** 2 * (self._fold == k) for k, z in enumerate(own))
            self.errors[decade] = math.sqrt(
                misses @ self._weights / max(self._weights @ (self._fold < len(own)), 1e-300)
            )
        # The solver's worst error, which lies far from any point, must be below the RMS that is being measured.
        if self._tolerance > 1e-7 and min(self.errors.values()) < self._tolerance * np.ptp(self._data.values):
            self._tolerance /= 30
            self.run(decades)


def cross_validated(data: Measurements, weights: Array, seed: int) -> Choice:
    """The smoothing that predicts held-out measurements best, to a fraction of a decade."""
    # Points at one node leave together, or duplicates would vouch for each other.
    used, fold = weights > 0, np.full(len(weights), _FOLDS)
    nodes, node = np.unique(np.rint(data.places[used]) @ [1, data.continuity.grid.shape[1]], return_inverse=True)
    unit = float(weights[used].mean()) if len(nodes) else 1.0
    if len(nodes) < 2 * _FOLDS:
        return Choice(unit * 10.0 ** _DECADES[0])
    fold[used] = generator(seed).permutation(len(nodes))[node] % _FOLDS
    trials = _Trials(data, weights, fold)
    best = round(math.log10(_natural_smoothing(data.continuity.mask.sum() / len(nodes), data.tension))) - 1
    trials.run([best - 1, best])
    errors = trials.errors
    step = 1 if errors[best] < errors[best - 1] else -1
    best = min(errors, key=errors.__getitem__)
    while best + step not in errors and best + step in _DECADES and errors[best] < _FLAT * errors[best - step]:
        trials.run([decade for decade in (best + step, best + 2 * step) if decade in _DECADES])
        best = min(errors, key=errors.__getitem__)
    shift = 0.0
    if {best - 1, best + 1} <= errors.keys() and (bend := errors[best - 1] - 2 * errors[best] + errors[best + 1]) > 0:
        shift = (errors[best - 1] - errors[best + 1]) / (2 * bend)
    nearest = min(trials.fits, key=lambda own: abs(own - best))
    return Choice(unit * 10.0 ** (best + shift), errors[best], trials.fits[nearest][0])


def find_outliers(data: Measurements, weights: Array) -> Array:
    """Flags the measurements that miss a fairly stiff surface by far more than those around them do.

    The surface is reweighted a few times to let go of them. Rough ground raises its own threshold, and so stays.
    """
    from scipy.spatial import KDTree

    used = weights > 0
    kinds = [np.flatnonzero(used & (data.is_height == kind)) for kind in (True, False)]
    if not (trees := [(own, KDTree(data.places[own])) for own in kinds if len(own) > _NEIGHBORS]):
        return np.zeros(len(weights), bool)
    own, tree = trees[0]
    radius = np.median(tree.query(tree.data[:: len(own) // 2000 + 1], [_NEIGHBORS])[0])
    smoothing = weights[used].mean() * _natural_smoothing(math.pi * radius**2 / _NEIGHBORS, data.tension)
    z, excess = None, np.zeros(len(weights))
    for _ in range(_ROUNDS):
        z = data.fit(weights / (1 + (2 * excess) ** 4), smoothing, z, tolerance=1e-4)
        errors = np.abs(data.errors(z)) * np.sqrt(weights / weights.max())
        for own, tree in trees:
            usual = max(np.median(errors[own]), 1e-4 * np.std(data.values[own]), 1e-12 * abs(data.values).max(), 1e-300)
            scales, suspects = np.full(len(own), usual), np.flatnonzero(errors[own] > 2 * usual)
            around = errors[own][tree.query(tree.data[suspects], _NEIGHBORS)[1]]
            scales[suspects] = np.maximum(np.median(around, axis=1), usual)
            excess[own] = errors[own] / (_OUTLYING * scales)
    return excess > 1
