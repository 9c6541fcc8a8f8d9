"""A height field from scattered heights, slopes and normals (Terzopoulos 1988)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.surface.continuity import Continuity
from resect.surface.grid import Grid, check_memory
from resect.surface.measurements import Measurements
from resect.surface.selection import Choice, cross_validated, find_outliers

_SMOOTHING_RANGE = (1e-6, 1e10)
_CELLS_PER_POINT = 50


@dataclass(frozen=True)
class Surface:
    grid: Grid
    heights: Array
    """(rows, columns); NaN outside the mask."""
    smoothing: float
    held_out_error: float | None
    """The RMS error in cross-validation, if that was run."""
    used: Array
    """(n,) the given heights that are on the grid, in the mask, and not outliers."""
    outliers: Array
    """(n,) those that a robust fit left out."""
    anchored: Array
    """(rows, columns) numbers, from 1, the regions that no height reaches; 0 elsewhere."""

    def at(self, points: Array) -> Array:
        """Bilinear heights at points (n, 2); NaN outside."""
        return self.grid.sample(self.heights, points)


def _table(rows: Array | None, columns: str, name: str) -> Array:
    width = len(columns.split(","))
    table = np.empty((0, width)) if rows is None or len(rows) == 0 else np.asarray(rows, float)
    if table.ndim != 2 or table.shape[1] != width:
        raise InputError(f"{name} must be rows of ({columns}), not of shape {table.shape}")
    if len(wrong := np.flatnonzero(~np.isfinite(table).all(axis=1))):
        raise InputError(f"row {wrong[0]} of the {name} holds NaN or infinity")
    return table


def _slopes_of(normals: Array) -> Array:
    if len(wrong := np.flatnonzero(normals[:, 4] == 0)):
        raise InputError(f"normal {wrong[0]} is horizontal, which no height field has; use a tear")
    return np.column_stack([normals[:, :2], -normals[:, 2:4] / normals[:, 4:]])


def _chosen(data: Measurements, weights: Array, seed: int) -> Choice:
    """By cross-validation, on a grid no finer than it takes to tell the points apart."""

    def distinct(step: int) -> int:
        return len(np.unique(np.rint(data.places[weights > 0] / step) @ [1, 2**26]))

    step, count, shape = 1, distinct(1), data.continuity.grid.shape
    while (
        data.continuity.mask.sum() > _CELLS_PER_POINT * count * (2 * step) ** 2
        and min(shape) > 32 * step
        and distinct(2 * step) > 0.9 * count
    ):
        step *= 2
    if step == 1:
        return cross_validated(data, weights, seed)
    # With cells `step` times as wide, bending and a slope's squared error are step² times as large.
    scale = (1 - data.tension) / step**2 + data.tension
    coarse = Measurements(data.continuity.coarsened(step), *data.given, data.tension / scale)
    choice = cross_validated(coarse, weights * coarse.usable / np.where(data.is_height, 1, step**2), seed)
    return Choice(choice.smoothing / scale, choice.error)


def interpolate(
    grid: Grid,
    heights: Array | None = None,
    *,
    slopes: Array | None = None,
    normals: Array | None = None,
    weights: Array | None = None,
    tension: float = 0.0,
    smoothing: float | None = None,
    tears: Sequence[Array] = (),
    creases: Sequence[Array] = (),
    mask: Array | None = None,
    robust: bool = False,
    seed: int = 0,
) -> Surface:
    """Minimise Σ weight · error² + smoothing · energy. Measurements off the grid or the mask are ignored.

    Args:
        heights: Rows (x, y, z).
        slopes: Rows (x, y, ∂z/∂x, ∂z/∂y). The error is in height per cell.
        normals: Rows (x, y, nx, ny, nz).
        weights: One for each height; 1 by default, as for slopes and normals.
        tension: 0 is a thin plate, 1 a membrane, and anything between a mixture.
        smoothing: With lengths in cells. By default it is chosen by cross-validation.
        tears: Lines, each (k, 2), across which heights may jump.
        creases: Lines across which slopes may jump.
        mask: (rows, columns) true where there is a surface.
        robust: Find gross errors, and leave them out.
        seed: For cross-validation's folds.
    """
    check_memory(grid.shape)
    points = _table(heights, "x, y, z", "heights")
    tilts = np.concatenate(
        [_table(slopes, "x, y, dz/dx, dz/dy", "slopes"), _slopes_of(_table(normals, "x, y, nx, ny, nz", "normals"))]
    )
    given = np.ones(len(points)) if weights is None else np.asarray(weights, float)
    if given.shape != (len(points),) or not np.all((given >= 0) & (given < math.inf)):
        raise InputError("give one weight for each height, each zero or more")
    if not 0 <= tension <= 1:
        raise InputError(f"the tension must be from 0 to 1, not {tension}")
    if smoothing is not None and not 0 <= smoothing <= _SMOOTHING_RANGE[1]:
        raise InputError(f"the smoothing must be from 0 to {_SMOOTHING_RANGE[1]:g}, not {smoothing}")

    inside, tilts = grid.contains(points), tilts[grid.contains(tilts)]
    data = Measurements(Continuity(grid, mask, tears, creases), points[inside], tilts, tension)
    trust = np.append(given[inside], np.ones(2 * len(tilts))) * data.usable
    if not trust.any():
        raise InputError("no point lies within the grid's bounds" + ("" if mask is None else " and its mask"))
    wrong = find_outliers(data, trust) if robust else np.zeros(len(trust), bool)
    trust[wrong] = 0
    smoothing, error, start = _chosen(data, trust, seed) if smoothing is None else Choice(smoothing)
    smoothing = max(smoothing, _SMOOTHING_RANGE[0] * float(trust.max()))
    z = data.fit(trust, smoothing, start, tolerance=1e-6 if start is None else 1e-5)
    z = np.where(data.continuity.mask, z.reshape(grid.shape), np.nan)

    used, outliers = np.zeros((2, len(points)), bool)
    used[inside], outliers[inside] = trust[data.is_height] > 0, wrong[data.is_height]
    numbers, loose = np.zeros(data.continuity.regions.max() + 1, np.int32), data.unanchored(trust)
    numbers[loose] = np.arange(1, len(loose) + 1)
    return Surface(grid, z, smoothing, error, used, outliers, numbers[data.continuity.regions].reshape(grid.shape))
