"""Values as bytes: a line of JSON, then the bytes of their arrays. Unpacking makes only the types that it is given."""

import json
import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def pack(value: Any) -> bytes:
    """Of numbers, text, None, arrays, and tuples, lists, dictionaries and dataclasses of these."""
    arrays: list[Any] = []

    def described(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(np.ascontiguousarray(value))
            return ["array", value.dtype.str, value.shape]
        if is_dataclass(value):
            return [type(value).__name__, *(described(getattr(value, field.name)) for field in fields(value))]
        if isinstance(value, dict):
            return ["dict", *map(described, value.items())]
        if isinstance(value, tuple | list):
            return ["tuple" if isinstance(value, tuple) else "list", *map(described, value)]
        return value.item() if isinstance(value, np.generic) else value

    return b"".join([json.dumps(described(value)).encode(), b"\n", *arrays])


def unpack(data: bytes, types: Sequence[type] = ()) -> Any:
    """Raises ValueError for anything that `pack` did not make of these types."""
    records, at = {kind.__name__: kind for kind in types}, data.index(b"\n") + 1
    containers: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict}

    def built(node: Any) -> Any:
        nonlocal at
        if not isinstance(node, list):
            return node
        kind, *parts = node
        if kind == "array":
            array = np.frombuffer(data, np.dtype(parts[0]), math.prod(parts[1]), at)  # which refuses objects
            at += array.nbytes
            return array.reshape(parts[1]).copy()
        return containers[kind](map(built, parts)) if kind in containers else records[kind](*map(built, parts))

    try:
        return built(json.loads(data[:at]))
    except (KeyError, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a packed value: {error!r}") from None
