"""Any integer is a seed."""

import numpy as np


def wrapped(seed: int) -> int:
    """Into the range that both NumPy and the kernels take."""
    return seed % 2**31


def generator(seed: int, *streams: int) -> np.random.Generator:
    """`streams` number independent generators of one seed."""
    return np.random.default_rng([wrapped(seed), *streams])
