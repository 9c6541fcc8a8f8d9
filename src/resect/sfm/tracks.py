"""Chains of matches, and a small subset of them that still ties every pair together."""

from collections.abc import Iterable

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import kernel
from resect.sfm.data import Features, Matches, Tracks
from resect.sfm.graphs import find_root

_VIEWS_PER_TRACK = 10


@kernel
def _chain(order: Array, starts: Array, matches: Array, photo: Array, parent: Array, following: Array) -> None:
    """Union–find whose sets are also lists, sorted by feature and so by photo, with the root first."""
    for pair in order:
        for row in range(starts[pair], starts[pair + 1]):
            a, b = find_root(parent, matches[row, 0]), find_root(parent, matches[row, 1])
            i, j = a, b
            while i >= 0 and j >= 0 and photo[i] != photo[j]:
                i, j = (following[i], j) if i < j else (i, following[j])
            if i >= 0 and j >= 0:  # one track already, or two that disagree about a photo
                continue
            i, j = min(a, b), max(a, b)
            parent[j] = i
            while j >= 0:
                while 0 <= following[i] < j:
                    i = following[i]
                following[i], i, j = j, j, following[i]


@kernel
def _list_tracks(parent: Array, following: Array, starts: Array, features: Array) -> int:
    count = total = starts[0] = 0
    for root in range(len(parent)):
        if parent[root] == root and following[root] >= 0:
            feature = root
            while feature >= 0:
                features[total], feature = feature, following[feature]
                total += 1
            count += 1
            starts[count] = total
    return count


def build_tracks(features: Features, pieces: Iterable[Matches], known: Tracks | None = None) -> Tracks:
    """Anew, or by extending `known`.

    In each piece the largest pairs go first. A match that would put two features of a photo in one track is skipped.
    """
    total = len(features.photo)
    parent, following = np.arange(total, dtype=np.int32), np.full(total, -1, np.int32)
    if known:
        parent[known.features] = known.features[known.starts[known.point]]
        following[known.features[:-1]] = np.where(np.diff(known.point), -1, known.features[1:])
    for matches in pieces:
        order = np.argsort(-matches.sizes, kind="stable")
        _chain(order, matches.starts, matches.features, features.photo, parent, following)
    starts, members = np.empty(total // 2 + 1, np.int64), np.empty(total, np.int32)
    count = _list_tracks(parent, following, starts, members)
    return Tracks(starts[: count + 1], members[: starts[count]])


def covering_tracks(features: Features, tracks: Tracks, matches: Matches, per_photo: int) -> Tracks:
    """Long tracks from every pair, about `per_photo` new ones for each photo.

    Adjustment takes time by the square of a track's length, so the longest keep only some of their other views.
    """
    choices, point = 4, tracks.point_of_features(len(features.photo))
    per_pair = max(3, per_photo * len(np.unique(matches.pairs)) // max(len(matches), 1))
    ends = matches.of_pairs(np.arange(len(matches)), choices * per_pair).features
    ends = ends[(point[ends[:, 0]] == point[ends[:, 1]]) & (point[ends[:, 0]] >= 0)]
    rows = np.resize(np.arange(len(ends)), (-(-len(ends) // choices), choices))
    ends = ends[rows[np.arange(len(rows)), np.argmax(np.diff(tracks.starts)[point[ends[rows, 0]]], axis=1)]]
    chosen, first = np.unique(point[ends[:, 0]], return_index=True)
    tracks, rng = tracks.of_points(chosen), np.random.default_rng(0)
    photo = features.photo[tracks.features]
    lots = rng.random(len(photo)) * np.diff(tracks.starts)[tracks.point]
    keep = (lots < _VIEWS_PER_TRACK) | (tracks.features[:, None] == ends[first][tracks.point]).any(axis=1)
    # Where hundreds of photos see the same points, that would leave each too few.
    kept, offered = (np.bincount(photo, own, len(features.starts)) for own in (keep, None))
    chances = (per_photo / 2 - kept) / np.maximum(offered - kept, 1)
    return tracks.where(keep | (rng.random(len(keep)) < chances[photo]))[0]
