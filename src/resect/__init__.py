"""Photos and video to cameras, 3D points and surfaces, on one sparse optimiser."""

from typing import TYPE_CHECKING

from resect.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from resect import fit, linear, mrf, optimize, sfm, splines, surface
    from resect.runtime.errors import ResectError
    from resect.sfm.data import Reconstruction
    from resect.workflows.adjust import adjust
    from resect.workflows.blend import blend_files
    from resect.workflows.compare import compare
    from resect.workflows.export import export
    from resect.workflows.flow import flow
    from resect.workflows.map_database import map_database
    from resect.workflows.pictures import align, calibrate, find
    from resect.workflows.reconstruct import reconstruct
    from resect.workflows.revisits import revisits
    from resect.workflows.route import fit_route
    from resect.workflows.sculpt import sculpt
    from resect.workflows.stabilize import stabilize
    from resect.workflows.stitch import stitch
    from resect.workflows.surface import grid_surface
    from resect.workflows.tour import tour
    from resect.workflows.view import plot

__version__ = "0.3.0"
__all__ = [
    "Reconstruction", "ResectError", "adjust", "align", "blend_files", "calibrate", "compare", "export", "find", "fit",
    "fit_route", "flow", "grid_surface", "linear", "map_database", "mrf", "optimize", "plot", "reconstruct", "revisits",
    "sculpt", "sfm", "splines", "stabilize", "stitch", "surface", "tour",
]  # fmt: skip
__getattr__, __dir__ = lazy_names(__name__, __file__)
