"""Giving a calibration from a file to the photos that it fits."""

from dataclasses import replace

import numpy as np

from resect.geometry.cameras import CX, FOCAL, K1, Cameras
from resect.runtime.errors import InputError
from resect.sfm.data import Collection


def with_known_camera(collection: Collection, known: Cameras) -> Collection:
    """It is for the photos of its size or, if there are none, for those of its shape, which have been resized."""
    sizes, (size,) = collection.cameras.sizes[collection.camera], known.sizes
    zooms = sizes.max(axis=1) / size.max()
    exact = (sizes == size).all(axis=1)
    upright, turned = (
        (np.abs(sizes - zooms[:, None] * own) <= 1).all(axis=1) & ((zooms == 1) | ~exact.any())
        for own in (size, size[::-1])
    )
    if not upright.any():
        raise InputError(
            f"--camera is for {size[0]}×{size[1]} pixels, but {collection.names[0]} has {sizes[0, 0]}×{sizes[0, 1]}; "
            "calibrate with pictures of that shape, the same way up"
        )
    fits, turned = upright | turned, turned & ~upright
    by_size = np.unique(sizes, axis=0, return_inverse=True)[1].ravel()
    bodies = np.where(fits & (collection.cues.clips < 0), len(sizes) + sizes.max(axis=1), collection.cues.bodies)
    # Each clip keeps a camera to itself, for its shutter.
    group = np.where(fits & (collection.cues.clips < 0), len(sizes) + by_size, collection.camera)
    collection = replace(collection, cues=replace(collection.cues, bodies=bodies)).regrouped(group)
    first, cameras = np.unique(collection.camera, return_index=True)[1], collection.cameras
    models, intrinsics, sources = list(cameras.models), cameras.intrinsics.copy(), list(collection.focal_sources)
    for camera, photo in enumerate(first):
        if fits[photo]:
            models[camera], intrinsics[camera] = known.models[0], known.intrinsics[0]
            intrinsics[camera, FOCAL] *= zooms[photo]
            # A turned photo's principal point is open until it is placed; see `sfm.turned_photos`.
            intrinsics[camera, CX:K1] = (
                sizes[photo] / 2 if turned[photo] else sizes[photo] / size * known.intrinsics[0, CX:K1]
            )
            sources[camera] = "database" if turned[photo] else "calibration"
    cameras = Cameras(tuple(models), cameras.sizes, intrinsics)
    return replace(collection, cameras=cameras, expected_intrinsics=intrinsics, focal_sources=tuple(sources))
