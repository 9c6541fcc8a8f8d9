import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from resect.fit.absolute_pose import ABSOLUTE_POSE_OF_RAYS
from resect.fit.algebra import real_roots
from resect.fit.four_point import HOMOGRAPHY_OF_RAYS, planar_motions
from resect.fit.relative_pose import RELATIVE_POSE_OF_RAYS
from resect.fit.seven_point import FUNDAMENTAL_OF_RAYS
from resect.fit.triangulation import TRIANGULATION
from resect.geometry.rotations import angles_between
from resect.runtime.arrays import normalized
from resect.runtime.kernel import kernel
from resect.runtime.threads import using_threads

PROBLEMS = 100


def two_views(rng, count, planar=False):
    """Rotations, unit translations, points in the first camera, and matches (problems, count, 6)."""
    rotations = Rotation.from_rotvec(rng.normal(0, 0.2, (PROBLEMS, 3))).as_matrix()
    translations = normalized(rng.normal(size=(PROBLEMS, 3)))
    points = rng.uniform([-2, -2, 4], [2, 2, 8], (PROBLEMS, count, 3))
    if planar:
        points[..., 2] = 5 + 0.3 * points[..., 0]
    seen = np.einsum("pij,pnj->pni", rotations, points) + translations[:, None]
    return rotations, translations, points, np.concatenate([normalized(points), normalized(seen)], axis=-1)


def corrupted(rng, data, columns, noise=5e-4, share=0.4):
    wrong = rng.random(data.shape[:2]) < share
    data = data.copy()
    data[..., columns] = normalized(
        data[..., columns] + rng.normal(size=(*wrong.shape, 3)) * np.where(wrong, 0.3, noise)[..., None]
    )
    return data, wrong


def fit(estimator, data, threshold, **options):
    return estimator.fit(
        data.reshape(-1, data.shape[-1]), np.arange(len(data) + 1) * data.shape[1], threshold, **options
    )


def minimal_solutions(estimator, data, shape):
    solve = kernel(estimator.solve.py_func)
    for rows in data:
        models = np.empty((estimator.max_solutions, np.prod(shape)))
        count = solve(np.ascontiguousarray(rows), np.arange(estimator.sample_size, dtype=np.int32), models)
        yield models[:count].reshape(count, *shape)


@pytest.mark.parametrize("degree", [1, 3, 4, 10])
def test_real_roots_agree_with_numpy(degree):
    rng, solve = np.random.default_rng(degree), kernel(real_roots.py_func)
    for coefficients in rng.normal(size=(200, degree + 1)):
        roots, expected = np.empty(degree), np.roots(coefficients[::-1])
        found = roots[: solve(coefficients, roots)]
        np.testing.assert_allclose(found, np.sort(expected[expected.imag == 0].real), rtol=1e-7)


def test_five_point_solutions_include_the_truth():
    rotations, translations, _, matches = two_views(np.random.default_rng(0), 5)
    truths = np.concatenate([rotations, translations[..., None]], axis=2)
    solutions = minimal_solutions(RELATIVE_POSE_OF_RAYS, matches, (3, 4))
    errors = [
        np.abs(found - truth).max(axis=(1, 2)).min(initial=1) for found, truth in zip(solutions, truths, strict=True)
    ]
    assert np.mean(np.array(errors) < 1e-5) >= 0.97


def test_three_point_solutions_include_the_truth():
    rotations, translations, points, matches = two_views(np.random.default_rng(1), 3)
    solutions = minimal_solutions(ABSOLUTE_POSE_OF_RAYS, np.concatenate([matches[..., 3:], points], axis=2), (3, 4))
    truths = [np.c_[rotation.T, -rotation.T @ shift] for rotation, shift in zip(rotations, translations, strict=True)]
    errors = [
        np.abs(found - truth).max(axis=(1, 2)).min(initial=1) for found, truth in zip(solutions, truths, strict=True)
    ]
    assert np.mean(np.array(errors) < 1e-5) >= 0.97


def test_relative_pose_among_outliers():
    rng = np.random.default_rng(2)
    rotations, translations, _, matches = two_views(rng, 200)
    data, wrong = corrupted(rng, matches, slice(3, 6))
    fits = fit(RELATIVE_POSE_OF_RAYS, data, 2e-3)
    assert np.degrees(angles_between(fits.models[..., :3], rotations)).max() < 1
    assert np.sum(normalized(fits.models[..., 3]) * translations, axis=1).min() > 0.995
    assert np.mean(fits.inliers == ~wrong.ravel()) > 0.99


def test_fundamental_is_singular_and_explains_the_clean_matches():
    rng = np.random.default_rng(3)
    matches = two_views(rng, 200)[3]
    fits = fit(FUNDAMENTAL_OF_RAYS, corrupted(rng, matches, slice(3, 6))[0], 2e-3)
    singular = np.linalg.svd(fits.models, compute_uv=False)
    assert np.all(singular[:, 2] < 1e-6 * singular[:, 0])
    lines = normalized(np.einsum("pij,pnj->pni", fits.models, matches[..., :3]))
    assert np.median(np.abs(np.sum(lines * matches[..., 3:], axis=-1)), axis=1).max() < 5e-4


def test_homography_decomposes_into_the_true_motion():
    rng = np.random.default_rng(4)
    rotations, translations, _, matches = two_views(rng, 100, planar=True)
    fits = fit(HOMOGRAPHY_OF_RAYS, corrupted(rng, matches, slice(3, 6), noise=1e-6)[0], 1e-4)
    poses, _ = planar_motions(fits.models, matches[..., :3].mean(axis=1))
    truths = np.concatenate([rotations, translations[..., None]], axis=2)
    assert np.abs(poses - truths).max(axis=(2, 3)).min(axis=0).max() < 5e-3


def test_absolute_pose_among_outliers():
    rng = np.random.default_rng(5)
    rotations, _, points, matches = two_views(rng, 100)
    data, _ = corrupted(rng, np.concatenate([matches[..., 3:], points], axis=2), slice(0, 3))
    fits = fit(ABSOLUTE_POSE_OF_RAYS, data, 2e-3)
    assert np.degrees(angles_between(fits.models[..., :3].swapaxes(1, 2), rotations)).max() < 0.2


def test_triangulation_among_outliers():
    rng = np.random.default_rng(6)
    points, centers = rng.normal(size=(PROBLEMS, 1, 3)), 5 * normalized(rng.normal(size=(PROBLEMS, 12, 3)))
    rays = np.concatenate([centers, normalized(points - centers), np.full((PROBLEMS, 12, 1), 1000)], axis=2)
    data, wrong = corrupted(rng, rays, slice(3, 6), share=0.25)
    fits = fit(TRIANGULATION, data, 3.0)
    assert np.abs(fits.models - points[:, 0]).max() < 0.01
    assert np.mean(fits.inliers == ~wrong.ravel()) > 0.99


def test_too_few_rows_give_no_model():
    matches = two_views(np.random.default_rng(7), 4)[3]
    fits = RELATIVE_POSE_OF_RAYS.fit(matches[0], np.array([0, 0, 4]), 1e-3)
    assert np.isnan(fits.models).all()
    assert not fits.inliers.any()


def test_results_do_not_depend_on_the_thread_count():
    rng = np.random.default_rng(8)
    data, _ = corrupted(rng, two_views(rng, 200)[3], slice(3, 6))
    results = []
    for threads in (1, 3):
        with using_threads(threads):
            results.append(fit(RELATIVE_POSE_OF_RAYS, data, 2e-3).models)
    np.testing.assert_array_equal(*results)
