"""The terms that hold an adjustment to the map: geotags, control points, and which way is up."""

from dataclasses import dataclass

import numpy as np

from resect.geometry.rotations import Pose3
from resect.optimize.losses import Cauchy, Huber
from resect.optimize.problem import Problem
from resect.optimize.residuals import residual
from resect.optimize.variables import VariableRows, Variables
from resect.runtime.arrays import Array
from resect.sfm.control import Sighted
from resect.sfm.positions import position_prior
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector, Vector3

ROBUST_BEYOND = 2.5  # standard deviations


@dataclass(frozen=True)
class Anchors:
    """Weights are one over a standard deviation, and zero for what is not used."""

    tag_weights: Array
    """(photos, 3)."""
    flights: Array
    offsets: Array
    """(flights, 3) a tag less its camera's centre."""
    offset_weights: Array
    control: Sighted
    control_weights: Array
    """(control points, 3)."""
    up_weight: float


@residual
def _tilt(pose: Pose3, bias: Vector3, up: Vector3, weight: Scalar) -> Vector:
    return (pose.rotation @ (up + bias))[:2] * weight


def hold_upright(
    problem: Problem, poses: VariableRows, ups: Array, weight: float, scale: float, bias_weight: float = 1e6
) -> None:
    """Draw a direction of each pose's frame towards the world's z. All may be off by one bias, which has a prior."""
    bias = add_offsets(problem, np.zeros((1, 3)), np.full(3, bias_weight), scale)
    problem.add(_tilt, poses, bias[np.zeros_like(poses.index)], ups, weight * scale, loss=Huber(ROBUST_BEYOND * scale))


def add_offsets(problem: Problem, offsets: Array, weights: Array, scale: float = 1.0) -> Variables:
    unknown = problem.variables(offsets)
    problem.add(position_prior, unknown, np.zeros(3), weights * scale, loss=Cauchy(ROBUST_BEYOND * scale))
    return unknown


@residual
def geotag_error(world_from_cam: Pose3, offset: Vector3, geotag: Vector3, weights: Vector3) -> Vector:
    return position_prior(world_from_cam.translation + offset, geotag, weights)
