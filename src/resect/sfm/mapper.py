"""From matches to reconstructions: one for each group of photos that holds together."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from resect.runtime import progress
from resect.runtime.arrays import Array, rows_of_groups
from resect.runtime.choices import Start
from resect.runtime.memory import require_memory
from resect.sfm.calibration import calibrate
from resect.sfm.component import Component, reconstruct_component
from resect.sfm.data import Collection, Matches, Reconstruction, Tracks
from resect.sfm.graphs import spanning_forest
from resect.sfm.rough import NoModel
from resect.sfm.shares import share_count
from resect.sfm.working_pairs import MatchSource, in_pieces, working_pairs

_FEATURE_BYTES, _MATCH_BYTES, _OBSERVATION_BYTES, _ADJUSTING_BYTES = 60, 30, 100, 700
_MORE_OVERLAP = "take photos that each share most of their view with the next"
NO_OVERLAP = f"it overlaps no other photo; {_MORE_OVERLAP}"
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

    def why_no_model(self) -> str:
        """The commonest reason among the photos that overlap another, unless they are under a third of all."""
        reasons = Counter(reason for reason in self.left_out.values() if reason != NO_OVERLAP)
        if not reasons:
            return f"no two overlap; {_MORE_OVERLAP}"
        if 3 * reasons.total() < len(self.left_out):
            return f"hardly any two overlap; {_MORE_OVERLAP}"
        return reasons.most_common(1)[0][0]


def _groups(matches: Matches, remaining: Array) -> list[Array]:
    """The connected sets of two or more remaining photos."""
    component = spanning_forest(matches.pairs[remaining[matches.pairs].all(axis=1)], len(remaining))[0]
    return [np.flatnonzero(component == root) for root in np.flatnonzero(np.bincount(component) > 1)]


class _Part:
    """Some photos, with only the features that are matched among them, or `also` flagged."""

    def __init__(self, whole: Collection, photos: Array, matches: Matches, also: Array) -> None:
        starts, rows = rows_of_groups(whole.features.starts, photos)
        self.holds, self._photos = np.isin(np.arange(len(whole)), photos), photos
        self._shifts = (whole.features.starts[photos] - starts[:-1]).astype(np.int32)
        matches, matched = self._shifted(matches.among(self.holds)), also[rows]
        matched[matches.features] = True
        self.features, self._numbers = rows[matched], np.cumsum(matched, dtype=np.int32) - 1
        """Their numbers in the whole."""
        self.collection = whole.part(photos, self.features)
        self.matches = replace(matches, features=self._numbers[matches.features])

    def _shifted(self, matches: Matches) -> Matches:
        pairs = np.searchsorted(self._photos, matches.pairs).astype(np.int32)
        return Matches(pairs, matches.starts, matches.features - np.repeat(self._shifts[pairs], matches.sizes, axis=0))

    def renumbered(self, matches: Matches) -> Matches:
        matches = self._shifted(matches)
        return replace(matches, features=self._numbers.take(matches.features))


def _with_all_features(model: Reconstruction, whole: Collection, photos: Array, features: Array) -> Reconstruction:
    """A model of a `_Part`, without the photos that observe nothing, and with every feature of the others."""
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


def _require_memory(collection: Collection, matched: int, matches: int) -> None:
    """The peak is in the last adjustment, where every matched feature may be an observation."""
    needed = _FEATURE_BYTES * len(collection.features.keypoints) + _MATCH_BYTES * matches
    needed += matched * (_OBSERVATION_BYTES + _ADJUSTING_BYTES // share_count(matched, len(collection)))
    job = f"mapping {len(collection):,} photos with {matched:,} matched features"
    require_memory(needed, job, "detect fewer features, split the photos into areas, or use a larger machine")


def map_collection(
    collection: Collection, source: MatchSource, *, start: Start = "auto", choose_lenses: bool = True, seed: int = 0
) -> Mapping:
    """`choose_lenses` lets a camera become a fisheye where that fits clearly better."""
    everyone = np.arange(len(collection))
    with progress.stage("reading"):
        working, matched = working_pairs(source, len(collection), seed), np.zeros(collection.features.starts[-1], bool)
        for piece in in_pieces(source, ~working):
            matched[piece.features] = True
        _require_memory(collection, int(np.count_nonzero(matched)), int(source.sizes[working].sum()))
        matches, in_spare = source.of_pairs(np.flatnonzero(working)), matched.copy()
        matched[matches.features] = True
        _require_memory(collection, int(np.count_nonzero(matched)), len(matches.features))
    reasons = np.where(np.isin(everyone, matches.pairs), _NOT_HELD, NO_OVERLAP).astype(object)
    with progress.stage("calibration"):
        collection = calibrate(collection, matches, choose_lenses, seed)
    components, pending = [], _groups(matches, np.ones(len(collection), bool))
    while pending:
        part = _Part(collection, photos := pending.pop(), matches, in_spare)
        unused = ~working & part.holds[source.pairs[:, 0]] & part.holds[source.pairs[:, 1]]
        spare = map(part.renumbered, in_pieces(source, unused)) if unused.any() else None
        try:
            found = reconstruct_component(part.collection, part.matches, spare, start, seed)
            done, reason = found.model.observation_counts > 0, None
            model = _with_all_features(found.model, collection, photos, part.features)
            components.append(replace(found, model=model, placement=found.placement.of_photos(np.flatnonzero(done))))
        except NoModel as failure:
            done, reason = failure.photos, failure.reason
        reasons[photos[done]] = reason
        pending += _groups(matches, np.isin(everyone, photos[~done]))
    components.sort(key=lambda component: (-len(component.model.names), -len(component.model.points)))
    return Mapping(components, {name: reason for name, reason in zip(collection.names, reasons, strict=True) if reason})
