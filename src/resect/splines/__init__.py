"""Quadtree splines, and what stands on them: surfaces from one photo, and optical flow."""

from typing import TYPE_CHECKING

from resect.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from resect.splines.bending import refined_by_curvature
    from resect.splines.constraints import Constraint, Sculpture
    from resect.splines.fitting import fit_quadtree
    from resect.splines.flow import Flow, optical_flow
    from resect.splines.quadtree import Quadtree
    from resect.splines.rasters import rasterize
    from resect.splines.relief import Relief, build_relief

__all__ = [
    "Constraint", "Flow", "Quadtree", "Relief", "Sculpture", "build_relief", "fit_quadtree", "optical_flow",
    "rasterize", "refined_by_curvature",
]  # fmt: skip

__getattr__, __dir__ = lazy_names(__name__, __file__)
