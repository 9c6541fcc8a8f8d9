"""Small pictures around keypoints, and aligning one with another: least-squares matching (Gruen 1985).

A detector finds a blob's centre in each photo alone, and that centre moves with the viewpoint. Aligning the pixels
themselves, under an affine map and a change of exposure, finds the same point of the surface in every photo.
"""

import math
from typing import Any

import cv2
import numpy as np

from resect.imaging.descriptors import sampled
from resect.linear.small import invert
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.lanes import WIDTH, load, store
from resect.runtime.vectors import float32_stack, stack

_SIDE = 16
AREA = _SIDE * _SIDE
_SPACING = 0.4  # of samples, in keypoint σ
_MIDDLE, _RADIUS = (_SIDE - 1) / 2, _SIDE / 2 - 1.5
_STEPS, _SETTLED, _LONGEST_SHIFT = 8, 0.02, 3.0  # the last two in samples
_UNEXPLAINED = 0.25  # of a patch's variance, beyond which it shows something else
_SCALE_PER_DEVIATION = 10.0  # a detected keypoint is off by about a tenth of its σ
_TERMS = 8

_ROWS, _COLUMNS = (np.indices((_SIDE, _SIDE)).reshape(2, -1) - _MIDDLE).astype(np.float32)
# The samples that are compared: a disc, which leaves the other patch room to be shifted and stretched.
_DISC = np.argsort(np.hypot(_ROWS, _COLUMNS), kind="stable")[: int(math.pi * _RADIUS**2) // WIDTH * WIDTH]
_COUNT, _U, _V = len(_DISC), _COLUMNS[_DISC], _ROWS[_DISC]
_ROOT_WEIGHTS = np.exp(-0.25 * (_U**2 + _V**2) / (0.6 * _RADIUS) ** 2).astype(np.float32)


def _steps(keypoints: Array) -> Array:
    """(n,) complex: from one sample of a patch's row to the next, in pixels."""
    return _SPACING * keypoints[:, 2] * np.exp(1j * keypoints[:, 3])


@kernel
def _cut(image: Array, frames: Array, rows: Array, patches: Array) -> None:
    values = float32_stack(AREA)
    for row in rows:
        x, y, step_x, step_y = frames[row, 0], frames[row, 1], frames[row, 2], frames[row, 3]
        for first in range(0, AREA, WIDTH):
            u, v = load(_COLUMNS, first), load(_ROWS, first)
            store(
                values, first, sampled(image, image.shape[1], u * step_x - v * step_y + x, u * step_y + v * step_x + y)
            )
        low = high = np.int32(values[0])
        for k in range(AREA):
            low, high = min(low, np.int32(values[k])), max(high, np.int32(values[k]))
        gain, patch = np.float32(255 / (high + 1 - low)), patches[row]
        for k in range(AREA):
            patch[k] = np.int32((values[k] - np.float32(low)) * gain)


def cut_patches(gray: Array, keypoints: Array) -> Array:
    """(n, AREA) uint8 at the scale and angle of each keypoint (x, y, σ, angle), stretched to full contrast.

    The samples come from the photo's own pixels, halved only as far as they would otherwise alias.
    """
    steps, patches = _steps(keypoints), np.empty((len(keypoints), AREA), np.uint8)
    frames = np.column_stack([keypoints[:, :2] - 0.5, steps.real, steps.imag]).astype(np.float32)
    levels = np.log2(np.abs(steps)).clip(0).astype(int)
    for level in range(levels.max(initial=-1) + 1):
        gray = cv2.pyrDown(gray) if level else gray
        if len(rows := np.flatnonzero(levels == level)):
            _cut(gray.astype(np.float32), frames / np.float32(2**level), rows, patches)
    return patches


@inline
def _dot(a: Array, b: Array) -> Any:
    total = np.float32(0)
    for k in range(_COUNT):
        total += a[k] * b[k]
    return total


@inline
def _linearize(template: Array, terms: Array) -> None:
    """The template's changes with a shift (2) and a linear map (4); then itself and a constant, for the exposure."""
    for k in range(_COUNT):
        at, weight = _DISC[k], _ROOT_WEIGHTS[k]
        dx = (np.float32(template[at + 1]) - np.float32(template[at - 1])) * weight * np.float32(0.5)
        dy = (np.float32(template[at + _SIDE]) - np.float32(template[at - _SIDE])) * weight * np.float32(0.5)
        terms[0, k], terms[1, k] = dx, dy
        terms[2, k], terms[3, k], terms[4, k], terms[5, k] = dx * _U[k], dx * _V[k], dy * _U[k], dy * _V[k]
        terms[6, k], terms[7, k] = (np.float32(template[at]) - np.float32(128)) * weight, weight


@kernel
def _align(templates: Array, patches: Array, found: Array) -> None:
    """Inverse compositional (Baker and Matthews 2004): each step regresses the warped patch on the same terms."""
    terms, seen, patch = float32_stack((_TERMS, _COUNT)), float32_stack(_COUNT), float32_stack((_SIDE, _SIDE))
    inverse, scratch, sums, fit = stack((_TERMS, _TERMS)), stack((_TERMS, _TERMS)), stack(_TERMS), stack(_TERMS)
    for row in range(len(patches)):
        _linearize(templates[row], terms)
        for i in range(_TERMS):
            for j in range(i, _TERMS):
                inverse[i, j] = _dot(terms[i], terms[j])
        total_weight = inverse[7, 7]
        if not invert(inverse, scratch, _TERMS):
            continue
        for i in range(_SIDE):
            for j in range(_SIDE):
                patch[i, j] = np.float32(patches[row, i * _SIDE + j]) - np.float32(128)
        x, y, xu, xv, yu, yv = 0.0, 0.0, 1.0, 0.0, 0.0, 1.0
        for step in range(_STEPS):
            for first in range(0, _COUNT, WIDTH):
                u, v = load(_U, first), load(_V, first)
                values = sampled(patch, _SIDE, u * xu + v * xv + (x + _MIDDLE), u * yu + v * yv + (y + _MIDDLE))
                store(seen, first, values * load(_ROOT_WEIGHTS, first))
            for i in range(_TERMS):
                sums[i] = _dot(terms[i], seen)
            squares, explained = _dot(seen, seen), 0.0
            for i in range(_TERMS):
                fit[i] = 0.0
                for j in range(_TERMS):
                    fit[i] += inverse[i, j] * sums[j]
                explained += fit[i] * sums[i]
            # seen(p) ≈ gain · template(p + d + D p), so the warp is composed with the inverse of that map.
            gain = fit[6]
            a, b, c, d = gain + fit[2], fit[3], fit[4], gain + fit[5]
            scale = gain / (a * d - b * c)
            xu, xv = (xu * d - xv * c) * scale, (xv * a - xu * b) * scale
            yu, yv = (yu * d - yv * c) * scale, (yv * a - yu * b) * scale
            dx, dy = (xu * fit[0] + xv * fit[1]) / gain, (yu * fit[0] + yv * fit[1]) / gain
            x, y = x - dx, y - dy
            # Written so that NaN stops it too, before it becomes an index.
            area, stretch = xu * yv - xv * yu, xu * xu + xv * xv + yu * yu + yv * yv
            if not (gain > 0 and x * x + y * y < _LONGEST_SHIFT**2 and area > 0.25 and stretch < 8):
                break
            if dx * dx + dy * dy < _SETTLED**2 or step == _STEPS - 1:
                misfit = max(squares - explained, 0.0)
                if misfit < _UNEXPLAINED * (squares - sums[7] * sums[7] / total_weight):
                    found[row, 0], found[row, 1] = x, y
                    found[row, 2] = math.sqrt(misfit / total_weight * (inverse[0, 0] + inverse[1, 1])) / gain
                break


def aligned(templates: Array, patches: Array, keypoints: Array) -> Array:
    """(n, 3) for each keypoint with its patch, the pixel that shows the middle of its template; NaN if none does.

    The third column is the σ of a detected keypoint that would be as precise.
    """
    found, steps = np.full((len(patches), 3), np.nan), _steps(keypoints)
    _align(templates, patches, found)
    shifts = (found[:, 0] + 1j * found[:, 1]) * steps
    scales = _SCALE_PER_DEVIATION * found[:, 2] * np.abs(steps)
    return np.column_stack([keypoints[:, 0] + shifts.real, keypoints[:, 1] + shifts.imag, scales])
