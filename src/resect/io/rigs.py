"""Calibrated multi-camera heads, as COLMAP's rig configuration describes them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices, rotation_from_quaternion
from resect.io.colmap_cameras import MODEL_IDS, from_colmap
from resect.io.json_files import read_json
from resect.io.numbers import are_usable
from resect.runtime.arrays import Array, lengths
from resect.runtime.choices import ModelName, checked_choice
from resect.runtime.errors import InputError


@dataclass(frozen=True)
class RigCamera:
    prefix: str
    """Of the names of its frames, or of its video."""
    model: ModelName
    intrinsics: Array
    cam_from_rig: Array
    """(3, 4)."""

    def sized(self, size: tuple[int, int]) -> Cameras:
        """The file has no sizes, so a principal point far from the middle is the only sign of rescaled frames."""
        if np.any(np.abs(self.intrinsics[2:4] / size - 0.5) > 0.15):
            raise InputError(
                f"{self.prefix} has frames of {size[0]}×{size[1]}, but its calibration is centred at "
                f"({self.intrinsics[2]:.0f}, {self.intrinsics[3]:.0f}); give frames of the calibrated size"
            )
        return Cameras((self.model,), np.array([size]), self.intrinsics[None])


def _camera(entry: dict[str, Any]) -> RigCamera:
    name = checked_choice("camera model", entry["camera_model_name"], MODEL_IDS)
    quaternion = np.array([1, 0, 0, 0] if entry.get("ref_sensor") else entry["cam_from_rig_rotation"], float)
    translation = np.array(entry.get("cam_from_rig_translation", [0, 0, 0]), float)
    if quaternion.shape != (4,) or not abs(lengths(quaternion.clip(-2, 2)) - 1) < 0.02:
        raise InputError("the rotation must be a unit quaternion [w, x, y, z]")
    if translation.shape != (3,) or not are_usable(translation):
        raise InputError("the translation must be three numbers")
    pose = pose_matrices(rotation_from_quaternion.evaluate(quaternion[None])[0], translation)
    lens = from_colmap(MODEL_IDS[name], np.array(entry["camera_params"], float, ndmin=1))
    return RigCamera(str(entry["image_prefix"]), *lens, pose)


def read_rig(path: Path) -> list[RigCamera]:
    match read_json(path):
        case [{"cameras": [_, *_] as entries}] | {"cameras": [_, *_] as entries}:
            cameras = []
        case _:
            raise InputError(f'{path} must describe one rig, as [{{"cameras": [...]}}]')
    for number, entry in enumerate(entries, 1):
        try:
            cameras.append(_camera(entry))
        except KeyError as error:
            raise InputError(f"{path}, camera {number}: {error} is missing") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{path}, camera {number}: {str(error)[:400]}") from None
    return cameras
