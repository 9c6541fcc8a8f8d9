"""Ground control points in a model: where its cameras see them, and which are mislabelled."""

from dataclasses import dataclass

import numpy as np

from resect.fit.triangulation import TRIANGULATION
from resect.geometry.alignment import Similarity
from resect.geometry.rotations import rotated
from resect.runtime.arrays import Array, lengths, starts_from_sizes
from resect.runtime.errors import InputError
from resect.sfm.data import Reconstruction
from resect.sfm.view_graph import pixel_units

_MARK_THRESHOLD_PX = 6.0


@dataclass(frozen=True)
class Sighted:
    """The control points as a model sees them."""

    points: Array
    """(points, 3); NaN where fewer than two marks agree."""
    marks: Array
    """The marks that agree, and `photo` their photos."""
    photo: Array
    pixel_size: float
    """On the ground, typically, in the model's unit."""


def sight_control(model: Reconstruction, seed: int) -> Sighted:
    collection, control = model.collection, model.collection.control
    marks, photo = np.nonzero((control.mark_photo_ids[:, None] == collection.ids) & (model.observation_counts > 0))
    bearings = collection.cameras.bearings(collection.camera[photo], control.mark_pixels[marks])
    focals, point = (collection.focals / pixel_units(collection))[photo], control.mark_points[marks]
    rays = np.column_stack([model.centers[photo], rotated(model.poses[photo, :, :3], bearings), focals])
    starts = starts_from_sizes(np.bincount(point, minlength=len(control.names)))
    fits = TRIANGULATION.fit(rays, starts, _MARK_THRESHOLD_PX, samples=(10, 50), seed=seed)
    points, agree = np.where((fits.counts >= 2)[:, None], fits.models, np.nan), fits.inliers & (fits.counts >= 2)[point]
    sizes = lengths(points[point[agree]] - model.centers[photo[agree]]) / focals[agree]
    return Sighted(points, marks[agree], photo[agree], float(np.median(sizes)) if len(sizes) else 0.0)


def _misses(seen: Array, surveyed: Array, used: Array) -> tuple[Array, Similarity]:
    """Of all points, under the similarity of the used ones. A missing height is whatever fits."""
    heights, known = surveyed[:, 2].copy(), np.isfinite(surveyed[:, 2])
    heights[~known] = heights[known].mean() if known.any() else 0
    for _ in range(1 if known[used].all() else 10):
        target = np.column_stack([surveyed[:, :2], heights])
        mapped = (similarity := Similarity.between(seen[used], target[used]))(seen)
        heights[~known] = mapped[~known, 2]
    return lengths(mapped - np.column_stack([surveyed[:, :2], heights])), similarity


def consistent_control(seen: Array, surveyed: Array, used: Array, up: Array, tolerance: float, limit: float) -> Array:
    """`used`, less each point that misses the others' similarity by over the tolerance and by far more than they do.

    Raises InputError if the rest still miss by more than the limit.
    """
    while np.count_nonzero(used) >= 4:
        trials, extent = [], np.ptp(surveyed[used, :2], axis=0).max()
        for suspect in np.argsort(np.where(used, -_misses(seen, surveyed, used)[0], np.inf))[
            : min(8, np.count_nonzero(used))
        ]:
            misses, similarity = _misses(seen, surveyed, others := used & (np.arange(len(used)) != suspect))
            # A wrong height at one corner can be blamed on the opposite one by tilting the site, so tilt counts too.
            tilt = 0.1 * extent * np.linalg.norm(similarity.rotation[2] - up)
            trials.append(
                (
                    np.mean(misses[others] ** 2) + tilt**2,
                    misses[suspect] > max(tolerance, 4 * np.median(misses[others])),
                    others,
                )
            )
        _, convincing, others = min(trials, key=lambda trial: trial[0])
        if not convincing:
            break
        used = others
    if np.count_nonzero(used) >= 3 and (worst := _misses(seen, surveyed, used)[0][used].max()) > limit:
        raise InputError(
            f"the control points disagree by up to {worst:.1f} m, and no single one is to blame; check their names"
        )
    return used
