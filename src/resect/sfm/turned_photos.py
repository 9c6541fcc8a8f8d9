"""One calibration for a camera's landscape photos and for those whose pixels were turned to portrait.

No tag tells which way a photo was turned, and the principal point depends on it. So the photos are first placed with
a calibration of their own, and then each is turned back the way that fits better.
"""

from dataclasses import replace

import numpy as np

from resect.geometry.cameras import ASPECT, CX, D3, FOCAL, K1, Cameras
from resect.optimize.levenberg_marquardt import Options
from resect.runtime.arrays import Array
from resect.sfm.anchors import Anchors
from resect.sfm.bundle import EVERYTHING, adjust
from resect.sfm.data import Reconstruction
from resect.sfm.noise import noise_px

_SAME_FOCAL = 0.15  # as a logarithm
_TOLERATED_RISE = 1.15  # of a photo's error
_TURNS = np.array([np.eye(3), [[0, -1, 0], [1, 0, 0], [0, 0, 1]], [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]])
"""Of a camera's axes, indexed by quarter turns clockwise: 0, 1 and −1."""


def _turned_vectors(vectors: Array, turns: Array) -> Array:
    return np.einsum("nij,nj->ni", _TURNS[turns, : vectors.shape[1], : vectors.shape[1]], vectors)


def _turned_pixels(pixels: Array, sizes: Array, turns: Array) -> Array:
    turned = _turned_vectors(pixels - sizes / 2, turns) + sizes[:, ::-1] / 2
    return np.where(turns[:, None] == 0, pixels, turned)


def _turned_cameras(cameras: Cameras, turns: Array) -> Cameras:
    intrinsics, odd = cameras.intrinsics.copy(), turns != 0
    intrinsics[:, CX:K1] = _turned_pixels(intrinsics[:, CX:K1], cameras.sizes, turns)
    stretch = 1 + intrinsics[odd, ASPECT]
    intrinsics[odd, FOCAL] *= stretch
    intrinsics[odd, ASPECT] = 1 / stretch - 1
    tangential = np.array(cameras.models) == "opencv"  # (p2, p1) is a vector in the image
    intrinsics[tangential, D3:] = _turned_vectors(intrinsics[tangential, D3:][:, ::-1], turns[tangential])[:, ::-1]
    return Cameras(cameras.models, np.where(odd[:, None], cameras.sizes[:, ::-1], cameras.sizes), intrinsics)


def _turned(model: Reconstruction, turns: Array, camera: Array) -> Reconstruction:
    """With each photo turned by `turns` (photos,), and given a camera that has its new size."""
    old = model.collection
    sizes, photo, keypoints = old.cameras.sizes[old.camera], old.features.photo, old.features.keypoints.copy()
    keypoints[:, :2] = _turned_pixels(keypoints[:, :2], sizes[photo], turns[photo])
    marked = np.argmax(old.control.mark_photo_ids[:, None] == old.ids, axis=1)
    collection = replace(
        old,
        camera=camera,
        features=replace(old.features, keypoints=keypoints),
        cues=replace(old.cues, ups=_turned_vectors(old.cues.ups, turns)),
        control=replace(old.control, mark_pixels=_turned_pixels(old.control.mark_pixels, sizes[marked], turns[marked])),
    )
    poses = model.poses.copy()
    poses[:, :, :3] = poses[:, :, :3] @ _TURNS[-turns]
    return replace(model, collection=collection, poses=poses)


def _hosts(model: Reconstruction) -> Array:
    """(photos,) the camera of the other format that each should share, or −1."""
    collection, cameras = model.collection, model.collection.cameras
    bodies, hosts = collection.cues.bodies, np.full(len(collection), -1)
    sizes, seen = cameras.sizes[collection.camera], model.observation_counts > 0
    portrait = sizes[:, 1] > sizes[:, 0]
    for body in np.intersect1d(bodies[portrait & (bodies >= 0)], bodies[~portrait]):
        if (own := (bodies == body) & seen).any():
            counts = np.bincount(collection.camera[own], minlength=len(cameras))
            host = np.argmax(counts * (1 + len(collection) * collection.calibrated))
            alike = (np.array(cameras.models) == cameras.models[host]) & (cameras.sizes[:, 0] != cameras.sizes[host, 0])
            alike &= np.abs(np.log(cameras.focals / cameras.focals[host])) < _SAME_FOCAL
            hosts[own & alike[collection.camera]] = host
    return hosts


def _errors(model: Reconstruction, noise: Array) -> Array:
    """(photos,) robust means."""
    costs = np.minimum(model.errors_px / noise, 4)
    return np.bincount(model.photo, costs, len(model.poses)) / np.maximum(model.observation_counts, 1)


def with_turned_photos_shared(model: Reconstruction, anchors: Anchors | None) -> Reconstruction:
    """The turned photos end with cameras of their own size, which are the shared one turned."""
    hosts, own = _hosts(model), model.collection.camera
    if (hosts < 0).all():
        return model
    noise = noise_px(model)

    def shared(turns: Array, free: tuple[int, ...]) -> Reconstruction:
        trial = _turned(model, turns, np.where(turns != 0, hosts, own))
        return adjust(trial, free, noise, Options(15, tolerance=1e-5, damping=1e-7), anchors)

    # The host's calibration is held while the ways are compared, or it would meet the wrong one halfway.
    clockwise, counter = (_errors(shared(way * (hosts >= 0), ()), noise) for way in (1, -1))
    turns = np.where(clockwise <= counter, 1, -1) * (hosts >= 0)
    found = shared(turns, EVERYTHING)
    if (worse := (turns != 0) & (_errors(found, noise) > _TOLERATED_RISE * _errors(model, noise))).any():
        turns[worse] = 0
        found = shared(turns, EVERYTHING)
    collection = found.collection.regrouped(3 * found.collection.camera + turns)
    back = -turns[np.unique(collection.camera, return_index=True)[1]]
    expected = _turned_cameras(replace(collection.cameras, intrinsics=collection.expected_intrinsics), back)
    restored = replace(
        model.collection,
        camera=collection.camera,
        cameras=_turned_cameras(collection.cameras, back),
        expected_intrinsics=expected.intrinsics,
        focal_sources=collection.focal_sources,
    )
    poses = found.poses.copy()
    poses[:, :, :3] = poses[:, :, :3] @ _TURNS[turns]
    return Reconstruction(restored, poses, found.points, model.tracks)
