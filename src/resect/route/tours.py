"""A tour: a video tied to a map, with the junctions at which a visitor may change to another part of it."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from resect.geometry.trajectory import Trajectory
from resect.route.curves import Curve, radius_of
from resect.runtime.arrays import Array

_LINKED = 4  # revisits so many sampled frames apart belong to one meeting
_STATIONS = 1000


@dataclass(frozen=True)
class Sound:
    file: str
    place: tuple[float, float] | None
    """On the map. None is heard everywhere."""
    reach: float
    """The distance at which it falls silent."""
    volume: float = 1.0


@dataclass(frozen=True)
class Tour:
    video: str
    panoramic: bool
    trajectory: Trajectory
    """Timed by the video; x and y are the map's, and z is up."""
    junctions: list[list[float]]
    """For each, the times at which the video passes it."""
    sounds: list[Sound]
    map: str | None
    """A picture, whose pixels the map's coordinates count from its bottom left."""


def travel_headings(trajectory: Trajectory) -> Array:
    """(frames,) the direction of travel, anticlockwise from x; of view, if the camera stays in one place."""
    if not radius_of(trajectory.centers[:, :2]):
        return np.unwrap(np.arctan2(trajectory.world_from_cam[:, 1, 2], trajectory.world_from_cam[:, 0, 2]))
    walk = Curve.through(trajectory.centers[:, :2], _STATIONS)
    return np.interp(walk.stations, np.arange(_STATIONS), walk.headings(5))


def find_junctions(trajectory: Trajectory, revisits: Array, interval: float) -> list[list[float]]:
    """From revisits (n, 2) in seconds, among frames `interval` seconds apart.

    Where two passes cross there is one junction. Where they run together, there is one at each end.
    """
    links = KDTree(revisits).query_pairs(_LINKED * interval * 1.01, np.inf, output_type="ndarray")
    count, meeting = connected_components(coo_array((np.ones(len(links)), links.T), (len(revisits),) * 2))
    times, places, headings, pairs = trajectory.times, trajectory.centers[:, :2], travel_headings(trajectory), []

    def closest(seen: Array) -> tuple[float, ...]:
        """The poses around these revisits that are nearest to each other."""
        spans = np.searchsorted(times, [seen.min(axis=0) - interval, seen.max(axis=0) + interval])
        later, earlier = (np.arange(first, last + 1) for first, last in spans.clip(0, len(times) - 1).T)
        gaps, partners = KDTree(places[earlier]).query(places[later])
        return float(times[earlier[partners[gaps.argmin()]]]), float(times[later[gaps.argmin()]])

    for own in (revisits[meeting == k] for k in range(count)):
        across = np.median(np.abs(np.sin(np.subtract(*np.interp(own.T, times, headings))))) > 0.5
        brief = np.ptp(own, axis=0).min() <= _LINKED * interval
        pairs += [closest(own)] if across or brief else [closest(own[:1]), closest(own[-1:])]

    junctions: list[list[float]] = []
    for pair in sorted(pairs):
        known = next((own for own in junctions if np.abs(np.subtract.outer(own, pair)).min() <= interval), None)
        if known is None:
            junctions.append(list(pair))
        else:
            known += [time for time in pair if np.abs(np.subtract(known, time)).min() > interval]
    return [sorted(own) for own in junctions if own[0] != own[1]]
