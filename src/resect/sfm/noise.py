"""How much a model's observations are worth, measured from its reprojection errors."""

import numpy as np

from resect.runtime.arrays import Array
from resect.sfm.data import Reconstruction

_INDEPENDENT_PER_PHOTO = 100
_LEAST_INDEPENDENT = 10  # below this, geotags could drag a camera from its points
_CELLS = 5  # along each side of a photo
_ABSORBED = 8.0  # how much more shared error there is than adjustment leaves to be seen


def noise_px(model: Reconstruction) -> Array:
    """(observations,) each one's standard deviation in x or y, as a + b · (its keypoint's scale), from the errors."""
    views = np.diff(model.tracks.starts)[model.tracks.point]
    scales = model.collection.features.keypoints[model.tracks.features, 2]
    sample = np.flatnonzero(views > 2) if np.count_nonzero(views > 2) > 300 else np.arange(len(views))
    sample = sample[:: max(1, len(sample) // 20_000)]
    sample = sample[np.argsort(scales[sample], kind="stable")]
    # A point absorbs 3 of its 2n coordinates' errors; the median length of a 2D Gaussian is 1.177 σ.
    errors = model.errors_px[sample] / np.sqrt(1 - 1.5 / views[sample]) / 1.177
    fine, coarse = slice(len(sample) // 2 + 1), slice(3 * len(sample) // 4, None)
    (small, large), (low, high) = (
        [np.median(values[part]) for part in (fine, coarse)] for values in (scales[sample], errors)
    )
    slope = np.clip((high - low) / (large - small), 0, low / small) if large > small else 0.0
    return np.maximum(low + slope * (np.maximum(scales, small / 2) - small), 0.01)


def prior_weight(model: Reconstruction) -> float:
    """What the residual of a prior on intrinsics is multiplied by.

    The errors in one photo are not independent: all share whatever its camera model misses. Counted in full,
    thousands of them would overrule any prior in directions that they hardly determine.
    """
    per_photo = len(model.photo) / np.count_nonzero(model.observation_counts)
    return float(max(1.0, per_photo / _INDEPENDENT_PER_PHOTO) ** 0.5)


def anchor_weight(model: Reconstruction, noise: Array) -> float:
    """The same for geotags and the like, once the errors are small enough to measure how dependent they are.

    The sum of n independent errors has n times their variance. The ratio that the cells of the photos show instead is
    the design effect of survey sampling: near one for a good lens, and twenty for a rolling shutter on a drone.
    """
    stride, collection = 1 + len(noise) // 100_000, model.collection
    photo, errors = model.photo[::stride], np.nan_to_num(model.residuals_px[::stride] / noise[::stride, None], posinf=0)
    errors /= np.sqrt(1 + np.einsum("ij,ij->i", errors, errors) / 4)[:, None]  # as the robust loss counts them
    places = (
        collection.features.keypoints[model.tracks.features[::stride], :2]
        / collection.cameras.sizes[collection.camera[photo]]
    )
    cell = photo * _CELLS**2 + np.clip(places * _CELLS, 0, _CELLS - 1).astype(int) @ [1, _CELLS]
    effect = sum(np.sum(np.bincount(cell, axis) ** 2) for axis in errors.T) / max(np.sum(errors**2), 1e-300)
    most = len(noise) / np.count_nonzero(model.observation_counts) / _LEAST_INDEPENDENT
    return float(max(1, min(1 + _ABSORBED * stride * (effect - 1), most))) ** 0.5
