"""One model from those that a clip passes through without a cut.

After a turn on the spot, no point is seen from both the way there and the way on. The tracked corners still tell
where the second stretch starts and which way it faces. Nothing tells its scale, so the camera's speed is kept.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import pairwise

import numpy as np

from resect.geometry.alignment import Similarity
from resect.geometry.cameras import Cameras
from resect.optimize.levenberg_marquardt import Options
from resect.runtime.arrays import Array, lengths, starts_from_sizes
from resect.sfm.bundle import adjust
from resect.sfm.component import Component
from resect.sfm.cues import Cues
from resect.sfm.data import Collection, Features, Reconstruction, Tracks
from resect.sfm.footage import Footage
from resect.sfm.noise import noise_px
from resect.sfm.odometry import Odometry, firm_keyframes
from resect.sfm.placement import moved, place


def _stacked(first: Reconstruction, second: Reconstruction, shared: tuple[int, int]) -> Reconstruction:
    """The first's camera shared[0] takes the place of the second's shared[1]."""
    a, b = first.collection, second.collection
    features = Features(
        starts_from_sizes(np.r_[np.diff(a.features.starts), np.diff(b.features.starts)]),
        np.vstack([a.features.keypoints, b.features.keypoints]),
        np.vstack([a.features.colors, b.features.colors]),
    )
    camera = np.r_[a.camera, np.where(b.camera == shared[1], shared[0], b.camera + len(a.cameras))]
    cameras = Cameras(
        a.cameras.models + b.cameras.models,
        np.vstack([a.cameras.sizes, b.cameras.sizes]),
        np.vstack([a.cameras.intrinsics, b.cameras.intrinsics]),
    )
    collection = Collection(
        a.names + b.names,
        np.r_[a.ids, b.ids],
        camera,
        cameras,
        np.vstack([a.expected_intrinsics, b.expected_intrinsics]),
        a.focal_sources + b.focal_sources,
        features,
        Cues(*(np.concatenate([getattr(own.cues, field.name) for own in (a, b)]) for field in fields(Cues))),
        a.control,
    )
    tracks = Tracks(
        np.r_[first.tracks.starts, first.tracks.starts[-1] + second.tracks.starts[1:]],
        np.r_[first.tracks.features, second.tracks.features + len(a.features.keypoints)],
    )
    poses, points = np.vstack([first.poses, second.poses]), np.vstack([first.points, second.points])
    return Reconstruction(collection.regrouped(camera), poses, points, tracks)


def _speed(footage: Footage, model: Reconstruction, photos: dict[int, int]) -> float:
    """The median by distance covered, which pauses do not change."""
    distances = lengths(np.diff(model.centers[list(photos.values())], axis=0))
    speeds = distances / np.diff(footage.seconds[list(photos)])
    return float(np.quantile(speeds, 0.5, weights=distances + 1e-300, method="inverted_cdf"))


def _joined(footage: Footage, large: Component, small: Component, ends: Array, seed: int) -> Component | None:
    """`ends` are a keyframe of each."""
    odometry, photos = Odometry(footage, large.model, seed), firm_keyframes(footage, small.model)
    bridge = odometry.towards(*ends)
    if len(bridge) <= np.ptp(ends) or min(len(odometry.photos), len(photos)) < 2:
        return None
    model, ours, theirs = small.model, large.model.collection, small.model.collection
    shared = ours.camera[odometry.photos[ends[0]]], theirs.camera[photos[ends[1]]]
    models, intrinsics = list(theirs.cameras.models), theirs.cameras.intrinsics.copy()
    models[shared[1]], intrinsics[shared[1]] = ours.cameras.models[shared[0]], ours.cameras.intrinsics[shared[0]]
    cameras = Cameras(tuple(models), theirs.cameras.sizes, intrinsics)
    model = replace(model, collection=replace(theirs, cameras=cameras))
    for noise in (np.maximum(model.errors_px.clip(max=100), 1), noise_px(small.model)):
        model = adjust(model, (), noise, Options(20, tolerance=1e-3), small.placement.anchors)
    model = model.where(np.isfinite(model.errors_px))
    surveyed = bool(large.placement.anchors and small.placement.anchors)
    if not surveyed:
        scale = _speed(footage, large.model, odometry.photos) / _speed(footage, model, photos)
        start = model.poses[photos[ends[1]]]
        rotation = bridge[-1, :, :3] @ start[:, :3].T
        model = moved(model, Similarity(scale, rotation, bridge[-1, :, 3] - scale * rotation @ start[:, 3]))
    model, placement = place(_stacked(large.model, model, shared), None, seed)
    assumed = large.assumed_scales + small.assumed_scales + (not surveyed)
    return replace(large, model=model, placement=placement, assumed_scales=assumed)


def join_along_clips(components: list[Component], clips: Sequence[Footage], seed: int) -> list[Component]:
    """The one with most photos first, as they come."""
    for footage in clips:
        tried: set[tuple[int, int]] = set()
        while True:
            owner = {frame: k for k, own in enumerate(components) for frame in firm_keyframes(footage, own.model)}
            gaps = [(a, b) for a, b in pairwise(sorted(owner)) if owner[a] != owner[b] and (a, b) not in tried]
            if not gaps:
                break
            tried.add(gaps[0])
            ends = np.array(sorted(gaps[0], key=owner.__getitem__))
            large, small = (components[owner[frame]] for frame in ends)
            if whole := _joined(footage, large, small, ends, seed):
                rest = [own for own in components if own is not large and own is not small]
                components = sorted([whole, *rest], key=lambda own: -len(own.model.names))
    return components
