from dataclasses import replace

import numpy as np
import pytest
from helpers import cameras_of, errors_of
from scipy.spatial.transform import Rotation

from resect.geometry.rotations import angles_between, nearest_rotations
from resect.sfm import average_rotations
from resect.sfm.completion import complete
from resect.sfm.data import Features, Matches, Reconstruction
from resect.sfm.mapper import map_collection
from resect.sfm.rotation_averaging import loop_inconsistency
from resect.sfm.tracks import build_tracks
from resect.sfm.triangulation import triangulate
from resect.sfm.view_graph import estimate_view_graph
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, looking_at, orbit

PLAIN = cameras_of([700, 0, 400, 300])


def shoot_of(poses, cameras=PLAIN):
    return Shoot(cameras, np.arange(len(poses)) % len(cameras), poses)


def cloud(rng, count=1500):
    return rng.uniform(-6, 6, (count, 3))


def guessing(collection):
    """As if there were no EXIF."""
    cameras = collection.cameras.with_focals(np.full(len(collection.cameras), 880.0))
    return collection.expecting(cameras, np.ones(len(cameras), bool), "guess")


def only_model(collection, matches):
    mapping = map_collection(collection, matches)
    assert len(mapping.models) == 1
    assert not mapping.left_out
    return mapping.models[0]


@pytest.mark.parametrize("start", ["continuous", "discrete"])
@pytest.mark.parametrize("seed", range(3))
def test_rotations_survive_a_third_of_wrong_pairs(seed, start):
    rng = np.random.default_rng(seed)
    truth, pairs = Rotation.random(60, rng), np.transpose(np.triu_indices(60, 1))
    pairs = pairs[rng.random(len(pairs)) < 0.4]
    noise = Rotation.from_rotvec(rng.normal(0, 0.005, (len(pairs), 3)))
    relative = (noise * truth[pairs[:, 1]] * truth[pairs[:, 0]].inv()).as_matrix()
    wrong = rng.random(len(pairs)) < 1 / 3
    relative[wrong] = Rotation.random(wrong.sum(), rng).as_matrix()
    assert np.mean((loop_inconsistency(pairs, relative, 60) > 0.1) == wrong) > 0.97
    found = average_rotations(pairs, relative, start=start)
    gauge = nearest_rotations(np.sum(found.swapaxes(1, 2) @ truth.as_matrix(), axis=0))
    assert np.degrees(angles_between(found @ gauge, truth.as_matrix())).max() < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_tracks_are_those_of_joining_sets_that_share_no_photo(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(5, 40, 12)
    features = Features.joined([np.ones((n, 3)) for n in sizes], [np.zeros((n, 3), np.uint8) for n in sizes])
    pairs = [tuple(pair) for pair in np.transpose(np.triu_indices(12, 1))]
    matches = Matches.joined(pairs, [rng.integers(sizes[list(pair)], size=(8, 2)) for pair in pairs], features)
    sets = {feature: {feature} for feature in range(sizes.sum())}
    for a, b in matches.features.tolist():
        if not set(features.photo[list(sets[a])]) & set(features.photo[list(sets[b])]):
            sets |= dict.fromkeys(joined := sets[a] | sets[b], joined)
    expected = sorted({tuple(sorted(own)) for own in sets.values() if len(own) > 1})
    early, late = matches.of_pairs(np.arange(30)), matches.of_pairs(np.arange(30, len(pairs)))
    for tracks in build_tracks(features, [matches]), build_tracks(features, [late], build_tracks(features, [early])):
        assert [tuple(own) for own in np.split(tracks.features, tracks.starts[1:-1])] == expected


@pytest.mark.parametrize("heading", [(1, 0, 0), (0, 1, 0)], ids=["forward", "sideways"])
def test_cameras_exactly_in_a_line_with_uneven_steps(heading):
    rng = np.random.default_rng(1)
    centers = np.outer(np.cumsum(rng.uniform(0.3, 2.5, 30)), [1, 0, 0])
    points = (
        rng.uniform([-10, 4, -3], [75, 12, 6], (5000, 3))
        * np.c_[np.ones(5000), rng.choice([-1, 1], 5000), np.ones(5000)]
    )
    shoot = shoot_of(looking_at(centers, centers + heading))
    seen = Sightings.of(shoot, points, rng, reach=25)
    errors = errors_of(only_model(seen.collection, seen.matches()), shoot)
    assert errors.positions.max() < 0.1
    assert errors.rotations_deg.max() < 0.3


def test_an_exactly_flat_scene():
    rng = np.random.default_rng(2)
    centers = np.array([(6 * i, 9 * j, 20) for j in range(3) for i in range(6)]) + rng.normal(0, 0.3, (18, 3))
    shoot = shoot_of(looking_at(centers, centers * [1, 1, 0] + [0, 1, 0] + rng.normal(0, 0.5, (18, 3))))
    seen = Sightings.of(shoot, rng.uniform([-15, -15, 0], [45, 35, 0], (5000, 3)), rng)
    assert estimate_view_graph(seen.collection, seen.matches(), 0).planar.mean() > 0.95
    assert errors_of(only_model(seen.collection, seen.matches()), shoot).positions.max() < 0.1


def test_a_pair_that_only_turned_is_recognised_and_kept():
    rng = np.random.default_rng(3)
    poses = orbit(rng, 6)
    poses[1] = looking_at(poses[:1, :, 3], np.array([[0, 3, 1]]))[0]
    shoot = shoot_of(poses)
    seen = Sightings.of(shoot, cloud(rng), rng, noise_px=0.3)
    graph = estimate_view_graph(seen.collection, seen.matches(), 0)
    assert graph.pairs[~graph.moved].tolist() == [[0, 1]]
    assert errors_of(only_model(seen.collection, seen.matches()), shoot).positions.max() < 0.03


@pytest.mark.parametrize("focal", [400, 1600])
def test_a_shared_focal_length_comes_from_the_pairs(focal):
    rng = np.random.default_rng(focal)
    seen = Sightings.of(shoot_of(orbit(rng, 10), cameras_of([focal, 0, 400, 300])), cloud(rng), rng)
    model = only_model(guessing(seen.collection), seen.matches())
    assert model.collection.focal_sources == ("pairs",)
    assert model.intrinsics[0, 0] == pytest.approx(focal, rel=0.01)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_stated_focal_length_that_the_pairs_contradict_is_replaced(factor):
    rng = np.random.default_rng(7)
    seen = Sightings.of(shoot_of(orbit(rng, 10)), cloud(rng), rng)
    stale = seen.collection.expecting(PLAIN.with_focals(PLAIN.focals * factor), [True], "exif")
    model = only_model(stale, seen.matches())
    assert model.collection.focal_sources == ("pairs",)
    assert model.intrinsics[0, 0] == pytest.approx(700, rel=0.01)


@pytest.mark.parametrize("odd", [1, 14], ids=["one zoomed", "all different"])
def test_photos_that_only_seem_to_share_a_camera_are_separated(odd):
    rng = np.random.default_rng(odd)
    focals = np.r_[rng.uniform(850, 1500, odd), np.full(14 - odd, 700)]
    seen = Sightings.of(shoot_of(orbit(rng, 14), cameras_of(*([f, 0, 400, 300] for f in focals))), cloud(rng), rng)
    model = only_model(guessing(seen.collection.regrouped(np.zeros(14))), seen.matches())
    np.testing.assert_allclose(model.intrinsics[:, 0], focals, rtol=0.02)
    assert len(model.collection.cameras) == min(odd + 1, 14)


def test_a_camera_that_can_slide_is_left_out():
    """The last photo shares points with just one other, so nothing fixes its distance."""
    rng = np.random.default_rng(4)
    seen = Sightings.of(shoot_of(orbit(rng, 7)), cloud(rng), rng)
    pairs = [*map(tuple, np.transpose(np.triu_indices(6, 1))), (5, 6)]
    local = [seen.shared(*pair) for pair in pairs]
    local = [own[(seen.points[a][own[:, 0]] % 2 == 0) == (b == 6)] for (a, b), own in zip(pairs, local, strict=True)]
    mapping = map_collection(seen.collection, Matches.joined(pairs, local, seen.collection.features))
    assert list(mapping.left_out) == ["0006.jpg"]
    assert len(mapping.models[0].names) == 6


def test_misplaced_and_missing_cameras_are_registered_again():
    rng = np.random.default_rng(5)
    shoot = shoot_of(orbit(rng, 8))
    seen = Sightings.of(shoot, cloud(rng), rng)
    collection, matches = replace(seen.collection, cameras=PLAIN), seen.matches()
    good = triangulate(collection, shoot.poses, build_tracks(collection.features, [matches]), 4.0, 0)
    poses = shoot.poses.copy()
    poses[[2, 5], :, 3] += 2
    model = complete(
        Reconstruction(collection, poses, good.points, good.tracks).where(good.photo != 5), matches, None, None, 0
    )
    assert model.observation_counts.min() > 500
    assert errors_of(model, shoot).positions.max() < 0.02


def test_wrong_matches_do_not_bend_the_model():
    rng = np.random.default_rng(6)
    shoot = shoot_of(orbit(rng, 12))
    seen = Sightings.of(shoot, cloud(rng), rng)
    matches = seen.matches()
    wrong = rng.random(len(matches.features)) < 0.25
    starts, photo = seen.collection.features.starts, seen.collection.features.photo[matches.features[wrong, 1]]
    matches.features[wrong, 1] = rng.integers(starts[photo], starts[photo + 1])
    assert errors_of(only_model(seen.collection, matches), shoot).positions.max() < 0.02


def test_a_stated_focal_length_is_kept_where_all_photos_look_one_way():
    rng = np.random.default_rng(0)
    poses = np.zeros((16, 3, 4))
    poses[:, :, :3] = Rotation.from_rotvec(rng.normal(0, 0.01, (16, 3))).as_matrix()
    poses[:, :2, 3] = 2.5 * np.argwhere(np.ones((4, 4)))
    seen = Sightings.of(shoot_of(poses), rng.uniform([-6, -5, 11], [14, 12, 13], (3000, 3)), rng)
    # A wobble along the rows, which no camera model has.
    features = seen.collection.features
    keypoints = features.keypoints.copy()
    keypoints[:, 1] += rng.normal(0, 0.6, 16)[features.photo] * np.cos(keypoints[:, 1] / 100)
    collection = replace(seen.collection, features=replace(features, keypoints=keypoints))
    assert only_model(collection, seen.matches()).intrinsics[0, 0] == pytest.approx(collection.focals[0], rel=0.003)
