"""Focal lengths from the pairs alone: the ones that make every fundamental matrix an essential one."""

from dataclasses import replace

import numpy as np

from resect.fit.fundamental import FUNDAMENTAL
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy
from resect.optimize.problem import Problem, residual
from resect.runtime.arrays import Array, lengths
from resect.runtime.grouping import group_by
from resect.sfm.data import Collection, FocalSource, Matches
from resect.sfm.view_graph import MIN_MATCHES, fit_homographies, thresholds_of_pairs
from resect.symbolic.scalar import Scalar, exp
from resect.symbolic.values import Matrix, Matrix3, Vector

GUESSED_FOCAL = 1.1  # in image widths
_PAIRS_PER_PHOTO, _MATCHES_PER_PAIR = 8, 150
_MISFIT_SCALE = 0.01
_COMMON_CHANGES = np.log(2) * np.arange(-2, 2.1, 0.125)


@residual
def essential_misfit(first: Scalar, second: Scalar, fundamental: Matrix3) -> Matrix:
    """Zero when the focal lengths, multiplied by these exponentials, give E two equal singular values."""
    a, b = Vector(exp(first), exp(first), 1), Vector(exp(second), exp(second), 1)
    essential = (fundamental * Matrix(*(a * factor for factor in b))).normalized()
    return essential @ essential.T @ essential * 2 - essential


@residual
def _pull(change: Scalar, weight: Scalar) -> Scalar:
    return change * weight


def _strongest_pairs(matches: Matches, photos: int) -> Array:
    by_size = np.argsort(-matches.sizes, kind="stable")
    starts, order = group_by(matches.pairs[by_size].ravel(), photos)
    rank = np.arange(len(order)) - np.repeat(starts[:-1], np.diff(starts))
    return np.unique(by_size[order[rank < _PAIRS_PER_PHOTO] // 2])


def _solve(cameras: Array, count: int, fundamentals: Array, start: Array) -> tuple[Array, Array]:
    """Log changes of focal length for the pairs' cameras (pairs, 2), and each pair's misfit."""
    problem = Problem()
    changes = problem.variables(start)
    problem.add(essential_misfit, changes[cameras[:, 0]], changes[cameras[:, 1]], fundamentals, loss=Cauchy(_MISFIT_SCALE))
    problem.add(_pull, changes, np.full(count, _MISFIT_SCALE / 2))
    found = problem.solve(Options(max_iterations=30, tolerance=1e-3))[changes]
    return found, _misfits(*found[cameras.T], fundamentals)


def _misfits(first: Array, second: Array, fundamentals: Array) -> Array:
    return lengths(essential_misfit.evaluate(first, second, fundamentals).reshape(-1, 9))


def estimate_focals(collection: Collection, matches: Matches, seed: int) -> Collection:
    """Replace guessed focal lengths, and stated ones that the pairs clearly contradict.

    Photos that only seemed to share a camera get one each.
    """
    sample = matches.of_pairs(_strongest_pairs(matches, len(collection)), _MATCHES_PER_PAIR)
    rays, thresholds = sample.rays(collection), thresholds_of_pairs(collection, sample.pairs, 1.5)
    general = FUNDAMENTAL.fit(rays, sample.starts, thresholds, samples=(5, 100), seed=seed)
    flat = fit_homographies(rays, sample.starts, thresholds, seed)
    telling = (general.counts >= 2 * MIN_MATCHES) & (flat.counts < 0.8 * general.counts)  # a plane leaves F open
    pairs, fundamentals = sample.pairs[telling], general.models[telling]
    if len(pairs) == 0:
        return collection

    tried = np.repeat(_COMMON_CHANGES, len(pairs))
    scan = _misfits(tried, tried, np.tile(fundamentals, (len(_COMMON_CHANGES), 1, 1))).reshape(-1, len(pairs))
    costs = np.log1p((scan / _MISFIT_SCALE) ** 2).sum(axis=1) + (_COMMON_CHANGES / 2) ** 2
    before, count = scan[np.argmin(np.abs(_COMMON_CHANGES))], len(collection.cameras)
    changes, after = _solve(collection.camera[pairs], count, fundamentals, np.full(count, _COMMON_CHANGES[np.argmin(costs)]))

    if count < len(collection) and np.median(after) > 2 * _MISFIT_SCALE and len(pairs) > 2 * len(collection):
        own_changes, own_after = _solve(pairs, len(collection), fundamentals, changes[collection.camera])
        if np.median(own_after) < np.median(after) / 3:
            collection, changes, after = collection.regrouped(np.arange(len(collection))), own_changes, own_after

    sources: list[FocalSource] = list(collection.focal_sources)
    starts, order = group_by(collection.camera[pairs].ravel(), len(sources))
    for camera, source in enumerate(sources):
        own = order[starts[camera] : starts[camera + 1]] // 2
        contradicted = len(own) >= 6 and abs(changes[camera]) > 0.15 and np.median(after[own]) < np.median(before[own]) / 3
        if contradicted or (source == "guess" and len(own)):
            sources[camera] = "pairs"
        else:
            changes[camera] = 0
    cameras = collection.cameras.with_focals(collection.cameras.focals * np.exp(np.clip(changes, -1.5, 2.5)))
    return replace(collection, cameras=cameras, focal_sources=tuple(sources))
