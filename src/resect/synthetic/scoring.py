"""How far a model's cameras are from the truth."""

from dataclasses import dataclass

import numpy as np

from resect.geometry.alignment import Similarity
from resect.geometry.rotations import angles_between, nearest_rotations, transposed
from resect.runtime.arrays import Array, lengths


@dataclass(frozen=True)
class PoseErrors:
    """For each camera, after the best change of frame."""

    positions: Array
    """In the truth's unit."""
    rotations_deg: Array


def pose_errors(poses: Array, truth: Array) -> PoseErrors:
    """Of world_from_cam poses (n, 3, 4)."""
    aligned = Similarity.between(poses[:, :, 3], truth[:, :, 3])(poses[:, :, 3])
    # Centres along a line leave the roll open, so the rotations get an alignment of their own.
    turn = nearest_rotations(np.sum(truth[:, :, :3] @ transposed(poses[:, :, :3]), axis=0))
    return PoseErrors(
        lengths(aligned - truth[:, :, 3]), np.degrees(angles_between(turn @ poses[:, :, :3], truth[:, :, :3]))
    )
