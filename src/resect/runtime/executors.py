"""Where a job's independent work runs: on this process's threads, or on the workers of a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from resect.runtime.errors import ClusterError

Executor: TypeAlias = Any
"""A Dask scheduler's address, a `distributed.Client`, or None for this process's threads."""

_client: ContextVar[Any] = ContextVar("client", default=None)


def cluster() -> Any:
    """The `distributed.Client` that this job runs on; None for threads."""
    return _client.get()


@contextmanager
def using_cluster(client: Any) -> Iterator[None]:
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)


def require_workers(client: Any, patience_s: float) -> None:
    """Dask itself would wait for ever."""
    try:
        client.wait_for_workers(1, timeout=patience_s)
    except TimeoutError:
        address = client.scheduler.address
        raise ClusterError(f"the scheduler has no workers; start some with `dask worker {address}`") from None
