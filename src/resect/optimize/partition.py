"""Cutting a problem into parts that share few variables.

METIS cuts the graph of the kept variables, such as cameras. An eliminated variable, such as a point, goes with all its
rows to the part that holds most of its cameras. A kept variable that rows of several parts use is *shared*, and
the part with most of those rows *owns* it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.part_sums import Overlap
from resect.optimize.structure import eliminable
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array, rows_of_groups, starts_from_sizes
from resect.runtime.errors import InputError
from resect.runtime.grouping import distinct_pairs, group_by

_SAMPLED_ROWS = 30  # for each kept variable; they stand for the graph, which may have hundreds of edges at each
_NODES_PER_PART = 2  # at least
_BALANCING_ROUNDS, _IMBALANCE = 60, 1.02


def _metis() -> Any:
    try:
        import pymetis
    except ImportError:
        raise InputError('parts need the extra "cluster"; run: pip install distributed pymetis') from None
    return pymetis


def _cut(edges: Array, weights: Array, count: int) -> Array:
    """Each node's part. An edge that is listed often is cut last."""
    edges = edges[edges[:, 0] != edges[:, 1]]
    starts, neighbors, edge = distinct_pairs(edges.ravel(), edges[:, ::-1].ravel(), len(weights), len(weights))
    # METIS complains on standard output if a node outweighs a part.
    library, weights = _metis(), np.minimum(weights, np.sort(weights)[-_NODES_PER_PART * count])
    graph = library.CSRAdjacency(starts, neighbors.astype(np.int64))
    found = library.part_graph(count, graph, vweights=weights, eweights=np.bincount(edge), recursive=True)
    return np.array(found.vertex_part, np.int32)


def _balanced_majority(voters: Array, votes: Array, voter_count: int, count: int) -> Array:
    """What each voter chose most often, or −1; with handicaps that even out how many votes each choice wins."""
    starts, choices, pair = distinct_pairs(voters, votes, voter_count, count)
    tallies, ballots, sizes = np.bincount(pair), np.bincount(voters, minlength=voter_count), np.diff(starts)
    winners = np.full(voter_count, -1, np.int32)
    winners[sizes > 0] = choices[starts[:-1][sizes > 0]]
    firm = np.bincount(winners[sizes == 1], ballots[sizes == 1], count)
    starts, rows = rows_of_groups(starts, torn := np.flatnonzero(sizes > 1))
    choices, handicaps, least = choices[rows], np.zeros(count), np.inf
    scores = tallies[rows] / np.repeat(ballots[torn], sizes[torn]) + np.random.default_rng(0).uniform(0, 0.1, len(rows))
    for turn in range(_BALANCING_ROUNDS if len(torn) else 0):
        keys = ((scores - handicaps[choices]) * 2**20).astype(np.int64) * count + choices
        chosen = np.maximum.reduceat(keys, starts[:-1]) % count
        loads = (firm + np.bincount(chosen, ballots[torn], count)) * count / len(voters)
        if loads.max() < least:
            winners[torn], least = chosen, loads.max()
        if least < _IMBALANCE:
            break
        handicaps += (loads - 1) / (3 + turn)
    return winners


def _parts_of_rows(kept: list[Variables], inner: list[Variables], batches: Sequence[Batch], count: int) -> list[Array]:
    offsets = starts_from_sizes([len(group) for group in kept]).tolist()
    firsts, nodes, nothing = dict(zip(kept, offsets, strict=False)), offsets[-1], np.empty(0, np.int32)
    # A row's kept variables are led by that of the largest group: by a pose, and not by a lens that many poses share.
    numbers, points = [], []
    for batch in batches:
        sources: Any = batch.sources
        arguments = sorted(batch.arguments_from(kept), key=lambda k: -len(sources[k]))
        numbers.append([batch.index[:, k] + firsts[sources[k]] for k in arguments])
        points.append(next((batch.index[:, k] for k in batch.arguments_from(inner)), None))
    linked = [(own[0], point) for own, point in zip(numbers, points, strict=True) if own and point is not None]
    camera, point = (np.concatenate([nothing, *(pair[side] for pair in linked)]) for side in (0, 1))

    witness = np.empty(sum(map(len, inner)), np.int32)
    witness[point] = camera
    sample = np.random.default_rng(0).integers(len(point), size=min(len(point), _SAMPLED_ROWS * nodes))
    edges = [np.column_stack([camera[sample], witness[point[sample]]])]
    for own in (own for own, point in zip(numbers, points, strict=True) if point is None):
        edges += [np.column_stack([own[0], other]) for other in own[1:]]
    weights = np.bincount(np.concatenate([nothing, *(own[0] for own in numbers if own)]), minlength=nodes)
    if (count := min(count, int(np.count_nonzero(weights)) // _NODES_PER_PART)) < 2:
        return [np.zeros(len(batch.index), np.int32) for batch in batches]
    home = _cut(np.concatenate(edges), weights, count)

    inner_home = _balanced_majority(point, home[camera], len(witness), count)
    anywhere = inner_home[point[0]] if len(point) else home[np.argmax(weights)]  # for rows that touch no kept variable
    inner_home[inner_home < 0] = anywhere
    for own, column in zip(numbers, points, strict=True):  # a prior follows some other rows of its variable
        for variables in own if column is not None else ():
            home[variables] = inner_home[column]
    return [
        inner_home[point] if point is not None else home[own[0]] if own else np.full(len(batch.index), anywhere)
        for batch, own, point in zip(batches, numbers, points, strict=True)
    ]


class Partition:
    """Into `count` parts, or fewer if the problem is too small for that."""

    def __init__(self, groups: Sequence[Variables], batches: Sequence[Batch], eliminate: Any, count: int) -> None:
        self._groups, self.batches = groups, batches
        self.eliminated = eliminable(groups, batches, eliminate)
        kept = [group for group in groups if group not in self.eliminated]
        by_part = [group_by(own, count) for own in _parts_of_rows(kept, self.eliminated, batches, count)]
        rows = [[order[starts[k] : starts[k + 1]] for starts, order in by_part] for k in range(count)]
        self._rows = [own for own in rows if any(map(len, own))]
        self.members: list[dict[Variables, Array]] = []
        """For each part and group, the variables that its rows use."""
        users, most, self._owners = ({group: np.zeros(len(group), int) for group in kept} for _ in range(3))
        for part, own_rows in enumerate(self._rows):
            uses = self._uses(own_rows)
            self.members.append({group: np.flatnonzero(own) for group, own in uses.items()})
            for group in kept:
                users[group] += uses[group] > 0
                self._owners[group][uses[group] > most[group]] = part
                most[group] = np.maximum(most[group], uses[group])
        self._is_shared = {group: own > 1 for group, own in users.items()}
        count, slots = 0, [np.empty(0, int)] * len(self)
        for group, is_shared in self._is_shared.items():
            numbers = count + np.cumsum(is_shared) - 1
            for part, own in enumerate(members[group] for members in self.members):
                slots[part] = np.r_[slots[part], numbers[own[is_shared[own]]]]
            count += int(is_shared.sum())
        self.shared = Overlap(slots, count)
        """The shared variables, group by group."""

    def __len__(self) -> int:
        return len(self._rows)

    def _uses(self, rows: list[Array]) -> dict[Variables, Array]:
        """How many of those rows use each variable."""
        uses = {group: np.zeros(len(group), int) for group in self._groups}
        for batch, own in zip(self.batches, rows, strict=True):
            for source, column in zip(batch.sources, batch.index.T, strict=True):
                if isinstance(source, Variables):
                    uses[source] += np.bincount(column[own], minlength=len(source))
        return uses

    def piece(
        self, part: int, state: State
    ) -> tuple[list[Variables], list[Batch], Variables | None, dict[Variables, Array]]:
        """A part as a problem of its own, as `Part` takes it."""
        members, batches = self.members[part], []
        groups = {group: group.subset(own, state[group]) for group, own in members.items()}
        renumbered = {group: np.empty(len(group), np.int32) for group in members}
        for group, own in members.items():
            renumbered[group][own] = np.arange(len(own))
        for batch, rows in zip(self.batches, self._rows[part], strict=True):
            index, sources = batch.index.take(rows, axis=0), list(batch.sources)
            for k, source in enumerate(batch.sources):
                if isinstance(source, Variables):
                    sources[k], index[:, k] = groups[source], renumbered[source][index[:, k]]
                elif len(source) > 1:
                    sources[k], index[:, k] = source.take(index[:, k], axis=0), np.arange(len(rows))
            batches.append(replace(batch, sources=tuple(sources), index=index))
        roles = {
            groups[group]: np.column_stack([is_shared, self._owners[group] != part])[members[group]]
            for group, is_shared in self._is_shared.items()
        }
        return list(groups.values()), batches, next((groups[group] for group in self.eliminated), None), roles
