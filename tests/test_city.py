"""What only large collections need: streamed matches, the two-level preconditioner and estimated variances."""

import sqlite3
from contextlib import closing

import numpy as np
import pycolmap
import pytest
from helpers import cameras_of, errors_of
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

import resect
from resect.geometry.alignment import pose_errors
from resect.io.colmap_database import read_colmap_database
from resect.optimize import schur
from resect.optimize.levenberg_marquardt import Options
from resect.runtime.errors import InputError
from resect.sfm import bundle, working_pairs
from resect.sfm.data import Collection, Features, Reconstruction, Tracks
from resect.sfm.discrete_positions import _hops_across
from resect.sfm.graphs import spanning_forest
from resect.sfm.mapper import map_collection
from resect.sfm.registration import rigid_photos
from resect.sfm.tracks import build_tracks
from resect.synthetic.city import write_city
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, looking_at, orbit


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    database = tmp_path_factory.mktemp("city") / "city.db"
    return database, write_city(database, 240, seed=3)


@pytest.fixture(scope="module")
def result(city):
    return resect.map_database(city[0])


def test_a_city_is_mapped_where_it_stands(city, result):
    truth = city[1]
    true_poses = truth.poses[[truth.names.index(name) for name in result.names]]
    assert len(result.names) >= 0.97 * 240
    # A photo with a look-alike can end at the wrong place, and would pull the alignment.
    best = np.argsort(pose_errors(result.poses, true_poses).positions)[:-5]
    assert np.quantile(pose_errors(result.poses[best], true_poses[best]).positions, 0.9) < 0.3
    assert result.origin.latitude == pytest.approx(41.9, abs=0.01)


def test_streamed_matches_are_those_that_colmap_reads(city, tmp_path):
    collection, stored, _ = read_colmap_database(city[0])
    (copy := tmp_path / "copy.db").write_bytes(city[0].read_bytes())
    matches = stored.of_pairs(np.arange(0, len(stored.pairs), 97))
    with pycolmap.Database.open(copy) as database:
        assert database.num_verified_image_pairs() == len(stored.pairs)
        for pair, first, last in zip(matches.pairs, matches.starts[:-1], matches.starts[1:], strict=True):
            theirs = database.read_two_view_geometry(*collection.ids[pair].tolist()).inlier_matches
            np.testing.assert_array_equal(matches.features[first:last] - collection.features.starts[pair], theirs)


def test_a_false_match_in_a_spare_pair_is_refused_before_any_work(city, tmp_path, monkeypatch):
    monkeypatch.setattr(working_pairs, "_ALL_UP_TO", 0)
    monkeypatch.setattr("resect.sfm.mapper.calibrate", None)
    collection, stored, _ = read_colmap_database(city[0])
    spare = stored.pair_ids[~working_pairs.working_pairs(stored, len(collection), 0)][-1]
    (copy := tmp_path / "copy.db").write_bytes(city[0].read_bytes())
    with closing(sqlite3.connect(copy)) as database, database:
        query = "UPDATE two_view_geometries SET data = CAST(x'ffffffff' || substr(data, 5) AS BLOB) WHERE pair_id = ?"
        database.execute(query, (int(spare),))
    with pytest.raises(InputError, match="names a keypoint that does not exist"):
        resect.map_database(copy)


def test_a_job_too_large_for_the_machine_is_refused(city, tmp_path, monkeypatch):
    monkeypatch.setattr("resect.runtime.memory._ALWAYS_THERE", 0)
    monkeypatch.setattr("resect.runtime.memory.machine_memory", lambda: 30e6)
    with pytest.raises(InputError, match=r"mapping 240 photos .* needs about .* larger machine"):
        resect.map_database(city[0], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_working_pairs_keep_a_weak_bridge():
    crowd = np.transpose(np.triu_indices(200, 1))
    pairs = np.vstack([crowd, crowd + 200, [[7, 250]]])
    sizes = np.r_[np.random.default_rng(0).integers(50, 300, len(pairs) - 1), 15]
    chosen = working_pairs.working_pairs(type("Source", (), {"pairs": pairs, "sizes": sizes}), 400, 0)
    assert chosen.mean() < 0.2
    assert not spanning_forest(pairs[chosen], 400)[0].any()


def test_the_hops_across_a_tree_are_its_diameter():
    rng = np.random.default_rng(0)
    later = np.arange(1, 300)
    pairs = rng.permutation(310)[np.c_[later, np.maximum(later - rng.integers(1, 9, 299), 0)]]
    distances = shortest_path(coo_array((np.ones(299), pairs.T.astype(np.int32)), (310, 310)).tocsr(), directed=False)
    assert _hops_across(rng.permutation(pairs), 310) == distances[np.isfinite(distances)].max()


def test_spare_pairs_give_the_observations_of_all_pairs(monkeypatch):
    rng = np.random.default_rng(1)
    shoot = Shoot(cameras_of([700, 0, 400, 300]), np.zeros(30, int), orbit(rng, 30))
    seen = Sightings.of(shoot, rng.uniform(-6, 6, (300, 3)), rng)
    matches = seen.matches()
    matches = matches.where(rng.random(len(matches.features)) < 0.3)
    whole = map_collection(seen.collection, matches).models[0]
    for name, value in ("_ALL_UP_TO", 0), ("_STRONGEST", 3), ("_BY_LOT", 1), ("_FORESTS", 2), ("_MATCHES_AT_ONCE", 999):
        monkeypatch.setattr(working_pairs, name, value)
    working = matches.of_pairs(np.flatnonzero(working_pairs.working_pairs(matches, 30, 0)))
    assert len(build_tracks(seen.collection.features, [working]).features) < 0.9 * len(whole.photo)
    streamed = map_collection(seen.collection, matches).models[0]
    assert len(streamed.photo) > 0.99 * len(whole.photo)
    assert np.median(errors_of(streamed, shoot).positions) < 1.2 * np.median(errors_of(whole, shoot).positions)


def model_of(shoot, points, photo, point, rng):
    """With the true values, and half a pixel of noise. Observations are sorted by point."""
    order = np.argsort(photo, kind="stable")
    rays = np.einsum("nji,nj->ni", shoot.poses[photo, :, :3], points[point] - shoot.poses[photo, :, 3])
    pixels = rng.normal(shoot.cameras.project(shoot.camera[photo], rays), 0.5)
    starts = np.searchsorted(photo[order], np.arange(len(shoot.poses) + 1))
    features = Features(starts, np.c_[pixels, np.ones(len(pixels))][order], np.zeros((len(pixels), 3), np.uint8))
    collection = Collection.of(shoot.names, shoot.camera, shoot.cameras, ["exif"] * len(shoot.cameras), features)
    tracks = Tracks(np.searchsorted(point, np.arange(len(points) + 1)), np.argsort(order).astype(np.int32))
    return Reconstruction(collection, shoot.poses, points, tracks)


def street(photos, shared=False):
    rng = np.random.default_rng(photos)
    places = np.c_[np.arange(photos), rng.normal(0, 0.5, (photos, 2))]
    camera = np.arange(photos) * (not shared)
    cameras = cameras_of([700, 0, 400, 300])[np.zeros(camera.max() + 1, int)]
    shoot = Shoot(cameras, camera, looking_at(places, places + rng.normal([0, 1, 0], 0.1, (photos, 3))))
    points = rng.uniform([0, 8, -3], [photos - 1, 16, 3], (12 * photos, 3))
    point, photo = np.nonzero(np.abs(points[:, :1] - places[:, 0]) < 4)
    return model_of(shoot, points, photo, point, rng)


@pytest.mark.parametrize(("solver", "shared"), [("implicit", False), ("implicit", True), ("cg", False)])
def test_iterations_do_not_grow_with_the_street(monkeypatch, solver, shared):
    counts, solve = [], schur.conjugate_gradients

    def counted(multiply, side, precondition, _, limit):
        step, iterations = solve(multiply, side, precondition, 1e-8, limit)
        counts.extend([iterations] * (limit == schur.CG_ITERATIONS))
        return step, iterations

    monkeypatch.setattr(schur, "conjugate_gradients", counted)
    for photos in (210, 840):
        model = street(photos, shared)
        found, exact = (
            bundle.adjust(model, bundle.ROUGH, np.ones(len(model.photo)), Options(1, damping=1e-9, linear_solver=own))
            for own in (solver, "cholesky")
        )
        assert np.sum(found.errors_px**2) == pytest.approx(np.sum(exact.errors_px**2), rel=1e-3)
    assert counts[1] < 1.4 * counts[0]
    monkeypatch.setattr(schur, "_FEW_KEPT", np.inf)
    bundle.adjust(model, bundle.ROUGH, np.ones(len(model.photo)), Options(1, damping=1e-9, linear_solver=solver))
    assert counts[2] > 3 * counts[1]


def test_estimated_deviations_are_near_the_exact_ones(result, monkeypatch):
    model = result.of_points(np.arange(0, len(result.points), 2))
    estimated = bundle.standard_deviations(model, None)
    monkeypatch.setattr(bundle, "_ALWAYS_EXACT", np.inf)
    for ours, exact in zip(estimated, bundle.standard_deviations(model, None), strict=True):
        low, middle, high = np.percentile(ours / exact, [5, 50, 95])
        assert 0.5 < low < high < 1.6
        assert 0.7 < middle < 1.3


def test_two_sets_of_photos_have_one_scale_if_they_share_two_cameras():
    rng = np.random.default_rng(0)
    shoot = Shoot(cameras_of([700, 0, 400, 300]), np.zeros(9, int), orbit(rng, 9))

    def rigid(*tracks):
        photo = np.concatenate([np.tile(views, 20) for views in tracks])
        point = np.repeat(np.arange(20 * len(tracks)), np.repeat([len(views) for views in tracks], 20))
        return rigid_photos(model_of(shoot, rng.uniform(-2, 2, (point[-1] + 1, 3)), photo, point, rng)).tolist()

    main = [0, 1, 2, 3, 4, 5]
    assert rigid(main, main, main, [4, 6, 7, 8]) == [True] * 6 + [False] * 3
    assert rigid(main, main, main, [4, 6, 7, 8], [5, 6, 7]) == [True] * 9
