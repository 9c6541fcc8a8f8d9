"""Random restarts for problems with several optima."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from resect.fit.arguments import whole
from resect.runtime.errors import InputError
from resect.runtime.seeds import generator

Result = TypeVar("Result")


@dataclass(frozen=True)
class Best(Generic[Result]):
    result: Result
    starts: int
    agreeing: int


def best_of(
    attempt: Callable[[np.random.Generator], tuple[float, Result]],
    starts: int | None,
    seed: int,
    close: float,
    floor: float,
    most: int = 20,
) -> Best[Result]:
    """`attempt` returns a cost and its result. Costs agree within the share `close`, or within `floor`.

    Without a number of `starts`, it ends once the best cost has come twice; three times, if a worse one has come too.
    """
    if starts is not None and whole(starts, "starts") < 1:
        raise InputError(f"starts must be at least 1, not {starts}")
    costs: list[float] = []
    for number in range(starts or most):
        cost, result = attempt(generator(seed, number))
        if not costs or cost < min(costs):
            best = result
        costs.append(np.nan_to_num(cost, nan=np.inf, posinf=np.inf))
        agreeing = sum(own <= min(costs) * (1 + close) + floor for own in costs)
        if not starts and agreeing >= (2 if agreeing == len(costs) else 3):
            break
    return Best(best, len(costs), int(agreeing))
