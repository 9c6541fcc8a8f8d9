"""Many independent tasks, on threads or on the job's cluster."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from resect.runtime.errors import ClusterError
from resect.runtime.executors import cluster, require_workers
from resect.runtime.fingerprint import source_key
from resect.runtime.threads import parallel_map, using_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
Taken = TypeVar("Taken")

_QUEUED_PER_THREAD = 2  # so that no worker waits for the client, and few results wait for it
_COUNTING_S, _REPLACEMENT_S = 1.0, 10.0


def require_code(code: str) -> None:
    """On a worker, given the job's `source_key`."""
    if code != source_key():
        raise ClusterError("a worker that joined during the job has another version of resect; install the same there")


def _on_worker(function: Callable[[Item], Result], items: Sequence[Item], code: str) -> list[Result]:
    require_code(code)
    with using_threads(1):
        return [function(item) for item in items]


def distribute(
    function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[int, Result], Taken], batch: int = 1
) -> list[Taken]:
    """`take(k, function(items[k]))` for every k, in order. `take` runs in this process, as soon as a result is there.

    A cluster gets at most `batch` items in a task. Dask repeats the tasks of a worker that dies.
    """
    if (client := cluster()) is None:
        return parallel_map(lambda k: take(k, function(items[k])), range(len(items)))
    executor, taken = client.get_executor(pure=False), {}
    running: dict[Future[Any], int] = {}
    sent, window, counted = 0, 0, -_COUNTING_S
    try:
        while running or sent < len(items):
            if time.monotonic() >= counted + _COUNTING_S:
                require_workers(client, _REPLACEMENT_S)
                window, counted = _QUEUED_PER_THREAD * max(sum(client.nthreads().values()), 1), time.monotonic()
            while sent < len(items) and len(running) < window:
                # Smaller towards the end, so that all end together, but still worth a task's few milliseconds.
                size = min(batch, max(1 + batch // 8, (len(items) - sent) // window))
                running[executor.submit(_on_worker, function, items[sent : sent + size], source_key())] = sent
                sent += size
            for future in wait(running, _COUNTING_S, FIRST_COMPLETED).done:
                for k, result in enumerate(future.result(), running.pop(future)):
                    taken[k] = take(k, result)
    finally:
        executor.shutdown(wait=False)  # which cancels what is left
    return [taken[k] for k in range(len(items))]
