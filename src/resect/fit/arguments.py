"""A caller's numbers, in the form that the fits take, or the reason why they cannot."""

import operator
from typing import Any

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError


def floats(given: Any, name: str) -> Array:
    """As float64, with NaN for what is masked."""
    try:
        if np.iscomplexobj(array := np.asanyarray(given)):
            raise TypeError
        array = array.astype(float, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be real numbers, in rows of one length") from None
    return np.asarray(array.filled(np.nan) if hasattr(array, "filled") else array)


def whole(given: Any, name: str) -> int:
    try:
        return operator.index(given)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {given!r}") from None


def finite(given: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """With a `shape`, one number stands for all."""
    array = floats(given, name)
    if shape is not None and array.shape not in (shape, ()):
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} is not finite in row {np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]}")
    return array if shape is None or shape == array.shape else np.broadcast_to(array, shape)
