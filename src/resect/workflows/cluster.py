"""Joining a Dask cluster, and refusing one that cannot do the job."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from resect import __version__
from resect.runtime.errors import ClusterError, InputError, ResectError
from resect.runtime.executors import Executor, require_workers, using_cluster
from resect.runtime.fingerprint import source_key

_CONNECTING_S = 3
_FIRST_WORKER_S = 5


def _require_extra() -> None:
    """METIS too, which a job may first need after hours."""
    if not all(map(find_spec, ("distributed", "pymetis"))):
        raise InputError('a scheduler needs the extra "cluster"; run: pip install distributed pymetis')


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    from distributed import Client

    with ExitStack() as cleanup:
        # Dask logs a traceback for each failure that it also raises.
        log = logging.getLogger("distributed")
        cleanup.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        try:
            client = Client(address, timeout=_CONNECTING_S, set_as_default=False)
        except ValueError:
            raise InputError(f"{address} is no scheduler's address; it looks like tcp://127.0.0.1:8786") from None
        except OSError:
            raise ClusterError(f"no scheduler answers at {address}; start one with `dask scheduler`") from None
        yield cleanup.enter_context(client)


def _require_same_code(client: Any) -> None:
    """The scheduler too, since it unpacks the tasks."""

    def installed() -> tuple[str | None, str | None]:  # local, so that it travels as code and runs without resect
        version: str | None = None
        try:
            import resect

            version = resect.__version__
            from resect.runtime.fingerprint import source_key
        except ImportError:
            return version, None
        return version, source_key()

    found = {f"the worker {address}": own for address, own in sorted(client.run(installed).items())}
    for who, (version, key) in (found | {"the scheduler": client.run_on_scheduler(installed)}).items():
        if (version, key) != (__version__, source_key()):
            build = "another build of " * (version == __version__)
            has = f"{build}resect {version}" if version else "no resect"
            raise ClusterError(f"{who} has {has}, and this machine {__version__}; install the same there") from None


@contextmanager
def on_cluster(executor: Executor) -> Iterator[None]:
    """Run on the scheduler at an address, or through a `distributed.Client`, which stays open. None changes nothing."""
    if executor is None:
        yield
        return
    if not (isinstance(executor, str) or hasattr(executor, "run_on_scheduler")):
        raise InputError(f"executor must be a scheduler's address or a distributed.Client, not {executor!r}")
    _require_extra()
    with ExitStack() as cleanup:
        client = cleanup.enter_context(_connected(executor)) if isinstance(executor, str) else executor
        if client.status != "running":
            raise ClusterError("the Dask client is closed; give an open one, or the scheduler's address")
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        address = client.scheduler.address
        try:
            require_workers(client, _FIRST_WORKER_S)
            _require_same_code(client)
            with using_cluster(client):
                yield
        except KilledWorker:
            raise ClusterError(
                "one task ended several workers, most likely for lack of memory; give them more, or fewer threads"
            ) from None
        except Exception as error:
            if isinstance(error, CommClosedError | CancelledError) or client.status != "running":
                raise ClusterError(f"the connection to the scheduler at {address} was lost; run again") from None
            if not isinstance(error, ResectError):
                _require_same_code(client)  # a worker that joined later may be the cause
            raise
