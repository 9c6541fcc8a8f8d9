"""The frames at which a walk comes back to an earlier place, by a cascade of tests from cheap to dear.

Colour histograms choose a few earlier frames for each frame. Of those, panoramas keep the ones whose colours' moments
agree on a rotation, and ordinary cameras the ones that retrieval ranks first. Feature matches decide.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from resect.fit.seven_point import FUNDAMENTAL_OF_RAYS
from resect.geometry.cameras import Cameras
from resect.imaging.codebook import IndexedPhoto, index_photo, train_codebook
from resect.imaging.matching import match_photos
from resect.imaging.panoramas import color_moments
from resect.imaging.sift import Sift
from resect.route.moments import rotations_from_moments
from resect.runtime import progress
from resect.runtime.arrays import Array, starts_from_sizes
from resect.runtime.seeds import generator
from resect.runtime.threads import parallel_map
from resect.sfm.view_graph import MIN_MATCHES

_LEAST_GAP = 8  # frames
_RETURN = 0.8  # a partner's unlikeness, at most, over that of the least alike frame since
_BY_COLOR, _PANORAMAS_BY_COLOR, _VERIFIED = 32, 12, 3  # partners for each frame
_LEAST_AGREEMENT = 0.3
_LEAST_MATCHES = 2 * MIN_MATCHES  # a false revisit does more harm than a missed one
_SHARE_OF_NEIGHBORS = 0.25
_THRESHOLD_PX = 2.0


@dataclass(frozen=True)
class Revisits:
    pairs: Array
    """(n, 2) a frame, and its best earlier partner."""
    matches: Array
    """(n,) how many features agree with the epipolar constraint."""
    rotations: Array
    """(n, 3, 3) earlier_from_later, from moments. NaN unless the frames are panoramas."""
    funnel: tuple[int, int, int]
    """The number of all pairs, and of those left after the first and the second stage."""


def _returns(signatures: Array, count: int) -> Array:
    """(n, 2) for each frame, the most similar earlier ones from which the walk has been away. Rows are unit vectors."""
    pairs = [np.empty((0, 2), int)]
    for frame in range(_LEAST_GAP, len(signatures)):
        unlike = np.sqrt((1 - signatures[:frame] @ signatures[frame]).clip(0))
        away = np.maximum.accumulate(unlike[::-1])[::-1]
        earlier = np.flatnonzero((unlike < _RETURN * away)[: frame - _LEAST_GAP + 1])
        earlier = earlier[np.argsort(unlike[earlier], kind="stable")[:count]]
        pairs.append(np.column_stack([np.full(len(earlier), frame), earlier]))
    return np.concatenate(pairs)


def _best_of_each_frame(pairs: Array, merits: Array, count: int) -> Array:
    order = np.lexsort((-merits, pairs[:, 0]))
    return order[np.arange(len(order)) - np.searchsorted(pairs[order, 0], pairs[order, 0]) < count]


class _Matcher:
    """Describes a frame only when it is first needed."""

    def __init__(self, frame: Callable[[int], Array], camera: Cameras, seed: int) -> None:
        self._frame, self._camera, self._seed, self._sift = frame, camera, seed, Sift()
        self._words: Array | None = None
        self.photos: dict[int, IndexedPhoto] = {}

    def describe(self, frames: Array) -> None:
        new = sorted(set(frames.ravel().tolist()) - self.photos.keys())
        features = parallel_map(lambda k: self._sift(cv2.cvtColor(self._frame(k), cv2.COLOR_RGB2GRAY)), new)
        if self._words is None and any(len(own.keypoints) for own in features):
            self._words = train_codebook(features, generator(self._seed))
        words = np.zeros((64, 128), np.uint8) if self._words is None else self._words
        self.photos.update(zip(new, parallel_map(lambda own: index_photo(own, words), features), strict=True))

    def count(self, pairs: Array) -> Array:
        """(n,) the matches of each pair of frames that agree with an epipolar constraint."""
        self.describe(pairs)

        def matched_pixels(pair: Sequence[int]) -> Array:
            photos = [self.photos[frame] for frame in pair]
            matches = match_photos(*photos)
            return np.hstack([own.features.keypoints[side, :2] for own, side in zip(photos, matches.T, strict=True)])

        found = parallel_map(matched_pixels, pairs.tolist())
        pixels = np.concatenate([np.empty((0, 4)), *found]).reshape(-1, 2)
        rays = self._camera.bearings(np.zeros(len(pixels), int), pixels).reshape(-1, 6)
        starts, threshold = starts_from_sizes([len(own) for own in found]), _THRESHOLD_PX / self._camera.focals[0]
        return FUNDAMENTAL_OF_RAYS.fit(rays, starts, threshold, samples=(0, 200), seed=self._seed).counts


def _convincing(matcher: _Matcher, pairs: Array, matches: Array) -> Array:
    """Whether each pair matches nearly as consecutive frames do, and far better than some frame between them."""
    later, earlier = pairs.T
    others = np.column_stack([later - 1, *(earlier + (later - earlier) * quarter // 4 for quarter in (1, 2))])
    counts = matcher.count(np.column_stack([np.repeat(later, 3), others.ravel()])).reshape(-1, 3)
    return (matches >= _SHARE_OF_NEIGHBORS * counts[:, 0]) & (counts[:, 1:].min(axis=1) < matches / 2)


def find_revisits(frame: Callable[[int], Array], count: int, camera: Cameras, seed: int = 0) -> Revisits:
    """`frame(k)` gives the uint8 RGB pixels of each of `count` frames, a step or a few apart, from one `camera`."""
    panoramic, matcher = camera.models[0] == "equirectangular", _Matcher(frame, camera, seed)
    with progress.stage("revisits"):
        summaries = parallel_map(lambda k: color_moments(frame(k), panoramic), range(count))
        histograms, centroids = (np.stack(own) for own in zip(*summaries, strict=True))
        pairs = _returns(np.sqrt(histograms), _PANORAMAS_BY_COLOR if panoramic else _BY_COLOR)
        if panoramic:
            rotations, merits = rotations_from_moments(histograms, centroids, pairs, seed)
        else:
            matcher.describe(pairs)
            rotations, photos = np.full((len(pairs), 3, 3), np.nan), matcher.photos
            merits = np.array([photos[a].signature @ photos[b].signature for a, b in pairs.tolist()])
        kept = _best_of_each_frame(pairs, merits, _VERIFIED)
        kept = kept[merits[kept] >= _LEAST_AGREEMENT] if panoramic else kept
        funnel, matches = (count * (count - 1) // 2, len(pairs), len(kept)), np.zeros(len(pairs), int)
        matches[kept] = matcher.count(pairs[kept])
        kept = _best_of_each_frame(pairs, matches, 1)
        kept = kept[matches[kept] >= _LEAST_MATCHES]
        kept = kept[_convincing(matcher, pairs[kept], matches[kept])]
        return Revisits(pairs[kept], matches[kept], rotations[kept], funnel)
