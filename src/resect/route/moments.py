"""The rotation between two panoramas of one place, from first-order spherical moments (Levin and Szeliski 2004).

For any function f of colour, ∫ u f(I(u)) du turns with the camera. Each bin of a colour histogram is such a function,
and so gives one correspondence of vectors. Parallax spoils the bins of near things, which RANSAC leaves out.
"""

import numpy as np

from resect.fit.pure_rotation import ROTATION
from resect.runtime.arrays import Array, lengths, starts_from_sizes

_LEAST_SHARE = 5e-4  # of the sphere, for a bin's moment to mean something
_LEAST_FOCUS = 0.25  # a colour that is all around points nowhere
_THRESHOLD = 0.15


def rotations_from_moments(histograms: Array, centroids: Array, pairs: Array, seed: int) -> tuple[Array, Array]:
    """second_from_first (pairs, 3, 3), and the share of the telling bins that agree with it.

    Args:
        histograms: (frames, bins) shares of the sphere.
        centroids: (frames, bins, 3) each bin's moment over its share.
    """
    telling = (histograms > _LEAST_SHARE) & (lengths(centroids) > _LEAST_FOCUS)
    pair, color = np.nonzero(telling[pairs].all(axis=1))
    starts = starts_from_sizes(np.bincount(pair, minlength=len(pairs)))
    vectors = centroids[pairs[pair], color[:, None]].reshape(-1, 6)
    fits = ROTATION.fit(vectors, starts, _THRESHOLD, samples=(10, 60), seed=seed)
    # Parallax turns the two sides of the way against each other. RANSAC takes one side; a wider fit cancels it.
    rotations = ROTATION.fit(vectors, starts, 4 * _THRESHOLD, samples=(0, 0), guesses=fits.models).models
    return rotations, fits.counts / np.maximum(telling[pairs].any(axis=1).sum(axis=1), 1)
