"""Values as bytes: a line of JSON, then the bytes of their arrays. Unpacking makes only the types that it is given."""

import json
import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

_CONTAINERS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict}


# The two recursions are not closures, which would refer to themselves and keep the bytes until a garbage collection.
def _described(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(np.ascontiguousarray(value))
        return ["array", value.dtype.str, value.shape]
    if is_dataclass(value):
        kind, parts = type(value).__name__, [getattr(value, field.name) for field in fields(value)]
    elif isinstance(value, dict):
        kind, parts = "dict", list(value.items())
    elif isinstance(value, tuple | list):
        kind, parts = "tuple" if isinstance(value, tuple) else "list", list(value)
    else:
        return value.item() if isinstance(value, np.generic) else value
    return [kind, *(_described(part, arrays) for part in parts)]


def _built(node: Any, records: dict[str, type], data: bytes, cursor: list[int]) -> Any:
    if not isinstance(node, list):
        return node
    kind, *parts = node
    if kind == "array":
        array = np.frombuffer(data, np.dtype(parts[0]), math.prod(parts[1]), cursor[0])  # which refuses objects
        cursor[0] += array.nbytes
        return array.reshape(parts[1]).copy()
    parts = [_built(part, records, data, cursor) for part in parts]
    return _CONTAINERS[kind](parts) if kind in _CONTAINERS else records[kind](*parts)


def pack(value: Any) -> bytes:
    """Of numbers, text, None, arrays, and tuples, lists, dictionaries and dataclasses of these."""
    arrays: list[Any] = []
    return b"".join([json.dumps(_described(value, arrays)).encode(), b"\n", *arrays])


def unpack(data: bytes, types: Sequence[type] = ()) -> Any:
    """Raises ValueError for anything that `pack` did not make of these types."""
    start = data.index(b"\n") + 1
    try:
        return _built(json.loads(data[:start]), {kind.__name__: kind for kind in types}, data, [start])
    except (KeyError, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a packed value: {error!r}") from None
