"""A regular grid of nodes in the plane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.memory import require_memory

_BYTES_PER_NODE = 700  # two trial fits at a time
_NODES_PER_POINT = 8
_DEFAULT_NODES = (100**2, 2000**2)


def check_memory(shape: tuple[float, float], bytes_per_node: int = _BYTES_PER_NODE) -> None:
    job = f"a grid of {shape[1]:,.0f} × {shape[0]:,.0f} nodes"
    require_memory(float(shape[0]) * float(shape[1]) * bytes_per_node, job, "use a wider spacing or narrower bounds")


def _checked_spacing(spacing: float) -> float:
    if not 0 < spacing < math.inf:
        raise InputError(f"the spacing must be a positive number, not {spacing}")
    return spacing


def _checked_bounds(bounds: Sequence[float]) -> Sequence[float]:
    if len(bounds) != 4 or not (np.isfinite(bounds).all() and bounds[0] < bounds[1] and bounds[2] < bounds[3]):
        raise InputError(f"the bounds must be XMIN XMAX YMIN YMAX, each minimum below its maximum, not {bounds}")
    return bounds


@dataclass(frozen=True)
class Grid:
    """Node [row, column] is at (xs[column], ys[row]), so row 0 has the least y."""

    shape: tuple[int, int]
    """(rows, columns)."""
    origin: tuple[float, float] = (0.0, 0.0)
    """(x, y) of node [0, 0]."""
    spacing: tuple[float, float] = (1.0, 1.0)
    """Along x, and along y."""

    def __post_init__(self) -> None:
        if min(self.shape) < 2:
            raise InputError(f"a grid needs at least 2 × 2 nodes, not {self.shape[1]} × {self.shape[0]}")
        _checked_spacing(min(self.spacing))

    @classmethod
    def spanning(cls, bounds: Sequence[float], spacing: float) -> "Grid":
        """With nodes on the bounds (xmin, xmax, ymin, ymax). A spacing that does not divide them is fitted to them."""
        bounds = _checked_bounds(bounds)
        width, height = float(bounds[1] - bounds[0]), float(bounds[3] - bounds[2])
        check_memory((height / _checked_spacing(spacing) + 1, width / spacing + 1))
        across, up = max(round(width / spacing), 1), max(round(height / spacing), 1)
        return cls((up + 1, across + 1), (float(bounds[0]), float(bounds[2])), (width / across, height / up))

    @classmethod
    def around(cls, points: Array, spacing: float | None = None, bounds: Sequence[float] | None = None) -> "Grid":
        """For points (n, 2 or more). By default a round spacing gives some nodes a point, and bounds are multiples."""
        places = np.asarray(points, float)[:, :2]
        low, high = places.min(axis=0), places.max(axis=0)
        if spacing is None:
            sides = high - low if bounds is None else np.ptp(np.reshape(_checked_bounds(bounds), (2, 2)), axis=1)
            if not sides.max() > 0:
                raise InputError("the points cover no area; give bounds")
            area = np.prod(np.maximum(sides, sides.max() / 100))
            wanted = math.sqrt(area / np.clip(_NODES_PER_POINT * len(points), *_DEFAULT_NODES))
            decade = 10.0 ** math.floor(math.log10(wanted))
            spacing = min((k * decade for k in (1, 2, 2.5, 5, 10)), key=lambda own: abs(math.log(own / wanted)))
        if bounds is None:
            first, last = np.floor(low / _checked_spacing(spacing) + 1e-6), np.ceil(high / spacing - 1e-6)
            bounds = (np.column_stack([first, np.maximum(last, first + 1)]).ravel() * spacing).tolist()
        return cls.spanning(bounds, spacing)

    @property
    def xs(self) -> Array:
        return self.origin[0] + self.spacing[0] * np.arange(self.shape[1])

    @property
    def ys(self) -> Array:
        return self.origin[1] + self.spacing[1] * np.arange(self.shape[0])

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        return self.origin[0], float(self.xs[-1]), self.origin[1], float(self.ys[-1])

    @property
    def nodes(self) -> Array:
        """(rows, columns, 2) x and y."""
        return np.stack(np.meshgrid(self.xs, self.ys), axis=-1)

    def in_cells(self, points: Array) -> Array:
        """(n, 2) fractional column and row."""
        return (np.atleast_2d(np.asarray(points, float))[:, :2] - self.origin) / self.spacing

    def contains(self, points: Array) -> Array:
        places = self.in_cells(points)
        return np.all((places > -1e-6) & (places < np.array(self.shape[::-1]) - 1 + 1e-6), axis=1)

    def corners(self, places: Array) -> tuple[Array, Array]:
        """For places in cells: the four nodes (n, 4) of each one's cell, in order, and their bilinear weights."""
        cells = np.clip(np.floor(places), 0, np.array(self.shape[::-1]) - 2)
        u, v = np.clip(places - cells, 0, 1).T
        first = cells.astype(int) @ [1, self.shape[1]]
        weights = np.column_stack([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v])
        return first[:, None] + [0, 1, self.shape[1], self.shape[1] + 1], weights

    def sample(self, values: Array, points: Array) -> Array:
        """Bilinear values at points (n, 2); NaN outside."""
        nodes, weights = self.corners(np.nan_to_num(self.in_cells(points)))
        found = np.sum(np.where(weights > 0, values.ravel()[nodes], 0) * weights, axis=1)
        return np.where(self.contains(points), found, np.nan)
