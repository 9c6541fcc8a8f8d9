"""Chains of matches, and a small subset of them that still ties every pair together."""

import numpy as np

from resect.runtime.arrays import Array, rows_of_groups
from resect.runtime.kernel import kernel
from resect.sfm.data import Features, Matches, Tracks
from resect.sfm.graphs import find_root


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


def build_tracks(features: Features, matches: Matches) -> Tracks:
    """The largest pairs go first, and a match that would put two features of a photo in one track is skipped."""
    total = len(features.photo)
    parent, following = np.arange(total, dtype=np.int32), np.full(total, -1, np.int32)
    _chain(np.argsort(-matches.sizes, kind="stable"), matches.starts, matches.features, features.photo, parent, following)
    starts, members = np.empty(total // 2 + 1, np.int64), np.empty(total, np.int32)
    count = _list_tracks(parent, following, starts, members)
    return Tracks(starts[: count + 1], members[: starts[count]])


def covering_tracks(features: Features, tracks: Tracks, matches: Matches, per_photo: int) -> Array:
    """Long tracks from every pair, about `per_photo` new ones for each photo. Returns their numbers."""
    choices, point = 4, tracks.point_of_features(len(features.photo))
    per_pair = max(6, per_photo * len(np.unique(matches.pairs)) // max(len(matches), 1))
    rows = rows_of_groups(matches.starts, np.arange(len(matches)), choices * per_pair)[1]
    first, second = point[matches.features.take(rows, axis=0).T]
    candidates = first[(first == second) & (first >= 0)]
    candidates = np.resize(candidates, (-(-len(candidates) // choices), choices))
    longest = np.argmax(np.diff(tracks.starts)[candidates], axis=1)
    return np.unique(candidates[np.arange(len(candidates)), longest])
