"""From matches to reconstructions: one for each group of photos that holds together."""

from dataclasses import dataclass, replace

import numpy as np

from resect.runtime import progress
from resect.runtime.arrays import Array, rows_of_groups
from resect.sfm.calibration import calibrate
from resect.sfm.component import Component, reconstruct_component
from resect.sfm.data import Collection, Matches, Reconstruction, Tracks
from resect.sfm.graphs import spanning_forest
from resect.sfm.rough import NoModel
from resect.sfm.start_names import Start

NO_OVERLAP = "it overlaps no other photo; take photos that each share most of their view with the next"
_NOT_HELD = "it shares too few points with the other photos to be placed; take more photos between it and them"


@dataclass(frozen=True)
class Mapping:
    components: list[Component]
    """The one with most photos first."""
    left_out: dict[str, str]
    """The reason for each photo that is in no model."""

    @property
    def models(self) -> list[Reconstruction]:
        return [component.model for component in self.components]


def _groups(matches: Matches, remaining: Array) -> list[Array]:
    """The connected sets of two or more remaining photos."""
    component = spanning_forest(matches.pairs[remaining[matches.pairs].all(axis=1)], len(remaining))[0]
    return [np.flatnonzero(component == root) for root in np.flatnonzero(np.bincount(component) > 1)]


def _matched_part(collection: Collection, matches: Matches, photos: Array) -> tuple[Collection, Matches, Array]:
    """Some photos, with only the features that are matched among them; and those features' old numbers."""
    matches = matches.among(np.isin(np.arange(len(collection)), photos))
    matched = np.zeros(collection.features.starts[-1], bool)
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
    if model.collection.cues.readouts.any():
        restored = replace(restored, keypoints=restored.keypoints.copy())
        restored.keypoints[tracks.features] = model.collection.features.keypoints[model.tracks.features]
    collection = replace(model.collection.part(placed, rows[:0]), features=restored)
    return Reconstruction(collection, model.poses[placed], model.points, tracks)


def map_collection(
    collection: Collection, matches: Matches, *, start: Start = "auto", choose_lenses: bool = True, seed: int = 0
) -> Mapping:
    """`choose_lenses` lets a camera become a fisheye where that fits clearly better."""
    everyone = np.arange(len(collection))
    reasons = np.where(np.isin(everyone, matches.pairs), _NOT_HELD, NO_OVERLAP).astype(object)
    with progress.stage("calibration"):
        collection = calibrate(collection, matches, choose_lenses, seed)
    components, pending = [], _groups(matches, np.ones(len(collection), bool))
    while pending:
        photos = pending.pop()
        part, own_matches, features = _matched_part(collection, matches, photos)
        try:
            found = reconstruct_component(part, own_matches, start, seed)
            done, reason = found.model.observation_counts > 0, None
            model = _with_all_features(found.model, collection, photos, features)
            components.append(replace(found, model=model, placement=found.placement.of_photos(np.flatnonzero(done))))
        except NoModel as failure:
            done, reason = failure.photos, failure.reason
        reasons[photos[done]] = reason
        pending += _groups(matches, np.isin(everyone, photos[~done]))
    components.sort(key=lambda component: (-len(component.model.names), -len(component.model.points)))
    return Mapping(components, {name: reason for name, reason in zip(collection.names, reasons, strict=True) if reason})
