"""What the pairs alone say of the cameras: their focal lengths, and whether a lens is a fisheye."""

from dataclasses import replace

import numpy as np

from resect.fit.relative_pose import RELATIVE_POSE_OF_RAYS
from resect.fit.seven_point import FUNDAMENTAL_OF_RAYS
from resect.geometry.cameras import Cameras
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy
from resect.optimize.problem import Problem, solve_stage
from resect.optimize.residuals import residual
from resect.runtime.arrays import Array, lengths, starts_from_sizes
from resect.runtime.grouping import first_of_each
from resect.sfm.data import Collection, Matches
from resect.sfm.view_graph import MIN_MATCHES, fit_homographies, sample_of, thresholds_of_pairs
from resect.symbolic.scalar import Scalar, exp
from resect.symbolic.values import Matrix, Matrix3, Vector

GUESSED_FOCAL = 1.1  # in image widths
_PAIRS_PER_PHOTO, _MATCHES_PER_PAIR = 8, 150
_PERSPECTIVE = ("pinhole", "radial", "opencv")
_MISFIT_SCALE = 0.01
_ZOOM_GAP = 0.08  # as a logarithm
_USUAL_FOCALS = (0.3, 3.0)  # in image widths
_GOOD_FIT = 0.1  # as a cost for each match: within a third of the threshold
_FISHEYE_FOCALS = np.geomspace(0.22, 0.7, 14)  # in image widths: 260° to 80° across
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


def _solve(cameras: Array, count: int, fundamentals: Array, start: Array) -> tuple[Array, Array]:
    """Log changes of focal length for the pairs' cameras (pairs, 2), and each pair's misfit."""
    problem = Problem()
    changes = problem.variables(start)
    problem.add(
        essential_misfit, changes[cameras[:, 0]], changes[cameras[:, 1]], fundamentals, loss=Cauchy(_MISFIT_SCALE)
    )
    problem.add(_pull, changes, np.full(count, _MISFIT_SCALE / 2))
    found = solve_stage(problem, Options(max_iterations=30, tolerance=1e-3))[changes]
    return found, _misfits(found[cameras[:, 0]], found[cameras[:, 1]], fundamentals)


def _misfits(first: Array, second: Array, fundamentals: Array) -> Array:
    return lengths(essential_misfit.evaluate(first, second, fundamentals).reshape(-1, 9))


def zoom_settings(camera: Array, changes: Array, gap: float) -> Array:
    """(photos,) labels from zero, equal for photos of one camera with no `gap` between their log focal lengths."""
    order, labels = np.lexsort((changes, camera)), np.zeros(len(camera), int)
    labels[order[1:]] = np.cumsum((np.diff(camera[order]) != 0) | (np.diff(changes[order]) > gap))
    return labels


def _estimate_focals(collection: Collection, sample: Matches, seed: int) -> Collection:
    """Replace guessed focal lengths, and stated ones that the pairs clearly contradict.

    Photos that only seemed to share a camera get one for each setting of the zoom, or else one each.
    """
    rays, thresholds = sample.rays(collection), thresholds_of_pairs(collection, sample.pairs, 1.5)
    general = FUNDAMENTAL_OF_RAYS.fit(rays, sample.starts, thresholds, samples=(5, 100), seed=seed)
    flat = fit_homographies(rays, sample.starts, thresholds, seed)
    telling = (general.counts >= 2 * MIN_MATCHES) & (flat.counts < 0.8 * general.counts)  # a plane leaves F open
    perspective = np.isin(collection.cameras.models, _PERSPECTIVE)
    telling &= perspective[collection.camera[sample.pairs]].all(axis=1)
    pairs, fundamentals = sample.pairs[telling], general.models[telling]
    if len(pairs) == 0:
        return collection

    tried = np.repeat(_COMMON_CHANGES, len(pairs))
    scan = _misfits(tried, tried, np.tile(fundamentals, (len(_COMMON_CHANGES), 1, 1))).reshape(-1, len(pairs))
    costs = np.log1p((scan / _MISFIT_SCALE) ** 2).sum(axis=1) + (_COMMON_CHANGES / 2) ** 2
    count = len(collection.cameras)
    changes, after = _solve(
        collection.camera[pairs], count, fundamentals, np.full(count, _COMMON_CHANGES[np.argmin(costs)])
    )

    divisible = count < len(collection) and (collection.cues.clips < 0).all() and not collection.calibrated.any()
    if divisible and np.median(after) > 2 * _MISFIT_SCALE and len(pairs) > 2 * len(collection):
        own_changes, own_after = _solve(pairs, len(collection), fundamentals, changes[collection.camera])
        if np.median(own_after) < np.median(after) / 3:
            zooms = zoom_settings(collection.camera, own_changes, _ZOOM_GAP)
            starts = np.bincount(zooms, own_changes) / np.bincount(zooms)
            changes, zoom_after = _solve(zooms[pairs], len(starts), fundamentals, starts)
            if np.median(zoom_after) > 2 * np.median(own_after):
                zooms, changes = np.arange(len(collection)), own_changes
            collection = collection.regrouped(zooms)

    changes = _confirmed(collection, sample.of_pairs(np.flatnonzero(telling), 60), changes, seed)
    return collection.expecting(_changed(collection, changes).cameras, changes != 0, "pairs")


def _without_absurd_focals(collection: Collection, sample: Matches, seed: int) -> Collection:
    """An extreme focal length is too far out for the search to correct, so it must stand up to a search from afresh."""
    cameras, widths = collection.cameras, collection.cameras.sizes.max(axis=1)
    extreme = (cameras.focals < _USUAL_FOCALS[0] * widths) | (cameras.focals > _USUAL_FOCALS[1] * widths)
    extreme &= np.isin(collection.focal_sources, ("exif", "database")) & np.isin(cameras.models, _PERSPECTIVE)
    if not extreme.any():
        return collection
    guessed = cameras.with_focals(np.where(extreme, GUESSED_FOCAL * widths, cameras.focals))
    afresh = _estimate_focals(collection.expecting(guessed, extreme, "guess"), sample, seed)
    found = np.bincount(collection.camera, afresh.focals) / np.bincount(collection.camera)
    trial = replace(collection, cameras=cameras.with_focals(np.where(extreme, found, cameras.focals)))
    few = sample.of_pairs(np.arange(len(sample)), 60)
    wrong = extreme & (_camera_costs(trial, few, seed) < 0.5 * _camera_costs(collection, few, seed))
    return collection.expecting(
        cameras.with_focals(np.where(wrong, trial.cameras.focals, cameras.focals)), wrong, "pairs"
    )


def _camera_costs(collection: Collection, sample: Matches, seed: int) -> Array:
    """(cameras,) summed over the pairs of each."""
    costs = _pose_costs(
        sample.rays(collection), sample.starts, thresholds_of_pairs(collection, sample.pairs, 1.5), seed
    )
    return np.bincount(collection.camera[sample.pairs].ravel(), np.repeat(costs, 2), len(collection.cameras))


def _changed(collection: Collection, changes: Array) -> Collection:
    return replace(collection, cameras=collection.cameras.with_focals(collection.cameras.focals * np.exp(changes)))


def _confirmed(collection: Collection, sample: Matches, changes: Array, seed: int) -> Array:
    """The changes that fit the pixels clearly better. Where a camera hardly turns, any longer focal length fits F."""
    stated, cameras = np.array(collection.focal_sources) != "guess", collection.camera[sample.pairs].ravel()
    counts = np.bincount(cameras, minlength=len(changes))
    worth_trying = np.where(stated, (counts >= 6) & (np.abs(changes) > 0.15) & (np.abs(changes) < 1.5), counts > 0)
    changes = np.clip(changes, -1.5, 2.5) * (worth_trying & ~collection.calibrated)
    if not changes.any():
        return changes
    sample = sample.touching(changes[collection.camera] != 0)
    needed = np.where(stated, 0.5, 0.8 ** np.maximum(1, 2 * np.abs(changes)))
    return changes * (
        _camera_costs(_changed(collection, changes), sample, seed) < needed * _camera_costs(collection, sample, seed)
    )


def _pose_costs(rays: Array, starts: Array, thresholds: Array, seed: int) -> Array:
    """For each pair, how badly its best relative pose fits: an outlier counts as one."""
    fits = RELATIVE_POSE_OF_RAYS.fit(rays, starts, thresholds, samples=(3, 12), seed=seed)
    return np.minimum(fits.costs / thresholds**2, np.diff(starts))


def _lens_costs(collection: Collection, sample: Matches, candidates: Cameras, seed: int) -> Array:
    """For each candidate calibration of one camera, the cost of its pairs' relative poses."""
    pixels, count = collection.features.keypoints[sample.features.ravel(), :2], len(candidates)
    rays = candidates.bearings(np.repeat(np.arange(count), len(pixels)), np.tile(pixels, (count, 1))).reshape(-1, 6)
    limits = np.outer(
        1 / candidates.focals,
        thresholds_of_pairs(collection, sample.pairs, 1.5) * collection.focals[sample.pairs[:, 0]],
    )
    costs = _pose_costs(rays, starts_from_sizes(np.tile(sample.sizes, count)), limits.ravel(), seed)
    return costs.reshape(limits.shape).sum(axis=1)


def _recognize_fisheyes(collection: Collection, sample: Matches, may_switch: bool, seed: int) -> Collection:
    """No matrix describes a fisheye's focal length, so each is tried in turn against the present calibration."""
    cameras, of_pairs = collection.cameras, collection.camera[sample.pairs]
    models, intrinsics = list(cameras.models), cameras.intrinsics.copy()
    for camera in np.unique(of_pairs[of_pairs[:, 0] == of_pairs[:, 1], 0]).tolist():
        own = np.flatnonzero((of_pairs == camera).all(axis=1))
        stated = collection.focal_sources[camera] in ("database", "panorama", "calibration")
        if stated or not (may_switch or models[camera] == "fisheye"):
            continue
        few = sample.of_pairs(own[:: -(-len(own) // 8)], 100)
        sizes, focals = cameras.sizes[[camera] * len(_FISHEYE_FOCALS)], _FISHEYE_FOCALS * cameras.sizes[camera].max()
        present = _lens_costs(collection, few, cameras[np.array([camera])], seed)[0]
        if models[camera] != "fisheye" and present < _GOOD_FIT * len(few.features):
            continue
        trials = Cameras.centered("fisheye", sizes, focals)
        costs = _lens_costs(collection, few, trials, seed)
        if costs.min() < (1 if models[camera] == "fisheye" else 0.6) * present:
            models[camera], intrinsics[camera] = "fisheye", trials.intrinsics[np.argmin(costs)]
    changed = intrinsics[:, 0] != cameras.focals
    return collection.expecting(replace(cameras, models=tuple(models), intrinsics=intrinsics), changed, "pairs")


def calibrate(collection: Collection, matches: Matches, choose_lenses: bool, seed: int) -> Collection:
    if len(matches) == 0 or collection.calibrated.all():
        return collection
    strongest = first_of_each(
        matches.pairs, np.argsort(-matches.sizes, kind="stable"), len(collection), _PAIRS_PER_PHOTO
    )
    sample = sample_of(matches, strongest, _MATCHES_PER_PAIR)
    collection = _without_absurd_focals(collection, sample, seed)
    return _recognize_fisheyes(_estimate_focals(collection, sample, seed), sample, choose_lenses, seed)
