import re

import numpy as np
import pytest

from resect import fit
from resect.fit import NoModelError, Robust
from resect.runtime.errors import InputError

DEGREES = {"Norris": 1, "Pontius": 2, "Filip": 10, **{f"Wampler{k}": 5 for k in range(1, 6)}}


def certified_digits(path):
    """The fewest correct digits among a NIST problem's parameters, and among their deviations."""
    text = path.read_text()
    truth = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)", text, re.MULTILINE), float)
    y, *x = np.loadtxt(text.splitlines()[60:], ndmin=2).T
    if path.stem in DEGREES:
        found = fit.polynomial(x[0], y, DEGREES[path.stem])
    else:
        found = fit.least_squares(np.column_stack([np.ones(len(y))] * (path.stem == "Longley") + x), y)
    errors = np.abs(np.c_[found.parameters, found.deviations] - truth) / np.where(truth == 0, 1, np.abs(truth))
    return -np.log10(np.maximum(errors.max(axis=0), 1e-15))


@pytest.mark.parametrize("name", [*DEGREES, "NoInt1", "NoInt2", "Longley"])
def test_nists_certified_values(data, name):
    assert certified_digits(data / "nist" / "linear" / f"{name}.dat").min() >= 7


def test_pearsons_data_with_yorks_weights(data):
    table = np.loadtxt(data / "nist" / "pearson-york.csv", delimiter=",", skiprows=1)
    found = fit.line(table[:, :2], sigma=table[:, 2:] ** -0.5)
    np.testing.assert_allclose([*found.coefficients, found.chi_square], [5.47991022, -0.48053341, 11.866353], rtol=3e-8)
    assert found.probability == pytest.approx(0.157, abs=1e-3)


@pytest.mark.parametrize("method", ["qr", "svd", "normal"])
def test_correlated_noise_gives_the_generalised_solution(method):
    rng = np.random.default_rng(0)
    x, y = np.linspace(0, 3, 30), rng.normal(size=30)
    noise, design = 0.8 ** np.abs(np.subtract.outer(x, x) * 10), np.c_[np.ones(30), np.cos(x), np.exp(x)]
    found = fit.least_squares(x, y, [lambda x: 1, np.cos, np.exp], covariance=noise, method=method)
    covariance = np.linalg.inv(design.T @ np.linalg.solve(noise, design))
    np.testing.assert_allclose(found.parameters, covariance @ design.T @ np.linalg.solve(noise, y))
    np.testing.assert_allclose(found.covariance, covariance)
    assert found.chi_square == pytest.approx(found.residuals @ np.linalg.solve(noise, found.residuals))
    np.testing.assert_allclose(found(x), y - found.residuals)


def test_dependent_columns_give_the_shortest_solution_or_the_reason():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(20, 3)) @ rng.normal(size=(3, 5)) * [1, 10, 100, 1, 1], rng.normal(size=20)
    found = fit.least_squares(design, y, method="svd")
    assert found.rank == 3 and found.parameters == pytest.approx(np.linalg.pinv(design, 1e-12) @ y)
    for method in ("qr", "normal"):
        with pytest.raises(NoModelError):
            fit.least_squares(design, y, method=method)


def test_a_robust_polynomial_far_from_the_origin():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y = (x - 4) ** 2 + rng.normal(0, 0.1, 200)
    y[:60] = rng.uniform(0, 40, 60)
    found = fit.polynomial(x + 5e6, y, 2, robust=True)
    assert np.abs(found(x + 5e6) - (x - 4) ** 2).max() < 0.1 and found.inliers[60:].mean() > 0.98


def test_a_robust_polynomial_keeps_all_of_very_noisy_or_constant_data():
    x = np.linspace(0, 1, 40)
    for y in (x + np.random.default_rng(0).normal(0, 1, 40), np.full(40, 0.3)):
        np.testing.assert_allclose(
            fit.polynomial(x, y, 1, robust=True).parameters, np.polyfit(x, y, 1)[::-1], atol=1e-9
        )


def test_a_truncated_picture_reports_its_error_and_storage():
    picture = np.random.default_rng(0).random((20, 30, 3))
    found = fit.truncated_svd(picture, error=0.3)
    rank = found.singular_values.shape[1]
    assert found.error == pytest.approx(np.linalg.norm(picture - found.matrix) / np.linalg.norm(picture))
    assert found.error <= 0.3 < fit.truncated_svd(picture, rank - 1).error
    assert found.storage == pytest.approx((found.left.size + found.right.size + 3 * rank) / picture.size)


@pytest.mark.parametrize(
    "robust", [True, Robust("median"), Robust(threshold=0.04)], ids=["mixture", "median", "threshold"]
)
def test_a_vertical_line_in_map_coordinates_among_outliers(robust):
    rng = np.random.default_rng(0)
    points = np.c_[rng.normal(0, 0.01, 100), rng.uniform(-5, 5, 100)]
    points[:40, 0] = rng.uniform(-5, 5, 40)
    near, far = (fit.line(points + origin, robust=robust) for origin in ([0, 0], [5e5, 5e6]))
    assert abs(far.normal[0]) > 0.99999 and far.inliers[40:].all() and np.abs(points[far.inliers, 0]).max() < 0.05
    np.testing.assert_allclose(np.abs(far.residuals), np.abs(near.residuals), atol=1e-8)
    assert np.isnan(fit.line([[3, 0], [3, 1], [3, 5]]).coefficients).all()


def test_a_plane_and_a_line_in_space():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (300, 3))
    points[100:, 2] = 0.2 + points[100:, :2] @ [0.5, -0.3] + rng.normal(0, 0.002, 200)
    np.testing.assert_allclose(fit.plane(points).coefficients, [0.2, 0.5, -0.3], atol=1e-3)
    points[100:] = np.outer(points[100:, 0], [0.6, 0, 0.8]) + rng.normal(0, 0.002, (200, 3))
    assert abs(fit.line(points).direction @ [0.6, 0, 0.8]) > 0.99999
    with pytest.raises(NoModelError, match="collinear"):
        fit.plane(points[100:])


def test_clean_lines_keep_their_rows_and_noise_is_no_line():
    rng, kept, refused = np.random.default_rng(0), [], 0
    for count in [5, 10, 30, 300] * 25:
        x = rng.uniform(0, 1, count)
        kept.append(fit.line(np.c_[x, x + rng.normal(0, 0.02, count)]).inliers.mean())
        try:
            fit.line(rng.normal(size=(count, 2)) if len(kept) % 8 < 4 else rng.random((count, 2)))
        except NoModelError:
            refused += 1
    assert np.mean(kept) > 0.98 and refused >= 96


def test_crossing_lines_are_told_apart():
    rng = np.random.default_rng(0)
    along, truth = rng.uniform(-1, 1, 300), np.repeat([1, 2, 3], 100)
    points = np.c_[along, along * np.array([0, 1, -1, 0.1])[truth] + 0.2 * truth] + rng.normal(0, 0.005, (300, 2))
    found = fit.several("line", np.r_[points, rng.uniform(-1, 1, (150, 2))])
    np.testing.assert_allclose(sorted(own.coefficients[1] for own in found.fits), [-1, 0.1, 1], atol=0.01)
    assert np.mean(found.labels[300:] == 0) > 0.85
    assert not fit.several("line", rng.random((300, 2))).fits


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1e3])
def test_a_line_finds_its_outliers_in_any_unit(unit):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 10, 100)
    y = x + rng.normal(0, 0.1, 100)
    y[::3] = rng.uniform(-10, 20, 34)
    assert fit.line(np.c_[x, y * unit]).coefficients[1] == pytest.approx(unit, rel=0.02)


def test_one_level_of_a_coordinate_is_not_the_line():
    rng = np.random.default_rng(0)
    x, levels = np.linspace(0, 10, 200), np.repeat([0, 10], 100)
    assert fit.line(np.c_[x, np.round(0.2 * x + rng.normal(0, 0.3, 200))]).coefficients[1] == pytest.approx(0.2, 0.2)
    assert fit.line(np.c_[levels, levels + rng.normal(size=200)]).coefficients[1] == pytest.approx(1, 0.1)
    assert fit.line(np.c_[rng.uniform(0, 100, 160), levels[:160]]).coefficients == pytest.approx([0, 0], abs=1e-9)


def test_an_oblong_of_noise_is_no_line_but_has_a_regression():
    points = np.random.default_rng(0).uniform(0, [1920, 1080], (300, 2))
    with pytest.raises(NoModelError, match="scatter"):
        fit.line(points)
    assert fit.line(points, sigma=(0, 300)).coefficients == pytest.approx(np.polyfit(*points.T, 1)[::-1], rel=1e-4)


def test_rows_without_weight_do_not_count():
    with pytest.raises(NoModelError, match="there are 0"):
        fit.polynomial([1, 2, 3], [1, 2, 3], 1, weights=[0, 0, 0])


def test_a_threshold_that_nothing_meets_is_not_ignored():
    points = np.arange(30)[:, None] + np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(NoModelError, match="within"):
        fit.line(points, robust=Robust(threshold=1e-4))


RAGGED = [[1, 2], [3, 4], [5]]


@pytest.mark.parametrize(
    "call",
    [
        lambda: fit.line(RAGGED),
        lambda: fit.line([["a", "b"]] * 3),
        lambda: fit.line(np.ones((5, 2), complex)),
        lambda: fit.homography(RAGGED, RAGGED),
        lambda: fit.camera_pose(np.eye(4, 3), np.eye(4, 2), RAGGED),
        lambda: fit.least_squares(RAGGED, [1, 2, 3]),
        lambda: fit.polynomial([1, 2, 3], RAGGED, 1),
        lambda: fit.polynomial([1, 2, 3], [1, 2, 3], 1.5),
        lambda: fit.truncated_svd(RAGGED, 1),
        lambda: fit.truncated_svd(np.eye(3), 2.0),
        lambda: fit.factorize(RAGGED, 1),
        lambda: fit.factorize(np.eye(3), 2.0),
        lambda: fit.structure_from_tracks([RAGGED]),
        lambda: fit.several("line", RAGGED),
    ],
)
def test_ragged_rows_and_fractional_counts_are_named(call):
    with pytest.raises(InputError, match=r"must be (real numbers|an integer)"):
        call()


@pytest.mark.parametrize("fading", [0.8, 0.01])
@pytest.mark.parametrize("shape", [(120, 150), (150, 120)])
def test_a_few_singular_values_of_a_large_matrix_are_exact(shape, fading):
    rng = np.random.default_rng(0)
    (u, _), (v, _) = (np.linalg.qr(rng.normal(size=(side, 120))) for side in shape)
    singular = fading ** np.arange(120.0)
    found = fit.truncated_svd(u * singular @ v.T, 5)
    np.testing.assert_allclose(found.matrix, u[:, :5] * singular[:5] @ v[:, :5].T, atol=1e-13)
    assert found.spectral_error == pytest.approx(singular[5], rel=1e-5, abs=0)
    assert found.error == pytest.approx(np.linalg.norm(singular[5:]) / np.linalg.norm(singular), rel=1e-5, abs=0)
