"""A hash of everything that a function's compiled code depends on."""

import hashlib
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType

import numpy as np


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@cache
def fingerprint(function: FunctionType) -> str:
    """Changes when the function, or any function or constant that it reaches, changes.

    Numba's own key is the time stamp of one file, which keeps a stale caller when a callee elsewhere is edited.
    """
    return digest(" ".join(_describe(function, set())))


def _describe(value: object, seen: set[int]) -> Iterator[str]:
    value = getattr(value, "__wrapped__", value)  # a kernel or an intrinsic stands for its Python function
    if isinstance(value, FunctionType):
        yield value.__name__
        if id(value) not in seen:
            seen.add(id(value))
            yield from _describe_code(value.__code__, value.__globals__, seen)
            yield from _describe([cell.cell_contents for cell in value.__closure__ or ()], seen)
            yield from _describe(value.__defaults__, seen)
    elif isinstance(value, ModuleType | type):
        yield value.__name__
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), seen)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _describe(item, seen)
    elif isinstance(value, frozenset):
        yield from sorted(map(repr, value))
    else:
        yield repr(value)


def _describe_code(code: CodeType, namespace: dict[str, object], seen: set[int]) -> Iterator[str]:
    yield code.co_code.hex()
    for constant in code.co_consts:
        yield from _describe_code(constant, namespace, seen) if isinstance(constant, CodeType) else _describe(constant, seen)
    for name in code.co_names:
        yield name
        if name in namespace:
            yield from _describe(namespace[name], seen)
