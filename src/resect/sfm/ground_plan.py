"""A first, robust fit of a model to positions on the map: level, and from above."""

import math
from dataclasses import dataclass

import numpy as np

from resect.fit.planar_similarity import PLANAR_SIMILARITY
from resect.geometry.alignment import Similarity
from resect.geometry.rotations import leveling, turns_about_z
from resect.runtime.arrays import Array, lengths
from resect.sfm.upright import Up


@dataclass(frozen=True)
class GroundPlan:
    """A level similarity that puts most points on their targets."""

    similarity: Similarity
    up: Up
    scatter: float
    """The typical miss, in metres."""
    width: float
    """The fitted points' diameter, roughly."""
    agreeing: int

    @property
    def informative(self) -> bool:
        return self.width > 4 * self.scatter


def fit_ground_plan(points: Array, targets: Array, ups: list[Up], seed: int) -> GroundPlan | None:
    """For targets (n, 2 or 3) with NaN where there is none. A later `up` has to fit clearly better."""
    known, plans = np.isfinite(targets[:, 0]) & np.isfinite(points[:, 0]), []
    points, targets = points[known], targets[known]
    if len(points) < 2 or not (radius := np.median(lengths(targets[:, :2] - np.median(targets[:, :2], axis=0)))) > 0:
        return None
    for up in ups:
        level = points @ leveling(up.direction).T
        rows, threshold = np.column_stack([level[:, :2], targets[:, :2]]), radius / 2
        fits = PLANAR_SIMILARITY.fit(rows, np.array([0, len(rows)]), threshold, samples=(50, 500), seed=seed)
        factor, shift = np.nan_to_num(fits.models[0]).view(complex)
        if factor == 0:
            continue
        rotation = turns_about_z(np.angle([factor]))[0] @ leveling(up.direction)
        misses = (
            targets
            - Similarity(abs(factor), rotation, np.array([shift.real, shift.imag, 0]))(points)[:, : targets.shape[1]]
        )
        heights = misses[:, 2:][np.isfinite(misses[:, 2:])]
        translation = np.array(
            [shift.real, shift.imag, np.median(heights) if len(heights) else -abs(factor) * np.median(level[:, 2])]
        )
        scatter = np.median(lengths(misses[:, :2])) * (len(rows) / max(len(rows) - 2, 0.5)) ** 0.5
        width = math.sqrt(12 * np.var(level[fits.inliers, :2], axis=0).sum()) * abs(factor)
        slope = np.median(np.abs(heights - translation[2])) if len(heights) else 0
        plans.append(
            (
                math.hypot(scatter, slope, 0.02 * radius),
                GroundPlan(Similarity(abs(factor), rotation, translation), up, scatter, width, int(fits.counts[0])),
            )
        )
    return min(enumerate(plans), key=lambda entry: entry[1][0] * 2 ** entry[0])[1][1] if plans else None


def is_mirrored(points: Array, targets: Array, plan: GroundPlan, ups: list[Up], seed: int) -> bool:
    """Whether the targets fit clearly better with their first two coordinates swapped."""
    if plan.scatter < 0.05 * plan.width and plan.agreeing > 0.7 * np.isfinite(targets[:, 0]).sum():
        return False
    mirrored = fit_ground_plan(points, targets[:, [1, 0, 2]], ups, seed)
    return bool(
        mirrored
        and mirrored.informative
        and (mirrored.scatter < plan.scatter / 2 or mirrored.agreeing > 1.3 * plan.agreeing)
    )
