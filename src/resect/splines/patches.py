"""Jumps of a flow, judged by 8×8 patches: what small steps cannot do. Pictures are padded as in brightness.py."""

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.lanes import WIDTH, filled, load, store
from resect.runtime.vectors import float32_stack
from resect.splines.brightness import MARGIN

_REACH = 8  # blocks to the far neighbours
_DISTINCT = 0.5  # pixels; small steps cover less than this
# A jump must cut the mismatch to this share, less this much. A blind search meets more chance matches.
_NEIGHBOR_SHARE, _NEIGHBOR_GAIN = 0.75, 30.0
_SEARCH_SHARE, _SEARCH_GAIN = 0.5, 1500.0


@inline
def _mismatch(first: Array, second: Array, row: int, column: int, u: float, v: float) -> float:
    """Squared differences about their mean, which ignores a change of light. NaN if the patch is off the picture."""
    x, y, stride = 2 * column + MARGIN - 3, 2 * row + MARGIN - 3, second.shape[1]
    across, down = x + u, y + v
    if not (0 <= across <= stride - 10 and 0 <= down <= second.shape[0] - 10):
        return np.nan
    left, top = int(across), int(down)
    s, t, at = across - left, down - top, top * stride + left
    upper = load(second, at) * (1 - s) + load(second, at + 1) * s
    totals = squares = filled(0.0)
    for line in range(8):
        at += stride
        lower = load(second, at) * (1 - s) + load(second, at + 1) * s
        error = upper + (lower - upper) * t - load(first, (y + line) * stride + x)
        totals, squares, upper = totals + error, squares + error * error, lower
    sums = float32_stack((2, WIDTH))
    store(sums, 0, totals)
    store(sums, WIDTH, squares)
    total = squared = np.float32(0)
    for lane in range(8):
        total += sums[0, lane]
        squared += sums[1, lane]
    return float(squared - total * total / 64)


@kernel
def propagate(first: Array, second: Array, flow: Array) -> None:
    """Sweeps down and back up. Each block takes the flow of one behind it if that matches clearly better.

    This moves motion edges to where they belong (after Barnes et al. 2009).
    """
    height, width = flow.shape[1], flow.shape[2]
    for direction in (1, -1):
        for i in range(height):
            row = i if direction > 0 else height - 1 - i
            for j in range(width):
                column = j if direction > 0 else width - 1 - j
                u, v, best = flow[0, row, column], flow[1, row, column], np.inf
                for candidate in range(4):
                    distance = direction * (1 if candidate < 2 else _REACH)
                    a = np.uint64(min(max(row - distance * (candidate & 1), 0), height - 1))
                    b = np.uint64(min(max(column - distance * (1 - (candidate & 1)), 0), width - 1))
                    if abs(flow[0, a, b] - u) + abs(flow[1, a, b] - v) < _DISTINCT:
                        continue
                    if best == np.inf:
                        best = _mismatch(first, second, row, column, u, v) * _NEIGHBOR_SHARE - _NEIGHBOR_GAIN
                    if not best > 0:
                        break
                    cost = _mismatch(first, second, row, column, flow[0, a, b], flow[1, a, b])
                    if cost < best:
                        u, v, best = flow[0, a, b], flow[1, a, b], cost
                flow[0, row, column], flow[1, row, column] = u, v


@kernel
def search(first: Array, second: Array, flow: Array, radius: int) -> None:
    """Each block that matches badly jumps by whole pixels to a far better match, if there is one.

    This finds things that move further than their own size, which coarser scales did not see.
    """
    for row in range(flow.shape[1]):
        for column in range(flow.shape[2]):
            u, v = flow[0, row, column], flow[1, row, column]
            best = _mismatch(first, second, row, column, u, v) * _SEARCH_SHARE - _SEARCH_GAIN
            if not best > 0:
                continue
            for down in range(-radius, radius + 1):
                for across in range(-radius, radius + 1):
                    cost = _mismatch(first, second, row, column, u + across, v + down)
                    if cost < best:
                        flow[0, row, column], flow[1, row, column], best = u + across, v + down, cost
