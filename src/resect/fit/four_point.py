"""The homography H, with b ∝ H a, from four matches; and the two motions that can explain one."""

import numpy as np

from resect.fit.epipolar import Match
from resect.fit.ransac import Estimator, from_rows
from resect.geometry.rotations import nearest_rotations, pose_matrices, rotated, transposed
from resect.runtime.arrays import Array, normalized
from resect.symbolic.function import Traced
from resect.symbolic.scalar import where
from resect.symbolic.values import Matrix, Matrix3, Vector


@Traced
def transfer_error(homography: Matrix3, match: Match) -> Vector:
    """Shared between the two rays, as the Sampson error is."""
    return ((homography @ match[:3]).normalized() - match[3:]) * 0.5**0.5


@Traced
def from_four(p: Match, q: Match, r: Match, s: Match) -> Matrix:
    """Write the fourth ray in the basis of the other three, on each side; H maps one scaled basis to the other."""
    source, target = Matrix(p[:3], q[:3], r[:3]), Matrix(p[3:], q[3:], r[3:])
    duals = source.cofactors()
    scales = (target.cofactors() @ s[3:]) / (duals @ s[:3])
    homography = (target.T @ Matrix(*(dual * scale for dual, scale in zip(duals, scales, strict=True)))).normalized()
    return homography * where((homography @ s[:3]).dot(s[3:]) < 0, -1, 1)


HOMOGRAPHY_OF_RAYS = Estimator(transfer_error, 4, from_rows(from_four), 1)


def planar_motions(homographies: Array, mean_rays: Array) -> tuple[Array, Array]:
    """Both poses (2, n, 3, 4) and plane normals (2, n, 3) with H ∝ R + t nᵀ (Ma et al. 2004, §5.3.3).

    The plane lies along `mean_rays` (n, 3) of the first camera, which settles the signs.
    """
    _, singular, vt = np.linalg.svd(homographies)
    scaled, squares = homographies / singular[:, 1, None, None], (singular / singular[:, 1:2]) ** 2
    along, across = np.sqrt(1 - squares[:, 2:]) * vt[:, 0], np.sqrt(squares[:, :1] - 1) * vt[:, 2]
    # H keeps the length of v₂ and of these two vectors. One of them spans the plane with v₂.
    kept = normalized(np.stack([along + across, along - across]))
    middle = np.broadcast_to(vt[:, 1], kept.shape)
    normals, mapped = np.cross(middle, kept), (rotated(scaled, middle), rotated(scaled, kept))
    rotations = np.stack([*mapped, np.cross(*mapped)], axis=-1) @ transposed(np.stack([middle, kept, normals], axis=-1))
    rotations = nearest_rotations(rotations)  # they degenerate where H is a rotation itself
    normals *= np.sign(np.sum(normals * mean_rays, axis=-1, keepdims=True))
    return pose_matrices(rotations, normalized(rotated(scaled - rotations, normals))), normals
