"""Interpolated look-ups in an array."""

import itertools
import math

from resect.runtime.errors import InputError
from resect.symbolic.scalar import Number, Scalar, floor, scalar, total, where


class Grid:
    """An array that all rows of a batch share. Coordinates are indices; beyond the border, the border's value holds."""

    def __init__(self, argument: int, shape: tuple[int, ...]) -> None:
        self._first, self.shape = Scalar("input", value=(argument, 0)), shape

    def linear(self, *coordinates: Number) -> Scalar:
        return self._interpolated(coordinates, cubic=False)

    def cubic(self, *coordinates: Number) -> Scalar:
        """Catmull–Rom, whose derivative is continuous."""
        return self._interpolated(coordinates, cubic=True)

    def _interpolated(self, coordinates: tuple[Number, ...], cubic: bool) -> Scalar:
        if len(coordinates) != len(self.shape):
            raise InputError(f"an array of shape {self.shape} takes {len(self.shape)} coordinates")
        taps = []
        for axis, (coordinate, length) in enumerate(zip(coordinates, self.shape, strict=True)):
            x = _clamped(scalar(coordinate), length)
            t, stride = x - floor(x), math.prod(self.shape[axis + 1 :])
            weights = {0: 1 - t, 1: t}
            if cubic:
                weights = {
                    -1: -0.5 * t * (1 - t) ** 2,
                    0: 1 + t * t * (1.5 * t - 2.5),
                    1: t * (0.5 + t * (2 - 1.5 * t)),
                    2: 0.5 * t * t * (t - 1),
                }
            taps.append([(_clamped(floor(x) + step, length) * stride, weight) for step, weight in weights.items()])
        return total(
            math.prod(
                (weight for _, weight in corner),
                start=Scalar("lookup", (self._first, total(index for index, _ in corner))),
            )
            for corner in itertools.product(*taps)
        )


def _clamped(x: Scalar, length: int) -> Scalar:
    """NaN becomes zero, so that no look-up leaves the array."""
    return where(x > length - 1, length - 1, where((x > 0) | (x == 0), x, 0))
