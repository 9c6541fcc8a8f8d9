import numpy as np
import pytest
from grid_problems import smoothness
from scipy import ndimage, sparse
from scipy.interpolate import RBFInterpolator
from scipy.sparse.linalg import spsolve
from surfaces import BILATERAL, depth_error, diligent, direct_blend

from resect.runtime.errors import InputError
from resect.surface import Grid, blend, integrate_normals, interpolate

GRID = Grid.spanning((0, 8, 0, 6), 0.1)
X, Y = np.moveaxis(GRID.nodes, 2, 0)


def scattered(function, count, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 8, count), rng.uniform(0, 6, count)
    return np.column_stack([x, y, function(x, y) + noise * rng.normal(size=count)])


def hills(x, y):
    return np.sin(x) * np.cos(0.8 * y)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("tension", [0, 0.25, 1])
def test_interpolation_equals_a_direct_solve(tension):
    rng = np.random.default_rng(0)
    nodes, weights, z = rng.integers(X.size, size=60), rng.uniform(0.5, 2, 60), rng.normal(size=60)
    points = np.column_stack([X.flat[nodes], Y.flat[nodes], z])
    found = interpolate(GRID, points, weights=weights, tension=tension, smoothing=0.01)
    energy = (1 - tension) * smoothness(GRID.shape, True) + tension * smoothness(GRID.shape, False)
    matrix = 0.01 * energy + sparse.diags_array(np.bincount(nodes, weights, X.size))
    np.testing.assert_allclose(
        found.heights.ravel(), spsolve(matrix, np.bincount(nodes, weights * z, X.size)), atol=2e-5
    )


def test_unequal_spacings_bend_alike_in_both_directions():
    points, stretched = scattered(hills, 150), Grid((61, 161), spacing=(0.05, 0.1))
    expected = RBFInterpolator(points[:, :2], points[:, 2])(GRID.nodes[15:45, 20:60].reshape(-1, 2))
    found = interpolate(stretched, points, smoothing=1e-3).heights[15:45, 40:120:2]
    assert rms(found.ravel() - expected) < 2e-3


@pytest.mark.parametrize("seed", range(8))
def test_planes_are_kept_on_both_sides_of_any_tear_or_crease(seed):
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0, np.pi) * bool(seed)  # the first runs along a column of nodes
    normal, along = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    line = np.array([4, 3]) + np.outer([-9, 9], along)

    def across(x, y):
        return (x - 4) * normal[0] + (y - 3) * normal[1]

    def step(x, y):
        return np.where(across(x, y) > 0, 5 + x - y, 0.3 * y)

    def roof(x, y):
        return 0.2 * x - np.abs(across(x, y))

    clear = np.abs(across(X, Y)) > 1e-3
    torn = interpolate(GRID, scattered(step, 400, seed), tears=[line], smoothing=1.0)
    misses = np.abs(torn.heights - step(X, Y))[clear]
    assert misses.max() < 0.14 and np.median(misses) < 1e-3  # a point in a torn cell moves to the nodes on its side
    # Beyond the crease, continuity and a single point fix the plane.
    points = scattered(roof, 30, seed)
    far = across(*points[:, :2].T)
    creased = interpolate(GRID, points[(far < -0.2) | (far == far.max())], creases=[line], smoothing=0.01)
    assert np.abs(creased.heights - roof(X, Y)).max() < 0.03


def test_slopes_and_normals_shape_a_surface_with_one_height():
    x, y, _ = scattered(hills, 900).T
    slopes = np.column_stack([x, y, np.cos(x) * np.cos(0.8 * y), -0.8 * np.sin(x) * np.sin(0.8 * y)])
    normals = np.column_stack([x, y, -3 * slopes[:, 2:], np.full(900, 3)])
    found = interpolate(GRID, [[4, 3, hills(4, 3)]], slopes=slopes[:450], normals=normals[450:])
    assert rms(found.heights - hills(X, Y)) < 0.03


def test_a_region_without_a_height_is_anchored_and_reported():
    points = scattered(hills, 200)
    points = points[points[:, 0] < 4.5] + [0, 0, 100]
    mask = np.abs(X - 5) > 0.15
    ring = np.array([[6, 1], [7, 1], [7, 2], [6, 2], [6, 1]]) + 0.05
    found = interpolate(GRID, points, mask=mask, tears=[ring])
    np.testing.assert_array_equal(np.isnan(found.heights), ~mask)
    np.testing.assert_array_equal(found.anchored > 0, mask & (X > 5))
    assert np.count_nonzero(found.anchored == 2) == 100
    np.testing.assert_allclose(found.heights[found.anchored > 0], points[:, 2].mean(), atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 2), (3, 40), (200, 4), (61, 81)])
def test_few_duplicate_and_conflicting_points_are_fine(shape):
    grid = Grid(shape)
    np.testing.assert_allclose(interpolate(grid, [[0.5, 0.5, 1], [0.5, 0.5, 3]]).heights, 2, atol=1e-6)
    ends = [[0, 0, 0], [shape[1] - 1, shape[0] - 1, 1]]
    found = interpolate(grid, ends, robust=True)
    np.testing.assert_allclose(found.at(np.array(ends)), [0, 1], atol=1e-2)
    assert -0.1 < found.heights.min() < found.heights.max() < 1.1


@pytest.mark.parametrize("noise", [0.0, 0.03, 0.3])
@pytest.mark.parametrize(("spacing", "count"), [(0.1, 1500), (0.03, 150)])
def test_cross_validation_comes_near_the_best_smoothing(noise, spacing, count):
    points, grid = scattered(hills, count, noise=noise), Grid.spanning((0, 8, 0, 6), spacing)

    def error(smoothing):
        return rms(interpolate(grid, points, smoothing=smoothing).heights - hills(*np.moveaxis(grid.nodes, 2, 0)))

    assert error(None) < 1.25 * min(error(10.0**decade) for decade in range(-2, 4)) + 1e-3


def test_a_robust_fit_finds_bad_points_and_spares_good_ones():
    points, rng = scattered(hills, 1500, noise=0.02), np.random.default_rng(1)
    bad = rng.random(1500) < 0.1
    points[bad, 2] += rng.choice([-1, 1], bad.sum()) * 10 ** rng.uniform(0, 2, bad.sum())
    found = interpolate(GRID, points, robust=True)
    assert found.outliers[bad].mean() > 0.98 and found.outliers[~bad].mean() < 0.01
    assert rms(found.heights - hills(X, Y)) < 0.03


def test_bad_arguments_are_refused():
    for call, reason in (
        (lambda: Grid.spanning((0, 1e6, 0, 1e6), 0.01), "GB"),
        (lambda: Grid.spanning((1, 0, 0, 1), 0.1), "bounds"),
        (lambda: interpolate(Grid((10**6, 10**6)), [[0, 0, 0]]), "GB"),
        (lambda: interpolate(GRID, [[0, 0, np.nan]]), "NaN"),
        (lambda: interpolate(GRID, [[-1, 0, 0]]), "no point"),
        (lambda: interpolate(GRID, [[1, 1, 0]], tears=[[0, 0], [1, 1]]), "lists of lines"),
        (lambda: integrate_normals(np.tile([0.0, 0, -1], (5, 5, 1))), "face away"),
        (lambda: blend(X, Y, at=(500, 0)), "outside"),
        (lambda: blend(X, Y, X < 0), "empty"),
    ):
        with pytest.raises(InputError, match=reason):
            call()


@pytest.mark.parametrize("perspective", [False, True])
def test_normals_of_a_sphere_give_the_sphere(perspective):
    y, x = np.mgrid[:90, :110] - np.array([40.0, 60.0])[:, None, None]
    camera, center = np.array([[100, 0, 60], [0, 120, 40], [0, 0, 1]]), np.array([-5, 4, 100])
    rays = np.dstack([x / 100 * perspective, y / 120 * perspective, np.ones_like(x)])
    starts = np.dstack([x, y, 0 * x]) * (not perspective) - center
    a, b, c = np.sum(rays**2, 2), np.sum(rays * starts, 2), np.sum(starts**2, 2) - 35**2
    mask = b**2 - a * c > 80
    depth = (-b - np.sqrt(np.abs(b**2 - a * c))) / a
    normals = (starts + depth[..., None] * rays) * [1, -1, -1]
    found = integrate_normals(normals, mask, camera=camera if perspective else None).depth
    found = found * np.nanmedian(depth / found) if perspective else found + np.nanmedian(depth - found)
    np.testing.assert_array_equal(np.isnan(found), ~mask)
    assert np.nanmean(np.abs(found - depth)) < 0.05


def test_a_discontinuity_in_a_normal_map_is_found():
    y, x = np.mgrid[:80, :80]
    ramp = (x >= 30) & (y >= 50)  # rises out of the floor, with a cliff at its side
    normals = np.dstack([0 * x, 1.5 * ramp, np.ones_like(x)])
    found, smooth = (integrate_normals(normals, discontinuities=own) for own in (True, False))
    truth = -1.5 * (y - 49.5) * ramp
    assert np.std(found.depth - truth) < 0.5 * np.std(smooth.depth - truth)
    assert found.discontinuities[60:, 28:31].any(axis=1).all() and not found.discontinuities[:, :25].any()


def test_diligent_is_as_accurate_as_bilateral_integration(data):
    normals, mask, camera, truth = diligent(data / "surfaces" / "diligent" / "cat")
    assert depth_error(integrate_normals(normals, mask, camera=camera).depth, truth) < BILATERAL["cat"]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("at", [(0, 0), (25, -12), (-30, 20)])
def test_blending_equals_a_direct_solve(at, mixed):
    rng = np.random.default_rng(0)
    source, target = rng.uniform(0, 255, (*X.shape, 3)), rng.uniform(0, 255, (70, 90, 3))
    mask = (np.hypot(X - 4, Y - 3) < 2.8) & (np.hypot(X - 3, Y - 3) > 0.5)
    window = np.s_[50 - at[1] : 120 - at[1], 50 - at[0] : 140 - at[0]]
    moved, region = np.pad(source, [(50, 50), (50, 50), (0, 0)])[window], np.pad(mask, 50)[window]
    found = blend(source, target, mask, at=at, mixed=mixed)
    np.testing.assert_allclose(found, direct_blend(moved, target, region, mixed), atol=1e-3)


def test_blending_everything_keeps_the_targets_mean():
    np.testing.assert_allclose(blend(X, Y), X - X.mean() + Y.mean(), atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_speckled_mask_with_its_whiskers_and_islands_is_fitted(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=GRID.shape), 1) > 0
    found = interpolate(GRID, scattered(lambda x, y: 3 + 0 * x, 60, seed, 1e-6), mask=mask, smoothing=1.0)
    np.testing.assert_allclose(found.heights, np.where(mask, 3, np.nan), atol=1e-2)


def test_a_normal_pictures_background_is_no_surface():
    picture = np.zeros((20, 30, 3), np.uint8)
    picture[5:15, 5:25] = [204, 128, 230]  # 0.6 to the right, and 0.8 towards the viewer
    depth = integrate_normals(picture).depth
    np.testing.assert_array_equal(np.isnan(depth), ~picture.any(axis=2))
    np.testing.assert_allclose(np.diff(depth[10, 5:25]), 0.75, atol=0.01)
