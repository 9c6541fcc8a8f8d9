"""The errors of geotags, measured against a model: their noise, the offsets of flights, and the wrong ones."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from resect.runtime.arrays import Array, lengths
from resect.sfm.cues import Cues

_LEAST_FLIGHT = 4
_LEAST_JUMP_M, _LARGEST_JUMP_M = 2.0, 100.0  # a larger one is wrong tags, not another flight
_LEAST_NOISE_M = 0.1  # of a tag that states none
_REJECTION = 10.0  # standard deviations


def find_flights(cues: Cues, residuals: Array) -> Array:
    """(photos,) numbers from zero. A flight also ends where the residuals (NaN: none) jump and stay there."""
    flights, window = np.zeros(len(residuals), int), _LEAST_FLIGHT
    for label in np.unique(cues.flights):
        photos = np.flatnonzero((cues.flights == label) & np.isfinite(residuals[:, 0]))
        if len(photos) < window:
            continue  # strays share flight 0
        own, cuts = np.nan_to_num(residuals[photos]), np.zeros(len(photos), int)
        if len(photos) >= 2 * window:
            levels = np.median(sliding_window_view(own, window, axis=0), axis=-1)
            jumps, steps = lengths(levels[window:] - levels[:-window]), lengths(np.diff(own, axis=0))
            limit = max(_LEAST_JUMP_M, 5 * np.median(steps))
            sharpness = np.where(
                (jumps > limit) & (jumps < _LARGEST_JUMP_M),
                np.minimum(jumps, steps[window - 1 : len(photos) - window]),
                0,
            )
            while sharpness.max() > limit:
                cut = int(np.argmax(sharpness))
                before, after = (
                    np.median(side[: 4 * window], axis=0) for side in (own[cut + window - 1 :: -1], own[cut + window :])
                )
                cuts[cut + window] = lengths(after - before) > limit
                sharpness[max(0, cut - window + 1) : cut + window] = 0
        flights[photos] = flights.max() + 1 + np.cumsum(cuts)
    return np.unique(flights, return_inverse=True)[1]


def geotag_weights(cues: Cues, residuals: Array) -> Array:
    """(photos, 3) one over each standard deviation: the stated one, or more if the residuals show more.

    Zero for a wrong tag, and where a residual is NaN.
    """
    deviations = np.empty((len(residuals), 2))
    sizes = np.column_stack([lengths(residuals[:, :2]) / 1.177, np.abs(residuals[:, 2]) / 0.6745])
    for axis, stated in enumerate(cues.accuracies.T):
        for group in (np.isfinite(stated), np.isnan(stated)):
            floors = np.where(np.isnan(stated), _LEAST_NOISE_M, np.maximum(stated, 0.005))
            measured = group & np.isfinite(sizes[:, axis])
            count = int(np.count_nonzero(measured))
            # A similarity absorbs about three tags' worth of error.
            excess = (
                np.median(sizes[measured, axis] / floors[measured]) * (count / max(count - 3, 0.5)) ** 0.5
                if count
                else 1
            )
            deviations[group, axis] = floors[group] * max(excess, 1)
    weights = np.where(np.isnan(residuals), 0, 1 / deviations[:, [0, 0, 1]])
    errors = np.abs(np.nan_to_num(residuals)) * weights
    weights[errors[:, 2] > _REJECTION, 2] = 0
    weights[lengths(errors[:, :2]) > _REJECTION] = 0
    return weights
