"""Trajectories as text, a camera-to-world pose a row.

TUM has `time x y z qx qy qz qw`. KITTI has the 12 numbers of [R | t] by rows, perhaps after a frame number.
"""

from pathlib import Path

import numpy as np

from resect.geometry.rotations import Rotation3, nearest_rotations, quaternion_from_rotation, rotation_from_quaternion
from resect.geometry.trajectory import Trajectory
from resect.io.atomic import replacing
from resect.io.number_tables import read_matrix
from resect.io.numbers import lines_of, write_lines
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError


def read_trajectory(path: Path) -> Trajectory:
    table = read_matrix(path)
    table = table[:, ~np.isnan(table).all(axis=0)]
    table = table[~np.isnan(table).all(axis=1)]
    if (width := table.shape[1]) not in (8, 12, 13):
        raise InputError(f"{path} is no trajectory: a row has 8 numbers (TUM), or 12 or 13 (KITTI), not {width}")

    def refuse(faults: Array, problem: str) -> None:
        if faults.any():
            raise InputError(f"{path}, pose {np.argmax(faults) + 1}: {problem}")

    refuse(np.isnan(table.sum(axis=1)), "a number is missing")
    times = np.arange(len(table), dtype=float) if width == 12 else table[:, 0]
    refuse(np.diff(times, prepend=-np.inf) <= 0, "the time does not increase")
    if width == 8:
        refuse(np.abs(lengths(table[:, 4:]) - 1) > 0.02, "the last four numbers are no unit quaternion")
        return Trajectory(times, rotation_from_quaternion.evaluate(table[:, [7, 4, 5, 6]]), table[:, 1:4])
    poses = table[:, -12:].reshape(-1, 3, 4)
    refuse(Rotation3.fault(poses), "the matrix is no rotation and translation")
    return Trajectory(times, nearest_rotations(poses[:, :, :3]), poses[:, :, 3])


def write_trajectory(trajectory: Trajectory, path: Path) -> None:
    """In TUM's format."""
    quaternions = quaternion_from_rotation.evaluate(trajectory.world_from_cam)[:, [1, 2, 3, 0]]
    table = np.column_stack([trajectory.times, trajectory.centers, quaternions])
    with replacing(path) as new:
        write_lines(new, ["# timestamp tx ty tz qx qy qz qw", *lines_of(table, "%.6f" + " %.12g" * 7)], False)
