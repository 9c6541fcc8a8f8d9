"""Models from noisy data: curves, lines and planes, two views, poses, matrices of low rank."""

from typing import TYPE_CHECKING

from resect.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from resect.fit.cameras import camera_pose, essential, similarity_3d
    from resect.fit.consensus import Robust
    from resect.fit.flats import line, plane
    from resect.fit.linear import least_squares, polynomial
    from resect.fit.low_rank import factorize
    from resect.fit.mixtures import several
    from resect.fit.own_models import custom, many
    from resect.fit.results import Fit
    from resect.fit.structure import structure_from_tracks
    from resect.fit.truncation import truncated_svd
    from resect.fit.two_views import affine, fundamental, homography, rigid, similarity
    from resect.runtime.errors import NoModelError

__all__ = [
    "Fit",
    "NoModelError",
    "Robust",
    "affine",
    "camera_pose",
    "custom",
    "essential",
    "factorize",
    "fundamental",
    "homography",
    "least_squares",
    "line",
    "many",
    "plane",
    "polynomial",
    "rigid",
    "several",
    "similarity",
    "similarity_3d",
    "structure_from_tracks",
    "truncated_svd",
]  # fmt: skip
__getattr__, __dir__ = lazy_names(__name__, __file__)
