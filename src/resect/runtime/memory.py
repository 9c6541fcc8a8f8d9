"""Refusing a job that cannot fit in memory, before it starts."""

from pathlib import Path

from resect.runtime.errors import InputError

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ALWAYS_THERE = 200e6  # bytes, below which a small job need not wait for the question


def machine_memory() -> int:
    """In bytes; within a container, its share."""
    import psutil

    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return int(min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())]))


def require_memory(needed: float, job: str, advice: str) -> None:
    """`needed` is in bytes."""
    if not needed <= _ALWAYS_THERE and not needed <= (memory := machine_memory()):
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:.1f} GB; {advice}"
        )
