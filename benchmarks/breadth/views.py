"""Two views and poses, with 40% of wrong matches. The peers are told a threshold of three times the noise."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from breadth import Race, case
from resect import fit

CAMERA = np.array([[900.0, 0, 500], [0, 900, 400], [0, 0, 1]])
PINHOLE = {"model": "SIMPLE_PINHOLE", "width": 1000, "height": 800, "params": [900, 500, 400]}
NOISE, THRESHOLD = 0.7, 2.1
SEARCH = {"success_prob": 0.999, "min_iterations": 50}


def spoiled(rng, pixels):
    return np.where(
        rng.random((len(pixels), 1)) < 0.4, rng.uniform(0, (1000, 800), pixels.shape), rng.normal(pixels, NOISE)
    )


def mapped(matrix, pixels):
    return cv2.perspectiveTransform(pixels[None], np.vstack([matrix, [0, 0, 1]])[:3])[0]


def planar_matches(rng, size, scale=1.0, shear=0.0, tilt=0.0):
    truth = np.vstack([cv2.getRotationMatrix2D((500, 400), rng.uniform(-40, 40), scale), [*rng.normal(0, tilt, 2), 1]])
    truth[:2, :2] += rng.normal(0, shear, (2, 2))
    exact = rng.uniform(0, (1000, 800), (size, 2))

    def error(found):
        return np.linalg.norm(mapped(found, exact) - mapped(truth, exact), axis=1).mean()

    return rng.normal(exact, NOISE / 2), spoiled(rng, mapped(truth, exact)), error


def partial_affine(first, second):
    return cv2.estimateAffinePartial2D(first, second, ransacReprojThreshold=THRESHOLD, confidence=0.999)[0]


@case("fit.rigid", peer="OpenCV `estimateAffinePartial2D`", size=200)
def rigid(size, rng, folder):
    *points, error = planar_matches(rng, size)
    return Race(lambda: fit.rigid(*points).matrix, lambda: partial_affine(*points), error)


@case("fit.similarity", peer="OpenCV `estimateAffinePartial2D`", size=200)
def similarity(size, rng, folder):
    *points, error = planar_matches(rng, size, 0.8)
    return Race(lambda: fit.similarity(*points).matrix, lambda: partial_affine(*points), error)


@case("fit.affine", peer="OpenCV `estimateAffine2D`", size=200)
def affine(size, rng, folder):
    *points, error = planar_matches(rng, size, 0.8, 0.1)
    return Race(
        lambda: fit.affine(*points).matrix,
        lambda: cv2.estimateAffine2D(*points, ransacReprojThreshold=THRESHOLD, confidence=0.999)[0],
        error,
    )


def magsac_homography(first, second):
    return cv2.findHomography(first, second, cv2.USAC_MAGSAC, THRESHOLD, confidence=0.999)[0]


@case("fit.homography", peer="OpenCV USAC_MAGSAC", size=200)
def homography(size, rng, folder):
    *points, error = planar_matches(rng, size, 0.8, 0.1, 1e-4)
    return Race(lambda: fit.homography(*points).matrix, lambda: magsac_homography(*points), error)


@case("fit.many", peer="A loop over OpenCV USAC_MAGSAC", size=20, unit="homographies")
def many(size, rng, folder):
    problems = [planar_matches(rng, 400, 0.8, 0.1, 1e-4) for _ in range(size)]
    return Race(
        lambda: [found.matrix for found in fit.many(fit.homography, [own[:2] for own in problems])],
        lambda: [magsac_homography(*own[:2]) for own in problems],
        lambda found: np.mean([own[2](matrix) for own, matrix in zip(problems, found, strict=True)]),
    )


def two_views(rng, size):
    """Points, their exact pixels in two cameras, and the second camera's rotation."""
    points, turn = rng.uniform((-3, -2, 5), (3, 2, 11), (size, 3)), Rotation.from_rotvec(rng.normal(0, 0.08, 3))
    local = points, turn.apply(points) + rng.normal((1, 0, 0), 0.2)
    return points, *((own / own[:, 2:] @ CAMERA.T)[:, :2] for own in local), turn


def degrees_from(turn):
    return lambda found: np.degrees((Rotation.from_matrix(found) * turn.inv()).magnitude())


@case("fit.fundamental", peer="OpenCV USAC_MAGSAC", size=200)
def fundamental(size, rng, folder):
    _, a, b, _ = two_views(rng, size)
    first, second = rng.normal(a, NOISE), spoiled(rng, b)

    def error(found):
        lines = cv2.computeCorrespondEpilines(a, 1, found).reshape(-1, 3)
        return np.abs(np.sum(lines[:, :2] * b, axis=1) + lines[:, 2]).mean()

    return Race(
        lambda: fit.fundamental(first, second).matrix,
        lambda: cv2.findFundamentalMat(first, second, cv2.USAC_MAGSAC, THRESHOLD, 0.999, 100_000)[0],
        error,
    )


@case("fit.essential", peer="PoseLib", size=200)
def essential(size, rng, folder):
    import poselib

    _, a, b, turn = two_views(rng, size)
    first, second, options = rng.normal(a, NOISE), spoiled(rng, b), SEARCH | {"max_epipolar_error": THRESHOLD}
    return Race(
        lambda: fit.essential(first, second, CAMERA).rotation,
        lambda: poselib.estimate_relative_pose(first, second, PINHOLE, PINHOLE, options, {})[0].R,
        degrees_from(turn),
    )


@case("fit.camera_pose", peer="PoseLib", size=200)
def camera_pose(size, rng, folder):
    import poselib

    points, _, exact, turn = two_views(rng, size)
    pixels, options = spoiled(rng, exact), SEARCH | {"max_reproj_error": THRESHOLD}
    return Race(
        lambda: fit.camera_pose(points, pixels, CAMERA).rotation,
        lambda: poselib.estimate_absolute_pose(pixels, points, PINHOLE, options, {})[0].R,
        degrees_from(turn),
    )


@case("fit.similarity_3d", peer="pycolmap `estimate_sim3d_robust`", size=200)
def similarity_3d(size, rng, folder):
    import pycolmap

    first, turn = rng.normal(0, 100, (size, 3)), Rotation.random(rng=rng)
    second = rng.normal(1.7 * turn.apply(first) + 40, NOISE)
    second[rng.random(size) < 0.4] = np.nan
    second = np.where(np.isnan(second), rng.normal(40, 170, (size, 3)), second)
    options = pycolmap.RANSACOptions(max_error=1.3 * THRESHOLD, confidence=0.999, min_num_trials=50)
    return Race(
        lambda: fit.similarity_3d(first, second).rotation,
        lambda: pycolmap.estimate_sim3d_robust(first, second, options)["tgt_from_src"].rotation.matrix(),
        degrees_from(turn),
    )
