"""Parts of a computation that keep their state between steps, on this process's threads or on a cluster's workers.

A part is a function of its seed and of the messages that it has had. Those are journalled, so a part that is lost with
its worker is rebuilt on another, and comes to the same state.
"""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from resect.runtime.errors import ClusterError
from resect.runtime.executors import cluster, require_workers
from resect.runtime.fingerprint import source_key
from resect.runtime.tasks import require_code
from resect.runtime.threads import parallel_map, using_threads

Seeds = Callable[[int], Callable[[], Any]]
"""From a part's number to what builds it, which must pickle."""

_LOSSES = 4  # in one step, after which the part itself is taken to be what ends its workers
_REBUILDS = 8  # of one part in all: a worker short of memory sheds it after every step, and each replay takes longer
_NEW_WORKER_S = 30
_JOURNAL_IN_MEMORY = 64 << 20
_LARGE_TASKS = {"distributed.admin.large-graph-warning-threshold": "1 TB"}  # a task carries its messages by design


@dataclass
class Traffic:
    """What went between this process and the workers, in bytes, without Dask's own headers."""

    seeds: int = 0
    """The parts themselves, and their journals if they had to be rebuilt."""
    messages: int = 0
    """Both ways."""
    results: int = 0
    round_trips: int = 0
    rebuilt: int = 0
    """How many parts were lost."""


class Residents(Protocol):
    def step(self, method: str, messages: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every part, each with its own arguments. Returns the replies in order."""

    def read(self, method: str, *arguments: Any) -> list[Any]:
        """For a method that changes nothing, and that may follow an interrupted step."""


class _OnThreads:
    def __init__(self, seeds: Seeds, count: int) -> None:
        self._parts = parallel_map(lambda k: seeds(k)(), range(count))

    def step(self, method: str, messages: Sequence[tuple[Any, ...]]) -> list[Any]:
        return parallel_map(lambda k: getattr(self._parts[k], method)(*messages[k]), range(len(messages)))

    def read(self, method: str, *arguments: Any) -> list[Any]:
        return self.step(method, [arguments] * len(self._parts))


class _Handle:
    """A part as a worker holds it. All that travels is bytes, since Dask's arrays can be too unaligned for kernels."""

    def __init__(self, history: list[bytes]) -> None:
        self._history, self._steps = history, len(history) - 1
        """The seed and the journal, until the part is built."""
        self._part: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Handle, (self._history,)  # Dask may copy it in the middle of a step, so a copy counts as lost

    def _call(self, message: bytes) -> Any:
        method, arguments = pickle.loads(message)
        return getattr(self._part, method)(*arguments)

    def answer(self, position: int, changes: bool, message: bytes) -> bytes | None:
        """None unless the part has taken `position` steps, which guards against a task that is run twice."""
        if self._steps < position or (changes and self._steps > position):
            return None
        self._steps += changes
        if history := self._history:
            self._history, self._part = [], pickle.loads(history.pop(0))()
            while history:
                self._call(history.pop(0))
        return pickle.dumps(self._call(message))


def _answer(
    code: str, threads: int, position: int, changes: bool, messages: list[bytes], *handles: _Handle
) -> list[bytes | None]:
    require_code(code)
    with using_threads(threads):
        return [handle.answer(position, changes, own) for handle, own in zip(handles, messages, strict=True)]


class _OnWorkers:
    """A step is one task for each worker, which takes its parts in turn with all its threads."""

    def __init__(self, seeds: Seeds, count: int, client: Any, journal: Any, traffic: Traffic) -> None:
        self._seeds, self._client, self._journal, self._traffic = seeds, client, journal, traffic
        self._entries: list[list[tuple[int, int]]] = []
        """Where in the journal each step's message to each part lies."""
        self._homes: list[str | None] = [None] * count
        self._threads: dict[str, int] = {}
        self._losses: Counter[int] = Counter()
        self.handles: dict[int, Any] = {}

    def _house(self, parts: list[int]) -> None:
        """Choose a worker for each of those parts that has none."""
        if not (homeless := [k for k in parts if k not in self.handles]):
            return
        require_workers(self._client, _NEW_WORKER_S)
        threads = dict(sorted(self._client.nthreads().items()))
        self._threads |= threads
        for k in homeless:
            self._homes[k] = None
        for k in homeless:
            self._homes[k] = min(threads, key=lambda own: (self._homes.count(own) + 1) / threads[own], default=None)

    def _deliver(self, part: int, home: str) -> None:
        import cloudpickle

        history = [cloudpickle.dumps(self._seeds(part))]
        for start, length in (entry[part] for entry in self._entries):
            self._journal.seek(start)
            history.append(self._journal.read(length))
        self._traffic.seeds += sum(map(len, history))
        self.handles[part] = self._client.scatter(_Handle(history), workers=[home], hash=False, timeout=1)

    def _attempt(self, parts: list[int], changes: bool, messages: list[bytes]) -> dict[int, bytes]:
        """The replies of those parts that are not lost."""
        import dask
        from distributed import KilledWorker

        self._house(parts)
        tasks = []
        replies: dict[int, bytes] = {}
        for home in dict.fromkeys(filter(None, (self._homes[k] for k in parts))):
            own = [k for k in parts if self._homes[k] == home]
            try:
                for k in (k for k in own if k not in self.handles):
                    self._deliver(k, home)
            except (OSError, KeyError):  # how scattering to a worker that has just died fails
                continue
            # Bound by partial, or Dask would search the arguments for tasks.
            task = partial(
                _answer, source_key(), self._threads[home], len(self._entries), changes, [messages[k] for k in own]
            )
            where = {"workers": [home], "allow_other_workers": True, "pure": False}
            with dask.config.set(_LARGE_TASKS):
                tasks.append((own, self._client.submit(task, *(self.handles[k] for k in own), **where)))
        for own, future in tasks:
            try:
                replies |= {k: reply for k, reply in zip(own, future.result(), strict=True) if reply is not None}
            except (CancelledError, KilledWorker):
                if self._client.status != "running":
                    raise
        self._traffic.round_trips += 1
        return replies

    def _exchange(self, changes: bool, messages: list[bytes]) -> list[bytes]:
        replies: dict[int, bytes] = {}
        waiting = list(range(len(messages)))
        for _ in range(_LOSSES):
            replies |= self._attempt(waiting, changes, messages)
            if not (waiting := [k for k in waiting if k not in replies]):
                return [replies[k] for k in range(len(messages))]
            self._losses.update(waiting)
            if max(self._losses.values()) > _REBUILDS:
                break
            self._traffic.rebuilt += len(waiting)
            self.handles = {k: handle for k, handle in self.handles.items() if k in replies}
        raise ClusterError("a part of the problem was lost again and again; give the workers more memory, or add some")

    def step(self, method: str, messages: Sequence[tuple[Any, ...]]) -> list[Any]:
        replies = self._exchange(True, packed := [pickle.dumps((method, own)) for own in messages])
        self._entries.append([(self._journal.seek(0, 2), self._journal.write(own)) for own in packed])
        self._traffic.messages += sum(map(len, packed + replies))
        return [pickle.loads(reply) for reply in replies]

    def read(self, method: str, *arguments: Any) -> list[Any]:
        replies = self._exchange(False, [pickle.dumps((method, arguments))] * len(self._homes))
        self._traffic.results += sum(map(len, replies))
        return [pickle.loads(reply) for reply in replies]


@contextmanager
def residents(seeds: Seeds, count: int, traffic: Traffic) -> Iterator[Residents]:
    """That many parts, on the job's cluster if it has one and there are several. `traffic` is added to."""
    if count == 1 or (client := cluster()) is None:
        yield _OnThreads(seeds, count)
        return
    with tempfile.SpooledTemporaryFile(_JOURNAL_IN_MEMORY) as journal:
        parts = _OnWorkers(seeds, count, client, journal, traffic)
        try:
            yield parts
        finally:
            parts.handles.clear()
