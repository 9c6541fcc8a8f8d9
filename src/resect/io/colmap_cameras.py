"""COLMAP's camera models, to and from resect's eight intrinsics."""

from collections.abc import Sequence

import numpy as np

from resect.geometry.cameras import ASPECT, CX, CY, D3, D4, FOCAL, K1, K2, MODELS, Cameras
from resect.runtime.arrays import Array
from resect.runtime.choices import ModelName
from resect.runtime.errors import InputError

_EQUIRECTANGULAR = 17
_LARGEST, _LONGEST_SIDE = 1e12, 1_000_000
# COLMAP's id: the model here, and where its parameters go, with fy in the place of the aspect. Simplest first.
_LAYOUTS: dict[int, tuple[ModelName, tuple[int, ...]]] = {
    0: ("pinhole", (FOCAL, CX, CY)),
    1: ("pinhole", (FOCAL, ASPECT, CX, CY)),
    2: ("radial", (FOCAL, CX, CY, K1)),
    3: ("radial", (FOCAL, CX, CY, K1, K2)),
    4: ("opencv", (FOCAL, ASPECT, CX, CY, K1, K2, D3, D4)),
    5: ("fisheye", (FOCAL, ASPECT, CX, CY, K1, K2, D3, D4)),
    8: ("fisheye", (FOCAL, CX, CY, K1)),
    9: ("fisheye", (FOCAL, CX, CY, K1, K2)),
    14: ("fisheye", (FOCAL, CX, CY)),
    15: ("fisheye", (FOCAL, ASPECT, CX, CY)),
}

MODEL_NAMES = {
    0: "SIMPLE_PINHOLE", 1: "PINHOLE", 2: "SIMPLE_RADIAL", 3: "RADIAL", 4: "OPENCV", 5: "OPENCV_FISHEYE",
    8: "SIMPLE_RADIAL_FISHEYE", 9: "RADIAL_FISHEYE", 14: "SIMPLE_FISHEYE", 15: "FISHEYE",
    _EQUIRECTANGULAR: "EQUIRECTANGULAR",
}  # fmt: skip
MODEL_IDS = {name: number for number, name in MODEL_NAMES.items()}
# Lenses that resect does not have: name, number of parameters, and the model that their first parameters make up.
FOREIGN_MODELS = {
    6: ("FULL_OPENCV", 12, 4), 7: ("FOV", 5, 1), 10: ("THIN_PRISM_FISHEYE", 12, 15),
    11: ("RAD_TAN_THIN_PRISM_FISHEYE", 16, 5), 12: ("SIMPLE_DIVISION", 4, 0), 13: ("DIVISION", 5, 1),
    16: ("EUCM", 6, 1),
}  # fmt: skip


def nearest_supported(model_id: int, parameters: Array) -> tuple[int, Array]:
    """Good enough to draw the camera, but not to project with."""
    if model_id not in FOREIGN_MODELS:
        return model_id, parameters
    return FOREIGN_MODELS[model_id][2], parameters[: parameter_count(FOREIGN_MODELS[model_id][2])]


def checked_sizes(widths: Sequence[int], heights: Sequence[int]) -> Array:
    """(cameras, 2)."""
    if not all(1 <= side <= _LONGEST_SIDE for side in (*widths, *heights)):
        raise InputError(f"a camera's width or height is not positive, or is over {_LONGEST_SIDE:,} pixels")
    return np.column_stack([widths, heights]).astype(np.int64)


def from_colmap(model_id: int, parameters: Array) -> tuple[ModelName, Array]:
    focals = 2 if ASPECT in _LAYOUTS.get(model_id, ("", (ASPECT,)))[1] else 1  # a panorama has its two sides there
    fitting = parameters.shape == (parameter_count(model_id),) and np.all(np.abs(parameters) <= _LARGEST)
    if not (fitting and parameters[:focals].min() >= 1 / _LARGEST):
        given = parameters.ravel()[:16].tolist()
        raise InputError(f"{given} are not the parameters of COLMAP's camera model {MODEL_NAMES[model_id]}")
    if model_id == _EQUIRECTANGULAR:
        return "equirectangular", Cameras.centered("equirectangular", parameters[None], np.zeros(1)).intrinsics[0]
    model, places = _LAYOUTS[model_id]
    intrinsics = np.zeros(8)
    intrinsics[list(places)] = parameters
    intrinsics[ASPECT] = intrinsics[ASPECT] / intrinsics[FOCAL] - 1 if ASPECT in places else 0
    return model, intrinsics


def free_intrinsics(model_id: int) -> list[int]:
    """Those that COLMAP adjusts by default: all but the principal point."""
    return [place for place in _LAYOUTS.get(model_id, ("", ()))[1] if place not in (CX, CY)]


def parameter_count(model_id: int) -> int:
    if model_id not in MODEL_NAMES:
        raise InputError(
            f"COLMAP camera model {model_id} is not supported; use a pinhole, radial, OPENCV, fisheye or 360° one"
        )
    return 2 if model_id == _EQUIRECTANGULAR else len(_LAYOUTS[model_id][1])


def to_colmap(model: ModelName, intrinsics: Array, model_id: int | None = None) -> tuple[int, Array]:
    """By default, the first COLMAP model of that kind that holds the intrinsics exactly."""
    if model == "equirectangular":
        return _EQUIRECTANGULAR, 2 * intrinsics[CX:K1]
    used = set(np.flatnonzero(intrinsics)) | set(MODELS[model][1])
    if model_id is None:
        model_id = next(key for key, (name, places) in _LAYOUTS.items() if name == model and used <= set(places))
    parameters = intrinsics.copy()
    parameters[ASPECT] = intrinsics[FOCAL] * (1 + intrinsics[ASPECT])
    return model_id, parameters[list(_LAYOUTS[model_id][1])]
