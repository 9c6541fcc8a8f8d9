"""A model as ideal pinhole cameras would have seen it: square pixels, no distortion, the axis in the centre."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import cv2
import numpy as np

from resect.geometry.cameras import CX, K1, Cameras
from resect.geometry.rotations import pose_matrices, rotated, rotation_from_vector, transposed
from resect.runtime.arrays import Array, lengths, rows_of_groups, starts_from_sizes
from resect.runtime.errors import InputError
from resect.sfm.data import Collection, Features, Reconstruction, Tracks

_WIDEST_TANGENT = np.tan(np.radians(60))  # beyond it, a pinhole spends most of its pixels on the rim
_FACES = {"front": (0, 0), "right": (0, 1), "back": (0, 2), "left": (0, -1), "up": (1, 0), "down": (-1, 0)}


def _widest_focal(camera: Cameras) -> float:
    """The shortest at which a pinhole of the same size has no empty pixel."""
    size, along, focal = camera.sizes[0], np.linspace(0, 1, 129), camera.sizes.max() / 2 / _WIDEST_TANGENT
    if np.any(np.abs(camera.intrinsics[0, CX:K1] / size - 0.5) > 0.45):
        raise InputError("a camera's principal point is at or past the edge of its photos, so they cannot be centred")
    if camera.models[0] != "fisheye":
        focal = min(focal, camera.focals[0])
    only = np.zeros(2 * len(along), int)
    for axis in (0, 1):
        edges = np.roll(np.column_stack([np.repeat([0, 1], len(along)), np.tile(along, 2)]), axis, axis=1) * size
        rays = camera.bearings(only, edges)
        real = (rays[:, 2] > 0) & (lengths(camera.project(only, rays) - edges) < 0.5)  # not past the lens's fold
        focal = np.max(size[axis] / 2 * rays[real, 2] / np.abs(rays[real, axis]), initial=focal)
    return float(focal)


@dataclass(frozen=True)
class PinholeViews:
    """A photo gives one view, and a panorama the six faces of a cube."""

    model: Reconstruction
    photo: Array
    """(views,) in the original."""
    originals: Cameras
    """For each new camera, the one that it looks through."""
    turns: Array
    """(new cameras, 3, 3) original_from_new."""

    @classmethod
    def of(cls, model: Reconstruction) -> "PinholeViews":
        old, rows = model.collection.cameras, []
        for k, kind in enumerate(old.models):
            if kind == "equirectangular":
                side = max(int(old.sizes[k, 0]) // 4, 1)
                rows += [(k, face, (*turn, 0), (side, side), side / 2) for face, turn in _FACES.items()]
            else:
                rows.append((k, "", (0, 0, 0), old.sizes[k], _widest_focal(old[np.array([k])])))
        source, faces, quarters, sizes, focals = map(np.array, zip(*rows, strict=True))
        turns = rotation_from_vector.evaluate(quarters * np.pi / 2)
        cameras = Cameras.centered("pinhole", sizes, focals)
        starts, camera = rows_of_groups(starts_from_sizes(np.bincount(source)), model.collection.camera)
        photo = np.repeat(np.arange(len(model.names)), np.diff(starts))
        names = [
            f"{model.names[k]}.{face}{PurePosixPath(model.names[k]).suffix}" if face else model.names[k]
            for k, face in zip(photo, faces[camera], strict=True)
        ]

        # Each observation is offered to every view of its photo, and kept by the one that shows it.
        offers, view = rows_of_groups(starts, model.photo)
        seen = np.repeat(np.arange(len(model.photo)), np.diff(offers))
        rays = rotated(transposed(turns)[camera[view]], model.collection.bearings(model.tracks.features)[seen])
        pixels = cameras.project(camera[view], rays)
        shown = np.flatnonzero((rays[:, 2] > 0) & np.all((pixels >= 0) & (pixels < sizes[camera[view]]), axis=1))
        by_view = shown[np.argsort(view[shown], kind="stable")]
        number = np.zeros(len(view), np.int32)
        number[by_view] = np.arange(len(by_view))
        features = Features(
            starts_from_sizes(np.bincount(view[shown], minlength=len(names))),
            np.column_stack([pixels[by_view], np.ones(len(by_view))]),
            model.colors[model.tracks.point[seen[by_view]]],
        )
        counts = np.bincount(model.tracks.point[seen[shown]], minlength=len(model.points))
        collection = Collection.of(names, camera, cameras, ["database"] * len(cameras), features)
        if len(names) == len(model.names):
            collection = replace(collection, ids=model.collection.ids)
        poses = pose_matrices(model.poses[photo, :, :3] @ turns[camera], model.centers[photo])
        tracks = Tracks(starts_from_sizes(counts[counts > 0]), number[shown])
        return cls(Reconstruction(collection, poses, model.points[counts > 0], tracks), photo, old[source], turns)

    def lookup(self, camera: int) -> Array | None:
        """(height, width, 2) where a new camera's pixels lie in the original, for `resampled`. None if they stay."""
        new, old = self.model.collection.cameras[np.array([camera])], self.originals[np.array([camera])]
        if old.models[0] not in ("fisheye", "equirectangular") and np.allclose(new.intrinsics, old.intrinsics, 1e-9):
            return None
        width, height = new.sizes[0]
        x, y = ((np.arange(side) + 0.5 - side / 2) / new.focals[0] for side in (width, height))
        places = np.empty((height, width, 2), np.float32)
        for top in range(0, height, 64):
            rays = np.stack(np.broadcast_arrays(x, y[top : top + 64, None], 1.0), axis=-1).reshape(-1, 3)
            found = old.project(np.zeros(len(rays), int), rays @ self.turns[camera].T)
            places[top : top + 64] = found.reshape(-1, width, 2) - 0.5  # OpenCV's pixel centres are whole numbers
        return places


def resampled(pixels: Array, lookup: Array | None) -> Array:
    if lookup is None:
        return pixels
    if max(pixels.shape) >= 32767:
        raise InputError("a photo with a side of 32,767 pixels or more cannot be undistorted")
    return cv2.remap(pixels, lookup, np.empty(0), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
