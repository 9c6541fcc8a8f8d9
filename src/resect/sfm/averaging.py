"""The global stages on plain arrays, for callers who have a view graph of their own."""

from typing import Literal, get_args

import numpy as np

from resect.runtime.arrays import Array, lengths, normalized
from resect.runtime.choices import checked_choice
from resect.runtime.errors import InputError
from resect.runtime.grouping import checked_pairs
from resect.sfm.discrete_positions import discrete_positions
from resect.sfm.geotag_pairs import ASSUMED_NOISE_M
from resect.sfm.graphs import largest_component
from resect.sfm.positions import Rays
from resect.sfm.rotation_averaging import RotationGraph

Method = Literal["continuous", "discrete"]


def _checked(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    values = np.asarray(values, float)
    if values.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {values.shape}")
    if len(wrong := np.argwhere(~np.isfinite(values))):
        raise InputError(f"row {wrong[0, 0]} of {name} is not finite")
    return values


def _graph(pairs: Array, count: int | None, weights: Array | None, start: Method) -> tuple[Array, Array, Array]:
    """Checked pairs and weights, and which nodes are in the largest component."""
    checked_choice("start", start, get_args(Method))
    if np.size(pairs) == 0:
        raise InputError("there are no pairs")
    count = int(np.max(pairs)) + 1 if count is None else count
    pairs = checked_pairs(pairs, count)
    weights = np.full(len(pairs), 100.0) if weights is None else _checked("matches", weights, (len(pairs),))
    if weights.min() <= 0:
        raise InputError(f"row {weights.argmin()} of matches is not positive")
    return pairs, weights, largest_component(pairs, count)


def average_rotations(
    pairs: Array,
    second_from_first: Array,
    *,
    matches: Array | None = None,
    count: int | None = None,
    start: Method = "continuous",
) -> Array:
    """cam_from_world rotations (count, 3, 3), up to a common turn; NaN outside the largest connected part.

    Args:
        pairs: (pairs, 2) cameras i and j, numbered from zero.
        second_from_first: (pairs, 3, 3) measurements of R_j R_iᵀ. Many may be wrong.
        matches: (pairs,) how many matches each was found from, if known.
    """
    pairs, strengths, inside = _graph(pairs, count, matches, start)
    relative = _checked("second_from_first", second_from_first, (len(pairs), 3, 3))
    handedness = np.einsum("ni,ni->n", np.cross(relative[:, 0], relative[:, 1]), relative[:, 2])
    if len(
        wrong := np.flatnonzero(
            (np.abs(handedness - 1) > 0.01) | (np.abs(lengths(relative.reshape(-1, 9)) ** 2 - 3) > 0.02)
        )
    ):
        raise InputError(f"row {wrong[0]} of second_from_first is not a rotation")
    own = inside[pairs[:, 0]]
    graph = RotationGraph(pairs[own], relative[own], strengths[own], len(inside))
    level = np.tile([0.0, -1, 0], (len(inside), 1)), np.zeros(len(inside))
    rotations = graph.refined(graph.discrete_start(*level) if start == "discrete" else graph.tree_start())
    return np.where(inside[:, None, None], rotations, np.nan)


def average_positions(
    pairs: Array,
    directions: Array,
    *,
    count: int | None = None,
    start: Method = "continuous",
    geotags: Array | None = None,
) -> Array:
    """Camera centres (count, 3), up to a shift and a scale; NaN outside the largest connected part.

    Directions between cameras leave distances along a line of them open; `position_cameras` does not.

    Args:
        directions: (pairs, 3) from camera i to camera j, in the world's axes. The discrete start takes z as up.
        geotags: (count, 2) east and north in metres, NaN where unknown, for the discrete start. They fix the scale.
    """
    pairs, _, inside = _graph(pairs, count, None, start)
    directions, own = _unit("directions", directions, len(pairs)), inside[pairs[:, 0]]
    pairs, directions = pairs[own], directions[own]
    both_ways = np.concatenate([pairs, pairs[:, ::-1]])
    rays = Rays(both_ways[:, 0], both_ways[:, 1], np.concatenate([directions, -directions]), len(inside), 0)
    if start == "continuous":
        if geotags is not None:
            raise InputError("only the discrete start takes geotags")
        return np.where(inside[:, None], rays.centers(), np.nan)
    geotags = np.full((len(inside), 2), np.nan) if geotags is None else np.asarray(geotags, float)
    _checked("geotags", np.where(np.isnan(geotags), 0, geotags), (len(inside), 2))
    unseen = np.empty(0, int), np.empty(0, int), np.empty((0, 3))
    ground = discrete_positions(pairs, directions, np.ones(len(pairs)), unseen, geotags, ASSUMED_NOISE_M)
    return np.where(inside[:, None], rays.centers_from(ground, geotags, ASSUMED_NOISE_M), np.nan)


def position_cameras(sightings: Array, rays: Array, *, count: int | None = None) -> Array:
    """Camera centres (count, 3) from the points that they share; NaN outside the largest connected part.

    Args:
        sightings: (n, 2) a camera and a point that it sees, each numbered from zero.
        rays: (n, 3) from the camera to the point, in the world's axes.
    """
    sightings = np.asarray(sightings)
    if sightings.ndim != 2 or sightings.shape[1] != 2 or sightings.size == 0 or sightings.min() < 0:
        raise InputError("sightings must be rows of a camera and a point, numbered from zero")
    count = int(sightings[:, 0].max()) + 1 if count is None else count
    if sightings[:, 0].max() >= count:
        raise InputError(f"camera {sightings[:, 0].max()} is not below count")
    points, point = np.unique(sightings[:, 1], return_inverse=True)
    nodes, _, inside = _graph(np.column_stack([sightings[:, 0], point + count]), None, None, "continuous")
    own = inside[nodes[:, 0]]
    centers = Rays(nodes[own, 0], point[own], _unit("rays", rays, len(nodes))[own], count, len(points)).centers()
    return np.where(inside[:count, None], centers, np.nan)


def _unit(name: str, directions: Array, count: int) -> Array:
    directions = _checked(name, directions, (count, 3))
    if len(wrong := np.flatnonzero(lengths(directions) == 0)):
        raise InputError(f"row {wrong[0]} of {name} is zero")
    return normalized(directions)
