"""Reading a COLMAP model. Binary files win over text ones, and the poses of frames over those of images."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices, rotated, rotation_from_quaternion, transposed
from resect.io import colmap_binary, colmap_text
from resect.io.colmap_cameras import checked_sizes, from_colmap, nearest_supported
from resect.io.colmap_model import Numbering
from resect.io.numbers import are_usable, read_bytes
from resect.runtime.arrays import Array, lengths, starts_from_sizes
from resect.runtime.errors import InputError, naming
from resect.runtime.kernel import kernel
from resect.sfm.data import Collection, Features, Reconstruction, Tracks

_RIGS = "it has rigs of several cameras, which are not adjusted"
_SLOTS = 1 << 20


def read_colmap_model(folder: Path, *, to_adjust: bool = True) -> tuple[Reconstruction, Numbering]:
    """Unless it is `to_adjust`, it may have rigs, no points, or lenses that are only approximated here."""
    is_text = not (folder / "cameras.bin").exists()
    parts: dict[str, Any] = {"frames": []}
    for name in ("cameras", "images", "points3D", "frames"):
        if (path := folder / f"{name}.{'txt' if is_text else 'bin'}").exists():
            data = read_bytes(path) if is_text else path.read_bytes()
            try:
                parts[name] = list(getattr(colmap_text if is_text else colmap_binary, name)(data))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            except (struct.error, ValueError, OverflowError) as error:
                raise InputError(f"{path} is cut short or damaged: {error}") from None
        elif name != "frames":
            raise InputError(f"{folder} is not a COLMAP model: it has no {name}.bin or {name}.txt")
    with naming(folder):
        return _assembled(**parts, is_text=is_text, to_adjust=to_adjust)


def _checked_ids(ids: Sequence[int], what: str) -> Array:
    if not 0 <= min(ids) <= max(ids) < 2**32:
        raise InputError(f"the number of every {what} must be from 0 to {2**32 - 1:,}")
    return np.array(ids)


def _places(ids: Array, wanted: Array, what: str) -> Array:
    order, table = np.argsort(ids), np.zeros(min(ids.max() + 1, _SLOTS), np.int32)
    if len(twice := ids[order[1:]][np.diff(ids[order]) == 0]):
        raise InputError(f"{what} {twice[0]} is defined twice")
    table[np.minimum(ids, _SLOTS - 1)] = np.arange(len(ids))
    places = table.take(wanted, mode="clip")
    beyond = np.flatnonzero(ids.astype(wanted.dtype)[places] != wanted)  # only very large ids are searched for
    places[beyond] = order.take(np.searchsorted(ids, wanted[beyond], sorter=order), mode="clip")
    if len(missing := beyond[ids[places[beyond]] != wanted[beyond]]):
        raise InputError(f"{what} {wanted[missing[0]]} is used but not defined")
    return places


def _poses(rows: Array, names: Sequence[str]) -> Array:
    """world_from_cam, from cam_from_world as a quaternion and a translation."""
    if len(wrong := np.flatnonzero(~are_usable(rows, axis=1) | ~(lengths(rows[:, :4].clip(-1, 1)) > 1e-6))):
        raise InputError(f"the pose of {names[wrong[0]][:200]} is no rotation and translation")
    axes = transposed(rotation_from_quaternion.evaluate(rows[:, :4]))
    return pose_matrices(axes, -rotated(axes, rows[:, 4:]))


@kernel
def _link_views(
    starts: Array, colors: Array, photo: Array, views: Array, firsts: Array, features: Array, seen_colors: Array
) -> bool:
    """Finds each view's feature, and gives it the colour of the point. False if a photo has no such keypoint."""
    for point in range(len(starts) - 1):
        for view in range(starts[point], starts[point + 1]):
            feature = firsts[photo[view]] + views[view, 1]
            if feature >= firsts[photo[view] + 1]:
                return False
            features[view] = feature
            for channel in range(3):
                seen_colors[feature, channel] = colors[point, channel]
    return True


def _sightings(pixels: Sequence[Array], points: Array, photo: Array, views: Array) -> tuple[Features, Tracks]:
    firsts = starts_from_sizes([len(own) for own in pixels])
    features = Features(firsts, np.empty((firsts[-1], 3)), np.zeros((firsts[-1], 3), np.uint8))
    for first, own in zip(firsts.tolist(), pixels, strict=False):
        keypoints = features.keypoints[first : first + len(own)]
        keypoints[:, 0], keypoints[:, 1], keypoints[:, 2] = own[:, 0], own[:, 1], 1
    tracks = Tracks(starts_from_sizes(points["views"].astype(int)), np.empty(len(views), np.int32))
    if not _link_views(tracks.starts, points["color"].copy(), photo, views, firsts, tracks.features, features.colors):
        raise InputError("a point is seen at a keypoint that does not exist")
    return features, tracks


def _assembled(
    cameras: list[Any], images: list[Any], points3D: Any, frames: list[Any], is_text: bool, to_adjust: bool
) -> tuple[Reconstruction, Numbering]:
    points, views = points3D
    if not (cameras and images and (len(points) or not to_adjust) and points["views"].all()):
        raise InputError("it needs cameras, images, and points that are each seen")
    rigs, sensors = {frame[0] for frame in frames}, {(frame[0], frame[2]) for frame in frames}
    if any(frame[1] != 1 for frame in frames) or len(sensors) > len(rigs):
        if to_adjust:
            raise InputError(_RIGS)
        frames = []  # each image holds its rig's pose composed with its own
    camera_ids, model_ids, widths, heights, parameters = zip(*cameras, strict=True)
    lenses = zip(model_ids, parameters, strict=True) if to_adjust else map(nearest_supported, model_ids, parameters)
    models, intrinsics = zip(*(from_colmap(*lens) for lens in lenses), strict=True)
    calibrations = Cameras(models, checked_sizes(widths, heights), np.array(intrinsics))
    ids, poses, used, names, pixels = zip(*images, strict=True)
    by_frame = {frame[3]: frame[4] for frame in frames}
    rows = np.array([by_frame.get(image_id, pose) for image_id, pose in zip(ids, poses, strict=True)])
    image_ids, defined = _checked_ids(ids, "image"), _checked_ids(camera_ids, "camera")
    features, tracks = _sightings(pixels, points, _places(image_ids, views[:, 0].copy(), "image"), views)
    if not (are_usable(positions := points["position"].copy()) and are_usable(features.keypoints)):
        raise InputError("a point or a keypoint has a coordinate that is no number, or far too large")
    camera = _places(defined, _checked_ids(used, "camera"), "camera").astype(int)
    collection = replace(
        Collection.of(names, camera, calibrations, ["database" for _ in models], features), ids=image_ids
    )
    numbering = Numbering(defined, list(model_ids), points["id"].astype(np.int64), is_text)
    return Reconstruction(collection, _poses(rows, names), positions, tracks), numbering
