"""The one thread pool. Work is cut by the data, never by the thread count, so results do not depend on it."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from resect.runtime.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 256
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_budget: ContextVar[int] = ContextVar("threads", default=_CORES)
_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, "resect")  # threads start only when needed


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # a forked child has none of its parent's threads


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Run on `count` threads (None: leave as it is, every core by default). BLAS adds none of its own."""
    if count is not None and count < 1:
        raise InputError(f"threads must be at least 1, not {count}")
    token = _budget.set(count or _budget.get())
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _budget.reset(token)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of every item, in order. The caller works too; nested calls run inline."""
    helpers = min(_budget.get(), _MAX_THREADS, len(items)) - 1
    if helpers <= 0:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    tickets = itertools.count()
    failed = False

    def work() -> None:
        nonlocal failed
        _budget.set(1)
        try:
            while not failed and (ticket := next(tickets)) < len(items):
                results[ticket] = function(items[ticket])
        except BaseException:
            failed = True
            raise

    futures = [_pool.submit(copy_context().run, work) for _ in range(helpers)]
    try:
        copy_context().run(work)
    finally:
        running = [future for future in futures if not future.cancel()]
        wait(running)
    for future in running:
        future.result()
    return results


def parallel_ranges(function: Callable[..., Result], count: int, grain: int, *args: Any) -> list[Result]:
    """`function(start, stop, *args)` over pieces of range(count) that hold at least `grain` items each."""
    pieces = max(1, min(count // max(grain, 1), 64))
    bounds = [count * piece // pieces for piece in range(pieces + 1)]
    return parallel_map(lambda piece: function(bounds[piece], bounds[piece + 1], *args), range(pieces))
