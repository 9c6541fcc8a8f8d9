"""The plot of a model's cameras against a reference."""

from pathlib import Path

import numpy as np

from resect.report.figures import plotting
from resect.runtime.arrays import Array


def plot_comparison(centers: Array, reference: Array, positions: Array, rotations_deg: Array, path: Path) -> None:
    """Aligned centres (n, 3) along the reference's two widest axes, and each camera's errors (n,)."""
    axes = np.sort(np.argsort(np.ptp(reference, axis=0))[1:])
    size = 6 if len(centers) < 200 else 2
    with plotting(path, 1, 3, (4.2, 3.8)) as (plan, *panels):
        plan.plot(*reference[:, axes].T, "o", color="0.7", markersize=size + 2, label="reference")
        plan.plot(*centers[:, axes].T, ".", markersize=size, label="model")
        plan.set(xlabel="xyz"[axes[0]], ylabel="xyz"[axes[1]], title="Cameras after alignment")
        plan.set_aspect("equal", "datalim")
        plan.legend()
        titles = "Position error, in the reference's unit", "Rotation error, in degrees"
        for panel, errors, title in zip(panels, (positions, rotations_deg), titles, strict=True):
            panel.plot(errors, ".-", linewidth=0.7, markersize=size)
            panel.set(xlabel="pose", title=title, ylim=(0, 1.1 * errors.max() or 1))
