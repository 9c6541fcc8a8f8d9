"""What geotags say of pairs: which to try, and which only look alike."""

import cv2
import numpy as np

from resect.runtime.arrays import Array, lengths, median_per_group
from resect.runtime.grouping import group_by
from resect.sfm.view_graph import ViewGraph

ASSUMED_NOISE_M = 5.0
"""Of a geotag, until a model has measured it."""
_EXACT_TREE = 4  # FLANN_INDEX_KDTREE_SINGLE


def nearest_by_geotag(geotags: Array, count: int) -> list[tuple[int, int]]:
    """Each tagged photo with its nearest others."""
    tagged = np.flatnonzero(np.isfinite(geotags[:, 0]))
    if len(tagged) < 2:
        return []
    # OpenCV's exact k-d tree: SciPy's would take a tenth of a small job's time to import.
    places = (geotags[tagged, :2] - np.median(geotags[tagged, :2], axis=0)).astype(np.float32)
    nearest = cv2.flann.Index(places, {"algorithm": _EXACT_TREE}).knnSearch(places, min(count + 1, len(tagged)))[0]
    rows = zip(tagged.tolist(), tagged[nearest].tolist(), strict=True)
    return [(photo, other) for photo, row in rows for other in [own for own in row if own != photo][:count]]


def _distances(graph: ViewGraph, geotags: Array) -> Array:
    return lengths(geotags[graph.pairs[:, 0], :2] - geotags[graph.pairs[:, 1], :2])


def _typical(pairs: Array, values: Array, count: int) -> Array:
    """(photos,) of values (pairs, 2) for each pair's two photos. Low, since most of a photo's pairs may be wrong."""
    starts, order = group_by(pairs.ravel(), count)
    return median_per_group(values.ravel()[order], starts, quantile=0.25)


def suspicion(graph: ViewGraph, geotags: Array) -> Array:
    """(pairs,) one for a pair whose tags are about as close as those of its photos' other pairs, and more if not."""
    distances = _distances(graph, geotags)
    known = np.isfinite(distances)
    usual = _typical(graph.pairs[known], np.column_stack([distances, distances])[known], len(geotags))[graph.pairs].max(
        axis=1
    )
    return np.minimum(np.fmax(1, distances / (1.5 * usual + ASSUMED_NOISE_M)), 2) ** 8


def too_far_apart(graph: ViewGraph, geotags: Array) -> Array:
    """(pairs,) whether two photos' tags are further apart than they can be, if both see the same thing.

    A pair's depths are known in baselines, and its baseline from the tags. So each photo has a typical depth in
    metres, and by the triangle inequality no true pair is longer than its photos' two. A wrong tag lengthens all its
    pairs and so its depth: it vetoes nothing.
    """
    distances = _distances(graph, geotags)
    known = np.isfinite(distances) & (graph.strengths > 0) & graph.moved
    depths = _typical(graph.pairs[known], graph.depths[known] * distances[known, None], len(geotags))
    return distances > 1.5 * depths[graph.pairs].sum(axis=1) + 3 * ASSUMED_NOISE_M
