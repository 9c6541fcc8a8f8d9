"""The poses of all frames of a clip, from its placed keyframes and the corners tracked between them.

A corner is a ray of one frame with an inverse depth. That has a prior, so corners without parallax still hold the
rotation while the camera stands or turns on the spot.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from resect.fit.absolute_pose import ABSOLUTE_POSE_OF_RAYS
from resect.geometry.rotations import pose_matrices, rotation_from_vector, vector_from_rotation
from resect.imaging.fields import sample_grids, spread
from resect.imaging.tracking import LEAST_TRACKED
from resect.runtime.arrays import Array, lengths, starts_from_sizes
from resect.runtime.threads import parallel_map
from resect.sfm.data import Reconstruction
from resect.sfm.footage import Footage

_NOISE, _THRESHOLD = 5e-4, 3e-3  # of a tracked corner, as shares of the picture's long side
_LONGEST_HOP = 60  # frames, which bounds the memory
_SURVIVING = 0.3  # of the corners, at the end of a hop
_DEPTH_SAMPLES = 300
_FIRM = 0.15  # of the usual number of points in a keyframe


@dataclass(frozen=True)
class _Station:
    """A frame whose pose is known, with the inverse depths (n, 1) at some places (n, 2) of its picture."""

    frame: int
    pose: Array
    places: Array
    inverse_depths: Array


def firm_keyframes(footage: Footage, model: Reconstruction) -> dict[int, int]:
    """The model's photo of each keyframe, in order. Tracks pose one better than a few points in its corner do."""
    photos = {footage.keyframes[name]: k for k, name in enumerate(model.names) if name in footage.keyframes}
    counts = model.observation_counts
    least = _FIRM * np.median(counts[list(photos.values())]) if photos else 0
    return {frame: photos[frame] for frame in sorted(photos) if counts[photos[frame]] >= least}


class Odometry:
    """Of one clip in one model, which must hold at least one of its keyframes."""

    def __init__(self, footage: Footage, model: Reconstruction, seed: int) -> None:
        self._footage, self._model, self._seed, collection = footage, model, seed, model.collection
        self.photos = firm_keyframes(footage, model)
        first = next(iter(self.photos.values()))
        self._camera, self._readout = collection.cameras[collection.camera[[first]]], collection.cues.readouts[first]
        self._side = min(footage.size.max() / self._camera.focals[0], 3.0)  # in radians
        self._point = model.tracks.point_of_features(len(collection.features.keypoints))

    def _station(self, frame: int) -> _Station:
        photo, features = self.photos[frame], self._model.collection.features
        own = features.starts[photo] + np.flatnonzero(self._point[slice(*features.starts[photo : photo + 2])] >= 0)
        own = own[:: 1 + len(own) // _DEPTH_SAMPLES]
        depths = lengths(self._model.points[self._point[own]] - self._model.centers[photo])[:, None]
        return _Station(frame, self._model.poses[photo], features.keypoints[own, :2] / self._footage.size, 1 / depths)

    def _rays(self, frame: int, pixels: Array) -> Array:
        camera = np.zeros(len(pixels), int)
        if self._readout:
            sweeps = sample_grids(self._footage.sweeps(frame)[None], camera, pixels / self._footage.size)
            pixels = pixels - self._readout * sweeps
        return self._camera.bearings(camera, pixels)

    def _triangulated(self, rays: Array, prior: Array, start: Array, end: Array, seen: Array) -> tuple[Array, Array]:
        """Inverse depths ρ along the world's `rays` from `start`, by seen × (ray − ρ · baseline) = 0; and which fit."""
        seen = seen @ end[:, :3].T
        offset, slope = np.cross(seen, rays), np.cross(seen, end[:, 3] - start[:, 3])
        pull = (_NOISE * self._side / prior) ** 2
        found = (np.sum(offset * slope, axis=1) + pull * prior) / (np.sum(slope**2, axis=1) + pull)
        found = np.maximum(found, 0.01 * prior)
        return found, lengths(offset - found[:, None] * slope) < _THRESHOLD * self._side

    def _hop(self, start: _Station, goal: int, goal_pose: Array | None) -> tuple[Array, _Station] | None:
        """The poses of as many frames towards the goal as share enough corners with the start, and the last one."""
        own, step = self._footage.corners[start.frame], 1 if goal > start.frame else -1
        sightings: list[tuple[Array, Array]] = []
        for frame in range(start.frame + step, goal + step, step)[:_LONGEST_HOP]:
            corners = self._footage.corners[frame]
            here, there = own.shared_with(corners)
            if len(here) < max(LEAST_TRACKED, _SURVIVING * len(own.ids) * bool(sightings)):
                break
            sightings.append((here, self._rays(frame, corners.pixels[there])))
            reached, places = frame, corners.pixels[there] / self._footage.size
        if not sightings:
            return None
        rays, (lasting, last_rays) = self._rays(start.frame, own.pixels) @ start.pose[:, :3].T, sightings[-1]
        prior = spread(start.places, start.inverse_depths, own.pixels / self._footage.size)[:, 0]
        prior = np.maximum(prior, 0.1 * np.median(start.inverse_depths))

        def resected(chosen: list[tuple[Array, Array]], inverse: Array, used: Array, slack: float) -> Array:
            points = start.pose[:, 3] + rays / inverse[:, None]
            rows = [np.hstack([seen, points[here]])[used[here]] for here, seen in chosen]
            starts, threshold = starts_from_sizes([len(own) for own in rows]), slack * _THRESHOLD * self._side
            fits = ABSOLUTE_POSE_OF_RAYS.fit(np.vstack(rows), starts, threshold, samples=(4, 100), seed=self._seed)
            return np.where((fits.counts >= LEAST_TRACKED)[:, None, None], fits.models, np.nan)

        inverse, used = prior.copy(), np.ones(len(prior), bool)
        for slack in (1,) if (known := goal_pose if reached == goal else None) is not None else (4, 2, 1):
            end = resected(sightings[-1:], inverse, used, slack)[0] if known is None else known
            if np.isnan(end).any():
                return None
            used[:] = False
            inverse[lasting], used[lasting] = self._triangulated(
                rays[lasting], prior[lasting], start.pose, end, last_rays
            )
        if np.count_nonzero(used) < LEAST_TRACKED:
            return None
        depths = lengths(start.pose[:, 3] + rays[used] / inverse[used, None] - end[:, 3])[:, None]
        poses = resected(sightings, inverse, used, 1)
        poses[-1] = end
        return poses, _Station(reached, end, places[used[lasting]], 1 / depths)

    def towards(self, keyframe: int, goal: int, goal_pose: Array | None = None) -> Array:
        """(n, 3, 4) the poses from a placed keyframe on, up to the goal or as far as the tracks lead."""
        station = self._station(keyframe)
        poses, direct = [station.pose[None]], goal_pose
        while station.frame != goal and (hop := self._hop(station, goal, direct)):
            poses.append(hop[0])
            station, direct = hop[1], None
        if goal_pose is not None and station.frame == goal and len(poses) > 2:
            return _closed(np.concatenate(poses), goal_pose)
        return np.concatenate(poses)

    def poses(self) -> Array:
        """(frames, 3, 4) world_from_cam; NaN for the frames that no track leads to."""
        poses = np.full((len(self._footage.seconds), 3, 4), np.nan)

        def fill(ends: tuple[int, int]) -> None:
            first, last = ends
            if first in self.photos:
                known = self._model.poses[self.photos[last]] if last in self.photos else None
                onward = self.towards(first, last, known)
                poses[first : first + len(onward)] = onward
                first += len(onward) - 1
            if last in self.photos and first < last:
                back = self.towards(last, first)
                poses[last + 1 - len(back) : last + 1] = back[::-1]

        parallel_map(fill, list(pairwise(sorted({0, *self.photos, len(poses) - 1}))))
        poses[list(self.photos)] = self._model.poses[list(self.photos.values())]
        return poses


def _closed(poses: Array, end: Array) -> Array:
    """A chain of poses, with its miss of the known end spread evenly along it."""
    shares = np.linspace(0, 1, len(poses))[:, None]
    turn = vector_from_rotation.evaluate((end[:, :3] @ poses[-1, :, :3].T)[None])
    centers = poses[:, :, 3] + shares * (end[:, 3] - poses[-1, :, 3])
    return pose_matrices(rotation_from_vector.evaluate(shares * turn) @ poses[:, :, :3], centers)
