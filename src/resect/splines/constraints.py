"""What is drawn on a photo to give it a shape.

Points are pixels (x, y), from (0, 0) at the top left corner. Heights are in pixels too, towards the viewer.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from resect.runtime.arrays import Array, lengths
from resect.runtime.choices import checked_choice
from resect.runtime.errors import InputError

Kind: TypeAlias = Literal["height", "normal", "tear", "crease", "plane", "curve", "detail"]

_FEWEST_POINTS = {"height": 1, "normal": 1, "tear": 2, "crease": 2, "plane": 3, "curve": 2, "detail": 3}
RESOLUTIONS = (64, 128, 256, 512)
_MAX_CONSTRAINTS, _MAX_LENGTH = 5000, 500  # the length is in longer sides of the photo


def _numbers(value: Any, shape: tuple[int, ...], expected: str) -> Array:
    """In `shape`, -1 is any length."""
    try:
        array = np.array(value)
    except ValueError:
        raise InputError(expected) from None
    fits = array.ndim == len(shape) and all(size in (-1, own) for size, own in zip(shape, array.shape, strict=True))
    if not (fits and array.dtype.kind in "iuf" and np.all(np.abs(array) <= 1e9)):
        raise InputError(expected)
    return array.astype(float)


@dataclass(frozen=True, eq=False)
class Constraint:
    kind: Kind
    points: Array
    """(n, 2): one point, a line, or the outline of a plane or of more detail. Repeat the first to close a line."""
    height: float | None = None
    """For a height, which holds at a point or along a line."""
    normal: Array | None = None
    """For a normal: (right, up, towards the viewer), of any length."""

    def __post_init__(self) -> None:
        checked_choice("kind", self.kind, _FEWEST_POINTS)
        object.__setattr__(self, "points", _numbers(self.points, (-1, 2), "points must be a list of [x, y] numbers"))
        if len(self.points) < _FEWEST_POINTS[self.kind]:
            raise InputError(f"a {self.kind} needs at least {_FEWEST_POINTS[self.kind]} points")
        for name in ("height", "normal"):
            if getattr(self, name) is not None and self.kind != name:
                raise InputError(f"a {self.kind} takes no {name}; add that as a constraint of its own")
        if self.kind == "height":
            object.__setattr__(self, "height", float(_numbers(self.height, (), "its height must be a number")))
        if self.kind == "normal":
            normal = _numbers(self.normal, (3,), "its normal must be three numbers")
            if len(self.points) > 1 or not normal[2] > 0.01 * lengths(normal):
                raise InputError("a normal takes one point, and must face the viewer (a positive third number)")
            object.__setattr__(self, "normal", normal)


@dataclass(frozen=True, eq=False)
class Sculpture:
    size: tuple[int, int]
    """The photo's (width, height)."""
    constraints: tuple[Constraint, ...] = ()
    resolution: int = 256
    """The smallest cells along the photo's longer side."""

    def __post_init__(self) -> None:
        size = _numbers(self.size, (2,), "the size must be two numbers, [width, height]")
        if size.min() < 1 or np.any(size % 1):
            raise InputError("the size must be two positive whole numbers")
        if self.resolution not in RESOLUTIONS:
            raise InputError(f"the resolution must be one of {', '.join(map(str, RESOLUTIONS))}")
        object.__setattr__(self, "size", (int(size[0]), int(size[1])))
        object.__setattr__(self, "resolution", int(self.resolution))
        if len(self.constraints) > _MAX_CONSTRAINTS:
            raise InputError(f"there are over {_MAX_CONSTRAINTS:,} constraints")
        for number, constraint in enumerate(self.constraints, 1):
            margin = 1e-6 if constraint.kind in ("height", "normal", "curve") else size.max()
            if np.any((constraint.points < -margin) | (constraint.points > size + margin)):
                raise InputError(f"constraint {number} lies off the photo, which is {self.size[0]}×{self.size[1]}")
        if sum(lengths(np.diff(own.points, axis=0)).sum() for own in self.constraints) > _MAX_LENGTH * size.max():
            raise InputError(f"the lines are over {_MAX_LENGTH} times as long as the photo")

    def resized(self, width: int, height: int) -> Self:
        """For a larger or smaller copy of the photo."""
        scales = np.array([width, height]) / self.size
        if np.ptp(scales) * min(self.size) > 1 + scales.max():  # more than rounding either size explains
            raise InputError(f"it was drawn on a photo of {self.size[0]}×{self.size[1]}, not {width}×{height}")
        constraints = tuple(
            replace(own, points=own.points * scales, height=own.height and own.height * scales.mean())
            for own in self.constraints
        )
        return replace(self, size=(width, height), constraints=constraints)
