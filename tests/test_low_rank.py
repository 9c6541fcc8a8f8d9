import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from resect.fit.alternation import easy_factors
from resect.fit.low_rank import factorize
from resect.fit.structure import structure_from_tracks
from resect.runtime.errors import InputError
from resect.workflows.factor import factor_file


def gappy(seed, shape=(30, 40), rank=4, share=0.6):
    rng = np.random.default_rng(seed)
    truth = rng.gamma(1, 1, (shape[0], rank)) @ rng.gamma(1, 1, (rank, shape[1]))
    return rng, truth, np.where(rng.random(shape) < share, 1, np.nan)


def stored(path):
    found = loadmat(path)
    return np.where(found["W"] > 0, found["M"], np.nan)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_gaps_are_filled_at_any_scale(scale):
    _, truth, seen = gappy(0)
    np.testing.assert_allclose(factorize(truth * seen * scale, 4).matrix, truth * scale, atol=1e-6 * scale)


def test_weights_that_are_a_product_give_a_scaled_svd():
    rng, truth, _ = gappy(1)
    noisy, root = truth + rng.normal(0, 0.3, truth.shape), np.outer(rng.uniform(1, 3, 30), rng.uniform(1, 3, 40))
    expected = np.sum(np.linalg.svd(noisy * root)[1][4:] ** 2) / 2
    assert factorize(noisy, 4, weights=root**2).cost == pytest.approx(expected, rel=1e-7)
    assert factorize(noisy * root, 4).cost == pytest.approx(expected)


@pytest.mark.parametrize("size", [10, 1e5])
def test_l1_recovers_what_outliers_hide(size):
    rng, truth, seen = gappy(2, (50, 60), share=0.8)
    spoiled = seen * (truth + (rng.random(truth.shape) < 0.05) * rng.uniform(-size, size, truth.shape))
    assert np.quantile(np.abs(factorize(spoiled, 4, loss="l1").matrix - truth), 0.99) < 1e-3
    assert np.median(np.abs(factorize(spoiled, 4, starts=1).matrix - truth)) > 0.1


def test_poisson_recovers_rates_better_than_squares():
    rng, truth, seen = gappy(3, (50, 60), share=0.8)
    counts = rng.poisson(3 * truth) * seen
    poisson, squares = (factorize(counts, 4, loss=loss).matrix for loss in ("poisson", "l2"))
    assert poisson.min() >= 0 and np.mean((poisson - 3 * truth) ** 2) < 0.9 * np.mean((squares - 3 * truth) ** 2)


def test_nothing_is_invented_for_a_thin_row_or_between_separate_blocks():
    _, truth, _ = gappy(4)
    truth[:15, 20:] = truth[15:, :20] = truth[3, 2:] = np.nan
    result = factorize(truth, 4)
    assert result.undetermined_rows.tolist() == [3] and np.isnan(result.left[3]).all()
    np.testing.assert_allclose(result.matrix, truth, atol=1e-6)


@pytest.mark.parametrize(
    ("matrix", "rank", "loss", "cause"),
    [
        ([[1, 2], [3, -4]], 1, "poisson", "row 2, column 2.*negative"),
        ([[1, 2], [3, 4]], 3, "l2", "from 1 to 2"),
        ([[1, np.inf], [3, 4]], 1, "l2", "infinite"),
        ([[1, np.nan], [np.nan, 4]], 2, "l2", "too few"),
    ],
)
def test_bad_matrices_name_the_cause(matrix, rank, loss, cause):
    with pytest.raises(InputError, match=cause):
        factorize(matrix, rank, loss=loss)


def test_the_three_file_formats_agree(tmp_path):
    rng, truth, seen = gappy(5)
    matrix = seen * (truth + rng.normal(0, 0.1, truth.shape))
    np.save(tmp_path / "m.npy", matrix)
    savemat(tmp_path / "m.mat", {"M": np.nan_to_num(matrix), "W": ~np.isnan(matrix)})
    (tmp_path / "m.csv").write_text("\n".join(",".join(map(repr, row)) for row in matrix.tolist()).replace("nan", ""))
    command = [sys.executable, "-m", "resect", "factor", tmp_path / "m.csv", "--rank", "4", "--json"]
    rms = json.loads(subprocess.run([*command, "--out", tmp_path / "o.csv"], capture_output=True, check=True).stdout)[
        "rms"
    ]
    assert rms == pytest.approx(np.sqrt(np.nanmean((np.loadtxt(tmp_path / "o.csv", delimiter=",") - matrix) ** 2)))
    for name in ("m.npy", "m.mat"):
        assert factor_file(tmp_path / name, 4, tmp_path / "o.mat")["rms"] == pytest.approx(rms)
    written = loadmat(tmp_path / "o.mat")
    np.testing.assert_allclose(written["U"] @ written["V"], written["M"])
    (tmp_path / "m.mat").write_bytes(b"no matrix")
    with pytest.raises(InputError, match="cannot be read"):
        factor_file(tmp_path / "m.mat", 4, None)


@pytest.mark.parametrize(("name", "best"), [("dino_trimmed", 1.084673), ("face_trimmed", 0.022461)])
def test_the_best_known_optima(data, name, best):
    assert round(factorize(stored(data / "factorization" / f"{name}.mat"), 4).rms, 6) == best


def test_the_best_known_projective_optimum(data):
    matrix = stored(data / "factorization" / "projective" / "house.mat")
    assert round(structure_from_tracks(matrix.reshape(-1, 2, 672).swapaxes(1, 2)).rms, 6) == 0.441660


@pytest.mark.parametrize("camera", ["affine", "projective"])
def test_tracks_with_outliers_are_completed(camera):
    rng = np.random.default_rng(0)
    cameras = rng.normal(0, 100, (12, 3, 4))
    cameras[:, 2] = [0, 0, 0, 1] + rng.normal(0, 0.1, (12, 4)) * (camera == "projective")
    images = np.einsum("fij,pj->fpi", cameras, np.c_[rng.uniform(-1, 1, (50, 3)), np.ones(50)])
    truth = images[..., :2] / images[..., 2:]
    tracks = np.where(rng.random((12, 50, 1)) < 0.85, truth, np.nan)
    np.testing.assert_allclose(structure_from_tracks(tracks, camera).pixels, truth, atol=1e-4)
    np.testing.assert_allclose(structure_from_tracks(tracks, camera, strategy="simultaneous").pixels, truth, atol=1e-2)
    tracks += (rng.random((12, 50, 1)) < 0.03) * rng.uniform(-30, 30, tracks.shape)
    assert np.quantile(np.abs(structure_from_tracks(tracks, camera, loss="l1").pixels - truth), 0.9) < 0.01


def test_counts_may_be_in_the_billions():
    _, truth, gaps = gappy(0)
    assert np.allclose(factorize(1e9 * truth * gaps, 4, loss="poisson").matrix / 1e9, truth, atol=1e-3)


def test_the_short_way_for_well_spread_entries_ends_at_wibergs_optimum():
    rng = np.random.default_rng(0)
    matrix = rng.normal(rng.normal(size=(40, 3)) @ rng.normal(size=(3, 90)), 0.1)
    weights = rng.uniform(0.5, 2, matrix.shape) * (rng.random(matrix.shape) < 0.5)
    left, right = easy_factors(matrix, weights, 3, rng)
    np.testing.assert_allclose(left @ right.T, factorize(matrix, 3, weights=weights, starts=2).matrix, atol=1e-4)
    band = np.abs(np.arange(40)[:, None] - np.linspace(0, 39, 90)) < 5
    assert easy_factors(matrix, 1.0 * band, 3, rng) is None
