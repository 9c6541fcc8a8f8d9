"""Which photos to match, and the matches that pass the epipolar constraint.

A photo is matched with a bounded number of others, so the work grows linearly with the collection.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from resect.fit.seven_point import FUNDAMENTAL
from resect.imaging.codebook import IndexedPhoto, index_photo, most_similar, train_codebook
from resect.imaging.matching import match_photos
from resect.imaging.overlays import on_overlay
from resect.imaging.sift import PhotoFeatures
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.threads import parallel_map
from resect.sfm.cues import SAME_PASS
from resect.sfm.data import Collection, Matches
from resect.sfm.geotag_pairs import nearest_by_geotag
from resect.sfm.graphs import largest_component
from resect.sfm.view_graph import MIN_MATCHES, pixel_units, thresholds_of_pairs

Pair = tuple[int, int]
Recall = Callable[[Pair, Callable[[], Array]], Array]
"""Gives a pair's matches from an earlier run, or else from the function that finds them."""

_SIMILAR = 6  # partners by appearance for every photo
_SIMILAR_WHEN_CUT_OFF = 40  # for a photo that is poorly connected after those
_SPREADING_ROUNDS, _PARTNERS_PER_ROUND = 3, 3
_NEARBY = 4  # partners by geotag
_STEPS, _REVISITS = (2, 3), 2  # partners of a keyframe: so many ahead, and by appearance
_THRESHOLD_PX = 4.0


def _verified(collection: Collection, photos: Sequence[IndexedPhoto], pair: Pair, seed: int) -> Array:
    local = match_photos(photos[pair[0]], photos[pair[1]])
    if len(local) >= MIN_MATCHES:
        first, second = (photos[photo].features.keypoints for photo in pair)
        sizes, unit = collection.cameras.sizes[collection.camera[list(pair)]], pixel_units(collection)[pair[0]]
        local = local[~on_overlay(first[local[:, 0], :2], second[local[:, 1], :2], sizes, first, unit)]
    if len(local) < MIN_MATCHES:
        return local[:0]
    matches = Matches.joined([pair], [local], collection.features)
    threshold = thresholds_of_pairs(collection, matches.pairs, _THRESHOLD_PX)
    fits = FUNDAMENTAL.fit(matches.rays(collection), matches.starts, threshold, samples=(0, 500), seed=seed)
    return local[fits.inliers] if fits.counts[0] >= MIN_MATCHES else local[:0]


def _through_partners(found: dict[Pair, Array], count: int) -> list[Pair]:
    """For each photo, the untried ones that its best partners overlap most."""
    partners: list[Counter[int]] = [Counter() for _ in range(count)]
    for (a, b), matches in found.items():
        if len(matches):
            partners[a][b] = partners[b][a] = len(matches)
    best = [own.most_common(12) for own in partners]
    pairs = []
    for photo, own in enumerate(best):
        votes: Counter[int] = Counter()
        for partner, strength in own:
            for other, onward in best[partner]:
                if other != photo and (min(photo, other), max(photo, other)) not in found:
                    votes[other] += strength * onward
        pairs += [(photo, other) for other, _ in votes.most_common(_PARTNERS_PER_ROUND)]
    return pairs


def _alike(photo: int, similar: list[list[int]], clips: list[int]) -> list[int]:
    """A keyframe looks most like its neighbours, which are known. So it is the others that can close a loop."""
    if clips[photo] < 0:
        return similar[photo][:_SIMILAR]
    following = [photo + step for step in _STEPS if clips[photo + step : photo + step + 1] == [clips[photo]]]
    distant = [other for other in similar[photo] if clips[other] != clips[photo] or abs(other - photo) > SAME_PASS]
    return following + distant[:_REVISITS]


def match_collection(
    collection: Collection,
    features: Sequence[PhotoFeatures],
    seed: int,
    listed: Iterable[Pair] | None = None,
    recall: Recall = lambda _, find: find(),
) -> Matches:
    """With `listed`, those pairs are matched and no others."""
    count = len(features)
    with progress.stage("retrieval"):
        words = train_codebook(features, np.random.default_rng(seed % 2**32))
        photos = parallel_map(lambda own: index_photo(own, words), features)
        similar = most_similar(photos, _SIMILAR_WHEN_CUT_OFF).tolist()
    found: dict[Pair, Array] = {}

    def attempt(candidates: Iterable[Pair]) -> None:
        pairs = sorted({(min(pair), max(pair)) for pair in candidates if pair[0] != pair[1]} - found.keys())
        with progress.stage("matching", len(pairs)) as advance:

            def match(pair: Pair) -> Array:
                matches = recall(pair, lambda: _verified(collection, photos, pair, seed))
                advance()
                return matches

            found.update(zip(pairs, parallel_map(match, pairs), strict=True))

    def overlapping() -> list[Pair]:
        return [pair for pair, matches in found.items() if len(matches)]

    def joined() -> Matches:
        pairs = sorted(overlapping())
        return Matches.joined(pairs, [found[pair] for pair in pairs], collection.features)

    if listed is not None:
        attempt(listed)
        return joined()
    in_sequence = [(photo, photo + 1) for photo in range(count - 1)]
    nearby = nearest_by_geotag(collection.cues.geotags, _NEARBY)
    clips = collection.cues.clips.tolist()
    attempt(
        in_sequence + nearby + [(photo, other) for photo in range(count) for other in _alike(photo, similar, clips)]
    )
    edges = np.array(overlapping(), np.int32).reshape(-1, 2)
    cut_off = ~largest_component(edges, count) | (np.bincount(edges.ravel(), minlength=count) < 3)
    attempt((photo, other) for photo in np.flatnonzero(cut_off).tolist() for other in similar[photo])
    for _ in range(_SPREADING_ROUNDS):
        attempt(_through_partners(found, count))
    return joined()
