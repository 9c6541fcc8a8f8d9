"""From matches to reconstructions: one for each group of photos that holds together."""

from dataclasses import dataclass, replace

import numpy as np

from resect.runtime import progress
from resect.runtime.arrays import Array, rows_of_groups
from resect.sfm.calibration import calibrate
from resect.sfm.completion import complete
from resect.sfm.data import Collection, Matches, Reconstruction, Tracks
from resect.sfm.graphs import spanning_forest
from resect.sfm.rough import TOO_FEW_POINTS, NoModel, rough_model
from resect.sfm.view_graph import estimate_view_graph

_LEAST_POINTS = 40
_RECALIBRATIONS = 2
NO_OVERLAP = "it overlaps no other photo; take photos that each share most of their view with the next"
_NOT_HELD = "it shares too few points with the other photos to be placed; take more photos between it and them"


@dataclass(frozen=True)
class Mapping:
    models: list[Reconstruction]
    """The one with most photos first."""
    left_out: dict[str, str]
    """The reason for each photo that is in no model."""


def _calibration_moved(before: Collection, after: Collection) -> bool:
    """Whether rays have turned by so much that the pairs' poses are worth estimating again."""
    sample = np.arange(0, len(before.features.photo), max(1, len(before.features.photo) // 2000))
    turned = np.linalg.norm(before.bearings(sample) - after.bearings(sample), axis=1)
    return bool(np.quantile(turned, 0.75) > np.radians(3))


def _one_model(collection: Collection, matches: Matches, seed: int) -> Reconstruction:
    for _ in range(1 + _RECALIBRATIONS):
        with progress.stage("relative poses"):
            graph = estimate_view_graph(collection, matches, seed)
        rough = rough_model(collection, matches, graph, seed)
        if not _calibration_moved(collection, rough.collection):
            break
        collection = rough.collection
    model = complete(rough, matches, seed)
    if len(model.points) < _LEAST_POINTS:
        raise NoModel(TOO_FEW_POINTS, rough.observation_counts > 0)
    return model


def _groups(matches: Matches, remaining: Array) -> list[Array]:
    """The connected sets of two or more remaining photos."""
    component = spanning_forest(matches.pairs[remaining[matches.pairs].all(axis=1)], len(remaining))[0]
    return [np.flatnonzero(component == root) for root in np.flatnonzero(np.bincount(component) > 1)]


def _matched_part(collection: Collection, matches: Matches, photos: Array) -> tuple[Collection, Matches, Array]:
    """Some photos, with only the features that are matched among them; and those features' old numbers."""
    matches, matched = (
        matches.among(np.isin(np.arange(len(collection)), photos)),
        np.zeros(collection.features.starts[-1], bool),
    )
    matched[matches.features] = True
    features, renumbered = np.flatnonzero(matched), np.cumsum(matched, dtype=np.int32) - 1
    own = Matches(np.searchsorted(photos, matches.pairs).astype(np.int32), matches.starts, renumbered[matches.features])
    return collection.part(photos, features), own, features


def _with_all_features(model: Reconstruction, whole: Collection, photos: Array, features: Array) -> Reconstruction:
    """A model of `_matched_part`, without the photos that observe nothing, and with every feature of the others."""
    placed = np.flatnonzero(model.observation_counts)
    rows = rows_of_groups(whole.features.starts, photos[placed])[1]
    restored = (whole if len(placed) == len(whole) else whole.part(photos[placed], rows)).features
    shifts = np.zeros(len(photos), np.int64)
    shifts[placed] = whole.features.starts[photos[placed]] - restored.starts[:-1]
    tracks = Tracks(model.tracks.starts, (features[model.tracks.features] - shifts[model.photo]).astype(np.int32))
    collection = replace(model.collection.part(placed, rows[:0]), features=restored)
    return Reconstruction(collection, model.poses[placed], model.points, tracks)


def map_collection(collection: Collection, matches: Matches, *, choose_lenses: bool = True, seed: int = 0) -> Mapping:
    """`choose_lenses` lets a camera become a fisheye where that fits clearly better."""
    everyone = np.arange(len(collection))
    reasons = np.where(np.isin(everyone, matches.pairs), _NOT_HELD, NO_OVERLAP).astype(object)
    with progress.stage("calibration"):
        collection = calibrate(collection, matches, choose_lenses, seed)
    models, pending = [], _groups(matches, np.ones(len(collection), bool))
    while pending:
        photos = pending.pop()
        part, own_matches, features = _matched_part(collection, matches, photos)
        try:
            model = _one_model(part, own_matches, seed)
            models.append(_with_all_features(model, collection, photos, features))
            done, reason = model.observation_counts > 0, None
        except NoModel as failure:
            done, reason = failure.photos, failure.reason
        reasons[photos[done]] = reason
        pending += _groups(matches, np.isin(everyone, photos[~done]))
    models.sort(key=lambda model: (-len(model.names), -len(model.points)))
    return Mapping(models, {name: reason for name, reason in zip(collection.names, reasons, strict=True) if reason})
