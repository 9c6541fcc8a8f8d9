"""SIFT's orientations and descriptors, with the square root of RootSIFT (Arandjelović and Zisserman 2012).

Both read a 16 × 16 patch that is resampled to the keypoint's scale and angle, so that a row of it is one vector
and the cost does not depend on the scale.
"""

import math
from typing import Any

import numpy as np

from resect.imaging.scale_space import BASE_SIGMA, STEPS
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
    magnitude,
    root,
    smaller,
    store,
    truncated,
)
from resect.runtime.vectors import float32_stack, set_zero

LENGTH = 128
NORM = 500.0  # of a descriptor, whose entries then fit a byte
_BINS = 2 * WIDTH
_AREA, _PADDED_AREA, _PADDED_BINS = WIDTH * WIDTH, WIDTH * WIDTH + 1, _BINS + 2
_SECOND_PEAK = 0.8
_ORIENTATION_SPACING = 0.55  # of samples, in keypoint σ; a descriptor's is 1, which makes its cells 3σ wide

_SAMPLES = (np.arange(WIDTH) - (WIDTH - 1) / 2).astype(np.float32)
_GRADIENTS = _SAMPLES + 0.5  # lie between samples; the last lane has none
_ORIENTATION_WINDOW = np.exp(-0.5 * (_GRADIENTS * _ORIENTATION_SPACING / 1.5) ** 2) * (_GRADIENTS < 8)
_CELL_WEIGHTS = np.maximum(0, 1 - np.abs(_GRADIENTS / 3 - np.arange(-1.5, 2)[:, None])) * np.exp(
    -0.5 * (_GRADIENTS / 6) ** 2
)
_ORIENTATION_WINDOW, _CELL_WEIGHTS = _ORIENTATION_WINDOW.astype(np.float32), _CELL_WEIGHTS.astype(np.float32)
_BIN_CENTERS = (np.arange(WIDTH) % 8).astype(np.float32)
_CELL_PAIRS = np.ascontiguousarray(np.repeat(_CELL_WEIGHTS.T, 8, axis=1))  # (column, cell · 8 + bin)


@inline
def _turns(dx: Any, dy: Any) -> Any:
    """atan2(dy, dx) as a share of the full turn, in [0, 1], to a quarter of a degree."""
    ax, ay = magnitude(dx), magnitude(dy)
    ratio = smaller(ax, ay) / (larger(ax, ay) + 1e-20)
    turns = ratio * (0.125 + 0.0435 * (1.0 - ratio))
    turns = choose(ay > ax, 0.25 - turns, turns)
    turns = choose(dx < 0.0, 0.5 - turns, turns)
    return choose(dy < 0.0, 1.0 - turns, turns)


@inline
def sampled(image: Array, width: int, xs: Any, ys: Any) -> Any:
    """A float32 image, of which `width` columns count, interpolated at the places in the lanes."""
    height, stride = image.shape
    xs, ys = smaller(larger(xs, 0.0), width - 1.01), smaller(larger(ys, 0.0), height - 1.01)
    columns, rows = truncated(xs), truncated(ys)
    a, b = gather_neighbors(image, rows * stride + columns)
    c, d = gather_neighbors(image, rows * stride + columns + stride)
    top, bottom = a + (b - a) * (xs - as_floats(columns)), c + (d - c) * (xs - as_floats(columns))
    return top + (bottom - top) * (ys - as_floats(rows))


@inline
def _patch_gradients(layer: Array, width: int, x: float, y: float, step_x: float, step_y: float, polar: Array) -> None:
    """The length polar[0] and direction polar[1] of the gradients of a patch whose rows advance by the step."""
    patch, along = float32_stack(_PADDED_AREA), load(_SAMPLES, 0)
    for row in range(WIDTH):
        xs, ys = along * step_x + (x - _SAMPLES[row] * step_y), along * step_y + (y + _SAMPLES[row] * step_x)
        store(patch, row * WIDTH, sampled(layer, width, xs, ys))
    patch[_AREA] = 0
    for first in range(0, (WIDTH - 1) * WIDTH, WIDTH):
        falling = load(patch, first + WIDTH + 1) - load(patch, first)
        rising = load(patch, first + 1) - load(patch, first + WIDTH)
        dx, dy = falling + rising, falling - rising
        store(polar[0], first, root(dx * dx + dy * dy))
        store(polar[1], first, _turns(dx, dy))


@inline
def _orientations(polar: Array, angles: Array) -> int:
    """The one or two dominant gradient directions, in radians."""
    histogram = float32_stack(_PADDED_BINS)
    rows = float32_stack(_BINS)
    low, high, bins = filled(0.0), filled(0.0), load(_SAMPLES, 0) + (WIDTH - 1) / 2
    for row in range(WIDTH - 1):
        store(rows, 0, load(polar[0], row * WIDTH) * load(_ORIENTATION_WINDOW, 0) * _ORIENTATION_WINDOW[row])
        store(rows, WIDTH, load(polar[1], row * WIDTH) * _BINS)
        for column in range(WIDTH - 1):
            # Each gradient votes with a bump that is six bins wide, which smooths the histogram as well.
            apart = magnitude(bins - rows[WIDTH + column])
            apart = smaller(apart, _BINS - apart)
            near, far = larger(9.0 - apart * apart, 0.0), larger(9.0 - (WIDTH - apart) * (WIDTH - apart), 0.0)
            low += near * near * rows[column]
            high += far * far * rows[column]
    store(histogram, 1, low)
    store(histogram, 1 + WIDTH, high)
    histogram[0], histogram[_BINS + 1] = histogram[_BINS], histogram[1]
    best = second = 0.0
    for k in range(_BINS):
        left, peak, right = histogram[k], histogram[k + 1], histogram[k + 2]
        if peak > left and peak >= right and peak > second:
            angles[1], second = (k + 0.5 * (left - right) / (left - 2 * peak + right)) * (2 * math.pi / _BINS), peak
            if second > best:
                angles[0], angles[1], best, second = angles[1], angles[0], second, best
    return 0 if best == 0 else 2 if second > _SECOND_PEAK * best else 1


@inline
def _descriptor(polar: Array, out: Array) -> None:
    cells = float32_stack(LENGTH)
    set_zero(cells, LENGTH)
    for row in range(WIDTH - 1):
        left, right = filled(0.0), filled(0.0)  # eight directions for each of two cells
        for column in range(WIDTH - 1):
            apart = magnitude(load(_BIN_CENTERS, 0) - filled(polar[1, row * WIDTH + column]) * 8.0)
            votes = larger(magnitude(apart - 4.0) - 3.0, 0.0) * polar[0, row * WIDTH + column]
            left += votes * load(_CELL_PAIRS, 2 * WIDTH * column)
            right += votes * load(_CELL_PAIRS, 2 * WIDTH * column + WIDTH)
        for cell in range(4):
            store(cells, 32 * cell, load(cells, 32 * cell) + left * _CELL_WEIGHTS[cell, row])
            store(cells, 32 * cell + WIDTH, load(cells, 32 * cell + WIDTH) + right * _CELL_WEIGHTS[cell, row])
    squared, total = np.float32(0), np.float32(1e-30)
    for k in range(LENGTH):
        squared += cells[k] * cells[k]
    ceiling = np.float32(0.2 * math.sqrt(squared))
    for k in range(LENGTH):
        cells[k] = min(cells[k], ceiling)
        total += cells[k]
    for first in range(0, LENGTH, WIDTH):
        store(cells, first, smaller(root(load(cells, first) / total) * NORM + 0.5, 255.0))
    for k in range(LENGTH):
        out[k] = np.int32(cells[k])


@kernel
def describe(layers: Array, width: int, extrema: Array, keypoints: Array, descriptors: Array) -> int:
    """Fill keypoints (x, y, σ, angle) and descriptors, up to two for each extremum (x, y, layer) of one octave."""
    polar, angles, count = float32_stack((2, _AREA)), float32_stack(2), 0
    for k in range(len(extrema)):
        x, y, level = extrema[k, 0], extrema[k, 1], extrema[k, 2]
        sigma = BASE_SIGMA * math.exp(level * (math.log(2) / STEPS))
        layer = layers[min(max(int(level - 0.5), 0), STEPS - 1)]
        _patch_gradients(layer, width, x, y, _ORIENTATION_SPACING * sigma, 0.0, polar)
        for peak in range(_orientations(polar, angles)):
            angle = angles[peak]
            _patch_gradients(layer, width, x, y, sigma * math.cos(angle), sigma * math.sin(angle), polar)
            _descriptor(polar, descriptors[count])
            keypoints[count, 0], keypoints[count, 1], keypoints[count, 2], keypoints[count, 3] = x, y, sigma, angle
            count += 1
    return count
