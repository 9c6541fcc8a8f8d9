"""The similarity between two sets of corresponding points."""

from dataclasses import dataclass

import numpy as np

from resect.geometry.rotations import nearest_rotations
from resect.runtime.arrays import Array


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
