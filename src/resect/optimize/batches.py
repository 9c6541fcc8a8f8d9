"""Variables and batches of residuals, as the solver holds them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from resect.optimize.losses import Loss
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.symbolic.function import Kind, Rows, Traced, index_table


@dataclass(frozen=True, eq=False)
class Variables:
    """A group of unknowns of one kind. Index it to say which of them each row of a batch uses."""

    kind: Kind
    guess: Array
    """(n, kind.size)."""
    free: Array
    """(n, kind.freedom) False where a degree of freedom is held."""

    def __len__(self) -> int:
        return len(self.guess)

    def __getitem__(self, index: Array | slice) -> VariableRows:
        index = np.arange(len(self))[index] if isinstance(index, slice) else np.asarray(index)
        return VariableRows(self.guess.reshape(len(self), *self.kind.shape), index, self)

    def moved(self, values: Array, step: Array) -> Array:
        out = np.empty_like(values)
        self.kind.retraction().interpret([values, step], out)
        return out


@dataclass(frozen=True)
class VariableRows(Rows):
    variables: Variables


State: TypeAlias = dict[Variables, Array]
"""The values of every group, each (n, kind.size)."""


@dataclass(frozen=True)
class Batch:
    """Many rows of one residual."""

    function: Traced[..., Any]
    sources: tuple[Variables | Array, ...]
    """For each argument, its variables or its table of data."""
    index: Array
    """(rows, arguments) int32: the row of each source."""
    loss: Loss

    @classmethod
    def of(cls, function: Traced[..., Any], arguments: Sequence[Any], loss: Loss) -> Batch:
        arguments = [argument[:] if isinstance(argument, Variables) else argument for argument in arguments]
        tables, indices, count = function.bind(arguments)
        sources: list[Variables | Array] = []
        for (name, kind), argument, table in zip(function.kinds.items(), arguments, tables, strict=True):
            if isinstance(argument, VariableRows) and (given := argument.variables.kind) != kind:
                raise InputError(f"{function.name}: `{name}` is a {kind.type.__name__}, not a {given.type.__name__}")
            sources.append(argument.variables if isinstance(argument, VariableRows) else table)
        return cls(function, tuple(sources), index_table(tables, indices, count), loss)

    def tables(self, state: State) -> tuple[Array, ...]:
        return tuple(state[source] if isinstance(source, Variables) else source for source in self.sources)

    def arguments_from(self, groups: Sequence[Variables]) -> tuple[int, ...]:
        """The arguments that are variables of those groups."""
        return tuple(k for k, source in enumerate(self.sources) if any(source is group for group in groups))
