"""Pairwise costs, each with its way of computing a message."""

import math
from typing import Any, Literal

import numpy as np

from resect.mrf.distance_transform import FAR, transform_axis
from resect.mrf.region import Potential
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.kernel import inline


def _checked(name: str, values: Any, shape: tuple[int, ...], least: float = -np.inf) -> Array:
    try:
        array = np.array(np.broadcast_to(values, shape), float, order="C")
    except ValueError:
        raise InputError(f"{name} must have shape {shape}, not {np.shape(values)}") from None
    if not np.all(np.isfinite(array) & (array > least)):
        raise InputError(f"{name} must be finite" + (f" and above {least}" if least > -np.inf else ""))
    return array


@inline
def _send_table(data: Any, edge: int, backward: bool, given: Array, out: Array, scratch: Array) -> None:
    costs = data[0][edge]
    for b in range(len(out)):
        out[b] = np.inf
    for a in range(len(given)):
        own, line = given[a], costs[a]
        if own >= FAR:
            continue
        if backward:
            for b in range(len(out)):
                out[b] = min(out[b], own + costs[b, a])
        else:
            for b in range(len(out)):
                cost = own + line[b]
                out[b] = cost if cost < out[b] else out[b]


def table(costs: Array) -> Potential:
    """Any costs (edges, labels, labels). A message takes time by the square of the label count."""
    costs = np.ascontiguousarray(costs, np.float32)
    if costs.ndim != 3 or costs.shape[1] != costs.shape[2]:
        raise InputError(f"costs must have shape (edges, labels, labels), not {costs.shape}")
    if not np.isfinite(costs).all():
        raise InputError("costs must be finite")
    return Potential(_send_table, (costs,), len(costs), costs.shape[1], 0)


@inline
def _send_grid(data: Any, edge: int, backward: bool, given: Array, out: Array, scratch: Array) -> None:
    points, cells, maps, weights, shape, power, cap, reach = data
    size, weight, matrix = shape[0] * shape[1] * shape[2], weights[edge], maps[edge]
    grid, mapped = scratch[: size + 1], scratch[size + 1 : size + 1 + len(given)]  # cell `size` is off the grid
    for label in range(len(given)):
        cell, inside = 0.0, True
        for axis in range(3):
            row = matrix[axis]
            place = np.floor(
                row[0] * points[0, label] + row[1] * points[1, label] + row[2] * points[2, label] + row[3] + 0.5
            )
            cell, inside = cell * shape[axis] + place, inside & (place >= 0) & (place < shape[axis])
        mapped[label] = cell if inside else size
    for k in range(size):
        grid[k] = FAR
    sources, targets = (cells, mapped) if backward else (mapped, cells)
    for label in range(len(given)):
        grid[int(sources[label])] = min(grid[int(sources[label])], given[label])
    outer = 1
    for length in shape:
        transform_axis(
            grid, outer, length, size // (outer * length), weight, power, reach, scratch[size + 1 + len(given) :]
        )
        outer *= length
    grid[size] = FAR
    for label in range(len(out)):
        out[label] = min(grid[int(targets[label])], weight * cap)


def grid_distance(
    shape: tuple[int, ...],
    weights: Array,
    cap: float,
    *,
    power: Literal[1, 2] = 2,
    points: Array | None = None,
    maps: Array | None = None,
) -> Potential:
    """weight · min(Σ |first's mapped cell − second's cell|ᵖᵒʷᵉʳ, cap), for labels that are places on a grid.

    Args:
        shape: Of the grid, in one to three dimensions. A message takes time by its size.
        weights: (edges,), positive.
        points: (labels, dimensions) where the labels lie. By default every cell is one, in C order.
        maps: (edges, dimensions, dimensions + 1) affine maps of the first node's point; the identity by default.
            Mapped points are rounded to cells, and one that is off the grid pays the cap.
    """
    axes, count = len(shape), len(weights)
    if not (1 <= axes <= 3 and 0 < math.prod(shape) < 2**24 and power in (1, 2) and 0 < cap < np.inf):
        raise InputError("the grid needs one to three axes and under 2²⁴ cells, a power of 1 or 2, and a finite cap")
    points = (
        np.indices(shape).reshape(axes, -1).T if points is None else _checked("points", points, (len(points), axes))
    )
    try:
        cells = np.ravel_multi_index(tuple(np.floor(points.T + 0.5).astype(int)), shape)
    except ValueError:
        raise InputError("a label's point is off the grid") from None
    padded_points, padded_maps = np.zeros((3, len(points))), np.zeros((count, 3, 4))
    padded_points[3 - axes :] = points.T
    padded_maps[:, 3 - axes :, 3 - axes :] = _checked(
        "maps", np.eye(axes, axes + 1) if maps is None else maps, (count, axes, axes + 1)
    )
    data = (
        padded_points,
        cells.astype(np.float32),
        padded_maps,
        _checked("weights", weights, (count,), 0),
        np.array([1, 1, *shape][-3:]),
    )
    reach = math.ceil(cap ** (1 / power)) - 1
    return Potential(
        _send_grid, (*data, power, float(cap), reach), count, len(points), 4 * math.prod(shape) + 1 + len(points)
    )


@inline
def _send_ray(data: Any, edge: int, backward: bool, given: Array, out: Array, scratch: Array) -> None:
    """Shear the grid so that the ray runs along u. Then it is a distance transform in v and a running minimum in u."""
    corners, directions, gaps, weights, side, radius = data
    major = 0 if math.fabs(directions[edge, 0]) >= math.fabs(directions[edge, 1]) else 1
    slope = directions[edge, 1 - major] / directions[edge, major]
    sense = 1 if (directions[edge, major] > 0) != backward else -1
    source, target = corners[edge, 1 if backward else 0], corners[edge, 0 if backward else 1]
    u_stride, v_stride, padded = (side, 1, side + 2 * radius) if major == 0 else (1, side, side + 2 * radius)
    lines, best = scratch[: side * padded], scratch[side * padded : side * (padded + 3)]
    for k in range(len(lines) + len(best)):
        scratch[k] = weights[edge] * radius * radius
    for u in range(side):
        for v in range(side):
            lines[(v + radius) * side + u] = min(given[u * u_stride + v * v_stride], lines[(v + radius) * side + u])
    transform_axis(lines, 1, padded, side, weights[edge], 2, radius - 1, scratch[side * (padded + 3) :])
    base = target[1 - major] - math.floor(slope * target[major] + 0.5) - side  # the v of best[0]
    merged = 0
    for step in range(side):
        u = step if sense > 0 else side - 1 - step
        while merged < side:
            own = merged if sense > 0 else side - 1 - merged
            if sense * (target[major] + u - source[major] - own) < gaps[edge]:
                break
            first = source[1 - major] - radius - math.floor(slope * (source[major] + own) + 0.5) - base
            for v in range(max(0, -first), min(padded, len(best) - first)):
                best[first + v] = min(best[first + v], lines[v * side + own])
            merged += 1
        first = target[1 - major] - math.floor(slope * (target[major] + u) + 0.5) - base
        for v in range(side):
            out[u * u_stride + v * v_stride] = best[first + v]


def ray_distance(
    side: int, corners: Array, directions: Array, weights: Array, *, gaps: Array | int = 0, radius: int = 3
) -> Potential:
    """How far the second node lies from a ray out of the first. Label x · side + y is a cell of the node's window.

    Let u be the axis nearer to the ray, and v the other coordinate less round(slope · u). The cost is
    weight · min(Δv², radius²) if the second node is at least `gap` ahead in u, and weight · radius² if not.

    Args:
        corners: (edges, 2, 2) the lowest cell (x, y) of both nodes' windows.
        directions: (edges, 2).
    """
    count = len(weights)
    directions = _checked("directions", directions, (count, 2))
    if side < 1 or radius < 1 or not directions.any(axis=1).all():
        raise InputError("the side and the radius must be positive, and no direction may be zero")
    corners, gaps = (
        _checked(*given).astype(np.int32) for given in (("corners", corners, (count, 2, 2)), ("gaps", gaps, (count,)))
    )
    data = corners, directions, gaps, _checked("weights", weights, (count,), 0), side, radius
    return Potential(_send_ray, data, count, side * side, side * (4 * (side + 2 * radius) + 3))
