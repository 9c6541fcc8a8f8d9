"""Two ways from a view graph to poses: continuous throughout, or discrete first."""

from dataclasses import dataclass

import numpy as np

from resect.geometry.rotations import leveling, rotated, transposed, turns_about_z
from resect.runtime import progress
from resect.runtime.arrays import Array, lengths
from resect.sfm.data import Collection
from resect.sfm.discrete_positions import discrete_positions
from resect.sfm.geotag_pairs import ASSUMED_NOISE_M, suspicion
from resect.sfm.placement import fit_ground_plan
from resect.sfm.positions import Rays
from resect.sfm.rotation_averaging import RotationGraph
from resect.sfm.upright import up_candidates, ups_of_photos
from resect.sfm.view_graph import ViewGraph


@dataclass(frozen=True)
class DiscreteCenters:
    """In a level frame, which is the map's if there are geotags."""

    ground: Array
    """(photos, 2) from belief propagation."""
    refined: Array
    """(photos, 3) from least squares."""
    map_from_world: Array

    @property
    def in_world(self) -> Array:
        return self.refined @ self.map_from_world


def _baselines(collection: Collection, graph: ViewGraph) -> tuple[Array, Array]:
    """Each pair's way from first to second camera: in the first, and by geotags, shortened where noise may rule it."""
    tags = collection.cues.geotags[:, :2]
    ways = np.nan_to_num(tags[graph.pairs[:, 1]] - tags[graph.pairs[:, 0]])
    distances = lengths(ways)[:, None]
    return graph.directions, ways * distances / (distances**2 + (3 * ASSUMED_NOISE_M) ** 2)


def start_rotations(collection: Collection, graph: ViewGraph, discrete: bool, seed: int) -> Array:
    """(photos, 3, 3) cam_from_world."""
    with progress.stage("rotations"):
        doubts = suspicion(graph, collection.cues.geotags)
        pairs = RotationGraph(graph.pairs, graph.rotations, graph.strengths, len(collection), doubts)
        if not discrete:
            revisits = collection.cues.revisits(graph.pairs)
            return pairs.closed(revisits) if revisits.any() else pairs.refined(pairs.tree_start())
    with progress.stage("discrete rotations"):
        ups, measured = ups_of_photos(collection, seed)
        start = pairs.discrete_start(ups, np.where(measured, 1.0, 0.1), _baselines(collection, graph))
    with progress.stage("rotations"):
        return pairs.refined(start)


def discrete_centers(
    collection: Collection, graph: ViewGraph, rotations: Array, rays: Rays, seed: int
) -> DiscreteCenters:
    seen = np.bincount(rays.photo, minlength=len(collection)) > 0
    ups = up_candidates(collection, transposed(rotations), seen, seed)
    tags = np.where(seen[:, None], collection.cues.geotags[:, :2], np.nan)
    directions = rotated(transposed(rotations[graph.pairs[:, 0]]), graph.directions)
    # The grid must be level and face north. Pairs with two tags say how; if they are too few, a continuous layout does.
    frames, ways = [leveling(up.direction) for up in ups], _baselines(collection, graph)[1] @ [1, 1j]
    votes = [np.sum(ways * (directions @ frame.T @ [1, -1j, 0])) for frame in frames]
    best, deviation = int(np.argmax(np.abs(votes))), ASSUMED_NOISE_M
    map_from_world = turns_about_z(np.angle(votes[best : best + 1]))[0] @ frames[best]
    if abs(votes[best]) < max(10, 0.5 * np.abs(ways).sum()):
        with progress.stage("positions"):
            plan = fit_ground_plan(rays.centers(), tags, ups, seed) if np.isfinite(tags).any() else None
        if plan and plan.informative:
            map_from_world, deviation = plan.similarity.rotation, max(deviation, plan.scatter)
        else:
            map_from_world, tags = frames[0], np.full_like(tags, np.nan)
    level = Rays(rays.photo, rays.target, rays.directions @ map_from_world.T, rays.photos, rays.points)
    weights = np.clip(np.sqrt(graph.strengths / np.median(graph.strengths)), 0.3, 2)
    sightings = level.photo, level.target, level.directions
    with progress.stage("discrete positions"):
        ground = discrete_positions(graph.pairs, directions @ map_from_world.T, weights, sightings, tags, deviation)
    with progress.stage("positions"):
        return DiscreteCenters(ground, level.centers_from(ground, tags, deviation), map_from_world)
