"""Looking at a model: in the browser with its photos, or in a notebook."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from resect.io.pictures import read_picture
from resect.io.saved_model import SavedModel
from resect.report.pages import picture_url
from resect.report.viewer import Plot, Viewer
from resect.runtime.errors import InputError
from resect.sfm.data import Reconstruction
from resect.workflows import PathName
from resect.workflows.serving import PageServer, serving

_MOST_POINTS = 10_000_000


@contextmanager
def viewing(
    model: PathName, *, photos: PathName | None = None, port: int = 0, browser: bool = True
) -> Iterator[PageServer]:
    """Serves a folder of results or a COLMAP model."""
    saved = SavedModel.open(Path(model), None if photos is None else Path(photos))
    viewer, names = Viewer(saved.model, _MOST_POINTS, bool(saved.report)), saved.model.names

    def photo(number: Any) -> str:
        if type(number) is not int or not 0 <= number < len(names):
            raise InputError("there is no such camera")
        return picture_url(read_picture(saved.photo(names[number])), 1600)

    page = viewer.page(Path(model).resolve().name, embedded=False)
    with serving(page, {"points": lambda _: viewer.points, "photo": photo}, port=port, browser=browser) as server:
        yield server


def plot(model: Reconstruction | PathName, *, height: int = 520, max_points: int = 200_000) -> Plot:
    """The points and cameras in 3D, as the value of a notebook's cell. It needs no server.

    Args:
        model: A reconstruction, a folder of results, or a COLMAP model.
        height: In pixels.
        max_points: A larger model is sampled; each point adds 21 bytes to the notebook.
    """
    if isinstance(model, Reconstruction):
        viewer = Viewer(model, max_points, is_upright=True)
    else:
        saved = SavedModel.open(Path(model))
        viewer = Viewer(saved.model, max_points, bool(saved.report))
    return Plot(viewer.page("resect", embedded=True), height)
