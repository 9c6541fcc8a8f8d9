"""Which photos to match. Each is tried with a bounded number of others, so the work grows linearly."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from resect.runtime.arrays import Array
from resect.sfm.cues import SAME_PASS, Cues
from resect.sfm.geotag_pairs import nearest_by_geotag
from resect.sfm.graphs import largest_component

Pair = tuple[int, int]

_SIMILAR = 6  # partners by appearance for every photo
MOST_SIMILAR = 40  # for a photo that is poorly connected after those
_SPREADING_ROUNDS, _PARTNERS_PER_ROUND = 3, 3
_NEARBY = 4  # partners by geotag
_STEPS, _REVISITS = (2, 3), 2  # partners of a keyframe: so many ahead, and by appearance


def distinct_pairs(candidates: Iterable[Pair]) -> list[Pair]:
    return sorted({(min(pair), max(pair)) for pair in candidates if pair[0] != pair[1]})


def _through_partners(found: dict[Pair, int], count: int) -> list[Pair]:
    """For each photo, the untried ones that its best partners overlap most."""
    partners: list[Counter[int]] = [Counter() for _ in range(count)]
    for (a, b), matches in found.items():
        if matches:
            partners[a][b] = partners[b][a] = matches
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


def explore_pairs(cues: Cues, ranked: Array, match: Callable[[list[Pair]], list[int]]) -> None:
    """Calls `match` with rounds of new pairs, and chooses the next from their numbers of matches.

    `ranked` is as `most_similar` gives it.
    """
    count, clips, similar = len(ranked), cues.clips.tolist(), [row[row >= 0].tolist() for row in ranked]
    found: dict[Pair, int] = {}

    def attempt(candidates: Iterable[Pair]) -> None:
        pairs = [pair for pair in distinct_pairs(candidates) if pair not in found]
        found.update(zip(pairs, match(pairs), strict=True))

    in_sequence = [(photo, photo + 1) for photo in range(count - 1)]
    alike = [(photo, other) for photo in range(count) for other in _alike(photo, similar, clips)]
    attempt(in_sequence + nearest_by_geotag(cues.geotags, _NEARBY) + alike)
    edges = np.array([pair for pair, matches in found.items() if matches], np.int32).reshape(-1, 2)
    cut_off = ~largest_component(edges, count) | (np.bincount(edges.ravel(), minlength=count) < 3)
    attempt((photo, other) for photo in np.flatnonzero(cut_off).tolist() for other in similar[photo])
    for _ in range(_SPREADING_ROUNDS):
        attempt(_through_partners(found, count))
