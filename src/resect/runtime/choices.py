"""The choices of options by name, apart from their code so that the command line can list them at once."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, TypeVar

from resect.runtime.errors import InputError

ModelName: TypeAlias = Literal["pinhole", "radial", "opencv", "fisheye", "equirectangular"]
CalibratedModel: TypeAlias = Literal["pinhole", "radial", "opencv", "fisheye"]
Start: TypeAlias = Literal["auto", "continuous", "discrete"]
ExportFormat: TypeAlias = Literal["splat", "nerfstudio", "colmap-text", "ply", "bal", "bundler", "tum"]

Measure: TypeAlias = Literal["sqdiff", "sqdiff-normed", "ccorr", "ccorr-normed", "ccoeff", "ccoeff-normed"]
MotionModel: TypeAlias = Literal["rigid", "similarity", "affine", "homography"]

TableModel: TypeAlias = Literal[
    "line", "polynomial", "plane", "rigid", "similarity", "affine", "homography", "fundamental"
]
Cost: TypeAlias = Literal["algebraic", "transfer", "symmetric", "sampson", "reprojection"]
RobustMethod: TypeAlias = Literal["mixture", "median"]
MatrixLoss: TypeAlias = Literal["l2", "l1", "poisson"]

LossName: TypeAlias = Literal["l2", "l1", "huber", "cauchy", "tukey", "truncated"]
Strategy: TypeAlias = Literal["simultaneous", "alternating", "wiberg"]

Choice = TypeVar("Choice")


def checked_choice(name: str, value: Choice, choices: Iterable[str]) -> Choice:
    names = tuple(choices)
    if not isinstance(value, str) or value not in names:
        raise InputError(f"the {name} must be one of {', '.join(names)}, not {value!r:.40}")
    return value
