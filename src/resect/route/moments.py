"""The rotation between two panoramas of one place, from first-order spherical moments (Levin and Szeliski 2004).

For any function f of colour, ∫ u f(I(u)) du turns with the camera. Each bin of a colour histogram is such a function,
and so gives one correspondence of vectors. Parallax spoils the bins of near things, which RANSAC leaves out.
"""

from typing import Annotated, TypeAlias

import numpy as np

from resect.fit.ransac import Estimator, from_rows
from resect.geometry.rotations import Rotation3
from resect.runtime.arrays import Array, lengths, starts_from_sizes
from resect.symbolic.function import Traced
from resect.symbolic.values import Matrix, Vector

VectorPair: TypeAlias = Annotated[Vector, 6]

_LEAST_SHARE = 5e-4  # of the sphere, for a bin's moment to mean something
_LEAST_FOCUS = 0.25  # a colour that is all around points nowhere
_THRESHOLD = 0.15


@Traced
def rotation_error(second_from_first: Rotation3, pair: VectorPair) -> Vector:
    return second_from_first @ pair[:3] - pair[3:]


def _triad(a: Vector, b: Vector) -> Matrix:
    middle, normal = (a.normalized() + b.normalized()).normalized(), a.cross(b).normalized()
    return Matrix(middle, normal, middle.cross(normal))


@Traced
def _from_two(p: VectorPair, q: VectorPair) -> Rotation3:
    return Rotation3(_triad(p[3:], q[3:]).T @ _triad(p[:3], q[:3]))


ROTATION = Estimator(rotation_error, 2, from_rows(_from_two), 1)
"""R with b ≈ R a, for rows of two vectors (a, b)."""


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
