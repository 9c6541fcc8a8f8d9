"""A first model of one component, on a few long tracks: rotations, then positions, then adjustment."""

import math
from dataclasses import replace

import numpy as np

from resect.geometry.cameras import FOCAL, K1
from resect.geometry.rotations import pose_matrices, transposed
from resect.optimize.levenberg_marquardt import Options
from resect.runtime import progress
from resect.runtime.arrays import Array, lengths, median_per_group, normalized
from resect.runtime.grouping import group_by
from resect.sfm.bundle import EVERYTHING, ROUGH, adjust
from resect.sfm.calibration import zoom_settings
from resect.sfm.data import Collection, Matches, Reconstruction, Tracks
from resect.sfm.geotag_pairs import ASSUMED_NOISE_M
from resect.sfm.graphs import largest_component
from resect.sfm.noise import noise_px
from resect.sfm.positions import Rays
from resect.sfm.rotation_averaging import rotation_errors
from resect.sfm.starts import discrete_centers, start_rotations
from resect.sfm.tracks import build_tracks, covering_tracks
from resect.sfm.triangulation import triangulate, world_rays
from resect.sfm.view_graph import ViewGraph, agreeing_matches, pixel_units

_MAX_ROTATION_ERROR = math.radians(5)
_TRACKS_PER_PHOTO = 120
_WORTH_TRYING, _CLEARLY_BETTER = 0.92, 0.8  # ratios of median errors
_LEAST_ZOOM = 0.008
_MATCH_THRESHOLD_PX, _LOOSE_PX, _TIGHT_PX = 4.0, 32.0, 8.0


class NoModel(Exception):
    """Some photos give no model. The reason reads on from "left out because"."""

    def __init__(self, reason: str, photos: Array) -> None:
        super().__init__(reason)
        self.reason, self.photos = reason, photos


ONLY_TURNED = (
    "the camera only turned on the spot, "
    "or sees only something flat and far, which shows no depth; move sideways, nearer to the scene"
)
INCONSISTENT = "its matches fit no camera motion; take sharper photos that overlap more"
TOO_FEW_POINTS = "too few points are seen from clearly different places; take more photos, a step apart"


def _only_turned(collection: Collection, poses: Array, tracks: Tracks) -> bool:
    """Whether cameras at one spot explain the tracks, given a believable focal length."""
    tags = collection.cues.geotags[collection.cues.tagged, :2]
    if len(tags) >= 3 and np.median(lengths(tags - np.median(tags, axis=0))) > 3 * ASSUMED_NOISE_M:
        return False
    tracks = tracks.of_points(np.arange(0, len(tracks), -(-len(tracks) // 500)))
    directions = normalized(np.add.reduceat(world_rays(collection, poses, tracks.features)[:, 3:6], tracks.starts[:-1]))
    model = Reconstruction(collection, poses, directions, tracks)
    units = pixel_units(collection)[model.photo]
    model = adjust(model, ROUGH, 2 * units, Options(12, tolerance=1e-2), held=np.arange(6)[None] >= 3)
    # A long enough lens, or a strong enough barrel, makes a turn look like a step along a plane.
    stated = np.isin(collection.focal_sources, ("exif", "database"))[collection.camera]
    longer = np.median(np.log(model.collection.focals / collection.focals) / np.log(np.where(stated, 1.3, 4)))
    bent = np.median(model.intrinsics[:, K1] - collection.expected_intrinsics[collection.camera, K1])
    return bool(np.median(model.errors_px / units) < 1 and longer < 1 and bent > -0.25)


def _adjusted(collection: Collection, poses: Array, tracks: Tracks, seed: int) -> Reconstruction:
    model = triangulate(collection, poses, tracks, _LOOSE_PX, seed)
    if len(model.points):
        model = adjust(model, ROUGH, pixel_units(collection)[model.photo], Options(15, tolerance=3e-3))
        model = triangulate(model.collection, model.poses, tracks, _TIGHT_PX, seed)
    if len(model.points):
        model = adjust(model, EVERYTHING, noise_px(model), Options(15, tolerance=1e-3, damping=1e-5))
    return model


def _median_errors(model: Reconstruction) -> Array:
    """(photos,) infinite for one that observes nothing."""
    starts, order = group_by(model.photo, len(model.poses))
    return np.nan_to_num(median_per_group(model.errors_px[order], starts), nan=np.inf)


def _with_odd_photos_recalibrated(model: Reconstruction, tracks: Tracks, seed: int) -> Reconstruction:
    """A photo that fits badly may not share the camera that it seems to: let it show another focal length."""
    collection, errors = model.collection, _median_errors(model)
    offered = np.bincount(collection.features.photo[tracks.features], minlength=len(collection))
    odd = (errors > 1.7 * np.median(model.errors_px)) & (offered > 0) | (
        model.observation_counts < 0.5 * offered * len(model.photo) / offered.sum()
    )
    odd &= (np.bincount(collection.camera)[collection.camera] > 1) & (collection.cues.clips < 0)
    odd &= ~collection.calibrated[collection.camera]
    for _ in range(2):  # a second time without those that turn out ordinary
        if not odd.any():
            break
        split = collection.with_own_cameras(odd)
        doubted = np.isin(np.arange(len(split.cameras)), split.camera[odd])
        split = replace(split.expecting(split.cameras, doubted, "guess"), expected_intrinsics=split.expected_intrinsics)
        trial = _adjusted(split, model.poses, tracks, seed)
        change = np.log(trial.collection.focals / collection.focals)
        better = (_median_errors(trial) < 0.7 * errors) | (trial.observation_counts > 1.5 * model.observation_counts)
        confirmed = odd & better & (np.abs(change - np.median(change)) > 0.01)
        if np.array_equal(confirmed, odd) and len(trial.photo) >= len(model.photo):
            return trial
        odd = confirmed
    return model


def _with_zooms_told_apart(model: Reconstruction, tracks: Tracks, seed: int) -> Reconstruction:
    """If many photos were zoomed a little, none stands out. One step with a focal length for each photo tells."""
    collection, error = model.collection, np.median(model.errors_px)
    split = collection.with_own_cameras(np.bincount(collection.camera)[collection.camera] > 1)
    if len(split.cameras) - len(collection.cameras) < max(3, len(collection) / 3):  # too few share a camera
        return model
    trial = adjust(replace(model, collection=split), (FOCAL,), noise_px(model), Options(1, damping=1e-5))
    if np.median(trial.errors_px) > _WORTH_TRYING * error:
        return model
    each = _adjusted(trial.collection, trial.poses, tracks, seed)
    each = adjust(each, EVERYTHING, noise_px(each), Options(20, tolerance=1e-4, damping=1e-7))
    zooms = zoom_settings(collection.camera, np.log(each.collection.focals), _LEAST_ZOOM)
    if zooms.max() < len(collection.cameras):
        return model
    grouped = _adjusted(each.collection.regrouped(zooms), each.poses, tracks, seed)
    best = grouped if np.median(each.errors_px) > _WORTH_TRYING * np.median(grouped.errors_px) else each
    better = np.median(best.errors_px) < _CLEARLY_BETTER * error and len(best.photo) >= 0.98 * len(model.photo)
    return best if better else model


def rough_model(
    collection: Collection, matches: Matches, graph: ViewGraph, discrete: bool, seed: int
) -> Reconstruction:
    """Of the graph's largest consistent part. Raises NoModel."""
    count = len(collection)
    usable = np.flatnonzero(graph.strengths > 0)
    if len(usable) == 0:
        raise NoModel(INCONSISTENT, np.ones(count, bool))
    rotations = start_rotations(collection, graph[usable], discrete, seed)
    with progress.stage("tracks"):
        usable = usable[rotation_errors(rotations, graph.pairs[usable], graph.rotations[usable]) < _MAX_ROTATION_ERROR]
        inside = largest_component(graph.pairs[usable], count)
        usable = usable[inside[graph.pairs[usable, 0]]]
        poses = pose_matrices(transposed(rotations), np.zeros((count, 3)))
        matches, graph = matches.of_pairs(usable), graph[usable]
        matches = matches.where(agreeing_matches(collection, matches, graph.poses, _MATCH_THRESHOLD_PX))
        tracks = build_tracks(collection.features, [matches])
        if len(tracks) == 0:
            raise NoModel(INCONSISTENT, inside)
        tracks = covering_tracks(collection.features, tracks, matches, _TRACKS_PER_PHOTO)
    with progress.stage("positions"):
        if np.mean(graph.planar | ~graph.moved) > 0.7 and _only_turned(collection, poses, tracks):
            raise NoModel(ONLY_TURNED, inside)
        directions = world_rays(collection, poses, tracks.features)[:, 3:6]
        rays = Rays(collection.features.photo[tracks.features], tracks.point, directions, count, len(tracks))
        if not discrete:
            poses[:, :, 3] = rays.closed_centers() if collection.cues.revisits(graph.pairs).any() else rays.centers()
    if discrete:
        poses[:, :, 3] = discrete_centers(collection, graph, rotations, rays, seed).in_world
    with progress.stage("rough adjustment"):
        model = _adjusted(collection, poses, tracks, seed)
        if len(model.points) == 0:
            raise NoModel(TOO_FEW_POINTS, inside)
        return _with_zooms_told_apart(_with_odd_photos_recalibrated(model, tracks, seed), tracks, seed)
