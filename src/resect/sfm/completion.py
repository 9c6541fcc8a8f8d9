"""From a rough model to a finished one: every point, every camera that can be placed, and the last adjustment."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from resect.geometry.rotations import pose_matrices, rotated
from resect.optimize.levenberg_marquardt import Options
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.sfm.anchors import Anchors
from resect.sfm.bundle import EVERYTHING, adjust
from resect.sfm.data import Matches, Reconstruction
from resect.sfm.noise import noise_px
from resect.sfm.registration import resect_photos, supported
from resect.sfm.shares import adjust_in_shares
from resect.sfm.tracks import build_tracks, covering_tracks
from resect.sfm.triangulation import triangulate, well_seen
from resect.sfm.view_graph import agreeing_matches, pixel_units

_MAX_ERROR_PX, _MAX_DEVIATIONS = 4.0, 6.0
_REGISTRATION_ROUNDS = 8
_ADJUSTED_WHOLE = 200  # photos; in a larger model, only added ones and their neighbours move


def matches_that_agree(model: Reconstruction, matches: Matches, pixels: float) -> Matches:
    first, second = matches.pairs.T
    turns = model.rotations[second] @ model.poses[first, :, :3]
    relative = pose_matrices(turns, rotated(model.rotations[second], model.centers[first] - model.centers[second]))
    return matches.where(agreeing_matches(model.collection, matches, relative, pixels))


def _retriangulated(model: Reconstruction, matches: Matches, moved: Array, seed: int) -> tuple[Reconstruction, Array]:
    """The moved photos observe anew, by the matches that agree with the poses. Also those of them where most do not."""
    collection, matches = model.collection, matches.touching(moved)
    agreeing, known = matches_that_agree(model, matches, _MAX_ERROR_PX / 2), model.tracks.where(~moved[model.photo])[0]
    model = triangulate(
        collection, model.poses, build_tracks(collection.features, [agreeing], known), _MAX_ERROR_PX, seed
    )
    offered, kept = (
        np.bincount(own.pairs.ravel(), np.repeat(own.sizes, 2), len(collection)) for own in (matches, agreeing)
    )
    return supported(model), moved & (kept < 0.5 * offered)


def _settled(model: Reconstruction, matches: Matches, moving: Array, seed: int) -> Reconstruction:
    """After cameras were added: adjust on a few tracks, so that their poses are as good as the others'.

    The points stay as they were.
    """
    collection, matches = model.collection, matches_that_agree(model, matches.touching(moving), 2 * _MAX_ERROR_PX)
    tracks = covering_tracks(collection.features, build_tracks(collection.features, [matches]), matches, 200)
    few = triangulate(collection, model.poses, tracks, 2 * _MAX_ERROR_PX, seed)
    if len(few.points):
        few = adjust(few, EVERYTHING, noise_px(few), Options(10, tolerance=1e-3), held=~moving)
    return replace(model, collection=few.collection, poses=few.poses)


def _extended(model: Reconstruction, spare: Iterable[Matches], seed: int) -> Reconstruction:
    """With the observations and points that further matches give. Most of them tell nothing new."""
    collection, placed = model.collection, model.observation_counts > 0
    point = model.tracks.point_of_features(len(collection.features.photo))
    point = np.where(point < 0, ~np.arange(len(point), dtype=np.int32), point)

    def new(matches: Matches) -> Matches:
        matches = matches.where(np.not_equal(*point.take(matches.features).T)).among(placed)
        return matches_that_agree(model, matches, _MAX_ERROR_PX / 2)

    tracks = build_tracks(collection.features, map(new, spare), model.tracks)
    return supported(triangulate(collection, model.poses, tracks, _MAX_ERROR_PX, seed))


def _filtered(model: Reconstruction) -> Reconstruction:
    limits = np.minimum(_MAX_DEVIATIONS * noise_px(model), _MAX_ERROR_PX * pixel_units(model.collection)[model.photo])
    keep = model.errors_px < limits
    return supported(model.where(keep & well_seen(model, keep)))


def complete(
    model: Reconstruction, matches: Matches, spare: Iterable[Matches] | None, anchors: Anchors | None, seed: int
) -> Reconstruction:
    """It may end with no points. `spare` are the pairs that no earlier stage has used."""
    placed, retried = model.observation_counts > 0, np.zeros(len(model.poses), int)
    moved, doubtful = np.ones_like(placed), np.zeros_like(placed)
    with progress.stage("triangulation"):
        for remaining in reversed(range(_REGISTRATION_ROUNDS)):
            model, now_doubtful = _retriangulated(model, matches.among(placed), moved, seed)
            counts, doubtful = model.observation_counts, np.where(moved, now_doubtful, doubtful)
            wanted = (doubtful | (counts == 0)) & (retried < 2)
            if not (remaining and wanted.any() and len(model.points)):
                break
            poses, inliers = resect_photos(model, matches, wanted, seed)
            better = inliers > 2 * counts
            if not better.any():
                break
            placed, retried, moved = (counts > 0) | better, retried + better, better | (len(better) <= _ADJUSTED_WHOLE)
            moved[matches.pairs[moved[matches.pairs].any(axis=1)]] = True
            model = replace(model, poses=np.where(better[:, None, None], poses, model.poses))
            model = _settled(model, matches.among(placed), moved, seed)
        if spare and len(model.points):
            model = _extended(model, spare, seed)
    with progress.stage("adjustment"):
        for tolerance in (1e-3, 1e-4):
            if len(model.points):
                model = _filtered(adjust_in_shares(model, Options(20, tolerance, damping=1e-6), anchors))
    return model
