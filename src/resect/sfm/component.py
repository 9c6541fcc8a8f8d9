"""The model of one connected group of photos: which start to trust, and the way from there to the map."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from resect.optimize.levenberg_marquardt import Options
from resect.runtime import progress
from resect.runtime.choices import Start
from resect.runtime.errors import InputError
from resect.sfm.bundle import EVERYTHING, adjust
from resect.sfm.completion import complete, matches_that_agree
from resect.sfm.data import Collection, Matches, Reconstruction
from resect.sfm.geotag_pairs import ASSUMED_NOISE_M, too_far_apart
from resect.sfm.noise import noise_px
from resect.sfm.placement import Placement, place
from resect.sfm.rolling_shutter import without_rolling_shutter
from resect.sfm.rough import ONLY_TURNED, TOO_FEW_POINTS, NoModel, rough_model
from resect.sfm.turned_photos import with_turned_photos_shared
from resect.sfm.view_graph import ViewGraph, estimate_view_graph

_LEAST_POINTS = 40
_RECALIBRATIONS = 2
_PIECE = 16  # keyframes
_LEAST_AGREEMENT, _FAR_FROM_TAG_M = 0.75, 3 * ASSUMED_NOISE_M


@dataclass(frozen=True)
class Attempt:
    """A rough model, and how well the evidence bears it out."""

    start: Start
    model: Reconstruction
    placement: Placement
    agreement: float
    """The share of a photo's matches that fit it, on average."""

    @property
    def doubt(self) -> str | None:
        if self.agreement < _LEAST_AGREEMENT:
            return f"fitted only {self.agreement:.0%} of the matches"
        misses = self.placement.tag_misses[np.isfinite(self.placement.tag_misses)]
        if len(misses) and (far := np.mean(misses > _FAR_FROM_TAG_M)) > 0.3:
            return f"missed {far:.0%} of the geotags by over {_FAR_FROM_TAG_M:.0f} m"
        return None

    def beats(self, other: "Attempt") -> bool:
        """Geotags come first: a model folded along look-alike pairs fits more matches than the true one."""
        ours, theirs = self.placement.tag_misses, other.placement.tag_misses
        lead = np.sum(theirs > 2 * ours + _FAR_FROM_TAG_M) - np.sum(ours > 2 * theirs + _FAR_FROM_TAG_M)
        decisive = abs(lead) > max(1, 0.03 * np.isfinite(ours + theirs).sum())
        return bool(lead > 0 if decisive else self.agreement > other.agreement)


@dataclass(frozen=True)
class Component:
    model: Reconstruction
    placement: Placement
    start: Start
    why_that_start: str
    vetoed_pairs: int
    assumed_scales: int = 0
    """How many of its stretches have their scale only from the speed of the camera; see `joining`."""


def _recalibrated(model: Reconstruction) -> Collection:
    """A long clip's camera is adjusted in loose pieces of the model.

    In the whole, any change of the focal length bends a long chain, which takes a hundred small steps.
    """
    collection, cameras = model.collection, model.collection.cameras
    filmed = np.bincount(collection.camera, collection.cues.clips >= 0) > _PIECE
    if not filmed.any():
        return collection
    piece, middles = model.photo // _PIECE, (model.tracks.starts[:-1] + model.tracks.starts[1:]) // 2
    pieces = model.where(piece == piece[middles][model.tracks.point])
    found = adjust(pieces, EVERYTHING, noise_px(pieces), Options(20, tolerance=1e-4, damping=1e-8)).collection.cameras
    intrinsics = np.where(filmed[:, None], found.intrinsics, cameras.intrinsics)
    return replace(collection, cameras=replace(cameras, intrinsics=intrinsics))


def _calibration_moved(before: Collection, after: Collection) -> bool:
    """Whether rays have turned by so much that the pairs' poses are worth estimating again."""
    sample = np.arange(0, len(before.features.photo), max(1, len(before.features.photo) // 2000))
    turned = np.linalg.norm(before.bearings(sample) - after.bearings(sample), axis=1)
    limit_deg = 3 if (before.cues.clips < 0).all() else 0.2  # along a clip, errors add up
    return bool(np.quantile(turned, 0.75) > math.radians(limit_deg))


def _view_graph(collection: Collection, matches: Matches, seed: int) -> ViewGraph:
    with progress.stage("relative poses"):
        return estimate_view_graph(collection, matches, seed)


def _attempt(collection: Collection, matches: Matches, graph: ViewGraph, start: Start, seed: int) -> Attempt:
    model = rough_model(collection, matches, graph, start == "discrete", seed)
    for _ in range(_RECALIBRATIONS):
        if not _calibration_moved(collection, better := _recalibrated(model)):
            break
        collection = better
        model = rough_model(collection, matches, _view_graph(collection, matches, seed), start == "discrete", seed)
    with progress.stage("placement"):
        model, placement = place(model, None, seed)
        sample, seen = matches.of_pairs(np.arange(len(matches)), 16), model.observation_counts > 0
        shares = matches_that_agree(model, sample, 4.0).sizes / sample.sizes * seen[matches.pairs].all(axis=1)
        offered, kept = (
            np.bincount(matches.pairs.ravel(), np.repeat(own, 2)) for own in (matches.sizes, shares * matches.sizes)
        )
        return Attempt(start, model, placement, float(np.mean(kept[offered > 0] / offered[offered > 0])))


def _best_attempt(
    collection: Collection, matches: Matches, graph: ViewGraph, start: Start, seed: int
) -> tuple[Attempt, str]:
    if start != "auto":
        return _attempt(collection, matches, graph, start, seed), "it was asked for"
    try:
        first = _attempt(collection, matches, graph, "continuous", seed)
    except NoModel as failure:
        if failure.reason == ONLY_TURNED:
            raise
        return _attempt(collection, matches, graph, "discrete", seed), "the continuous start gave no model"
    if first.doubt is None:
        return first, f"it fitted {first.agreement:.0%} of the matches, so no second start was needed"
    try:
        second = _attempt(collection, matches, graph, "discrete", seed)
    except NoModel:
        return first, f"it {first.doubt}, but the discrete start gave no model"
    if second.beats(first):
        return second, f"the continuous start {first.doubt}, and this one did better"
    return first, f"it {first.doubt}, but the discrete start did no better"


def reconstruct_component(
    collection: Collection, matches: Matches, spare: Iterable[Matches] | None, start: Start, seed: int
) -> Component:
    """Raises NoModel. `spare` pairs are read once, at the end."""
    graph = _view_graph(collection, matches, seed)
    plausible = np.flatnonzero(~too_far_apart(graph, collection.cues.geotags))
    vetoed = len(matches) - len(plausible)
    if vetoed:
        matches, graph = matches.of_pairs(plausible), graph[plausible]
    attempt, why = _best_attempt(collection, matches, graph, start, seed)
    model, placement = attempt.model, attempt.placement
    with progress.stage("placement"):
        # Once the anchors have straightened the model, their noise and the wrong ones show more clearly.
        for _ in range(3 if collection.control.names else 1):
            if anchors := placement.anchors:
                model = adjust(model, EVERYTHING, noise_px(model), Options(15, tolerance=1e-4, damping=1e-7), anchors)
                model, placement = place(model, anchors, seed)
    if (
        collection.control.names
        and abs(np.median(np.log(model.collection.focals / attempt.model.collection.focals))) > 0.35
    ):
        raise InputError("the control points fit only a camera quite unlike that of the photos; check their heights")
    with progress.stage("rolling shutter"):
        model = without_rolling_shutter(model, placement.anchors)
    model = complete(model, matches, spare, placement.anchors, seed)
    if len(model.points) < _LEAST_POINTS:
        raise NoModel(TOO_FEW_POINTS, attempt.model.observation_counts > 0)
    with progress.stage("placement"):
        model = with_turned_photos_shared(model, placement.anchors)
        return Component(*place(model, placement.anchors, seed), attempt.start, why, vetoed)
