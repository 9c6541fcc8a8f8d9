"""Compiling the kernels that only some scenes need, so that users wait once and not on some later day."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from resect.optimize.levenberg_marquardt import Options
from resect.runtime.choices import ModelName
from resect.runtime.errors import InputError
from resect.sfm.averaging import average_rotations
from resect.sfm.bundle import ROUGH, adjust, adjust_readouts
from resect.sfm.cues import Control
from resect.sfm.data import Matches, Reconstruction, Tracks
from resect.sfm.discrete_positions import discrete_positions
from resect.sfm.placement import place
from resect.sfm.positions import Rays
from resect.sfm.registration import resect_photos


def _scrap_of(model: Reconstruction) -> Reconstruction:
    """The photo that sees most, the few that share most with it, and some of their points."""
    best = model.tracks.point[model.photo == np.argmax(model.observation_counts)]
    shared = np.bincount(model.of_points(best).photo, minlength=len(model.poses))
    photos = np.sort(np.argsort(-shared, kind="stable")[:12])
    model = model.where(np.isin(model.photo, photos))
    model = model.of_points(np.arange(0, len(model.points), 1 + len(model.points) // 200))
    features, renumbered = np.unique(model.tracks.features, return_inverse=True)
    tracks = Tracks(model.tracks.starts, renumbered.astype(np.int32))
    return Reconstruction(model.collection.part(photos, features), model.poses[photos], model.points, tracks)


def compile_rare_paths(model: Reconstruction) -> None:
    """Runs them on a scrap of any model, and discards the results."""
    model = _scrap_of(model)
    count, pair = len(model.poses), np.array([[0, 1]])
    # Control points at some of its own points, and geotags on its cameras, both a hundred times larger.
    rows = np.flatnonzero(model.tracks.point < 8)
    marks = (
        model.tracks.point[rows],
        model.collection.ids[model.photo[rows]],
        model.collection.features.keypoints[model.tracks.features[rows], :2],
    )
    control = Control(tuple("01234567"), 100 * model.points[:8], np.arange(8) >= 2, *marks)
    cues = replace(model.collection.cues, geotags=100 * model.centers)
    anchors = None
    with suppress(InputError):  # so few photos may not bear their control points out
        surveyed = replace(model, collection=replace(model.collection, cues=cues, control=control))
        model, placement = place(surveyed, None, 0)
        anchors = placement.anchors
    adjust_readouts(model, np.zeros((len(model.photo), 2)), anchors)
    names: list[ModelName] = ["opencv", "fisheye", "equirectangular"]
    for name in names:
        cameras = replace(model.collection.cameras, models=(name,) * len(model.collection.cameras))
        scrap = replace(model, collection=replace(model.collection, cameras=cameras))
        adjust(scrap, ROUGH, np.ones_like(scrap.errors_px), Options(1, linear_solver="cg"), anchors)
        resect_photos(scrap, Matches.joined([], [], scrap.collection.features), np.zeros(count, bool), 0)

    everyone = np.transpose(np.triu_indices(101, 1))  # so well connected that it takes conjugate gradients
    average_rotations(everyone, np.tile(np.eye(3), (len(everyone), 1, 1)), start="discrete")
    rays, tags = (
        Rays(np.arange(6) % 2, np.arange(6) // 2, np.eye(3)[[0, 1] * 3], 2, 3),
        np.array([[0.0, 10], [10, 0]]),
    )
    ground = discrete_positions(pair, np.eye(3)[:1], np.ones(1), (rays.photo, rays.target, rays.directions), tags, 1.0)
    rays.centers_from(ground, tags, 1.0)
