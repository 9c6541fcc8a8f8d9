"""One octave of SIFT's Gaussian scale space, and its difference-of-Gaussian extrema (Lowe 2004).

All layers are blurred together, row by row, so that a row is used while it is still in the cache. Only the three
layers that descriptors read are kept whole; the others live in rings of a few rows.
"""

import math

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.lanes import WIDTH, filled, larger, load, mask_bits, smaller, store
from resect.runtime.vectors import int32_stack, stack

BASE_SIGMA = 1.6
STEPS = 3  # layers for each doubling of σ
_LAYERS = STEPS + 3
_RING = 64  # rows; more than a row waits for the last layer
_PAD = 16  # at least the largest blur radius
_BORDER = 5
_EDGE_RATIO = 10.0
_SPAN = 4 * WIDTH

# A buffer's rows: a scratch row, three rows of each difference, the rings of layers 0, 4 and 5, then layers 1 to 3.
_DIFFERENCES = 2
_RINGS = _DIFFERENCES + 3 * (_LAYERS - 1)
KEPT_FROM = _RINGS + 3 * _RING


def buffer_shape(height: int, width: int) -> tuple[int, int]:
    """The float32 buffer that `scan_octave` needs for an image."""
    stride = -(-width // _SPAN) * _SPAN + 3 * WIDTH  # an odd number of cache lines, so that rows do not alias
    return KEPT_FROM + STEPS * height + 1, stride


def blur_weights(present_sigma: float) -> tuple[Array, Array]:
    """The radius and the half kernel that make each layer from the one before, and the first from the image."""
    sigmas = BASE_SIGMA * 2 ** (np.arange(_LAYERS) / STEPS)
    added = np.sqrt(np.maximum(np.diff(sigmas**2, prepend=present_sigma**2), 1e-6))
    radii = np.rint(3.3 * added).astype(np.int64)
    offsets = np.arange(_PAD)
    weights = np.exp(-0.5 * (offsets / added[:, None]) ** 2) * (offsets <= radii[:, None])
    return radii, (weights / (2 * weights.sum(axis=1, keepdims=True) - 1)).astype(np.float32)


@inline
def _row_of(layer: int, y: int, height: int) -> int:
    if 1 <= layer <= STEPS:
        return KEPT_FROM + (layer - 1) * height + y
    return _RINGS + max(layer - STEPS, 0) * _RING + (y & (_RING - 1))


@inline
def _convolve(source: Array, taps: Array, weights: Array, radius: int, width: int, target: Array, first: int) -> None:
    """target[first + x] = Σ weights[|k|] source[taps[k] + x]. `taps` holds the flat offsets for +k, then for −k."""
    for x in range(0, width, _SPAN):
        middle, weight = taps[0, 0] + x, filled(weights[0])
        a, b = load(source, middle) * weight, load(source, middle + WIDTH) * weight
        c, d = load(source, middle + 2 * WIDTH) * weight, load(source, middle + 3 * WIDTH) * weight
        for k in range(1, radius + 1):
            up, down, weight = taps[0, k] + x, taps[1, k] + x, filled(weights[k])
            a += (load(source, up) + load(source, down)) * weight
            b += (load(source, up + WIDTH) + load(source, down + WIDTH)) * weight
            c += (load(source, up + 2 * WIDTH) + load(source, down + 2 * WIDTH)) * weight
            d += (load(source, up + 3 * WIDTH) + load(source, down + 3 * WIDTH)) * weight
        store(target, first + x, a)
        store(target, first + x + WIDTH, b)
        store(target, first + x + 2 * WIDTH, c)
        store(target, first + x + 3 * WIDTH, d)


@inline
def _localize(buffer: Array, level: int, y: int, x: int, threshold: float, found: Array) -> bool:
    """Fit a quadratic around an extremum, and write (x, y, layer, |response|). False for a weak one or an edge."""
    cube = stack((3, 3, 3))
    for s in range(3):
        for v in range(3):
            for u in range(3):
                cube[s, v, u] = buffer[_DIFFERENCES + 3 * (level + s - 1) + (y + v - 1) % 3, x + u - 1]
    value = cube[1, 1, 1]
    xx, yy = cube[1, 1, 2] + cube[1, 1, 0] - 2 * value, cube[1, 2, 1] + cube[1, 0, 1] - 2 * value
    xy = (cube[1, 2, 2] - cube[1, 2, 0] - cube[1, 0, 2] + cube[1, 0, 0]) / 4
    determinant = xx * yy - xy * xy
    if (xx + yy) * (xx + yy) * _EDGE_RATIO >= (_EDGE_RATIO + 1) * (_EDGE_RATIO + 1) * determinant:
        return False
    gx, gy = (cube[1, 1, 2] - cube[1, 1, 0]) / 2, (cube[1, 2, 1] - cube[1, 0, 1]) / 2
    gs, ss = (cube[2, 1, 1] - cube[0, 1, 1]) / 2, cube[2, 1, 1] + cube[0, 1, 1] - 2 * value
    xs = (cube[2, 1, 2] - cube[2, 1, 0] - cube[0, 1, 2] + cube[0, 1, 0]) / 4
    ys = (cube[2, 2, 1] - cube[2, 0, 1] - cube[0, 2, 1] + cube[0, 0, 1]) / 4
    # The peak in the image is at (px, py) + ds · (vx, vy); substituting that leaves one equation in ds.
    px, py = (xy * gy - yy * gx) / determinant, (xy * gx - xx * gy) / determinant
    vx, vy = (xy * ys - yy * xs) / determinant, (xy * xs - xx * ys) / determinant
    ds = -(gs + xs * px + ys * py) / (ss + xs * vx + ys * vy)
    dx, dy = px + ds * vx, py + ds * vy
    found[0], found[1], found[2] = x + dx, y + dy, level + ds
    found[3] = math.fabs(value + (gx * dx + gy * dy + gs * ds) / 2)
    return dx * dx < 1.5 and dy * dy < 1.5 and ds * ds < 1 and found[3] > threshold


@inline
def _extrema_of_row(buffer: Array, y: int, width: int, threshold: float, found: Array, count: int) -> int:
    stride = buffer.shape[1]
    above, here, below = (y - 1) % 3 * stride, y % 3 * stride, (y + 1) % 3 * stride
    for level in range(1, STEPS + 1):
        for x in range(_BORDER, width - _BORDER, WIDTH):
            origin = (_DIFFERENCES + 3 * level) * stride + x
            value = load(buffer, origin + here)
            left = load(buffer, origin + here - 1)
            right = load(buffer, origin + here + 1)
            high, low = larger(left, right), smaller(left, right)
            for shift in range(-1, 2):
                a, b = load(buffer, origin + above + shift), load(buffer, origin + below + shift)
                high, low = larger(high, larger(a, b)), smaller(low, smaller(a, b))
            a, b = load(buffer, origin + here - 3 * stride), load(buffer, origin + here + 3 * stride)
            high = larger(larger(high, 0.8 * threshold), larger(a, b))
            low = smaller(smaller(low, -0.8 * threshold), smaller(a, b))
            if mask_bits((value > high) | (value < low)) == 0:
                continue
            for row in range(3):
                for shift in range(-1, 2):
                    a = load(buffer, origin + (row - 3) * stride + shift)
                    b = load(buffer, origin + (row + 3) * stride + shift)
                    high, low = larger(high, larger(a, b)), smaller(low, smaller(a, b))
            bits, column = mask_bits((value > high) | (value < low)), x
            while bits and column < width - _BORDER and count < len(found):
                if bits & 1 and _localize(buffer, level, y, column, threshold, found[count]):
                    count += 1
                bits, column = bits >> 1, column + 1
    return count


@kernel
def scan_octave(
    image: Array, width: int, radii: Array, weights: Array, threshold: float, buffer: Array, found: Array
) -> int:
    """Blur a float32 image, whose rows are as long as the buffer's, and list its extrema in `found` (n, 4)."""
    height, stride = image.shape
    taps, delay, count = int32_stack((2, _PAD)), 0, 0
    for layer in range(1, _LAYERS):
        delay += radii[layer]
    for lead in range(height + delay):
        y = lead
        for layer in range(_LAYERS):
            radius = radii[layer]
            y -= radius if layer else 0
            if not 0 <= y < height:
                continue
            for k in range(radius + 1):
                for side in range(2):
                    row = min(max(y + k * (1 - 2 * side), 0), height - 1)
                    taps[side, k] = (_row_of(layer - 1, row, height) if layer else row) * stride
            _convolve(buffer if layer else image, taps, weights[layer], radius, width, buffer, _PAD)
            store(buffer, 0, filled(buffer[0, _PAD]))
            store(buffer, _PAD + width, filled(buffer[0, _PAD + width - 1]))
            for k in range(radius + 1):
                taps[0, k], taps[1, k] = _PAD + k, _PAD - k
            _convolve(buffer, taps, weights[layer], radius, width, buffer, _row_of(layer, y, height) * stride)
        if y >= 0:
            for level in range(_LAYERS - 1):
                lower, upper = _row_of(level, y, height) * stride, _row_of(level + 1, y, height) * stride
                target = (_DIFFERENCES + 3 * level + y % 3) * stride
                for x in range(0, width, WIDTH):
                    store(buffer, target + x, load(buffer, upper + x) - load(buffer, lower + x))
            if _BORDER <= y - 1 < height - _BORDER:
                count = _extrema_of_row(buffer, y - 1, width, threshold, found, count)
    return count
