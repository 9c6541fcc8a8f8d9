"""Fit a model to the columns of a table."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from resect import fit
from resect.io.atomic import check_output
from resect.io.number_tables import read_columns
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_AXES = {
    "x": ("x", "easting", "east", "e"),
    "y": ("y", "northing", "north", "n"),
    "z": ("z", "height", "elevation", "h"),
}
_PAIRS = {f"{axis}{k}": (f"{axis}{k}", f"{other}{k}") for k in (1, 2) for axis, other in ("xu", "yv")}


def _noise_names(axes: str) -> dict[str, tuple[str, ...]]:
    sigmas = {
        f"sigma_{a}": (f"sigma{a}", f"s{a}", f"sd{a}", f"{a}err", f"{a}error", f"{a}sigma", f"σ{a}") for a in axes
    }
    weights = {f"weight_{a}": (f"weight{a}", f"w{a}") for a in axes}
    return sigmas | weights | {"sigma": ("sigma", "sd", "σ"), "weight": ("weight", "weights")}


def _sigmas(columns: dict[str, Array], axes: str, source: Path) -> Array | None:
    """(rows, axes). A weight is 1 / σ². A plain one is the last axis's, and an axis with none is exact."""
    if not (given := {name: own for name, own in columns.items() if name not in axes}):
        return None
    sigmas = np.zeros((len(columns["x"]), len(axes)))
    for name, own in given.items():
        if len(wrong := np.flatnonzero(~(own > 0 if name.startswith("weight") else own >= 0))):
            raise InputError(f"{source}: the {name} of data row {wrong[0] + 1} is missing or not positive")
        sigmas[:, axes.index(name[-1]) if "_" in name else -1] = own**-0.5 if name.startswith("weight") else own
    return sigmas


def _plain(value: Any) -> Any:
    """For JSON, which has no NaN."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [_plain(own) for own in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fit_table(
    kind: str, source: Path, plot: Path | None, *, degree: int | None, cost: Any, robust: bool | None, **how: Any
) -> dict[str, Any]:
    """Returns what `resect fit --json` prints. `how` is for `Robust`."""
    if plot:
        from resect.report.figures import FIGURE_SUFFIXES

        check_output(plot, source, suffixes=FIGURE_SUFFIXES)
    if (degree is None) == (kind == "polynomial"):
        raise InputError("a polynomial needs --degree, and no other model takes it")
    if robust is None:
        robust = kind != "polynomial" or how["threshold"] is not None or how["method"] != "mixture"
    robustness, extra = robust and fit.Robust(**how), {}
    result: Any
    if kind in ("line", "plane", "polynomial"):
        axes = "xyz" if kind == "plane" else "xy"
        columns = read_columns(source, {axis: _AXES[axis] for axis in axes} | _noise_names(axes), list(axes))
        points, sigmas = np.column_stack([columns[axis] for axis in axes]), _sigmas(columns, axes, source)
        if degree is not None:
            if sigmas is not None and sigmas[:, 0].any():
                raise InputError(f"{source} gives errors in x, which only a line or a plane takes")
            result = fit.polynomial(
                points[:, 0], points[:, 1], degree, sigma=None if sigmas is None else sigmas[:, 1], robust=robustness
            )
            extra = {"coefficients": result.parameters, "coefficient_deviations": result.deviations}
        else:
            result = (fit.line if kind == "line" else fit.plane)(points, sigma=sigmas, robust=robustness)
            extra = {"normal": result.normal, "offset": result.offset, "coefficients": result.coefficients}
            extra["coefficient_deviations"] = np.sqrt(np.abs(np.diag(result.coefficient_covariance)))
            if kind == "line":
                extra["intercept"], extra["slope"] = result.coefficients
    else:
        columns = read_columns(source, _PAIRS, ["x1", "y1", "x2", "y2"])
        points = np.column_stack([columns[name] for name in ("x1", "y1", "x2", "y2")])
        result = getattr(fit, kind)(points[:, :2], points[:, 2:], cost=cost, robust=robustness)
        extra = {"matrix": result.matrix}
    if plot:
        from resect.report.fits import plot_fit

        plot_fit(kind, points, result, plot)
    report = {"model": kind, "rows": len(points), "inliers": result.inliers.sum(), **extra}
    report |= {
        name: getattr(result, name)
        for name in ("parameters", "covariance", "sigma", "chi_square", "freedom", "probability")
    }
    report["outlier_rows"] = np.flatnonzero(~result.inliers) + 1
    return {name: _plain(value) for name, value in report.items()}
