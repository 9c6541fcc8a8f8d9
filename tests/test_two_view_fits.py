import cv2
import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from scipy.stats import chi2

from resect import fit
from resect.fit import NoModelError, Robust
from resect.optimize import Vector2, Vector3, math, residual
from resect.symbolic.values import Vector

CAMERA = np.array([[800, 0, 320], [0, 820, 240], [0, 0, 1.0]])
POSE = np.c_[Rotation.from_rotvec([0.05, -0.2, 0.1]).as_matrix(), [0.8, 0, 0.6]]
MAPS = {
    "rigid": np.array([[0.6, -0.8, 30], [0.8, 0.6, -20], [0, 0, 1]]),
    "similarity": np.array([[1.2, -0.5, 30], [0.5, 1.2, -20], [0, 0, 1]]),
    "affine": np.array([[1.2, -0.1, 30], [0.5, -0.7, -20], [0, 0, 1]]),
    "homography": np.array([[1.2, -0.1, 30], [0.2, 0.9, -20], [4e-4, -2e-4, 1]]),
}


def carried(matrix, points):
    images = points @ matrix[:, :-1].T + matrix[:, -1]
    return images[:, :2] / images[:, 2:]


def spoiled(rng, a, b, noise=0.5, wrong=0.0):
    a, b, count = a + rng.normal(0, noise, a.shape), b + rng.normal(0, noise, b.shape), int(wrong * len(a))
    b[:count] = rng.uniform(b.min(axis=0), b.max(axis=0), b[:count].shape)
    return a, b


def mapped(rng, name, count=100, **how):
    return spoiled(rng, a := rng.uniform(0, 640, (count, 2)), carried(MAPS[name], a), **how)


def scene(rng, count=100, depth=1.5, pose=POSE):
    points = np.c_[rng.uniform(-1.5, 1.5, (count, 2)), 4 + depth * rng.uniform(-1, 1, count)]
    return points, carried(CAMERA @ np.eye(3, 4), points), carried(CAMERA @ pose, points)


@pytest.mark.parametrize("name", MAPS)
def test_maps_among_outliers_at_any_origin(name):
    a, b = mapped(np.random.default_rng(0), name, wrong=0.6)
    near, far = getattr(fit, name)(a, b), getattr(fit, name)(a + 5e5, b + 5e6)
    assert near.inliers.tolist() == far.inliers.tolist() == [False] * 60 + [True] * 40
    assert np.abs(carried(near.matrix, a) - carried(MAPS[name], a)).max() < 1.5
    np.testing.assert_allclose(carried(far.matrix, a + 5e5) - 5e6, carried(near.matrix, a), atol=1e-4)


def test_each_cost_of_a_homography_is_at_scipys_minimum():
    a, b = mapped(np.random.default_rng(1), "homography", 20, noise=3)

    def errors(x, cost):
        matrix, moved = np.append(x[:8], 1).reshape(3, 3), a + x[8:].reshape(-1, 2) * (cost == "reprojection")
        back = carried(np.linalg.inv(matrix), b) - a if cost == "symmetric" else moved - a
        return np.r_[carried(matrix, moved) - b, back].ravel()

    for cost in ("transfer", "symmetric", "reprojection"):
        best = least_squares(
            errors, np.r_[MAPS["homography"].flat[:8], np.zeros(40)], x_scale="jac", ftol=1e-14, args=[cost]
        )
        found = fit.homography(a, b, cost=cost, robust=False)
        np.testing.assert_allclose(found.matrix.flat[:8], best.x[:8], rtol=1e-4)
    np.testing.assert_allclose(found.corrected[0], a + best.x[8:].reshape(-1, 2), atol=1e-3)
    np.testing.assert_allclose(carried(found.matrix, found.corrected[0]), found.corrected[1])
    for cost, within in (("sampson", 0.1), ("algebraic", 2)):
        assert (
            np.abs(carried(fit.homography(a, b, cost=cost, robust=False).matrix, a) - carried(found.matrix, a)).max()
            < within
        )


def test_four_corners_give_their_homography():
    a = np.array([[0, 0], [600, 0], [600, 400], [0, 400.0]])
    np.testing.assert_allclose(fit.homography(a, carried(MAPS["homography"], a)).matrix, MAPS["homography"])


def test_the_fundamental_matrix_agrees_with_opencvs_linear_one_and_its_corrections():
    rng = np.random.default_rng(0)
    a, b = spoiled(rng, *scene(rng)[1:])
    linear, theirs = (
        fit.fundamental(a, b, cost="algebraic", robust=False),
        cv2.findFundamentalMat(a, b, cv2.FM_8POINT)[0],
    )
    np.testing.assert_allclose(linear.matrix / linear.matrix[2, 2], theirs, rtol=1e-2)
    fits = {cost: fit.fundamental(a, b, cost=cost) for cost in ("sampson", "transfer", "symmetric", "reprojection")}
    assert fits["sampson"].chi_square <= min(linear.chi_square, fits["symmetric"].chi_square)
    assert fits["reprojection"].chi_square == pytest.approx(fits["sampson"].chi_square, rel=1e-3)
    optimal = cv2.correctMatches(fits["reprojection"].matrix, a[None], b[None])
    np.testing.assert_allclose(fits["reprojection"].corrected, np.vstack(optimal), atol=1e-4)


def test_a_few_points_beside_a_dominant_plane_fix_the_epipole():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        flat, deep = scene(rng, 300, 0), scene(rng, 15)
        found = fit.fundamental(*spoiled(rng, np.r_[flat[1], deep[1]], np.r_[flat[2], deep[2]], wrong=0.2))
        _, a, b = scene(rng)
        lines = np.c_[a, np.ones(100)] @ found.matrix.T
        assert np.mean(np.abs(np.sum(lines * np.c_[b, np.ones(100)], axis=1)) / np.hypot(*lines.T[:2])) < 1


@pytest.mark.parametrize("cost", ["sampson", "algebraic", "reprojection"])
def test_the_essential_matrix_and_its_motion(cost):
    rng = np.random.default_rng(0)
    a, b = spoiled(rng, *scene(rng, 200)[1:], wrong=0.4)
    found = fit.essential(a, b, CAMERA, cost=cost)
    assert np.abs(found.parameters - POSE).max() < 0.02 and found.sigma == pytest.approx(
        0.5, rel=0.2 if cost != "algebraic" else 3
    )
    first, second = (np.c_[own, np.ones(len(own))] @ np.linalg.inv(CAMERA).T for own in found.corrected)
    assert np.abs(np.sum(first @ found.matrix.T * second, axis=1)).max() < 1e-12


def test_poses_in_map_coordinates():
    rng, origin = np.random.default_rng(0), np.array([5e5, 5e6, 100])
    points, _, pixels = scene(rng)
    found = fit.camera_pose(points + origin, spoiled(rng, pixels, pixels, wrong=0.5)[1], CAMERA)
    assert np.abs(carried(CAMERA @ found.matrix, points + origin) - pixels).max() < 0.6
    target = 2.5 * points @ POSE[:, :3].T + origin
    found = fit.similarity_3d(*spoiled(rng, points, target, 0.001, 0.5))
    assert found.scale == pytest.approx(2.5, abs=1e-3) and np.abs(found.rotation - POSE[:, :3]).max() < 1e-3
    assert np.abs(found.translation - origin).max() < 0.01


def noisy_cases(rng):
    """Each fit of fresh noisy data, with its true parameters and how many of them are free."""
    x, (points, a, b) = rng.uniform(0, 10, 60), scene(rng, 60)
    essential = np.cross(POSE[:, 3], POSE[:, :3], axis=0)
    fundamental = np.linalg.inv(CAMERA).T @ essential @ np.linalg.inv(CAMERA)
    yield "polynomial", fit.polynomial(x, 1 + x - x * x + rng.normal(0, 2, 60), 2), np.array([1, 1, -1]), 3
    yield "line", fit.line(np.c_[x, 0.75 * x + 1.25] + rng.normal(0, 0.1, (60, 2))), np.array([-0.6, 0.8, 1]), 2
    yield "homography", fit.homography(*mapped(rng, "homography", 80, wrong=0.25)), MAPS["homography"], 8
    found = fit.fundamental(*spoiled(rng, a, b, 0.2))
    yield (
        "fundamental",
        found,
        fundamental / np.linalg.norm(fundamental) * np.sign(np.vdot(fundamental, found.matrix)),
        7,
    )
    yield "essential", fit.essential(*spoiled(rng, a, b, 0.2), CAMERA), POSE, 5
    yield "camera pose", fit.camera_pose(points, spoiled(rng, b, b, wrong=0.2)[1], CAMERA), POSE, 6


def coverage(trials):
    """The share of parameters within their 95% interval."""
    rng, covered = np.random.default_rng(0), {}
    for _ in range(trials):
        for name, found, truth, _ in noisy_cases(rng):
            free = found.deviations > 1e-9 * found.deviations.max()
            ratios = (found.parameters - truth)[free] / found.deviations[free]
            covered.setdefault(name, []).append(np.mean(ratios**2 < chi2.ppf(0.95, 1)))
    return {name: np.mean(own) for name, own in covered.items()}


def test_covariances_cover_the_truth_at_their_stated_rate():
    assert all(0.9 < share < 0.985 for share in coverage(150).values())


def test_what_determines_no_model_says_why():
    rng = np.random.default_rng(0)
    along, noise = np.outer(rng.uniform(0, 600, 50), [1, 0.5]), rng.uniform(0, 600, (2, 200, 2))
    turned, quick = np.c_[POSE[:, :3], np.zeros(3)], Robust(max_samples=3000)
    for reason, attempt in (
        ("needs 4 rows", lambda: fit.homography(*noise[:, :3])),
        ("collinear", lambda: fit.homography(along, along + 5)),
        ("collinear", lambda: fit.homography(*spoiled(rng, along, along + 5))),
        ("collinear", lambda: fit.homography(*spoiled(rng, along, along + 5, wrong=0.2))),
        ("collinear", lambda: fit.affine(*spoiled(rng, along, along + 5), robust=False)),
        ("collinear", lambda: fit.similarity_3d(along[:, [0, 1, 1]], along[:, [1, 0, 1]] + rng.normal(size=(50, 3)))),
        ("one plane", lambda: fit.fundamental(*mapped(rng, "homography", noise=0))),
        ("one plane", lambda: fit.fundamental(*mapped(rng, "homography", wrong=0.3))),
        ("one plane", lambda: fit.fundamental(*mapped(rng, "homography"), robust=False)),
        ("only turned", lambda: fit.essential(*spoiled(rng, *scene(rng, pose=turned)[1:]), CAMERA)),
        ("one place", lambda: fit.rigid(noise[0], noise[1] * 0)),
        ("chance", lambda: fit.homography(*noise, robust=quick)),
        ("chance", lambda: fit.fundamental(*noise, robust=quick)),
        ("chance", lambda: fit.homography(*noise, robust=Robust(threshold=20, max_samples=3000))),
        ("chance", lambda: fit.camera_pose(rng.normal(size=(200, 3)), noise[0], CAMERA, robust=quick)),
    ):
        with pytest.raises(NoModelError, match=reason):
            attempt()


def test_ordered_rows_need_few_samples():
    a, b = (own[::-1] for own in mapped(np.random.default_rng(0), "homography", 1000, wrong=0.96))
    assert fit.homography(a, b, robust=Robust(ordered=True, max_samples=200)).inliers[:40].all()
    with pytest.raises(NoModelError):
        fit.homography(a, b, robust=Robust(max_samples=200))


def test_many_problems_give_the_single_results():
    rng = np.random.default_rng(0)
    problems = [mapped(rng, "affine", count, wrong=0.3) for count in (50, 2, 80)]
    first, second, third = fit.many(fit.affine, problems)
    assert isinstance(second, NoModelError) and first.inliers.sum() == 35
    np.testing.assert_array_equal(third.matrix, fit.affine(*problems[2]).matrix)


def test_a_users_circle():
    @residual
    def off_circle(circle: Vector3, point: Vector2):
        return (point - circle[:2]).norm() - circle[2]

    @residual
    def through_three(p: Vector2, q: Vector2, r: Vector2):
        u, v = q - p, r - p
        w = (u * v.squared_norm() - v * u.squared_norm()) / (2 * (u[0] * v[1] - u[1] * v[0]))
        return p + Vector(-w[1], w[0]), math.sqrt(w.squared_norm())

    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, 100)
    points = np.r_[
        [3, -1] + 2 * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.01, (100, 2)), rng.normal(0, 3, (150, 2))
    ]
    found = fit.custom(off_circle, through_three, points)
    assert np.all(np.abs(found.parameters - [3, -1, 2]) < 4 * found.deviations) and found.deviations.max() < 0.003
    told = fit.custom(off_circle, through_three, points, spread=5.0)
    assert np.all(np.abs(told.parameters - [3, -1, 2]) < 4 * found.deviations)


def test_two_planes_of_real_matches(data):
    from structures import misclassified

    table = np.loadtxt(data / "twoview" / "adelaide" / "H-nese.csv", delimiter=",", skiprows=1)
    assert misclassified(fit.several("homography", table[:, :2], table[:, 2:4]).labels, table[:, 4].astype(int)) < 0.1


@pytest.mark.parametrize("robust", [True, False])
def test_a_mirror_image_is_no_similarity(robust):
    rng = np.random.default_rng(0)
    pixels = rng.uniform(0, 1000, (50, 2))
    with pytest.raises(NoModelError, match="mirror"):
        fit.similarity(pixels, pixels * [0.1, -0.1] + rng.normal(5e6, 0.05, (50, 2)), robust=robust)
    points = rng.uniform(0, 100, (50, 3))
    with pytest.raises(NoModelError, match="mirror"):
        fit.similarity_3d(points, points[:, [1, 0, 2]] + rng.normal(0, 0.05, (50, 3)), robust=robust)


@pytest.mark.parametrize("robust", [True, fit.Robust(threshold=30)], ids=["mixture", "threshold"])
@pytest.mark.parametrize("scale", [0.5, 0.9, 1.04, 2])
def test_a_change_of_scale_is_no_rigid_motion(scale, robust):
    rng = np.random.default_rng(0)
    first = rng.uniform(0, 1000, (200, 2))
    second = rng.normal(first @ [[0.8, 0.6], [-0.6, 0.8]], 0.5)
    second[:60] = rng.uniform(0, 1000, (60, 2))
    assert fit.rigid(first, second, robust=robust).inliers[60:].mean() > 0.95
    with pytest.raises(NoModelError, match=r"times as far apart|by chance"):
        fit.rigid(first, second * scale, robust=robust)
    assert fit.rigid(first[60:], second[60:] * scale, robust=False).matrix[0, 0] == pytest.approx(0.8, abs=0.01)


def test_long_lines_are_not_split_lengthwise():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 4, 3000)
    along = np.c_[np.cos(angles := 0.3 + np.arange(4) * np.pi / 3), np.sin(angles)][truth]
    points = rng.normal(along * rng.uniform(-10, 10, (3000, 1)) + 2 * along[:, ::-1] * [1, -1], 0.05)
    points[truth == 0] = rng.uniform(-10, 10, (np.sum(truth == 0), 2))
    assert len(fit.several("line", points).fits) == 3
