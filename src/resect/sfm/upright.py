"""Which way is up, judged from the photos alone."""

import math
from dataclasses import dataclass

import numpy as np

from resect.fit.vanishing_point import VANISHING_POINT
from resect.geometry.rotations import rotated
from resect.runtime.arrays import Array, lengths, normalized, starts_from_sizes
from resect.sfm.data import Collection

_EDGE_THRESHOLD = math.radians(1.5)
_LEAST_EDGES = 20


@dataclass(frozen=True)
class Up:
    direction: Array
    deviation: float
    """In radians."""


def _edge_normals(collection: Collection) -> tuple[Array, Array, Array]:
    """Each straight edge's photo, its plane's normal and its ray, both in the camera."""
    photo, edge = np.nonzero(np.isfinite(collection.cues.edges[:, :, 0, 0]))
    ends = collection.cameras.bearings(
        np.repeat(collection.camera[photo], 2), collection.cues.edges[photo, edge].reshape(-1, 2)
    )
    return photo, normalized(np.cross(ends[::2], ends[1::2])), ends[::2]


def vertical_of(
    normals: Array, rays: Array, group: Array, guesses: Array, reach_deg: float, seed: int
) -> tuple[Array, Array]:
    """For each group of edges, the vanishing point near its guess, and whether that is convincing."""
    reach, own = math.sin(math.radians(reach_deg)), guesses[group]
    near = np.abs(np.sum(normals * own, axis=1)) < reach * lengths(np.cross(rays, own))
    starts = starts_from_sizes(np.bincount(group[near], minlength=len(guesses)))
    fits = VANISHING_POINT.fit(normals[near], starts, _EDGE_THRESHOLD, samples=(20, 100), seed=seed)
    found = normalized(np.nan_to_num(fits.models))
    cosines = np.sum(found * guesses, axis=1)
    # The edges' planes must cross, not merely coincide: the second moment across the direction tells.
    inliers, moments = normals[near][fits.inliers], np.zeros((len(guesses), 3, 3))
    np.add.at(moments, group[near][fits.inliers], inliers[:, :, None] * inliers[:, None])
    crossing = np.linalg.eigvalsh(moments)[:, 1] > 0.5
    frequent = fits.counts > np.maximum(_LEAST_EDGES, 2.5 * _EDGE_THRESHOLD / reach * np.diff(starts))
    return found * np.sign(cosines)[:, None], frequent & crossing & (
        np.abs(cosines) > math.cos(math.radians(reach_deg))
    )


def ups_of_photos(collection: Collection, seed: int) -> tuple[Array, Array]:
    """(photos, 3) the world's up in each camera, and whether a gimbal or vertical edges gave it."""
    cues, (photo, normals, rays) = collection.cues, _edge_normals(collection)
    found, convincing = vertical_of(normals, rays, photo, cues.ups, 30, seed)
    return np.where((convincing & ~cues.up_measured)[:, None], found, cues.ups), convincing | cues.up_measured


def _level_up(tops: Array, sides: Array) -> Array:
    """People tilt a camera freely but keep its horizon level, so up is across every photo's sideways axis."""
    up = normalized(tops.sum(axis=0))
    for scale in (1.0, 0.3, 0.1, 0.1):
        weights = 1 / (1 + (sides @ up / scale) ** 2)  # discounts photos that were rolled
        mean = weights @ tops
        up = normalized(np.linalg.solve((sides.T * weights) @ sides + 0.01 * weights.sum() * np.eye(3), mean + 1e-9))
    return up


def up_candidates(collection: Collection, axes: Array, seen: Array, seed: int) -> list[Up]:
    """The likelier first, for world_from_cam rotations `axes` of which those flagged as `seen` count."""
    cues = collection.cues
    if (measured := seen & cues.up_measured).any():
        return [Up(normalized(np.median(rotated(axes[measured], cues.ups[measured]), axis=0)), math.radians(1))]
    tops, forwards = rotated(axes[seen], cues.ups[seen]), axes[seen, :, 2]
    level = Up(_level_up(tops, np.cross(forwards, tops)), math.radians(5))
    photo, normals, rays = _edge_normals(collection)
    used = np.flatnonzero(seen[photo])
    used = used[:: 1 + len(used) // 5000]
    normals, rays = (rotated(axes[photo[used]], own[used]) for own in (normals, rays))
    found, convincing = vertical_of(normals, rays, np.zeros(len(used), int), level.direction[None], 25, seed)
    if convincing[0]:
        level = Up(found[0], math.radians(0.5))
    # Photos that all look one way show a wall or the ground. A wall's are all the same way up.
    skyward = -forwards.mean(axis=0)
    if lengths(skyward) < 0.85:
        return [level]
    overhead = Up(normalized(skyward), math.radians(2))
    same_way_up = lengths(tops.mean(axis=0)) > (0.5 if convincing[0] else 0.85)
    return [level, overhead] if same_way_up else [overhead, level]


def across_cameras(centers: Array, points: Array, likeliest: Up) -> list[Up]:
    """For photos that mislead, such as portraits without an orientation tag: the normal of the cameras' own plane."""
    variances, directions = np.linalg.eigh(np.cov(centers.T))
    normal = directions[:, 0]
    if len(centers) < 6 or variances[0] > 0.1 * variances[1] or abs(normal @ likeliest.direction) > 0.7:
        return []
    above = np.median((centers.mean(axis=0) - points) @ normal) >= 0
    return [Up(normal * sign, math.radians(10)) for sign in ((1, -1) if above else (-1, 1))]
