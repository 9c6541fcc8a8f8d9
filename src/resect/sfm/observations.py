"""Keypoints moved so that all those of a track show the same point, to a small part of a pixel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resect.imaging.patches import AREA, aligned
from resect.imaging.sift import PhotoFeatures
from resect.runtime.arrays import Array
from resect.runtime.shelf import Shelved
from resect.runtime.threads import parallel_map
from resect.sfm.data import Features, Matches, Tracks
from resect.sfm.tracks import build_tracks


def _references(tracks: Tracks, matches: Matches, count: int) -> Array:
    """(tracks,) the most matched feature, whose view is the most like all the others."""
    partners = np.zeros(count, np.int32)
    np.add.at(partners, matches.features.ravel(), np.int32(1))
    merits = partners[tracks.features].astype(np.int64) << 32 | tracks.features
    return np.maximum.reduceat(merits, tracks.starts[:-1]) & 0xFFFFFFFF


def refined(
    features: Features,
    matches: Matches,
    described: Sequence[Shelved[PhotoFeatures]],
    patches: dict[int, Shelved[Array]],
) -> Features:
    """In the photos that have patches. These are read twice, and only one of each track is held.

    A refined keypoint's scale becomes that of a detected one that is as precise, for the adjustment to weigh it by.
    """
    matches, count = matches.among(np.isin(np.arange(len(described)), list(patches))), len(features.keypoints)
    tracks = build_tracks(features, [matches])
    point, references = tracks.point_of_features(count), _references(tracks, matches, count)
    templates, keypoints = np.empty((len(tracks), AREA), np.uint8), features.keypoints.copy()
    is_reference, moved = np.zeros((2, count), bool)
    is_reference[references] = True

    def lend(photo: int) -> None:
        own = slice(*features.starts[photo : photo + 2])
        rows = np.flatnonzero(is_reference[own])
        templates[point[own][rows]] = patches[photo]().take(rows, axis=0)

    def align(photo: int) -> None:
        own = slice(*features.starts[photo : photo + 2])
        rows = np.flatnonzero((point[own] >= 0) & ~is_reference[own])
        ours = patches[photo]().take(rows, axis=0), described[photo]().keypoints.take(rows, axis=0)
        found = aligned(templates.take(point[own][rows], axis=0), *ours)
        good = np.isfinite(found[:, 2])
        keypoints[own][rows[good]], moved[own][rows[good]] = found[good], True

    for step in (lend, align):
        parallel_map(step, list(patches))
    # A reference is as precise as those that were aligned with it.
    sums, counts = (np.bincount(point[moved], weights, len(tracks)) for weights in (keypoints[moved, 2], None))
    keypoints[references[counts > 0], 2] = sums[counts > 0] / counts[counts > 0]
    return replace(features, keypoints=keypoints)
