"""A hash of everything that a function's compiled code depends on."""

import hashlib
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@cache
def source_key() -> str:
    """Of the whole package. Other code may find other features, so its work is not taken over."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


@cache
def fingerprint(function: FunctionType) -> str:
    """Changes when the function, or any function or constant that it reaches, changes.

    Numba's own key is the time stamp of one file, which keeps a stale caller when a callee elsewhere is edited.
    """
    return digest(_describe(function, {}, set()))


def _describe(value: object, namespace: dict[str, object], seen: set[FunctionType]) -> str:
    if isinstance(value, FunctionType):
        if value in seen:
            return value.__name__
        seen.add(value)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _describe([value.__code__, cells, value.__defaults__], value.__globals__, seen)
    if isinstance(value, CodeType):
        reached = [namespace[name] for name in value.co_names if name in namespace]
        return f"{value.co_code.hex()}{value.co_names}{_describe([value.co_consts, reached], namespace, seen)}"
    if isinstance(value, tuple | list):
        return f"({','.join([_describe(item, namespace, seen) for item in value])})"
    if isinstance(value, dict):
        return _describe(list(value.items()), namespace, seen)
    if isinstance(value, ModuleType | type):
        return value.__name__
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    if isinstance(value, frozenset):
        return repr(sorted(map(repr, value)))
    if isinstance(compiled := getattr(value, "__wrapped__", None), FunctionType):
        return fingerprint(compiled)
    return repr(value)
