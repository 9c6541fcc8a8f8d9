"""Curves, flats and matrices of low rank, from noisy rows."""

import cv2
import numpy as np
from scipy import optimize, sparse

from breadth import Race, case
from breadth._peers import alternated
from resect import fit
from resect.optimize import Vector2, Vector3, residual


def farthest_from(truth):
    return lambda found: np.abs(found - truth).max()


@case("fit.polynomial", peer="NumPy `polyfit` with covariance", size=300)
def polynomial(size, rng, folder):
    x, truth = rng.uniform(-2, 3, size), rng.normal(size=4)
    y = np.polyval(truth, x) + rng.normal(0, 0.1, size)
    return Race(
        lambda: fit.polynomial(x, y, 3).parameters[::-1], lambda: np.polyfit(x, y, 3, cov=True)[0], farthest_from(truth)
    )


@case("fit.least_squares", peer="NumPy `lstsq`", size=2000)
def least_squares(size, rng, folder):
    design, truth = rng.normal(size=(size, 8)), rng.normal(size=8)
    y = design @ truth + rng.normal(0, 0.1, size)
    return Race(
        lambda: fit.least_squares(design, y).parameters, lambda: np.linalg.lstsq(design, y)[0], farthest_from(truth)
    )


def sloping_points(rng, size, dimensions):
    """The last coordinate is linear in the others, but for a third of outliers. Also returns the coefficients."""
    points, truth = rng.uniform(-10, 10, (size, dimensions)), rng.uniform(-1, 1, dimensions)
    points[size // 3 :, -1] = truth[0] + points[size // 3 :, :-1] @ truth[1:]
    return rng.permutation(rng.normal(points, 0.1)), truth


def regressed(points):
    from sklearn.linear_model import RANSACRegressor

    found = RANSACRegressor(residual_threshold=0.4, random_state=0).fit(points[:, :-1], points[:, -1]).estimator_
    return np.r_[found.intercept_, found.coef_]


@case("fit.line", peer="scikit-learn RANSAC, told the noise", size=150)
def line(size, rng, folder):
    points, truth = sloping_points(rng, size, 2)
    return Race(lambda: fit.line(points).coefficients, lambda: regressed(points), farthest_from(truth))


@case("fit.plane", peer="scikit-learn RANSAC, told the noise", size=1500)
def plane(size, rng, folder):
    points, truth = sloping_points(rng, size, 3)
    return Race(lambda: fit.plane(points).coefficients, lambda: regressed(points), farthest_from(truth))


@residual
def off_circle(circle: Vector3, point: Vector2):
    return (point - circle[:2]).norm() - circle[2]


@residual
def circle_through(p: Vector2, q: Vector2, r: Vector2):
    a, b = q - p, r - p
    twice = 2 * (a[0] * b[1] - a[1] * b[0])
    x, y = (b[1] * a.dot(a) - a[1] * b.dot(b)) / twice, (a[0] * b.dot(b) - b[0] * a.dot(a)) / twice
    return p[0] + x, p[1] + y, (x * x + y * y) ** 0.5


@case("fit.custom", peer="scikit-image RANSAC, told the noise", size=300)
def custom(size, rng, folder):
    from skimage.measure import CircleModel, ransac

    truth, angles = rng.uniform(2, 5, 3), rng.uniform(0, 2 * np.pi, size)
    points = rng.normal(truth[:2] + truth[2] * np.c_[np.cos(angles), np.sin(angles)], 0.05)
    points[::3] = rng.uniform(-3, 10, points[::3].shape)

    def peer():
        circle = ransac(points, CircleModel, 3, 0.15, stop_probability=0.999, rng=0)[0]
        return np.r_[circle.center, circle.radius]

    return Race(lambda: fit.custom(off_circle, circle_through, points).parameters, peer, farthest_from(truth))


@case("fit.several", peer="scikit-image RANSAC in turn, told the noise and the count", size=300)
def several(size, rng, folder):
    from skimage.measure import LineModelND, ransac

    truth, angles = rng.integers(0, 4, size), rng.uniform(0, 1) + np.arange(4) * np.pi / 3
    along = np.c_[np.cos(angles), np.sin(angles)][truth]
    points = rng.normal(along * rng.uniform(-10, 10, (size, 1)) + 2 * along[:, ::-1] * [1, -1], 0.05)
    points[truth == 0] = rng.uniform(-10, 10, (np.sum(truth == 0), 2))

    def peer():
        labels = np.zeros(size, int)
        for label in 1, 2, 3:
            left = np.flatnonzero(labels == 0)
            labels[left[ransac(points[left], LineModelND, 2, 0.15, stop_probability=0.999, rng=0)[1]]] = label
        return labels

    def misplaced(labels):
        table = np.histogram2d(labels, truth, [np.arange(labels.max() + 2), np.arange(5)])[0]
        return 1 - table[optimize.linear_sum_assignment(-table)].sum() / size

    return Race(lambda: fit.several("line", points).labels, peer, misplaced)


@case("fit.truncated_svd", peer="SciPy `svds`", size=60_000, unit="entries")
def truncated_svd(size, rng, folder):
    side = round(size**0.5)
    picture = cv2.GaussianBlur(rng.normal(size=(side * 4 // 5, side * 5 // 4)), (0, 0), side / 60)
    picture += rng.normal(0, 0.1 * picture.std(), picture.shape)

    def peer():
        left, values, right = sparse.linalg.svds(picture, 10, rng=0)
        return left * values @ right

    return Race(
        lambda: fit.truncated_svd(picture, 10).matrix,
        peer,
        lambda found: np.linalg.norm(found - picture) / np.linalg.norm(picture),
    )


def gappy_matrix(rng, size, rank=3):
    rows = round((size / 3) ** 0.5)
    truth = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, 3 * rows))
    return np.where(rng.random(truth.shape) < 0.4, rng.normal(truth, 0.05), np.nan), truth


def rms_from(truth):
    return lambda found: np.sqrt(np.nanmean((found - truth) ** 2))


@case("fit.factorize", peer="Alternating least squares in NumPy, one start", size=4000, unit="entries")
def factorize(size, rng, folder):
    matrix, truth = gappy_matrix(rng, size)

    def ours():
        found = fit.factorize(matrix, 3)
        return found.left @ found.right

    return Race(ours, lambda: alternated(matrix, 3), rms_from(truth))


@case("fit.structure_from_tracks", peer="Alternating least squares in NumPy, one start", size=60, unit="tracks")
def structure_from_tracks(size, rng, folder):
    """A turntable: each point is seen in seven frames running."""
    angles, points = np.arange(16) * 0.15, rng.normal(0, 100, (size, 3))
    across = np.outer(np.cos(angles), points[:, 0]) + np.outer(np.sin(angles), points[:, 2])
    truth = np.dstack([across, np.tile(points[:, 1], (16, 1))]) + rng.normal(300, 10, (16, 1, 2))
    seen = np.abs(np.arange(16)[:, None] - np.linspace(2, 13, size).round()) <= 3
    tracks = np.where(seen[..., None], rng.normal(truth, 0.5), np.nan)
    return Race(
        lambda: fit.structure_from_tracks(tracks, "affine").pixels,
        lambda: alternated(tracks.swapaxes(1, 2).reshape(32, -1), 3, True).reshape(16, 2, -1).swapaxes(1, 2),
        rms_from(truth),
    )
