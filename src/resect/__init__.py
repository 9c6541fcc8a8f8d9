"""Photos to cameras and 3D points, on one sparse optimiser."""

from typing import TYPE_CHECKING

from resect.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from resect import mrf, optimize, sfm
    from resect.runtime.errors import ResectError
    from resect.sfm.data import Reconstruction
    from resect.workflows.adjust import adjust
    from resect.workflows.map_database import map_database
    from resect.workflows.reconstruct import reconstruct

__version__ = "0.1.0"
__all__ = ["Reconstruction", "ResectError", "adjust", "map_database", "mrf", "optimize", "reconstruct", "sfm"]
__getattr__ = lazy_names(
    __name__,
    {
        "Reconstruction": "sfm.data",
        "ResectError": "runtime.errors",
        "adjust": "workflows.adjust",
        "map_database": "workflows.map_database",
        "mrf": "mrf",
        "optimize": "optimize",
        "reconstruct": "workflows.reconstruct",
        "sfm": "sfm",
    },
)
