"""What two pictures say about small changes of a flow. They are float32 grey, with even sides of at least 16."""

from typing import Any

import cv2
import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.lanes import (
    WIDTH,
    as_floats,
    choose,
    filled,
    gather_neighbors,
    larger,
    load,
    root,
    smaller,
    store,
    truncated,
)
from resect.runtime.threads import parallel_ranges

MARGIN = 4
_NOISE = 2.0  # a squared gradient, in grey levels, below which a pixel counts for little
_ROUNDING = 0.1**2  # pixels²; the absolute loss is quadratic below this
_BRIGHTNESS = 0.6  # beside the gradient, which a change of light disturbs less


def padded(picture: Array) -> Array:
    return cv2.copyMakeBorder(picture, MARGIN, MARGIN, MARGIN, MARGIN, cv2.BORDER_REPLICATE)


def enlarged(flow: Array) -> list[Array]:
    """From a flow (2, h, w) at the centres of 2×2 blocks to u and v at each pixel."""
    return [cv2.resize(part, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR) for part in flow]


@inline
def _catmull_rom(t: Any, taps: Any) -> Any:
    a, b, c, d = taps
    return b + 0.5 * t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


@inline
def _along_row(picture: Array, offsets: Any, t: Any) -> Any:
    return _catmull_rom(t, gather_neighbors(picture, offsets) + gather_neighbors(picture, offsets + 2))


@kernel
def _warp(start: int, stop: int, picture: Array, columns: Array, u: Array, v: Array) -> None:
    """Overwrites u with a padded picture at (x + u, y + v), and v with whether that place is in the picture."""
    height, width = u.shape
    stride = width + 2 * MARGIN
    for row in range(start, stop):
        last_u, last_v = load(u, (row + 1) * width - WIDTH), load(v, (row + 1) * width - WIDTH)
        for chunk in range(0, width, WIDTH):
            column = min(chunk, width - WIDTH)  # the last chunk overlaps the one before
            at = row * width + column
            x = load(columns, column) + (load(u, at) if column == chunk else last_u)
            y = row + (load(v, at) if column == chunk else last_v)
            across, down = smaller(larger(x, 0), width - 1), smaller(larger(y, 0), height - 1)
            outside = (x - across) * (x - across) + (y - down) * (y - down)
            left, top = truncated(across), truncated(down)
            offsets, t = (top + MARGIN - 1) * stride + left + MARGIN - 1, across - as_floats(left)
            lines = (
                _along_row(picture, offsets, t),
                _along_row(picture, offsets + stride, t),
                _along_row(picture, offsets + 2 * stride, t),
                _along_row(picture, offsets + 3 * stride, t),
            )
            store(u, at, _catmull_rom(down - as_floats(top), lines))
            store(v, at, choose(outside < 0.25, filled(1.0), filled(0.0)))


@inline
def _derivatives(p: Array, at: int) -> Any:
    """The value, the gradient and the Hessian (xx, xy, yy)."""
    row, middle = p.shape[1], load(p, at)
    left, right, above, below = load(p, at - 1), load(p, at + 1), load(p, at - row), load(p, at + row)
    return (
        middle,
        (8 * (right - left) - load(p, at + 2) + load(p, at - 2)) * (1 / 12),
        (8 * (below - above) - load(p, at + 2 * row) + load(p, at - 2 * row)) * (1 / 12),
        left + right - 2 * middle,
        0.25 * (load(p, at + row + 1) - load(p, at + row - 1) - load(p, at - row + 1) + load(p, at - row - 1)),
        above + below - 2 * middle,
    )


@kernel
def _linearize(start: int, stop: int, first: Array, warped: Array, seen: Array, rows: Array, terms: Array) -> None:
    width = seen.shape[1]
    for block_row in range(start, stop):
        for half in range(2):
            y = 2 * block_row + half
            for chunk in range(0, width, WIDTH):
                x = min(chunk, width - WIDTH)
                at = (y + MARGIN) * first.shape[1] + x + MARGIN
                a, b, visible = _derivatives(first, at), _derivatives(warped, at), load(seen, y * width + x)
                t, xt, yt = a[0] - b[0], a[1] - b[1], a[2] - b[2]
                gx, gy = 0.5 * (a[1] + b[1]), 0.5 * (a[2] + b[2])
                xx, xy, yy = 0.5 * (a[3] + b[3]), 0.5 * (a[4] + b[4]), 0.5 * (a[5] + b[5])
                w = 1 / (gx * gx + gy * gy + _NOISE)
                wx, wy = 1 / (xx * xx + xy * xy + _NOISE), 1 / (xy * xy + yy * yy + _NOISE)
                w *= visible * _BRIGHTNESS / root(w * t * t + _ROUNDING)
                robust = visible / root(wx * xt * xt + wy * yt * yt + _ROUNDING)
                wx, wy = wx * robust, wy * robust
                store(rows[half, 0], x, w * gx * gx + wx * xx * xx + wy * xy * xy)
                store(rows[half, 1], x, w * gx * gy + wx * xx * xy + wy * xy * yy)
                store(rows[half, 2], x, w * gy * gy + wx * xy * xy + wy * yy * yy)
                store(rows[half, 3], x, w * gx * t + wx * xx * xt + wy * xy * yt)
                store(rows[half, 4], x, w * gy * t + wx * xy * xt + wy * yy * yt)
        for k in range(5):
            upper, lower, sums = rows[0, k], rows[1, k], terms[k, block_row]
            for x in range(len(sums)):
                sums[x] = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]


def normal_equations(first: Array, second: Array, flow: Array) -> Array:
    """(5, h, w) each block's matrix (uu, uv, vv) and right side (u, v) for a step of the flow (2, h, w).

    The padded pictures' brightness and gradient should agree. Each error is divided by its own gradient, which makes it
    a distance in pixels (Zimmer et al. 2011), and is reweighted for an absolute loss.
    """
    warped, seen = enlarged(flow)
    height, width = seen.shape
    parallel_ranges(_warp, height, 128, second, np.arange(width, dtype=np.float32), warped, seen)
    terms, warped = np.empty((5, *flow.shape[1:]), np.float32), padded(warped)

    def linearize(start: int, stop: int) -> None:
        _linearize(start, stop, first, warped, seen, np.empty((2, 5, width), np.float32), terms)

    parallel_ranges(linearize, height // 2, 64)
    return terms
