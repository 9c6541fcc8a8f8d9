"""The names of the camera models, apart from their maths so that the command line can list them at once."""

from typing import Literal, TypeAlias

ModelName: TypeAlias = Literal["pinhole", "radial", "opencv", "fisheye", "equirectangular"]
