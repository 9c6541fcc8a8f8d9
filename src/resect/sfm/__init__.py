"""Structure from motion: from matched features to cameras and points, all cameras at once."""

from typing import TYPE_CHECKING

from resect.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from resect.sfm.averaging import average_positions, average_rotations, position_cameras

__all__ = ["average_positions", "average_rotations", "position_cameras"]
__getattr__, __dir__ = lazy_names(__name__, __file__)
