"""Photos to cameras and 3D points, on one sparse optimiser."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from resect.runtime.errors import ResectError
    from resect.sfm.data import Reconstruction
    from resect.workflows.map_database import map_database
    from resect.workflows.reconstruct import reconstruct

__version__ = "0.1.0"
__all__ = ["Reconstruction", "ResectError", "map_database", "reconstruct"]

# Imported on first use, so that `resect --help` does not wait for NumPy and Numba.
_HOMES = {
    "Reconstruction": "sfm.data",
    "ResectError": "runtime.errors",
    "map_database": "workflows.map_database",
    "reconstruct": "workflows.reconstruct",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'resect' has no attribute {name!r}")
    return getattr(import_module(f"resect.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
