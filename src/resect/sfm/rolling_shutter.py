"""A sensor's rows are exposed one after another, so a moving camera shears its pictures.

To first order a feature is shifted by its velocity in the picture, times its row's delay. Velocities come from the
neighbouring frames; the delay from top to bottom, one readout time for each camera, is adjusted with the model. If it
is clearly not zero, the keypoints are moved to where a global shutter would have put them.
"""

from dataclasses import replace

import numpy as np

from resect.imaging.fields import GRID, sample_grids, spread
from resect.imaging.tracking import LEAST_TRACKED
from resect.runtime.arrays import Array, lengths, normalized
from resect.runtime.grouping import group_by
from resect.sfm.anchors import Anchors
from resect.sfm.bundle import adjust_readouts
from resect.sfm.data import Collection, Reconstruction
from resect.sfm.footage import row_times
from resect.sfm.noise import anchor_weight, noise_px

_SHORTEST_READOUT_S, _LONGEST_READOUT_S = 0.003, 0.1  # of real sensors; any other is some different error
_SIGNIFICANT = 3.0  # standard deviations
_LONGEST_GAP_S = 20.0  # between the photos of a drone that does not stop
_INSTANT_S = 0.01


def _velocities(centers: Array, seconds: Array) -> Array:
    """(n, 3) along one flight. At a corner, that of the leg which goes on straight: lines end with a photo."""
    legs, gaps = np.diff(centers, axis=0), np.diff(seconds)
    flying = (gaps > 0) & (gaps < _LONGEST_GAP_S)
    if np.count_nonzero(flying) < 3:
        return np.zeros_like(centers)
    ways = np.pad(normalized(legs) * flying[:, None], ((2, 2), (0, 0)))
    straightness = np.sum(ways[:-1] * ways[1:], axis=1)[:, None]
    way = np.where(straightness[:-2] > straightness[2:], ways[1:-2], ways[2:-1])
    way = np.where(straightness[1:-1] > 0.9, normalized(ways[1:-2] + ways[2:-1]), way)
    return way * np.median(lengths(legs[flying]) / gaps[flying])  # clocks count whole seconds, too coarse for one leg


def _with_drones_sweeps(model: Reconstruction) -> Array:
    """The cues' sweeps, and those of photos whose gimbal keeps them from turning."""
    collection, cues, cameras = model.collection, model.collection.cues, model.collection.cameras
    sweeps = cues.sweeps.copy() if cues.sweeps.size else np.zeros((len(collection), len(GRID), 2))
    timed = cues.up_measured & np.isfinite(cues.seconds) & (model.observation_counts >= LEAST_TRACKED)
    starts, order = group_by(model.photo, len(collection))
    for flight in np.unique(cues.flights[timed]):
        photos = np.flatnonzero(timed & (cues.flights == flight))
        photos = photos[np.argsort(cues.seconds[photos], kind="stable")]
        for photo, velocity in zip(photos, _velocities(model.centers[photos], cues.seconds[photos]), strict=True):
            rows = order[starts[photo] : starts[photo + 1]]
            offsets = model.points[model.tracks.point[rows[:: 1 + len(rows) // 300]]] - model.centers[photo]
            camera, axes = np.full(len(offsets), collection.camera[photo]), model.poses[photo, :, :3]
            now, soon = (cameras.project(camera, (offsets - velocity * time) @ axes) for time in (0, _INSTANT_S))
            sweeps[photo] = spread(now / cameras.sizes[camera], (soon - now) / _INSTANT_S, GRID) * row_times(GRID)
    return sweeps


def _shifts(collection: Collection, sweeps: Array, photo: Array, pixels: Array) -> Array:
    return sample_grids(sweeps, photo, pixels / collection.cameras.sizes[collection.camera[photo]])


def _unrolled(collection: Collection, sweeps: Array, readouts: Array) -> Collection:
    """With keypoints and control points' marks moved, given each photo's readout time."""
    features, control, sweeps = collection.features, collection.control, sweeps * readouts[:, None, None]
    keypoints, marks = features.keypoints.copy(), control.mark_pixels.astype(float)
    keypoints[:, :2] -= _shifts(collection, sweeps, features.photo, keypoints[:, :2])
    mark, photo = np.nonzero(control.mark_photo_ids[:, None] == collection.ids)
    marks[mark] -= _shifts(collection, sweeps, photo, marks[mark])
    return replace(
        collection,
        features=replace(features, keypoints=keypoints),
        control=replace(control, mark_pixels=marks),
        cues=replace(collection.cues, readouts=collection.cues.readouts + readouts),
    )


def without_rolling_shutter(model: Reconstruction, anchors: Anchors | None) -> Reconstruction:
    """The same model, unless the data determine some camera's readout time."""
    collection, cues = model.collection, model.collection.cues
    if not (cues.sweeps.any() or (cues.up_measured & np.isfinite(cues.seconds)).any()):
        return model
    if not (sweeps := _with_drones_sweeps(model)).any():
        return model
    # At the projections: shifts that depended on the keypoints would gain by shrinking their noise.
    projected = collection.features.keypoints[model.tracks.features, :2] + np.nan_to_num(model.residuals_px, posinf=0)
    shifts = _shifts(collection, sweeps, model.photo, projected)
    trial, readouts, deviations = adjust_readouts(model, shifts, anchors)
    trial = replace(trial, collection=_unrolled(trial.collection, sweeps, readouts[collection.camera]))
    deviations = deviations * anchor_weight(trial, noise_px(trial))
    clear = (np.abs(readouts) > np.maximum(_SIGNIFICANT * deviations, _SHORTEST_READOUT_S)) & (
        np.abs(readouts) < _LONGEST_READOUT_S
    )
    if not clear.any():
        return model
    unrolled = _unrolled(collection, sweeps, (readouts * clear)[collection.camera])
    return replace(trial, collection=replace(unrolled, cameras=trial.collection.cameras))
