"""How a computation tells whoever is listening what it is doing. It prints nothing itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


class Listener:
    """Override what you want to show. Methods may be called from any thread."""

    def started(self, stage: str, total: int | None) -> None:
        """A stage of `total` steps began."""

    def advanced(self, stage: str) -> None:
        """One step of it ended."""

    def finished(self, stage: str) -> None:
        """The stage ended."""

    def compiling(self) -> None:
        """A kernel is not in the cache and is about to be compiled."""


@dataclass
class Timings:
    """Wall-clock seconds per stage, summed over repeats."""

    seconds: dict[str, float] = field(default_factory=dict)
    compiled: bool = False
    """Whether they include compiling a kernel."""


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_timings: ContextVar[Timings | None] = ContextVar("timings", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def timing() -> Iterator[Timings]:
    token = _timings.set(timings := Timings())
    try:
        yield timings
    finally:
        _timings.reset(token)


@contextmanager
def stage(name: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Announce and time a stage. Yields the function to call after each of its `total` steps."""
    listener, timings, start = _listener.get() or Listener(), _timings.get() or Timings(), time.perf_counter()
    listener.started(name, total)
    try:
        yield lambda: listener.advanced(name)
    finally:
        timings.seconds[name] = timings.seconds.get(name, 0.0) + time.perf_counter() - start
        listener.finished(name)


def compiling() -> None:
    if timings := _timings.get():
        timings.compiled = True
    if listener := _listener.get():
        listener.compiling()
