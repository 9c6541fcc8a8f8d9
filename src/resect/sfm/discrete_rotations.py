"""A start for rotations by belief propagation over viewing directions (after Crandall et al. 2011).

That paper labels the optical axis and assumes no roll. Here a viewing direction is labelled in two fields, which
assume nothing: first where up lies in each camera, which is its tilt and roll, and then its heading.
"""

import math

import numpy as np

from resect import mrf
from resect.geometry.rotations import leveling, rotated, transposed, turns_about_z
from resect.runtime.arrays import Array, normalized

_SPHERE_RADIUS, _CIRCLE_RADIUS = 5, 12  # in cells: labels about 11° and 5° apart
_CAP = 4.0  # in cells²
_CUE_CAP = math.radians(20) ** 2


def _shell(radius: int, dimensions: int) -> Array:
    """A unit vector for each grid cell that a sphere passes through, and that it rounds back to."""
    cells = np.indices((2 * radius + 1,) * dimensions).reshape(dimensions, -1).T - radius
    directions = normalized(cells[cells.any(axis=1)].astype(float))
    return directions[np.all(np.floor(radius * directions + 0.5) == cells[cells.any(axis=1)], axis=1)]


def _label_directions(pairs: Array, maps: Array, weights: Array, expected: Array, trust: Array, radius: int) -> Array:
    """A unit vector for each node, such that maps (pairs, d, d) take the first node's to the second's.

    Each is also drawn towards its `expected` one, as strongly as by `trust` pairs of weight one.
    """
    dimensions = expected.shape[1]
    labels, middle = _shell(radius, dimensions), np.full(dimensions, radius)
    affine = np.concatenate([maps, (middle - maps @ middle)[..., None]], axis=2)
    potential = mrf.grid_distance(
        (2 * radius + 1,) * dimensions, weights, _CAP, points=radius * labels + radius, maps=affine
    )
    misses = 2 - 2 * expected @ labels.T
    unary = trust[:, None] * _CAP * np.minimum(misses / _CUE_CAP, 1)
    # Pairs leave a common turn open. One node is pinned: a well connected one whose cue its partners confirm.
    confirmed = np.sum(rotated(maps, expected[pairs[:, 0]]) * expected[pairs[:, 1]], axis=1) > 1 - _CUE_CAP / 2
    votes = weights * (0.01 + confirmed * trust[pairs].min(axis=1))
    root = int(np.argmax(np.bincount(pairs.ravel(), np.repeat(votes, 2), len(expected))))
    unary[root] = np.where(np.arange(len(labels)) == np.argmin(misses[root]), 0, np.inf)
    return labels[mrf.minimize_energy(unary, pairs, potential, root=root, max_iterations=8).labels]


def discrete_rotations(
    pairs: Array, relative: Array, weights: Array, ups: Array, up_trust: Array, baselines: tuple[Array, Array] | None
) -> Array:
    """(photos, 3, 3) cam_from_world, good to about ten degrees, in a world whose z is up.

    Args:
        relative: second_from_first rotations.
        ups: (photos, 3) where up is thought to lie in each camera, and `up_trust` how firmly.
        baselines: The way from each pair's first camera to its second: in the first camera (pairs, 3), and east and
            north by geotags (pairs, 2), scaled by its reliability.
    """
    level_from_cam = leveling(_label_directions(pairs, relative, weights, ups, up_trust, _SPHERE_RADIUS))
    between = level_from_cam[pairs[:, 1]] @ relative @ transposed(level_from_cam[pairs[:, 0]])
    turns = np.arctan2(between[:, 1, 0] - between[:, 0, 1], between[:, 0, 0] + between[:, 1, 1])
    weights = weights * np.where(between[:, 2, 2] > math.cos(math.radians(35)), 1, 0.01)
    easts = np.zeros(len(ups), complex)  # the second field labels where east lies in each levelled camera
    if baselines:
        travelled = (
            rotated(level_from_cam[pairs[:, 0]], baselines[0]) @ [1, 1j, 0] * (baselines[1] @ [1, -1j]) * weights
        )
        np.add.at(easts, pairs, np.column_stack([travelled, travelled * np.exp(1j * turns)]))
    expected = np.column_stack([np.cos(np.angle(easts)), np.sin(np.angle(easts))])
    found = _label_directions(
        pairs, turns_about_z(turns)[:, :2, :2], weights, expected, np.minimum(np.abs(easts), 2), _CIRCLE_RADIUS
    )
    return transposed(level_from_cam) @ turns_about_z(np.arctan2(found[:, 1], found[:, 0]))
