"""The values that pass between stages. Features are numbered through the whole collection, photo after photo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, TypeAlias

import numpy as np

from resect.geometry.cameras import Cameras, Intrinsics, Lens
from resect.geometry.rotations import Pose3, transposed
from resect.runtime.arrays import Array, count_per_group, group_of_rows, lengths, rows_of_groups, starts_from_sizes
from resect.sfm.cues import Control, Cues
from resect.symbolic.function import Rows, Traced
from resect.symbolic.scalar import where
from resect.symbolic.values import Vector, Vector3

FocalSource: TypeAlias = Literal["exif", "database", "pairs", "guess", "panorama", "calibration"]


@dataclass(frozen=True)
class Features:
    starts: Array
    """(photos + 1,) photo p has features starts[p] to starts[p + 1]."""
    keypoints: Array
    """(n, 3) x, y and scale in pixels."""
    colors: Array
    """(n, 3) uint8 RGB."""

    @classmethod
    def joined(cls, keypoints: Sequence[Array], colors: Sequence[Array]) -> Features:
        starts = starts_from_sizes([len(own) for own in keypoints])
        return cls(starts, np.concatenate(keypoints, dtype=float), np.concatenate(colors))

    @cached_property
    def photo(self) -> Array:
        return group_of_rows(self.starts)


@dataclass(frozen=True)
class Collection:
    """Photos, without their pixels."""

    names: tuple[str, ...]
    ids: Array
    """(photos,) their numbers in a COLMAP model."""
    camera: Array
    """(photos,) the calibration of each."""
    cameras: Cameras
    expected_intrinsics: Array
    """(cameras, 8) as believed before adjustment."""
    focal_sources: tuple[FocalSource, ...]
    """For each camera, where its expected focal length came from."""
    features: Features
    cues: Cues
    control: Control

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def of(
        cls, names: Sequence[str], camera: Array, cameras: Cameras, sources: Sequence[FocalSource], features: Features
    ) -> Collection:
        """With ids from one on, and nothing that ties it to the world."""
        ids, cues = np.arange(len(names)) + 1, Cues.none(len(names))
        return cls(
            tuple(names), ids, camera, cameras, cameras.intrinsics, tuple(sources), features, cues, Control.none()
        )

    @property
    def focals(self) -> Array:
        """(photos,) pixels in a radian."""
        return self.cameras.focals[self.camera]

    @property
    def calibrated(self) -> Array:
        """(cameras,) which have a known calibration, which nothing may change."""
        return np.array(self.focal_sources) == "calibration"

    def bearings(self, features: Array) -> Array:
        """Unit rays (n, 3) of some features, each in its own camera."""
        pixels = self.features.keypoints.take(features, axis=0)[:, :2]
        return self.cameras.bearings(self.camera[self.features.photo[features]], pixels)

    @cached_property
    def all_bearings(self) -> Array:
        return self.cameras.bearings(self.camera[self.features.photo], self.features.keypoints[:, :2])

    def regrouped(self, group: Array) -> Collection:
        """With one camera for each distinct label of `group` (photos,), copied from its first photo's."""
        _, first, camera = np.unique(group, return_index=True, return_inverse=True)
        old = self.camera[first]
        sources, expected = tuple(self.focal_sources[k] for k in old), self.expected_intrinsics[old]
        return replace(
            self, camera=camera, cameras=self.cameras[old], expected_intrinsics=expected, focal_sources=sources
        )

    def with_own_cameras(self, flags: Array) -> Collection:
        """The flagged stills no longer share their calibration."""
        flags = flags & (self.cues.clips < 0) & ~self.calibrated[self.camera]
        return self.regrouped(np.where(flags, len(self.cameras) + np.arange(len(self)), self.camera))

    def expecting(self, cameras: Cameras, changed: Array, source: FocalSource) -> Collection:
        """With new beliefs about the cameras; those flagged as changed now have their focal length from `source`."""
        sources = tuple(source if new else old for new, old in zip(changed, self.focal_sources, strict=True))
        return replace(self, cameras=cameras, expected_intrinsics=cameras.intrinsics, focal_sources=sources)

    def part(self, photos: Array, features: Array) -> Collection:
        """Only some photos, with some of their features; both in ascending order."""
        old, names, camera = self.features, tuple(self.names[k] for k in photos), self.camera[photos]
        starts = np.append(np.searchsorted(features, old.starts[photos]), len(features))
        kept = Features(starts, old.keypoints.take(features, axis=0), old.colors.take(features, axis=0))
        return replace(
            self, names=names, ids=self.ids[photos], camera=camera, features=kept, cues=self.cues[photos]
        ).regrouped(camera)


@dataclass(frozen=True)
class Matches:
    pairs: Array
    """(pairs, 2) photos."""
    starts: Array
    features: Array
    """(n, 2) int32: a feature of the pair's first photo, and one of its second."""

    def __len__(self) -> int:
        return len(self.pairs)

    @classmethod
    def joined(cls, pairs: Sequence[tuple[int, int]], local: Sequence[Array], features: Features) -> Matches:
        """From each pair's matches, with features numbered within their photos."""
        photos, starts = np.array(pairs, np.int32).reshape(-1, 2), starts_from_sizes([len(own) for own in local])
        offsets = np.repeat(features.starts[photos].astype(np.int32), np.diff(starts), axis=0)
        return cls(photos, starts, np.concatenate([np.empty((0, 2), np.int32), *local], dtype=np.int32) + offsets)

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    def of_pairs(self, chosen: Array, limit: int | None = None) -> Matches:
        """Some pairs, in the given order, with at most `limit` matches each."""
        if limit is None and np.array_equal(chosen, np.arange(len(self))):
            return self
        starts, rows = rows_of_groups(self.starts, chosen, limit)
        return Matches(self.pairs[chosen], starts, self.features.take(rows, axis=0))

    def among(self, flags: Array) -> Matches:
        """The pairs whose photos are both flagged."""
        return self.of_pairs(np.flatnonzero(flags[self.pairs].all(axis=1)))

    def touching(self, flags: Array) -> Matches:
        """The pairs with a flagged photo."""
        return self.of_pairs(np.flatnonzero(flags[self.pairs].any(axis=1)))

    def where(self, keep: Array) -> Matches:
        """The same pairs, with only some matches."""
        return Matches(self.pairs, starts_from_sizes(keep)[self.starts], self.features.compress(keep, axis=0))

    def rays(self, collection: Collection) -> Array:
        """(n, 6) both unit rays of each match."""
        return collection.bearings(self.features.ravel()).reshape(-1, 6)


@dataclass(frozen=True)
class Tracks:
    """Features that show the same point, at most one from a photo."""

    starts: Array
    features: Array

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def point(self) -> Array:
        """The track of each observation."""
        return group_of_rows(self.starts)

    def of_points(self, chosen: Array) -> Tracks:
        starts, rows = rows_of_groups(self.starts, chosen)
        return Tracks(starts, self.features[rows])

    def where(self, keep: Array) -> tuple[Tracks, Array]:
        """Only some observations; and which tracks remain, since one observation alone is none."""
        sizes = count_per_group(keep, self.starts)
        remaining = sizes >= 2
        return Tracks(starts_from_sizes(sizes[remaining]), self.features[keep & remaining[self.point]]), remaining

    def point_of_features(self, count: int) -> Array:
        """(count,) each feature's track, or −1."""
        point = np.full(count, -1, np.int32)
        point[self.features] = self.point
        return point


@dataclass(frozen=True)
class Reconstruction:
    """Cameras and points in one frame, whose z is up once it is placed."""

    collection: Collection
    poses: Array
    """(photos, 3, 4) world_from_cam as [R | centre]."""
    points: Array
    """(points, 3)."""
    tracks: Tracks

    @property
    def names(self) -> tuple[str, ...]:
        return self.collection.names

    @property
    def rotations(self) -> Array:
        """(photos, 3, 3) cam_from_world."""
        return transposed(self.poses[:, :, :3])

    @property
    def centers(self) -> Array:
        """(photos, 3)."""
        return self.poses[:, :, 3]

    @property
    def intrinsics(self) -> Array:
        """(photos, 8) focal, aspect, cx, cy and four distortion coefficients."""
        return self.collection.cameras.intrinsics[self.collection.camera]

    @cached_property
    def photo(self) -> Array:
        """The photo of each observation."""
        return self.collection.features.photo[self.tracks.features]

    @property
    def observation_counts(self) -> Array:
        """(photos,)."""
        return np.bincount(self.photo, minlength=len(self.poses))

    @cached_property
    def colors(self) -> Array:
        """(points, 3) uint8: the mean over each point's observations."""
        seen = self.collection.features.colors.take(self.tracks.features, axis=0)
        sums = [np.bincount(self.tracks.point, channel, len(self.points)) for channel in seen.T]
        return np.rint(np.stack(sums, axis=1) / np.diff(self.tracks.starts)[:, None]).astype(np.uint8)

    @cached_property
    def residuals_px(self) -> Array:
        """(observations, 2) projection less keypoint; infinite behind the camera."""
        cameras, camera = self.collection.cameras, self.collection.camera[self.photo]
        return cameras.through_lenses(
            _residual,
            Rows(cameras.intrinsics, camera),
            Rows(self.poses, self.photo),
            Rows(self.points, self.tracks.point),
            Rows(self.collection.features.keypoints, self.tracks.features),
        )

    @cached_property
    def errors_px(self) -> Array:
        return lengths(self.residuals_px)

    @property
    def point_errors_px(self) -> Array:
        """(points,) mean reprojection errors."""
        return np.bincount(self.tracks.point, self.errors_px, len(self.points)) / np.diff(self.tracks.starts)

    def where(self, keep: Array) -> Reconstruction:
        """With only some observations, and the points that still have two."""
        tracks, remaining = self.tracks.where(keep)
        return replace(self, tracks=tracks, points=self.points.compress(remaining, axis=0))

    def of_points(self, chosen: Array) -> Reconstruction:
        return replace(self, tracks=self.tracks.of_points(chosen), points=self.points.take(chosen, axis=0))


@cache
def _residual(lens: Lens) -> Traced[..., Vector]:
    @Traced
    def residual(intrinsics: Intrinsics, world_from_cam: Pose3, point: Vector3, keypoint: Vector3) -> Vector:
        ray = world_from_cam.to_local(point)
        return Vector(*(where(lens.sees(ray), miss, np.inf) for miss in lens.pixel(intrinsics, ray) - keypoint[:2]))

    return residual
