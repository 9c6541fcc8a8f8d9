"""The last adjustment and the uncertainty of a model with very many points, a share of the points at a time.

Each observation takes some 400 bytes while it is adjusted, and a camera gains little from more than a few thousand.
"""

from dataclasses import replace

import numpy as np

from resect.geometry.rotations import rotated
from resect.optimize.levenberg_marquardt import Options
from resect.runtime.arrays import Array
from resect.sfm.anchors import Anchors
from resect.sfm.bundle import EVERYTHING, adjust, standard_deviations
from resect.sfm.data import Reconstruction
from resect.sfm.noise import noise_px

_OBSERVATIONS_AT_ONCE = 3_000_000
_LEAST_PER_PHOTO = 2000  # of a share's observations, on average


def share_count(observations: int, photos: int) -> int:
    return max(1, min(-(-observations // _OBSERVATIONS_AT_ONCE), observations // photos // _LEAST_PER_PHOTO))


def _shares(model: Reconstruction, long_first: bool) -> list[Array]:
    """Points drawn by lot, with as many observations in each share. Those of a photo that has few are in every one."""
    total, photos = len(model.photo), int(np.count_nonzero(model.observation_counts))
    if (parts := share_count(total, photos)) == 1:
        return [np.arange(len(model.points))]
    views, part = np.diff(model.tracks.starts), np.empty(len(model.points), int)
    order = np.argsort(np.random.default_rng(0).random(len(views)) / (views - 1.5 if long_first else 1))
    part[order] = (np.cumsum(views[order]) - 1) * parts // total
    ends = model.photo[model.tracks.starts[:-1]].astype(np.int64) << 32 | model.photo[model.tracks.starts[1:] - 1]
    _, first_of_pair = np.unique(ends, return_index=True)
    shares = []
    for number in range(parts):
        chosen = part == number
        chosen[first_of_pair] = True  # or a weak bridge could vanish
        counts = np.bincount(model.photo[chosen[model.tracks.point]], minlength=len(model.poses))
        chosen[model.tracks.point[(counts < _LEAST_PER_PHOTO / 10)[model.photo]]] = True
        shares.append(np.flatnonzero(chosen))
    return shares


def adjust_in_shares(model: Reconstruction, options: Options, anchors: Anchors | None) -> Reconstruction:
    """A share with most of the long tracks moves the cameras, and the other points follow them."""
    first, *others = _shares(model, long_first=True)
    share = model.of_points(first) if others else model
    moved = adjust(share, EVERYTHING, noise_px(share), options, anchors)
    if not others:
        return moved
    # The model may have bent or drifted, so each point starts out carried along by a camera that sees it.
    photo = model.photo[model.tracks.starts[:-1]]
    turns = moved.poses[:, :, :3] @ model.rotations
    points = rotated(turns[photo], model.points - model.centers[photo]) + moved.centers[photo]
    points[first] = moved.points
    for chosen in others:
        share = replace(moved, points=points, tracks=model.tracks).of_points(chosen)
        # The noise can only be measured once the points have caught up with the cameras.
        share = adjust(share, (), noise_px(share), replace(options, max_iterations=1), held=True)
        points[chosen] = adjust(share, (), noise_px(share), options, held=True).points
    return replace(moved, points=points, tracks=model.tracks)


def deviations_in_shares(model: Reconstruction, anchors: Anchors | None) -> tuple[Array, Array]:
    """As `standard_deviations`. Since no share knows of the others, they err on the large side."""
    shares, points = _shares(model, long_first=False), np.empty(len(model.points))
    for chosen in reversed(shares):
        centers, points[chosen] = standard_deviations(model.of_points(chosen) if len(shares) > 1 else model, anchors)
    return centers, points
