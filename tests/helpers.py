import numpy as np

from resect.geometry.alignment import pose_errors
from resect.geometry.cameras import Cameras


def cameras_of(*intrinsics, model="radial", size=(800, 600)):
    padded = np.array([[*own, *[0] * (8 - len(own))] for own in intrinsics], float)
    return Cameras((model,) * len(padded), np.array([size] * len(padded)), padded)


def truth_of(model, shoot):
    return shoot.poses[[shoot.names.index(name) for name in model.names]]


def errors_of(model, shoot):
    return pose_errors(model.poses, truth_of(model, shoot))
