"""Where a job's independent work runs: on this process's threads, or on the workers of a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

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
