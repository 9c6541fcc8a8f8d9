"""The similarity between two sets of corresponding points, and the errors of poses that it leaves."""

from dataclasses import dataclass

import numpy as np

from resect.geometry.rotations import angles_between, nearest_rotations, transposed
from resect.runtime.arrays import Array, lengths


@dataclass(frozen=True)
class Similarity:
    """x ↦ scale · rotation x + translation."""

    scale: float
    rotation: Array
    translation: Array

    def __call__(self, points: Array) -> Array:
        return self.scale * points @ self.rotation.T + self.translation

    @classmethod
    def between(cls, source: Array, target: Array) -> "Similarity":
        """The least-squares map of points (n, 3) onto their targets (Umeyama 1991)."""
        source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
        covariance = (target - target_mean).T @ (source - source_mean)
        rotation = nearest_rotations(covariance)
        scale = float(np.sum(covariance * rotation) / np.sum((source - source_mean) ** 2))
        return cls(scale, rotation, target_mean - scale * rotation @ source_mean)


@dataclass(frozen=True)
class PoseErrors:
    """For each camera, after the best change of frame."""

    positions: Array
    """In the truth's unit."""
    rotations_deg: Array
    alignment: Similarity
    """Of the centres, onto the truth's."""


def pose_errors(poses: Array, truth: Array, keep_scale: bool = False) -> PoseErrors:
    """Of world_from_cam poses (n, 3, 4)."""
    centers, targets = poses[:, :, 3], truth[:, :, 3]
    alignment = Similarity.between(centers, targets)
    if keep_scale:
        alignment = Similarity(1.0, alignment.rotation, np.mean(targets - centers @ alignment.rotation.T, axis=0))
    # Centres along a line leave the roll open, so the rotations get an alignment of their own.
    turn = nearest_rotations(np.sum(truth[:, :, :3] @ transposed(poses[:, :, :3]), axis=0))
    angles = angles_between(turn @ poses[:, :, :3], truth[:, :, :3])
    return PoseErrors(lengths(alignment(centers) - targets), np.degrees(angles), alignment)
