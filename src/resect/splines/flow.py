"""Optical flow as a quadtree spline, from coarse to fine (Szeliski and Shum 1996).

At each scale the tree is rebuilt around the flow so far, so it has small cells at motion edges and large ones
elsewhere. The cost is the pictures' disagreement plus the flow's total variation.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from resect.linear.conjugate_gradients import conjugate_gradients
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.memory import require_memory
from resect.splines.brightness import enlarged, normal_equations, padded
from resect.splines.patches import propagate, search
from resect.splines.quadtree import Quadtree
from resect.splines.rasters import gather, rasterize, tree_following
from resect.splines.variation import Variation

MAX_PIXELS = 50_000_000
_BYTES_PER_PIXEL = 160
_SMALLEST_SIDE = 16
_DEPTH = 3  # cells from 2 to 16 pixels
_DETAIL = 0.15  # pixels of flow that a split must change
_WARPS, _LAST_WARPS = 3, 2
_SEARCHED_PIXELS, _SEARCH_RADIUS = 12_000, 7
_OVERSTEP = 1.5  # reweighting and lumping both overstate the curvature, so any factor under 2 descends
_LOCAL_DAMPING = 5.0
_CONTRAST = 50.0  # the standard deviation, in grey levels, that the pictures are scaled to


@dataclass(frozen=True)
class Flow:
    vectors: Array
    """(height, width, 2) float32 (u, v): pixel (x, y) of the first picture is at (x + u, y + v) in the second."""
    tree: Quadtree
    """The spline's tree. Its point (x, y) is pixel (2x + ½, 2y + ½)."""


def _halved(picture: Array) -> Array:
    return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _grey(picture: Array) -> Array:
    picture = picture.astype(np.float32)
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) if picture.ndim == 3 else picture


def _pyramid(level: Array) -> list[Array]:
    """Slightly blurred and padded to even sides, from coarse to fine."""
    levels: list[Array] = []
    while True:
        below, beside = (max(side % 2, _SMALLEST_SIDE - side) for side in level.shape)
        level = cv2.copyMakeBorder(level, 0, below, 0, beside, cv2.BORDER_REPLICATE)
        levels.insert(0, cv2.GaussianBlur(level, (5, 5), 0.6))
        if min(level.shape) < 2 * _SMALLEST_SIDE:
            return levels
        level = _halved(levels[0])


def _step(tree: Quadtree, terms: Array, membrane: Variation, spline: Array) -> Array:
    """The data's matrix is lumped onto the nodes. The right side is exact, so that changes no optimum."""
    uu, uv, vv, *pull = (gather(tree, term) for term in terms)
    own = np.array([uu, vv]) + 1e-3  # a blank picture leaves the flow as it is
    diagonal = own + membrane.touch(spline)
    determinant = diagonal[0] * diagonal[1] - uv * uv
    inverse, mixed = diagonal[::-1] / determinant, uv / determinant
    return conjugate_gradients(
        lambda x: membrane.added_to(own * x + uv * x[::-1], x),
        membrane.added_to(np.array(pull), -spline),
        lambda residual: inverse * residual - mixed * residual[::-1],
        tolerance=0.05,
        max_iterations=30,
    )[0]


def _local_steps(terms: Array) -> Array:
    """(2, h, w) where each block's surroundings would move if they were free to: the residual, as a flow."""
    uu, uv, vv, u, v = (cv2.blur(term, (5, 5)) for term in terms)
    uu, vv = uu + _LOCAL_DAMPING, vv + _LOCAL_DAMPING
    return np.array([vv * u - uv * v, uu * v - uv * u]) / (uu * vv - uv * uv)


def _refined(picture: Array, other: Array, flow: Array, smoothing: float, warps: int) -> tuple[Array, Quadtree]:
    """Improves a flow (2, h, w) on the pictures' 2×2 blocks."""
    first, second = padded(picture), padded(other)
    if picture.size <= _SEARCHED_PIXELS:
        search(first, second, flow, _SEARCH_RADIUS)
    propagate(first, second, flow)
    flow = np.array([cv2.medianBlur(part, 5) for part in flow])
    flow += _local_steps(normal_equations(first, second, flow))  # so that a high residual splits cells too
    tree, spline = tree_following(flow, _DEPTH, _DETAIL)
    variation = Variation(tree, cv2.GaussianBlur(_halved(picture), (3, 3), 0.6), smoothing)

    def raster() -> Array:
        return np.array([rasterize(tree, part, flow.shape[1:], np.float32) for part in spline])

    for _ in range(warps):
        spline += _OVERSTEP * _step(tree, normal_equations(first, second, raster()), variation, spline)
    return raster(), tree


def optical_flow(first: Array, second: Array, smoothing: float = 1.0) -> Flow:
    """Between two pictures of one size, grey (h, w) or RGB (h, w, 3), on any one scale of brightness."""
    first, second = np.asarray(first), np.asarray(second)
    for picture in (first, second):
        if picture.ndim < 2 or picture.shape[2:] not in ((), (3,)) or not picture.size:
            raise InputError(f"a picture must have shape (height, width) or (height, width, 3), not {picture.shape}")
    height, width = first.shape[:2]
    if second.shape[:2] != (height, width):
        raise InputError(f"the pictures differ in size: {width}×{height} and {second.shape[1]}×{second.shape[0]}")
    if height * width > MAX_PIXELS:
        raise InputError(f"{width}×{height} is over {MAX_PIXELS // 10**6} megapixels; scale the pictures down")
    require_memory(_BYTES_PER_PIXEL * height * width, f"flow at {width}×{height}", "scale the pictures down")
    if not 1e-3 <= smoothing <= 1e3:
        raise InputError(f"smoothing must be from 0.001 to 1000, not {smoothing}")
    greys = _grey(first), _grey(second)
    if not all(np.isfinite(grey).all() for grey in greys):
        raise InputError("a picture holds a value that is not a finite number")
    contrast = max(float(cv2.meanStdDev(grey)[1].item()) for grey in greys) or 1.0
    levels = list(zip(*(_pyramid(grey * (_CONTRAST / contrast)) for grey in greys), strict=True))
    flow = np.zeros((2, *levels[0][0].shape), np.float32)
    for picture, other in levels:
        warps = _LAST_WARPS if picture is levels[-1][0] else _WARPS
        start = 2 * flow[:, : picture.shape[0] // 2, : picture.shape[1] // 2]
        blocks, tree = _refined(picture, other, start, 1.8 * smoothing, warps)
        flow = np.array(enlarged(blocks))
    return Flow(np.dstack(list(flow[:, :height, :width])), tree)
