"""Refusing a job that cannot fit in memory, before it starts."""

import os

from resect.runtime.errors import InputError


def require_memory(needed: float, job: str, advice: str) -> None:
    """`needed` is in bytes."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**36
    if not needed <= memory:
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:.1f} GB; {advice}"
        )
