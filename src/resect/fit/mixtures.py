"""Several structures in one data set: models proposed from neighbourhoods, chosen together, and labelled smoothly."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.spatial import KDTree

from resect.fit import flats, pixel_models, two_views
from resect.fit.consensus import Robust, require_rows, rows_of, search
from resect.fit.matches import PixelMatches
from resect.fit.own_models import many
from resect.fit.ransac import Estimator
from resect.fit.results import Fit
from resect.fit.scatter import center_and_scatter
from resect.fit.scores import FINEST
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError, NoModelError
from resect.runtime.kernel import kernel
from resect.runtime.seeds import generator
from resect.runtime.threads import parallel_map, using_threads

_KINDS: dict[str, tuple[Any, Estimator]] = {
    "line": (flats.line, flats.LINE),
    "plane": (flats.plane, flats.PLANE),
    "rigid": (two_views.rigid, pixel_models.RIGID),
    "similarity": (two_views.similarity, pixel_models.SIMILARITY),
    "affine": (two_views.affine, pixel_models.AFFINE),
    "homography": (two_views.homography, pixel_models.HOMOGRAPHY_OF_PIXELS),
    "fundamental": (two_views.fundamental, pixel_models.FUNDAMENTAL_OF_PIXELS),
}
_SEEDS, _MOST_ROWS, _NEIGHBORS = 100, 3000, 6
_TAIL = 3  # Student's degrees of freedom
_ODDS = 2.0  # against a row being any one structure's, as a logarithm
_PRICE = 6.0  # of a structure, in dimensions · log(rows)
_COVERED = 0.9  # of a structure's rows, for another to stand in for it
_MINGLED = 0.1  # of the rows' neighbours are in another slice
_MISFIT = 0.1  # what Student's t loses on a Gaussian row, and a mixture can win back


@dataclass(frozen=True)
class Structures:
    labels: Array
    """(rows,) k for the k-th structure, largest first, and 0 for an outlier."""
    fits: list[Fit | NoModelError]
    """Each structure's model, from its own rows; or why they leave it open, as a flat object does its motion."""


class _Evidence:
    """How much likelier each row is under a model than as an outlier."""

    def __init__(self, estimator: Estimator, rows: Array, spread: float) -> None:
        self.estimator, self.rows, self.spread, self.tree = estimator, rows, spread, KDTree(rows)
        self.neighbors = self.tree.query(rows, min(_NEIGHBORS + 1, len(rows)))[1].T[1:].copy()
        self.vouching = 2 * np.log(np.linspace(0, 1, len(self.neighbors) + 1) + 0.02)
        self.dimensions = len(estimator.residual.outputs)

    def errors(self, model: Array, rows: Array) -> Array:
        errors = self.estimator.residual.evaluate(model, rows, compiled=True).reshape(len(rows), -1)
        return np.fmin(lengths(errors) / self.spread, 1e9)

    def fitted(self, members: Array, guess: Array | None, seed: int = 0) -> tuple[Array, float] | None:
        """A model and its noise."""
        rows, size = self.rows[members], self.estimator.sample_size
        found = search(
            self.estimator, rows, self.spread, Robust(seed=seed), guess=guess, samples=40 if guess is None else 0
        )
        if found is None or found.count <= size + 1:
            return None
        typical = np.mean(self.errors(found.model, rows[found.inliers])) * math.sqrt(found.count / (found.count - size))
        return found.model, math.hypot(typical / math.sqrt(self.dimensions), 1.5 * FINEST)

    def gains(self, model: Array, noise: float) -> Array:
        """Log odds under Student's t. Structures are coherent, so a row's neighbours vouch for it or against it."""
        squared = (self.errors(model, self.rows) / noise) ** 2
        own = -self.dimensions * math.log(noise) - (_TAIL + self.dimensions) / 2 * np.log1p(squared / _TAIL) - _ODDS
        return own + self.vouching.take((own > 0).take(self.neighbors).sum(axis=0, dtype=np.uint8))


@kernel
def _totals_above(gains: Array, base: Array, totals: Array) -> None:
    for model in range(len(gains)):
        own, total = gains[model], 0.0
        for row in range(len(base)):
            total += own[row] if own[row] > base[row] else base[row]
        totals[model] = total


def _selected(gains: Array, price: float, chosen: list[int]) -> list[int]:
    """The models that together gain most, less a price for each: by adding, dropping and swapping one at a time."""

    def covered(models: list[int]) -> Array:
        return gains[models].max(axis=0, initial=0)

    best = covered(chosen).sum(dtype=float) - price * len(chosen)
    while True:
        moves = []
        for kept in [chosen, *(chosen[:k] + chosen[k + 1 :] for k in range(len(chosen)))]:
            _totals_above(gains, base := covered(kept), totals := np.empty(len(gains)))
            totals -= price * (len(kept) + 1)
            moves += [(base.sum(dtype=float) - price * len(kept), kept), (totals.max(), [*kept, int(totals.argmax())])]
        if (move := max(moves))[0] <= best + 1e-3:
            return chosen
        best, chosen = move


def _labels(gains: Array) -> Array:
    return np.argmax(np.vstack([np.zeros(gains.shape[1]), gains]), axis=0)


def _merged(gains: Array, price: float, chosen: list[int], neighbors: Array) -> list[int]:
    """Slices of one structure each fit their own rows better than the whole does, and with many rows earn their price.

    They lose to the whole once each is weighted by its share of the rows, as in a mixture. Structures
    that lie apart are no mixture, and are left alone.
    """
    while len(chosen) > 1:
        members = (labels := _labels(gains[chosen])) == np.arange(1, len(chosen) + 1)[:, None]
        sizes, moves = members.sum(axis=1), []
        covers = (gains > 0).astype(np.float32) @ members.T.astype(np.float32) > _COVERED * sizes
        for parts in np.unique(covers[covers.sum(axis=1) > 1], axis=0):
            rows, shares = members[parts].any(axis=0), sizes[parts, None] / sizes[parts].sum()
            around = neighbors[:, rows]
            if not np.mean(rows[around] & (labels[around] != labels[rows])) > _MINGLED:
                continue
            mixture = np.logaddexp.reduce(gains[np.compress(parts, chosen)][:, rows] + np.log(shares)).sum()
            wholes = np.flatnonzero((covers == parts).all(axis=1))
            totals = gains[wholes][:, rows].sum(axis=1) + _MISFIT * rows.sum() + price * (parts.sum() - 1)
            moves.append((totals.max() - mixture, [*np.compress(~parts, chosen), wholes[totals.argmax()]]))
        if not moves or (move := max(moves))[0] <= 0:
            break
        chosen = move[1]
    return chosen


def _structures(evidence: _Evidence, rng: np.random.Generator) -> list[tuple[Array, float]]:
    rows, size = evidence.rows, evidence.estimator.sample_size

    def propose(task: tuple[int, int]) -> list[tuple[tuple[Array, float], Array]]:
        """A neighbourhood's model as it grows into the rows that it fits, with its gains."""
        model = evidence.fitted(evidence.tree.query(rows[task[0]], min(task[1], len(rows)))[1], None, task[0])
        found = [(model, evidence.gains(*model))] if model else []
        while model and len(found) < 3:
            if model := evidence.fitted(found[-1][1] > 0, model[0]):
                found.append((model, evidence.gains(*model)))
        return found[1:]

    seeds = rng.permutation(len(rows))[:_SEEDS].tolist()
    reaches = [3 * size + 4, max(8 * size, len(rows) // 20)]
    tasks = [(seed, reach) for seed in seeds for reach in reaches]
    if not (proposals := [own for found in parallel_map(propose, tasks) for own in found]):
        return []
    models, gains = [own[0] for own in proposals], np.array([own[1] for own in proposals], np.float32)
    chosen: list[int] = []
    price = _PRICE * evidence.dimensions * math.log(len(rows))
    for _ in range(4):
        chosen = _selected(gains, price, chosen)
        labels = _labels(gains[chosen])
        groups: list[tuple[Array, Array | None]] = [(labels == k + 1, models[own][0]) for k, own in enumerate(chosen)]
        groups += [(first[0] | second[0], None) for k, first in enumerate(groups) for second in groups[:k]][:100]
        again = [own for own in parallel_map(lambda group: evidence.fitted(*group), groups) if own]
        models, gains = models + again, np.vstack([gains, *(evidence.gains(*own) for own in again)], dtype=np.float32)
    return [models[own] for own in _merged(gains, price, _selected(gains, price, chosen), evidence.neighbors)]


def several(
    kind: Literal["line", "plane", "rigid", "similarity", "affine", "homography", "fundamental"],
    *points: Any,
    seed: int = 0,
    threads: int | None = None,
) -> Structures:
    """Every structure of a kind, in the points that the function of that name takes."""
    if kind not in _KINDS or len(points) != 1 + _KINDS[kind][1].paired:
        raise InputError("give a line or a plane with its points, or a relation between two images with both sets")
    function, estimator = _KINDS[kind]
    if estimator.paired:
        matches = PixelMatches.of(points[0], points[1], estimator.sample_size + 2, "a structure", True)
        rows, places, spread = matches.rows, matches.places, matches.spread
    else:
        require_rows(len(rows := rows_of(points[0], estimator.sample_size, "the points")), 5, f"a {kind}")
        rows, places = np.unique(rows, axis=0, return_inverse=True)
        center, scatter = center_and_scatter(rows)
        rows, spread = (rows - center) / (math.sqrt(np.trace(scatter)) or 1), rows.shape[1] ** -0.5
    rng = generator(seed)
    with using_threads(threads):
        sample = _Evidence(estimator, rows[np.sort(rng.permutation(len(rows))[:_MOST_ROWS])], spread)
        models = _structures(sample, rng)
        whole = sample if len(rows) <= _MOST_ROWS else _Evidence(estimator, rows, spread)
        labels = _labels(np.reshape([whole.gains(*own) for own in models], (len(models), len(rows))))
        labels = np.append(labels, np.zeros(len(places), int))[places.ravel()]  # crowded matches are outliers
        order = np.argsort(-np.bincount(labels, minlength=len(models) + 1)[1:], kind="stable")
        labels = np.append(0, np.argsort(order) + 1)[labels]
        parts = [tuple(np.asarray(own)[labels == k + 1] for own in points) for k in range(len(models))]
        return Structures(labels, many(function, parts, robust=False))
