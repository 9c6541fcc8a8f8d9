"""The work that is done once for a problem: which group is eliminated, and where every term goes.

With the eliminated variables last, the normal equations are

    [ H  Wᵀ ] [ δk ]     [ gk ]
    [ W  V  ] [ δe ] = − [ ge ]

V is block diagonal. A block of W, between one eliminated and one kept variable, is a *link*. Kept variables of all
groups are numbered together, and padded to one block size.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resect.linear.blocks import BlockPattern
from resect.optimize.batches import Batch
from resect.optimize.variables import Variables
from resect.runtime.arrays import Array, group_of_rows, starts_from_sizes
from resect.runtime.errors import InputError
from resect.runtime.grouping import distinct_pairs, group_by
from resect.runtime.kernel import kernel

_ROWS_PER_PART = 4000


@dataclass(frozen=True)
class PlacedBatch:
    """A batch sorted by its eliminated variable, with the destinations of its terms."""

    batch: Batch
    index: Array
    eliminated: int
    """Its eliminated argument, or −1."""
    kept: tuple[int, ...]
    slots: Array
    """(rows, …) int32, as `linearize_kernel` reads them."""
    bounds: list[int]
    """Its rows in each part."""


@kernel
def _reduced_columns(
    links: tuple[Array, ...], direct_starts: Array, direct_columns: Array, seen: Array, starts: Array, columns: Array
) -> None:
    """The pattern of H − Wᵀ V⁻¹ W. A row lists its diagonal, then H's blocks, then the fill, while there is room."""
    link_starts, link_kept, link_eliminated, kept_starts, kept_links = links
    total, last = 0, len(columns) - 1
    for a in range(len(seen)):
        seen[a], columns[min(total, last)] = a, a
        total += 1
        for at in range(direct_starts[a], direct_starts[a + 1]):
            seen[direct_columns[at]], columns[min(total, last)] = a, direct_columns[at]
            total += 1
        for at in range(kept_starts[a], kept_starts[a + 1]):
            for other in range(link_starts[link_eliminated[kept_links[at]]], kept_links[at]):
                if seen[link_kept[other]] != a:
                    seen[link_kept[other]], columns[min(total, last)] = a, link_kept[other]
                    total += 1
        starts[a + 1] = total


def is_independent(group: Variables, batches: Sequence[Batch]) -> bool:
    """Whether no residual uses two of its variables."""
    return all(len(batch.arguments_from([group])) <= 1 for batch in batches)


def eliminable(groups: Sequence[Variables], batches: Sequence[Batch], wanted: Any) -> list[Variables]:
    """The largest independent group, if it holds most of the unknowns."""
    independent = [group for group in groups if is_independent(group, batches)]
    if wanted != "auto":
        if wanted is not None and wanted not in independent:
            raise InputError("only a group of this problem, of which no row uses two variables, can be eliminated")
        return [] if wanted is None else [wanted]
    best = max(independent, key=lambda group: group.free.size, default=None)
    return [best] if best is not None and 2 * best.free.size >= sum(group.free.size for group in groups) else []


def _distinct(pairs: list[tuple[Array, Array]], majors: int, minors: int) -> tuple[Array, Array, list[Array]]:
    """`distinct_pairs` over several lists of pairs."""
    joined = (np.concatenate([pair[side] for pair in pairs] or [np.empty(0, np.int32)]) for side in (0, 1))
    starts, distinct, places = distinct_pairs(next(joined), next(joined), majors, minors)
    return starts, distinct, np.split(places, np.cumsum([len(pair[0]) for pair in pairs], dtype=int)[:-1])


class Structure:
    def __init__(self, groups: Sequence[Variables], batches: Sequence[Batch], eliminate: Any) -> None:
        self.eliminated = eliminable(groups, batches, eliminate)
        """One group, or none."""
        # Small groups first: a variable that everything shares then has a short row in the lower triangle.
        self.kept = sorted((group for group in groups if group not in self.eliminated), key=len)
        self.offsets = starts_from_sizes([len(group) for group in self.kept]).tolist()
        self.size = max((group.kind.freedom for group in self.kept), default=1)
        self.inner_free = np.array(self.eliminated[0].free, float, order="C") if self.eliminated else np.zeros((0, 1))
        self.free = np.zeros((self.offsets[-1], self.size))
        for group, first in zip(self.kept, self.offsets, strict=False):
            self.free[first : first + len(group), : group.kind.freedom] = group.free
        batches = [batch for batch in batches if len(batch.index)]
        self._place(batches, [self._sorted(batch) for batch in batches])

    def part(self, group: Variables, kept: Array, inner: Array) -> Array:
        """A group's view of arrays (…, kept variables, block size) and (…, eliminated variables, freedom)."""
        if group in self.eliminated:
            return inner
        k = self.kept.index(group)
        return kept[..., self.offsets[k] : self.offsets[k + 1], : group.kind.freedom]

    def _eliminated_argument(self, batch: Batch) -> int:
        return next(iter(batch.arguments_from(self.eliminated)), -1)

    def _sorted(self, batch: Batch) -> Batch:
        argument = self._eliminated_argument(batch)
        keys = batch.index[:, argument]
        if argument < 0 or np.all(keys[1:] >= keys[:-1]):
            return batch
        return replace(batch, index=batch.index.take(group_by(keys, len(self.inner_free))[1], axis=0))

    def _kept_numbers(self, batch: Batch) -> list[Array]:
        firsts = {id(group): first for group, first in zip(self.kept, self.offsets, strict=False)}
        return [batch.index[:, k] + firsts[id(batch.sources[k])] for k in batch.arguments_from(self.kept)]

    def _place(self, originals: list[Batch], batches: list[Batch]) -> None:
        count, inner_count = len(self.free), len(self.inner_free)
        arguments = [self._eliminated_argument(batch) for batch in batches]
        numbers = [self._kept_numbers(batch) for batch in batches]
        linked = [
            [(batch.index[:, argument], kept) for kept in own if argument >= 0]
            for batch, argument, own in zip(batches, arguments, numbers, strict=True)
        ]
        paired = [
            [(np.maximum(own[a], own[b]), np.minimum(own[a], own[b])) for a in range(len(own)) for b in range(a)]
            for own in numbers
        ]
        link_starts, link_kept, link_slots = _distinct(list(itertools.chain(*linked)), inner_count, count)
        self.links = (link_starts, link_kept, group_of_rows(link_starts), *group_by(link_kept, count))
        """Starts by eliminated variable; each link's kept and eliminated variable; the links by kept variable."""

        # H is stored as its diagonal blocks, then its other blocks by row. A row that names one variable twice
        # adds to the diagonal, so such pairs are set aside under an extra last row.
        flat = list(itertools.chain(*paired))
        starts, columns, places = _distinct([(np.where(a == b, count, a), b) for a, b in flat], count + 1, count)
        self.direct = (starts[:-1], columns[: starts[-2]])
        pair_slots = [np.where(a == b, a, count + place) for (a, b), place in zip(flat, places, strict=False)]

        # Each part sums into a copy of H, so there are only as many as its size justifies.
        rows, blocks = sum(len(batch.index) for batch in batches), count + len(self.direct[1])
        parts = (
            1
            << int(np.clip(rows // max(_ROWS_PER_PART, blocks // 2, min(100 * blocks, rows // 4)), 1, 16)).bit_length()
            - 1
        )
        work = link_starts + np.arange(inner_count + 1)
        self.part_bounds = np.searchsorted(work, np.arange(parts + 1) * work[-1] // parts)
        """The eliminated variables of each part."""
        self.batches: list[PlacedBatch] = []
        for batch, argument, own, links, pairs in zip(batches, arguments, numbers, linked, paired, strict=True):
            columns_of_slots = own + [link_slots.pop(0) for _ in links] + [pair_slots.pop(0) for _ in pairs]
            slots = np.empty((len(batch.index), len(columns_of_slots)), np.int32)
            for k, column in enumerate(columns_of_slots):
                slots[:, k] = column
            if argument >= 0:
                bounds = np.searchsorted(batch.index[:, argument], self.part_bounds.astype(np.int32))
            else:
                bounds = np.arange(parts + 1) * len(batch.index) // parts
            self.batches.append(
                PlacedBatch(
                    originals[len(self.batches)],
                    batch.index,
                    argument,
                    batch.arguments_from(self.kept),
                    slots,
                    bounds.tolist(),
                )
            )


def reduced_pattern(links: tuple[Array, ...], direct: tuple[Array, Array], fills: bool = True) -> BlockPattern:
    count = len(direct[0]) - 1
    links = links if fills else (*links[:3], np.zeros_like(links[3]), links[4])
    starts, room = np.zeros(count + 1, np.int64), 1 + min(count * (count + 1) // 2, 500 * count)
    while True:  # at most twice: a pass without enough room still counts
        columns = np.empty(room, np.int32)
        _reduced_columns(links, *direct, np.full(count, -1, np.int32), starts, columns)
        if starts[-1] < room:
            return BlockPattern(starts, columns[: starts[-1]].copy())
        room = starts[-1] + 1
