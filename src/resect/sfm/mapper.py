"""From matches to reconstructions: the order of the stages."""

import math
from dataclasses import dataclass, replace

import numpy as np

from resect.geometry.rotations import pose_matrices, rotated, transposed
from resect.optimize.levenberg_marquardt import Options
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.sfm.bundle import EVERYTHING, ROUGH, TUNE, Prior, adjust, noise_px
from resect.sfm.data import Collection, Matches, Reconstruction
from resect.sfm.focals import estimate_focals
from resect.sfm.graphs import largest_component
from resect.sfm.positions import position_cameras
from resect.sfm.registration import resect_photos, supported
from resect.sfm.rotation_averaging import average_rotations, rotation_errors
from resect.sfm.tracks import build_tracks, covering_tracks
from resect.sfm.triangulation import triangulate, well_seen, world_rays
from resect.sfm.view_graph import ViewGraph, agreeing_matches, estimate_view_graph, pixel_units

_MAX_ROTATION_ERROR = math.radians(5)
_MAX_ERROR_PX = 4.0
_ROUGH_TRACKS_PER_PHOTO = 120

def log(*a):
    if TUNE.get("v"): print(*a)
def show(name, m):
    if TUNE.get("v"): print(name, np.count_nonzero(m.observation_counts), len(m.points), len(m.photo), np.median(m.errors_px).round(3), m.collection.cameras.intrinsics[0].round(4).tolist())

def _all_bearings(collection: Collection) -> Array:
    return collection.bearings(np.arange(len(collection.features.photo)))


def _rough_model(collection: Collection, matches: Matches, graph: ViewGraph, prior: Prior, seed: int) -> Reconstruction:
    """The largest component of the graph, on a few tracks."""
    count = len(collection)
    with progress.stage("rotations"):
        usable = np.flatnonzero(graph.strengths > 0)
        rotations = average_rotations(graph.pairs[usable], graph.rotations[usable], graph.strengths[usable], count)
        errors = rotation_errors(rotations, graph.pairs[usable], graph.rotations[usable])
        log("pairs", len(matches), len(usable), "planar", graph.planar.sum(), "turned", (~graph.moved).sum(), np.degrees(np.percentile(errors, [50, 75, 90])), (errors > _MAX_ROTATION_ERROR).sum())
        usable = usable[errors < _MAX_ROTATION_ERROR]
        usable = usable[largest_component(graph.pairs[usable], count)[graph.pairs[usable, 0]]]
    with progress.stage("tracks"):
        bearings, matches = _all_bearings(collection), matches.of_pairs(usable)
        matches = matches.where(agreeing_matches(collection, matches, bearings, graph.poses[usable], _MAX_ERROR_PX))
        tracks = build_tracks(collection.features, matches)
        tracks = tracks.of_points(covering_tracks(collection.features, tracks, matches, _ROUGH_TRACKS_PER_PHOTO))
    with progress.stage("positions"):
        poses = pose_matrices(transposed(rotations), np.zeros((count, 3)))
        rays = world_rays(collection, poses, bearings, tracks.features)[:, 3:6]
        poses[:, :, 3] = position_cameras(collection.features.photo[tracks.features], tracks.point, rays, count)
    with progress.stage("rough adjustment"):
        model = triangulate(collection, poses, bearings, tracks, 8 * _MAX_ERROR_PX, seed)
        log(len(tracks), len(tracks.features)); show("positioned", model)
        model = adjust(model, prior, ROUGH, pixel_units(collection)[model.photo], Options(15, tolerance=3e-3))
        show("rough", model)
        model = triangulate(model.collection, model.poses, _all_bearings(model.collection), tracks, 2 * _MAX_ERROR_PX, seed)
        model = adjust(model, prior, EVERYTHING, noise_px(model), Options(15, tolerance=1e-3, damping=1e-5))
        show("rough2", model)
    return model


def _all_points(model: Reconstruction, placed: Array, matches: Matches, bearings: Array, seed: int) -> Reconstruction:
    """Tracks and points anew, from every match that agrees with the poses of the placed photos."""
    collection = model.collection
    matches = matches.of_pairs(np.flatnonzero(placed[matches.pairs].all(axis=1)))
    first, second = matches.pairs.T
    turns = model.rotations[second] @ model.poses[first, :, :3]
    relative = pose_matrices(turns, rotated(model.rotations[second], model.centers[first] - model.centers[second]))
    agree = agreeing_matches(collection, matches, bearings, relative, _MAX_ERROR_PX / 2)
    log("agree", agree.mean())
    matches = matches.where(agree)
    return triangulate(collection, model.poses, bearings, build_tracks(collection.features, matches), _MAX_ERROR_PX, seed)


def _filtered(model: Reconstruction) -> Reconstruction:
    keep = model.errors_px < np.minimum(TUNE.get("cut", 6) * noise_px(model), _MAX_ERROR_PX * pixel_units(model.collection)[model.photo])
    return supported(model.where(keep & well_seen(model, keep)))


def _finished(model: Reconstruction, matches: Matches, prior: Prior, seed: int) -> Reconstruction:
    placed = model.observation_counts > 0
    for _ in range(5):
        with progress.stage("triangulation"):
            bearings = _all_bearings(model.collection)
            model = supported(_all_points(model, placed, matches, bearings, seed))
            show("all", model)
            placed = model.observation_counts > 0
            poses, inliers = resect_photos(model, matches, bearings, ~placed, seed)
            log("missing", np.flatnonzero(~placed), inliers[~placed])
        if not inliers.any():
            break
        placed |= inliers > 0
        model = replace(model, poses=np.where(inliers[:, None, None] > 0, poses, model.poses))
    with progress.stage("adjustment"):
        for tolerance in TUNE.get("tols", (1e-3, 1e-4)):
            model = _filtered(adjust(model, prior, EVERYTHING, noise_px(model), Options(20, tolerance, damping=1e-6)))
            show("final", model)
    return model


def map_collection(collection: Collection, matches: Matches, seed: int) -> list[Reconstruction]:
    with progress.stage("focal lengths"):
        collection = estimate_focals(collection, matches, seed)
        log(collection.focal_sources[:3], collection.cameras.focals[:5])
    with progress.stage("relative poses"):
        graph = estimate_view_graph(collection, matches, seed)
    prior = Prior.of(collection)
    model = _finished(_rough_model(collection, matches, graph, prior, seed), matches, prior, seed)
    return [model.without_unseen_photos()]
