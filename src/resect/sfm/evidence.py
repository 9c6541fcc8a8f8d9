"""Which geotags and control points can be believed."""

import math

import numpy as np

from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError
from resect.sfm.control import Sighted, consistent_control
from resect.sfm.cues import Control
from resect.sfm.ground_plan import GroundPlan, fit_ground_plan, is_mirrored
from resect.sfm.upright import Up

CONTROL_DEVIATION_M = 0.02
_SITE_RADIUS_M = 100_000.0  # beyond it the local frame is no longer level


def usable_tags(geotags: Array, seen: Array) -> Array:
    """NaN for photos outside the model, for tags at another site, and where a stuck receiver repeats its last fix."""
    near = np.flatnonzero(seen & (lengths(np.nan_to_num(geotags)) < _SITE_RADIUS_M) & np.isfinite(geotags[:, 0]))
    fresh, tags = near[np.unique(geotags[near, :2], axis=0, return_index=True)[1]], np.full(geotags.shape, np.nan)
    tags[fresh] = geotags[fresh]
    return tags


def fault_of_tags(
    centers: Array, tags: Array, plan: GroundPlan | None, ups: list[Up], stated: Array, seed: int
) -> str | None:
    """Why geotags cannot give the model a scale, if they cannot. `stated` are their horizontal accuracies."""
    count = int(np.isfinite(tags[:, 0]).sum())
    if plan is None:
        return (
            "the geotags give only one position"
            if count
            else f"no geotags lie within {_SITE_RADIUS_M / 1000:.0f} km of most"
        )
    # A receiver's error drifts smoothly, which no residual shows, and a few tags may fit by chance.
    wander = np.median(stated) if len(stated) else 1.5 + 12 / count
    if count >= 6 and plan.width > 10 * wander and is_mirrored(centers, tags, plan, ups, seed):
        return "the geotags are a mirror image of the cameras: latitude and longitude are probably swapped"
    if plan.agreeing < min(count, 3) or (count < 6 and plan.agreeing < count and plan.scatter > wander):
        return "too few geotags agree with each other"
    return (
        None
        if plan.informative and plan.width > 4 * wander
        else "the geotags scatter about as widely as the cameras lie"
    )


def first_control(control: Control, sighted: Sighted, by_tags: GroundPlan | None, ups: list[Up], seed: int) -> Array:
    """(points,) those that agree with a model that no control point has bent yet. Raises InputError if none can."""
    used = np.isfinite(sighted.points[:, 0]) & ~control.is_check
    surveyed, count = np.where(used[:, None], control.positions, np.nan), np.count_nonzero(used)
    if count < 2:
        return used
    plan, extent = fit_ground_plan(sighted.points, surveyed, ups, seed), math.hypot(*np.ptp(surveyed[used, :2], axis=0))
    if count >= 3 and plan and is_mirrored(sighted.points, surveyed, plan, ups, seed):
        raise InputError("the control points are a mirror image of what the photos show: their x and y are swapped")
    if by_tags:  # they give the layout roughly, even if several points are wrong
        misses = (by_tags.similarity(sighted.points) - surveyed)[:, :2]
        limit = 0.05 * extent + 1.5 * by_tags.scatter if count == 2 else 0.2 * by_tags.width + 3 * by_tags.scatter
        fitting = used & (lengths(misses - np.median(misses[used], axis=0)) < limit)
        if count == 2 and not fitting.any():
            raise InputError(
                "the two control points do not lie as the geotags suggest; check their names, or add a third"
            )
        used = fitting if 2 * fitting.sum() > count else used
    up = by_tags.similarity.rotation[2] if by_tags else ups[0].direction
    return consistent_control(sighted.points, surveyed, used, up, 0.015 * extent, 0.05 * extent)


def remaining_control(control: Control, sighted: Sighted, used: Array) -> Array:
    """The same once an adjustment has used them, and the model is as straight as they are."""
    tolerance = 8 * math.hypot(CONTROL_DEVIATION_M, sighted.pixel_size)
    return consistent_control(
        sighted.points, control.positions, used & np.isfinite(sighted.points[:, 0]), np.eye(3)[2], tolerance, np.inf
    )
