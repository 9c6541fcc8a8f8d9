"""Every public function and command beside a peer, on a small and a tenfold input. A module a topic holds the cases."""

import importlib
import pkgutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Race:
    """Two calls that do the same job. `error` scores either's result; `peer_error` the peer's, if it differs."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    error: Callable[[Any], float] | None = None
    peer_error: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class Case:
    name: str  # topic.function
    prepare: Callable[..., Race]
    covers: tuple[str, ...]
    peer: str
    size: int
    unit: str
    floor: bool


_CASES: dict[str, Case] = {}


def case(*covers, peer, size, unit="rows", floor=False):
    """Register `prepare(size, rng, folder) -> Race`, which is called with `size` and with ten times `size`.

    size: zero if the job has only one.
    covers: the public names that it times, as "fit.line", and the commands, as "resect fit".
    floor: nothing else does this job, so `peer` is a part of it that any program must do, and cannot be beaten.
    """

    def register(prepare):
        name = f"{prepare.__module__.rpartition('.')[2]}.{prepare.__name__}"
        _CASES[name] = Case(name, prepare, covers, peer, size, unit, floor)
        return prepare

    return register


def all_cases():
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}")
    return list(_CASES.values())


def python(*arguments):
    """What a new Python process prints."""
    run = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr.strip().rpartition("\n")[2] or run.stdout)
    return run.stdout
