"""Chains of matches, and a small subset of them that still ties every pair together."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.sfm.data import Features, Matches, Tracks

_VIEWS_PER_TRACK = 10
# A feature's track, which is named by one of its features; the next of that track; and the next of its hash chain.
# Where it names a track: the feature at which to enter the ring, and their number.
_TRACK, _RING, _ENTRY, _SIZE, _HASHED = range(5)


@inline
def _bucket(firsts: Array, photo: int, track: int) -> int:
    return firsts[photo] + track % (firsts[photo + 1] - firsts[photo])


@kernel
def _chain(
    order: Array, starts: Array, matches: Array, photo: Array, firsts: Array, table: Array, heads: Array
) -> None:
    """Renames the smaller of two tracks, unless they disagree about a photo.

    A track is a ring of features. Each photo hashes its features by their track, in chains that begin at `heads`.
    """
    for pair in order:
        for row in range(starts[pair], starts[pair + 1]):
            a, b = table[matches[row, 0], _TRACK], table[matches[row, 1], _TRACK]
            if a == b:
                continue
            small, large = (a, b) if table[a, _SIZE] < table[b, _SIZE] else (b, a)
            feature, rival = table[small, _ENTRY], -1
            for _ in range(table[small, _SIZE]):
                rival = heads[_bucket(firsts, photo[feature], large)]
                while rival >= 0 and table[rival, _TRACK] != large:
                    rival = table[rival, _HASHED]
                if rival >= 0:
                    break
                feature = table[feature, _RING]
            table[small, _ENTRY] = feature  # the next match between these two fails at once
            if rival >= 0:
                continue
            for _ in range(table[small, _SIZE]):
                old, new = _bucket(firsts, photo[feature], small), _bucket(firsts, photo[feature], large)
                before = heads[old]
                if before == feature:
                    heads[old] = table[feature, _HASHED]
                else:
                    while table[before, _HASHED] != feature:
                        before = table[before, _HASHED]
                    table[before, _HASHED] = table[feature, _HASHED]
                table[feature, _TRACK], table[feature, _HASHED], heads[new] = large, heads[new], feature
                feature = table[feature, _RING]
            table[feature, _RING], table[large, _RING] = table[large, _RING], table[feature, _RING]
            table[large, _SIZE] += table[small, _SIZE]


@kernel
def _list_tracks(table: Array, cursors: Array, starts: Array, features: Array) -> int:
    """In the order of their first features."""
    count = starts[0] = 0
    for feature in range(len(table)):
        track = table[feature, _TRACK]
        if table[track, _SIZE] > 1:
            if cursors[track] < 0:
                cursors[track], starts[count + 1] = starts[count], starts[count] + table[track, _SIZE]
                count += 1
            features[cursors[track]] = feature
            cursors[track] += 1
    return count


def build_tracks(features: Features, pieces: Iterable[Matches], known: Tracks | None = None) -> Tracks:
    """Anew, or by extending `known`.

    In each piece the largest pairs go first. A match that would put two features of a photo in one track is skipped.
    """
    photo, firsts, everything = features.photo, features.starts, np.arange(len(features.photo), dtype=np.int32)
    table, heads = np.empty((len(photo), 5), np.int32), np.empty_like(everything)
    table[:, :_SIZE], table[:, _SIZE], table[:, _HASHED] = everything[:, None], 1, -1
    heads[firsts[photo] + everything % np.diff(firsts)[photo]] = everything
    if known:
        links = np.column_stack([known.features[known.starts[known.point]], known.features]).astype(np.int32)
        pieces = chain([Matches(np.empty((1, 2)), np.array([0, len(links)]), links)], pieces)
    for matches in pieces:
        _chain(np.argsort(-matches.sizes, kind="stable"), matches.starts, matches.features, photo, firsts, table, heads)
    starts, members = np.empty(len(photo) // 2 + 1, np.int64), np.empty_like(everything)
    count = _list_tracks(table, np.full_like(everything, -1), starts, members)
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
