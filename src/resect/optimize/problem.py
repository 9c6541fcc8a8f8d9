"""Stating a problem: groups of variables, and batches of residuals over them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from resect.optimize.batches import Batch, State, Variables
from resect.optimize.levenberg_marquardt import Options, Summary, minimize
from resect.optimize.losses import Loss
from resect.optimize.schur import SchurObjective
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.symbolic.function import Traced, kind_of
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Matrix, Vector

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def residual(function: Callable[Arguments, Result]) -> Traced[Arguments, Result]:
    """Mark a function of annotated traced values, whose squared result is to be minimised."""
    return Traced(function)


@dataclass(frozen=True)
class Solution(Summary):
    """`solution[variables]` is their optimised values."""

    state: State

    def __getitem__(self, variables: Variables) -> Array:
        return self.state[variables].reshape(len(variables), *variables.kind.shape)


class Problem:
    def __init__(self) -> None:
        self._variables: list[Variables] = []
        self._batches: list[Batch] = []

    def variables(self, guess: Array, kind: Any = None, *, held: Array | bool = False) -> Variables:
        """A group of unknowns, one for each row of `guess`. `kind` is a type such as Pose3; plain numbers by default.

        `held` marks what must not move: whole variables (n,), or their degrees of freedom (n, freedom).
        """
        guess = np.array(guess, float, order="C")
        found = kind_of(kind or (Scalar, Vector, Matrix)[guess.ndim - 1], guess.shape[1:])
        if guess.shape[1:] != found.shape:
            raise InputError(f"{found.type.__name__} variables need rows of shape {found.shape}, not {guess.shape[1:]}")
        held = np.asarray(held, bool)
        free = np.broadcast_to(~(held[:, None] if held.ndim == 1 else held), (len(guess), found.freedom))
        self._variables.append(Variables(found, guess.reshape(len(guess), found.size), free))
        return self._variables[-1]

    def add(self, function: Traced[..., Any], *arguments: Any, loss: Loss | None = None) -> None:
        """A batch of rows. Each argument is `variables[index]`, whole variables, or data as `evaluate` takes it."""
        self._batches.append(Batch.of(function, arguments, loss or Loss()))

    def solve(self, options: Options | None = None) -> Solution:
        options = options or Options()
        objective = SchurObjective(self._variables, self._batches, options.linear_solver)
        state, summary = minimize(objective, {variables: variables.guess for variables in self._variables}, options)
        return Solution(**vars(summary), state=state)
