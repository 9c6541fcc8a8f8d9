"""Groups of unknowns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from resect.optimize.row_kernels import retract_kernel
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.symbolic.function import Kind, Rows


class Variables:
    """A group of unknowns of one kind. Index it to say which of them each row of a batch uses."""

    def __init__(self, kind: Kind) -> None:
        self.kind, self.guess = kind, np.empty((0, kind.size))
        """`guess` (n, kind.size) is where the next solve starts."""
        self.free = np.empty((0, kind.freedom), bool)
        self.marginalized = np.empty(0, bool)
        self.bounds: Array | None = None
        """(2, n, kind.size) lower and upper."""

    def __len__(self) -> int:
        return len(self.guess)

    def __getitem__(self, index: Any) -> VariableRows:
        if isinstance(index, slice):
            index = np.arange(len(self))[index]
        elif (index := np.asarray(index)).dtype == bool and index.shape == (len(self),):
            index = np.flatnonzero(index)
        if index.ndim > 1 or (index.size and index.dtype.kind not in "iu"):
            raise InputError(
                f"variables take a list of whole numbers as index, not {index.dtype} of shape {index.shape}"
            )
        return VariableRows(
            self.guess.reshape(len(self), *self.kind.shape), index if index.size else np.empty(0, int), self
        )

    def extend(self, guess: Any, *, held: Any = False, lower: Any = -np.inf, upper: Any = np.inf) -> Array:
        """Add variables, as `Problem.variables` does. Returns their numbers."""
        guess, kind, first = np.asarray(guess, float), self.kind, len(self)
        if guess.shape[1:] != kind.shape or guess.ndim == 0:
            raise InputError(
                f"{kind.type.__name__} variables need rows of shape {kind.shape}, not an array {guess.shape}"
            )
        kind.check(guess, "the guess")
        held = np.asarray(held, bool)
        try:
            free = np.broadcast_to(~(held[:, None] if held.ndim == 1 else held), (len(guess), kind.freedom))
            bounds = (
                np.stack([np.broadcast_to(side, guess.shape).reshape(len(guess), kind.size) for side in (lower, upper)])
                if self.bounds is not None or np.isfinite(lower).any() or np.isfinite(upper).any()
                else None
            )
        except ValueError:
            raise InputError(
                f"`held` must fit ({len(guess)},) or ({len(guess)}, {kind.freedom}), and bounds {guess.shape}"
            ) from None
        guess = guess.reshape(len(guess), kind.size)
        if bounds is not None:
            if not kind.is_flat:
                raise InputError(f"a {kind.type.__name__} has no bounds; state an inequality with `constrain`")
            if len(crossed := np.argwhere(~(bounds[0] <= bounds[1]))):
                raise InputError(f"the lower bound of variable {first + crossed[0, 0]} is not below its upper bound")
            earlier = (
                np.multiply.outer([-np.inf, np.inf], np.ones(self.guess.shape)) if self.bounds is None else self.bounds
            )
            self.bounds, guess = np.concatenate([earlier, bounds], axis=1), np.clip(guess, *bounds)
        self.guess, self.free = np.concatenate([self.guess, guess]), np.concatenate([self.free, free])
        self.marginalized = np.concatenate([self.marginalized, np.zeros(len(guess), bool)])
        return np.arange(first, len(self))

    def subset(self, index: Array, values: Array) -> Variables:
        """A new group of some variables, which starts from their `values`."""
        group = Variables(self.kind)
        group.guess, group.free, group.marginalized = values[index], self.free[index], self.marginalized[index]
        group.bounds = None if self.bounds is None else self.bounds[:, index]
        return group

    def moved(self, values: Array, step: Array, compiled: bool = False, index: Any = slice(None)) -> Array:
        """`values` are those of the variables `index`."""
        step = step[:, : self.kind.freedom]
        if self.kind.is_flat:
            return values + step if self.bounds is None else np.clip(values + step, *self.bounds[:, index])
        out = np.empty_like(values)
        if compiled:
            retract_kernel(self.kind)(values, np.ascontiguousarray(step), out)
        else:
            self.kind.retraction().interpret([values, step], out)
        return out

    def room(self, values: Array, index: Any = slice(None)) -> Array:
        """(2, n, freedom) the least and the greatest step."""
        free = self.free[index]
        limits = np.array([-np.inf, np.inf])[:, None, None] if self.bounds is None else self.bounds[:, index] - values
        return np.where(free, limits, 0.0)

    def movable(self, values: Array, gradient: Array) -> Array:
        """The free components, less those that the gradient presses against a bound."""
        if self.bounds is None:
            return self.free
        return (
            self.free & ~((values <= self.bounds[0]) & (gradient > 0)) & ~((values >= self.bounds[1]) & (gradient < 0))
        )


@dataclass(frozen=True)
class VariableRows(Rows):
    variables: Variables


State: TypeAlias = dict[Variables, Array]
"""The values of every group, each (n, kind.size)."""


def as_rows(chosen: Variables | VariableRows) -> VariableRows:
    """With a checked, one-dimensional index."""
    rows = chosen[:] if isinstance(chosen, Variables) else chosen
    index = np.atleast_1d(rows.index)
    if len(wrong := index[(index < 0) | (index >= len(rows.variables))]):
        raise InputError(f"there is no variable {wrong[0]} among {len(rows.variables)}")
    return rows.variables[index]
