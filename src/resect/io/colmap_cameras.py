"""COLMAP's camera models, to and from resect's eight intrinsics."""

import numpy as np

from resect.geometry.cameras import ASPECT, CX, CY, D3, D4, FOCAL, K1, K2, MODELS, Cameras
from resect.geometry.model_names import ModelName
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_EQUIRECTANGULAR = 17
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
}


def from_colmap(model_id: int, parameters: Array) -> tuple[ModelName, Array]:
    if model_id == _EQUIRECTANGULAR and len(parameters) == 2 and parameters.min() > 0:
        return "equirectangular", Cameras.centered("equirectangular", parameters[None], np.zeros(1)).intrinsics[0]
    if model_id not in _LAYOUTS:
        raise InputError(
            f"COLMAP camera model {model_id} is not supported; use a pinhole, radial, OPENCV, fisheye or 360° one"
        )
    model, places = _LAYOUTS[model_id]
    if len(parameters) != len(places) or not np.isfinite(parameters).all() or parameters[0] <= 0:
        raise InputError(f"{parameters.tolist()} are not the parameters of COLMAP camera model {model_id}")
    intrinsics = np.zeros(8)
    intrinsics[list(places)] = parameters
    intrinsics[ASPECT] = intrinsics[ASPECT] / intrinsics[FOCAL] - 1 if ASPECT in places else 0
    return model, intrinsics


def to_colmap(model: ModelName, intrinsics: Array) -> tuple[int, Array]:
    """The first COLMAP model of that kind that holds the intrinsics exactly."""
    if model == "equirectangular":
        return _EQUIRECTANGULAR, 2 * intrinsics[CX:K1]
    used = set(np.flatnonzero(intrinsics)) | set(MODELS[model][1])
    model_id, places = next(
        (key, places) for key, (name, places) in _LAYOUTS.items() if name == model and used <= set(places)
    )
    parameters = intrinsics.copy()
    parameters[ASPECT] = intrinsics[FOCAL] * (1 + intrinsics[ASPECT])
    return model_id, parameters[list(places)]
