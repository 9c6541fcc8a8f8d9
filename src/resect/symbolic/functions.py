"""The functions of traced numbers, as `resect.optimize.math`. Python's own `abs` and `**` work on them too."""

from resect.symbolic.scalar import atan2, cos, exp, floor, log, maximum, minimum, sin, sqrt, wrap_angle

__all__ = ["atan2", "cos", "exp", "floor", "log", "maximum", "minimum", "sin", "sqrt", "wrap_angle"]
