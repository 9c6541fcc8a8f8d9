"""The map from one photo to another: from keypoints, and then refined on the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from resect.fit import pixel_models, two_views
from resect.fit.consensus import Robust
from resect.fit.matches import conditioner
from resect.imaging.codebook import index_photo, train_codebook
from resect.imaging.matching import match_photos
from resect.imaging.sift import Sift
from resect.optimize import Cauchy, Options, Problem, Scalar, Vector2, residual
from resect.optimize.problem import solve_stage
from resect.runtime.arrays import Array, lengths
from resect.runtime.choices import MotionModel, checked_choice
from resect.runtime.errors import NoModelError
from resect.runtime.seeds import generator
from resect.runtime.threads import parallel_map
from resect.symbolic.values import Matrix, Value

_MOTIONS = {
    "rigid": (two_views.rigid, pixel_models.Rigid2),
    "similarity": (two_views.similarity, pixel_models.Similar2),
    "affine": (two_views.affine, pixel_models.Affine2),
    "homography": (two_views.homography, pixel_models.Projective2),
}
_SAMPLES, _WORKING_PIXELS = 40_000, 2_000_000


@dataclass(frozen=True)
class Alignment:
    matrix: Array
    """(3, 3) from the first photo's pixels to the second's. The top-left pixel's centre is (0, 0), as in OpenCV."""
    matches: int
    inliers: int
    rms_px: float
    """Of the inliers, in the second photo."""
    correlation: float
    """Of the two photos' fine detail where they overlap. Near one only if the map suits the whole scene."""


@residual
def brightness_error(warp: Value, gain: Scalar, place: Vector2, own: Scalar, other: Scalar, slope: Vector2) -> Scalar:
    """The other photo, as warped so far, is taken to be linear about each place."""
    moved = pixel_models.mapped(Matrix.from_components(warp.components, (3, 3)), place) - place
    return other + slope.dot(moved) - gain * own


def _carried(matrix: Array, points: Array) -> Array:
    return cv2.perspectiveTransform(points[None].astype(float), matrix)[0]


def _detail(gray: Array) -> Array:
    """Band-passed and of even contrast, so that lighting hardly matters."""
    fine = cv2.GaussianBlur(gray, (0, 0), 1.0) - cv2.blur(cv2.blur(gray, (9, 9)), (9, 9))
    return fine / np.sqrt(cv2.blur(fine * fine, (25, 25)) + 4)


def _shrunk(gray: Array, factor: float) -> tuple[Array, Array]:
    """The picture, and the matrix from its pixels to the original's."""
    size = np.maximum(np.round(np.array(gray.shape[::-1]) / max(factor, 1)), 1).astype(int)
    x, y = gray.shape[::-1] / size
    small = cv2.resize(gray.astype(np.float32), size.tolist(), interpolation=cv2.INTER_AREA)
    return small, np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def _refined(first: Array, second: Array, matrix: Array, kind: type[Value], zoom: float) -> list[tuple[float, Array]]:
    """The correlation and the matrix, before and after each step."""
    coarseness = max(1 / zoom, np.sqrt(first.size / _WORKING_PIXELS), 1)
    (own, from_own), (other, from_other) = _shrunk(first, coarseness), _shrunk(second, coarseness * zoom)
    size, flags, history = own.shape[::-1], cv2.WARP_INVERSE_MAP, []
    own, frame = _detail(own), conditioner(np.array([[0.0, 0], first.shape[::-1]]))
    to_unit, places = frame @ from_own, None
    for _ in range(8):
        small = np.linalg.solve(from_other, matrix @ from_own)
        warped = _detail(
            cv2.warpPerspective(other, small, size, flags=flags | cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        )
        slopes = [cv2.Scharr(warped, -1, k, 1 - k, scale=1 / 32) for k in (1, 0)]
        if places is None:
            inside = cv2.warpPerspective(np.ones(other.shape, np.uint8), small, size, flags=flags | cv2.INTER_NEAREST)
            overlap = np.flatnonzero(cv2.erode(inside, np.ones((25, 25), np.uint8), borderValue=0))
            if len(overlap) < 500:
                return [(np.nan, matrix)]
            places = np.sort(np.random.default_rng(0).choice(overlap, min(_SAMPLES, len(overlap)), replace=False))
            points = _carried(to_unit, np.column_stack(np.divmod(places, size[0])[::-1]))
        a, b, dx, dy = (picture.ravel()[places].astype(float) for picture in (own, warped, *slopes))
        history.append((float(a @ b / np.sqrt((a @ a) * (b @ b) + 1e-300)), matrix))
        if len(history) > 1 and history[-1][0] < history[-2][0] + 1e-5:
            break
        problem, noise = Problem(), np.median(np.abs(a - b)) + 1e-3
        warp, gain = problem.variables(np.eye(3)[None], kind), problem.variables([1.0])
        problem.add(
            brightness_error,
            warp,
            gain,
            points,
            a,
            b,
            np.column_stack([dx, dy]) / np.diag(to_unit)[:2],
            loss=Cauchy(3 * noise),
        )
        matrix = matrix @ np.linalg.solve(
            frame, solve_stage(problem, Options(3, damping=1e-8, eliminate=None))[warp][0] @ frame
        )
    return history


def align_photos(first: Array, second: Array, motion: MotionModel, refine: bool, seed: int) -> Alignment:
    """For (height, width) uint8 photos."""
    checked_choice("model", motion, _MOTIONS)
    features = parallel_map(Sift(), [first, second])
    if min(len(own.keypoints) for own in features) < 8:
        raise NoModelError("no model: a photo has too little detail to match")
    words = train_codebook(features, generator(seed))
    pairs = match_photos(*parallel_map(lambda own: index_photo(own, words), features))
    if len(pairs) < 8:
        raise NoModelError(f"no model: only {len(pairs)} keypoints match, so the photos do not seem to overlap")
    a, b = (own.keypoints[rows, :2].astype(float) - 0.5 for own, rows in zip(features, pairs.T, strict=True))
    function, kind = _MOTIONS[motion]
    fit = function(a, b, robust=Robust(seed=seed))
    a, b = a[fit.inliers], b[fit.inliers]

    def rms(matrix: Array) -> float:
        return float(np.sqrt(np.mean(lengths(_carried(matrix, a) - b) ** 2)))

    history = _refined(first, second, fit.matrix, kind, float(np.sqrt(b.var(axis=0).sum() / a.var(axis=0).sum())))
    # Pixels off the keypoints' plane could pull the map away from it.
    allowed = [own for own in history[: None if refine else 1] if rms(own[1]) <= 1.5 * rms(fit.matrix) + 0.1]
    correlation, matrix = max(allowed, key=lambda own: own[0])
    return Alignment(matrix / matrix[2, 2], len(pairs), len(a), rms(matrix), correlation)


def overlay(first: Array, second: Array, matrix: Array) -> Array:
    """The first photo in magenta on the second in green: grey where they agree."""
    warped = cv2.warpPerspective(first, matrix, second.shape[::-1], None, cv2.INTER_LINEAR)
    outside = cv2.warpPerspective(np.ones_like(first), matrix, second.shape[::-1], None, cv2.INTER_NEAREST) == 0
    dimmed = np.where(outside, second // 2, second)
    return np.dstack([np.where(outside, dimmed, warped), dimmed, np.where(outside, dimmed, warped)])
