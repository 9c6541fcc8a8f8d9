"""Matplotlib figures without pyplot, so without a screen or global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from resect.io.atomic import replacing

FIGURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@contextmanager
def plotting(
    path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (5, 4), **each: Any
) -> Iterator[Any]:
    """Yields the axes, each `size` inches, and then saves the figure."""
    with rc_context({"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
        yield figure.subplots(rows, columns, subplot_kw=each)
        with replacing(path) as new:
            figure.savefig(new)
