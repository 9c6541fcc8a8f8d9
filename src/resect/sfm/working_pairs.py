"""Where each photo matches hundreds of others, a few pairs place it as well. The rest only lengthen the tracks."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.grouping import first_of_each
from resect.runtime.seeds import generator
from resect.sfm.data import Matches
from resect.sfm.graphs import spanning_forest

_ALL_UP_TO = 40  # pairs a photo
_STRONGEST, _BY_LOT, _FORESTS = 14, 6, 4
_MATCHES_AT_ONCE = 1_000_000


class MatchSource(Protocol):
    """`Matches`, or ones that stay in a file until they are asked for."""

    @property
    def pairs(self) -> Array: ...

    @property
    def sizes(self) -> Array: ...

    def of_pairs(self, chosen: Array) -> Matches:
        """`chosen` ascends."""


def working_pairs(matches: MatchSource, photos: int, seed: int) -> Array:
    """(pairs,) bool: each photo's strongest; some by lot, whose baselines are wider; and every weak bridge."""
    pairs, order = matches.pairs, np.argsort(-matches.sizes, kind="stable")
    chosen = np.full(len(pairs), len(pairs) <= _ALL_UP_TO * photos)
    if not chosen.all():
        for _ in range(_FORESTS):
            rest = order[~chosen[order]]
            chosen[rest[spanning_forest(pairs[rest], photos)[1]]] = True
        chosen[first_of_each(pairs, order, photos, _STRONGEST)] = True
        chosen[first_of_each(pairs, generator(seed).permutation(len(pairs)), photos, _BY_LOT)] = True
    return chosen


def in_pieces(matches: MatchSource, chosen: Array) -> Iterator[Matches]:
    """The flagged pairs, a few at a time."""
    pairs = np.flatnonzero(chosen)
    cuts = np.flatnonzero(np.diff(np.cumsum(matches.sizes[pairs]) // _MATCHES_AT_ONCE)) + 1
    return (matches.of_pairs(own) for own in np.split(pairs, cuts) if len(own))
