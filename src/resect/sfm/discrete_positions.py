"""A start for positions by belief propagation over ground cells (after Crandall et al. 2011).

Nodes are cameras and a covering subset of points; an edge says in which direction one lies from another. Each pass
gives every node a small window around its last cell, at half the cell size, so memory does not grow with the detail.
"""

import numpy as np

from resect import mrf
from resect.runtime.arrays import Array, lengths, rows_of_groups, starts_from_sizes
from resect.runtime.grouping import first_of_each, group_by

_FIRST_SIDE, _LATER_SIDE, _LATER_PASSES = 40, 12, 3
_POINTS_PER_PHOTO, _VIEWS_PER_POINT = 4, 5
_RADIUS = 3
_LEAST_HORIZONTAL = 0.25  # a steeper direction says little of the ground


def _covering_edges(photo: Array, point: Array, rays: Array, photos: int) -> tuple[Array, Array]:
    """Camera–point edges, with the chosen points numbered after the cameras, and their directions."""
    usable = np.flatnonzero(lengths(rays[:, :2]) > _LEAST_HORIZONTAL)
    sizes = np.bincount(point[usable], minlength=point.max(initial=-1) + 1)
    starts, seen, chosen = starts_from_sizes(sizes), np.zeros(photos, int), []
    for candidate in np.argsort(-np.minimum(sizes, _VIEWS_PER_POINT), kind="stable")[: np.count_nonzero(sizes >= 3)]:
        rows = usable[starts[candidate] : starts[candidate + 1]]
        if seen[photo[rows]].min() < _POINTS_PER_PHOTO:
            chosen.append(rows[np.argsort(seen[photo[rows]], kind="stable")[:_VIEWS_PER_POINT]])
            seen[photo[chosen[-1]]] += 1
    rows = np.concatenate([np.empty(0, int), *chosen])
    return np.column_stack([photo[rows], photos + np.unique(point[rows], return_inverse=True)[1]]), rays[rows]


def _hops_across(pairs: Array, count: int) -> int:
    """From a node that is farthest from the first, to one that is farthest from that."""
    (starts, arcs), heads = group_by(pairs.ravel(), count), pairs[:, ::-1].ravel()
    start, hops = pairs[0, 0], 0
    for _ in range(2):
        reached, frontier, hops = np.zeros(count, bool), np.array([start]), -1
        while len(frontier):
            reached[frontier], start, hops = True, frontier[0], hops + 1
            neighbors = heads[arcs[rows_of_groups(starts, frontier)[1]]]
            frontier = np.unique(neighbors[~reached[neighbors]])
    return hops


def discrete_positions(
    pairs: Array,
    directions: Array,
    weights: Array,
    sightings: tuple[Array, Array, Array],
    geotags: Array,
    deviation: float,
) -> Array:
    """(photos, 2) ground positions: in metres if there are geotags, else roughly in camera-to-point distances.

    Args:
        directions: (pairs, 3) unit vectors from each pair's first camera to its second, in a world whose z is up.
        sightings: Each observation's photo, point and unit ray, sorted by point.
        geotags: (photos, 2), NaN where there is none; `deviation` is their noise.
    """
    photos, tagged = len(geotags), np.flatnonzero(np.isfinite(geotags[:, 0]))
    flat = np.flatnonzero(lengths(directions[:, :2]) > _LEAST_HORIZONTAL)
    flat = flat[first_of_each(pairs[flat], np.argsort(-weights[flat], kind="stable"), photos, 5)]
    point_edges, rays = _covering_edges(*sightings, photos)
    edges, directions = np.concatenate([pairs[flat], point_edges]), np.concatenate([directions[flat], rays])[:, :2]
    count = max(photos, edges.max(initial=0) + 1)
    root = int(np.argmax(np.bincount(pairs.ravel(), np.repeat(weights, 2))))
    edge_weights = np.concatenate([weights[flat], np.ones(len(rays))]) * lengths(directions)
    # Directions alone are best met by shrinking everything to a dot. Geotags prevent that; or else a least depth.
    if len(tagged):
        middle = np.median(geotags[tagged], axis=0)
        reach = lengths(geotags[tagged] - middle)
        extent, depths = 3 * min(reach.max(), 2 * np.median(reach)) + 4 * deviation, np.zeros(len(edges))
    else:
        middle, extent = np.zeros(2), 2.0 * _hops_across(pairs, photos) + 6
        depths = np.abs(directions).max(axis=1) * (edges[:, 1] >= photos)
    places, cell = np.tile(middle, (count, 1)), extent / _FIRST_SIDE
    for side in (_FIRST_SIDE, *[_LATER_SIDE] * _LATER_PASSES):
        corners, offsets = np.rint(places / cell).astype(int) - side // 2, np.indices((side, side)).reshape(2, -1).T
        unary = np.zeros((count, side * side), np.float32)
        misses = np.arange(side) + (corners[tagged] - geotags[tagged] / cell)[:, :, None]
        squared = (misses[:, 0, :, None] ** 2 + misses[:, 1, None, :] ** 2).reshape(len(tagged), side * side)
        unary[tagged] = 2 * np.minimum(squared / (1 + (deviation / cell) ** 2), _RADIUS**2)
        drift = np.sum((offsets - side // 2) ** 2, axis=1)
        unary += 1e-3 * drift  # breaks ties
        unary[root] += 0 if len(tagged) else 100 * drift
        potential = mrf.ray_distance(
            side, corners[edges], directions, edge_weights, gaps=np.ceil(depths / cell), radius=_RADIUS
        )
        labels = mrf.minimize_energy(unary, edges, potential, root=root, max_iterations=6).labels
        places, cell = (corners + offsets[labels]) * cell, cell / 2
    return places[:photos]
