"""Which cameras a model really holds in place, and the poses of those that it could."""

import numpy as np

from resect.fit.absolute_pose import ABSOLUTE_POSE_OF_RAYS
from resect.runtime.arrays import Array, group_of_rows
from resect.runtime.grouping import distinct_pairs, group_by
from resect.runtime.kernel import kernel
from resect.sfm.data import Matches, Reconstruction
from resect.sfm.view_graph import MIN_MATCHES, pixel_units

_TIES = 4  # points that fix a camera's distance from the others
_THRESHOLD_PX = 8.0


@kernel
def _grow(
    starts: Array, photo: Array, point: Array, own_starts: Array, own: Array, halts: Array, views: Array, ties: Array,
    queue: Array,
) -> int:  # fmt: skip
    """Extend the two photos at the head of the queue by every photo that sees enough points of those before it.

    One that `halts` is reached, but leads no further.
    """
    length = 2
    for position in range(len(queue)):
        if position == length:
            break
        if halts[queue[position]] and position > 1:
            continue
        for at in range(own_starts[queue[position]], own_starts[queue[position] + 1]):
            seen = point[own[at]]
            views[seen] += 1
            for other in range(starts[seen], starts[seen + 1] if views[seen] == 2 else 0):
                ties[photo[other]] += 1
                if ties[photo[other]] == _TIES and photo[other] != queue[0] and photo[other] != queue[1]:
                    queue[length] = photo[other]
                    length += 1
    return length


def rigid_photos(model: Reconstruction) -> Array:
    """(photos,) the largest set that has one scale.

    A camera that shares points with just one other can slide. Two sets have one scale if they share two cameras.
    """
    count, tracks = len(model.poses), model.tracks
    own_starts, own = group_by(model.photo, count)
    best, untried = np.zeros(count, bool), np.diff(own_starts) > 0
    while untried.any():
        first = np.argmax(np.diff(own_starts) * untried)
        shared = tracks.of_points(tracks.point[own[own_starts[first] : own_starts[first + 1]]])
        partners = np.bincount(model.collection.features.photo[shared.features], minlength=count)
        partners[first], queue = 0, np.empty(count, np.int32)
        queue[:2] = first, np.argmax(partners)
        counters = np.zeros(len(tracks), np.int32), np.zeros(count, np.int32)
        reached = queue[: _grow(tracks.starts, model.photo, tracks.point, own_starts, own, best, *counters, queue)]
        untried[reached] = False
        if np.count_nonzero(best[reached]) >= 2:
            best[reached] = True
        elif len(reached) > np.count_nonzero(best):
            best = np.isin(np.arange(count), reached)
    return best


def supported(model: Reconstruction) -> Reconstruction:
    """Without the cameras that see too few points, or whose distance is open."""
    while len(model.points):
        counts = model.observation_counts
        keep = rigid_photos(model) & (counts >= MIN_MATCHES)
        if np.all(keep | (counts == 0)):
            break
        model = model.where(keep[model.photo])
    return model


def resect_photos(model: Reconstruction, matches: Matches, wanted: Array, seed: int) -> tuple[Array, Array]:
    """Poses (photos, 3, 4) for the wanted photos from their matches to the model's points, and each one's inliers."""
    collection, features, bearings = model.collection, model.collection.features, model.collection.all_bearings
    touching = matches.touching(wanted).features
    feature, point = touching.ravel(), model.tracks.point_of_features(len(bearings))[touching[:, ::-1].ravel()]
    usable = wanted[features.photo[feature]] & (point >= 0)
    by_feature, point, _ = distinct_pairs(feature[usable], point[usable], len(bearings), len(model.points))
    sightings = np.hstack([bearings[group_of_rows(by_feature)], model.points[point]])
    thresholds = _THRESHOLD_PX * pixel_units(collection) / collection.focals
    fits = ABSOLUTE_POSE_OF_RAYS.fit(sightings, by_feature[features.starts], thresholds, samples=(20, 1000), seed=seed)
    convincing = fits.counts >= np.maximum(MIN_MATCHES, 0.25 * np.diff(by_feature[features.starts]))
    return fits.models, fits.counts * convincing
