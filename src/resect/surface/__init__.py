"""Height fields on regular grids: interpolation, the integration of normal maps, and Poisson blending."""

from typing import TYPE_CHECKING

from resect.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from resect.surface.blending import blend
    from resect.surface.grid import Grid
    from resect.surface.interpolation import Surface, interpolate
    from resect.surface.normals import Depth, integrate_normals

__all__ = ["Depth", "Grid", "Surface", "blend", "integrate_normals", "interpolate"]
__getattr__, __dir__ = lazy_names(__name__, __file__)
