"""Placement by geotags, on synthetic matches. Errors are taken without any alignment unless a test says so."""

from dataclasses import replace

import numpy as np
import pytest
import wrong_pairs
from helpers import cameras_of, errors_of, truth_of

from resect.geometry.alignment import pose_errors
from resect.geometry.rotations import angles_between, rotation_from_vector
from resect.sfm import average_positions, average_rotations, position_cameras
from resect.sfm.geotag_pairs import nearest_by_geotag
from resect.sfm.mapper import map_collection
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, looking_at, orbit, survey

CAMERA = cameras_of([700, 0, 400, 300, -0.05])
STARTS = pytest.mark.parametrize("start", ["continuous", "discrete"])


def seen_from(poses, points, rng, **options):
    shoot = Shoot(CAMERA, np.zeros(len(poses), int), poses)
    return shoot, Sightings.of(shoot, points, rng, **options)


@pytest.fixture(scope="module")
def flight():
    rng = np.random.default_rng(0)
    return seen_from(survey(rng, 5, 8, (16, 10), 40), rng.uniform([-60, -60, 0], [60, 60, 4], (5000, 3)), rng)


@pytest.fixture(scope="module")
def untagged_error(flight):
    """After alignment."""
    shoot, seen = flight
    return errors_of(map_collection(seen.collection, seen.matches()).models[0], shoot).positions.max()


def placed(seen, tags, start="auto", matches=None):
    component = map_collection(seen.tagged(tags), matches or seen.matches(), start=start).components[0]
    return component.model, component.placement


def raw_errors(model, shoot):
    truth = truth_of(model, shoot)
    return np.linalg.norm(model.centers - truth[:, :, 3], axis=1), np.degrees(
        angles_between(model.poses[:, :, :3], truth[:, :, :3])
    )


def noisy_tags(shoot, seed=1, noise=1.0):
    return shoot.poses[:, :, 3] + np.random.default_rng(seed).normal(0, noise, (len(shoot.poses), 3))


@STARTS
@pytest.mark.parametrize("fault", ["none", "a fifth far off", "one in five tagged", "one on another continent"])
def test_faulty_tags_neither_bend_nor_move_a_survey(flight, untagged_error, fault, start):
    (shoot, seen), rng = flight, np.random.default_rng(2)
    tags, wrong = noisy_tags(shoot), []
    if fault == "a fifth far off":
        wrong = np.sort(rng.choice(40, 8, replace=False))
        tags[wrong, :2] += rng.choice([-1, 1], (8, 2)) * rng.uniform(100, 500, (8, 2))
    elif fault == "one in five tagged":
        tags[np.arange(40) % 5 != 0] = np.nan
    elif fault == "one on another continent":
        wrong, tags[7] = [7], [4e6, -3e6, -5e6]
    model, placement = placed(seen, tags, start)
    positions, rotations = raw_errors(model, shoot)
    assert len(model.names) == 40
    assert positions.max() < (2.5 if fault == "one in five tagged" else 1)
    assert rotations.max() < 2.5
    assert errors_of(model, shoot).positions.max() < 1.1 * untagged_error
    assert np.flatnonzero((placement.anchors.tag_weights[:, 0] == 0) & np.isfinite(tags[:, 0])).tolist() == list(wrong)


def test_tags_without_altitude(flight):
    shoot, seen = flight
    model, _ = placed(seen, noisy_tags(shoot) * [1, 1, np.nan])
    np.testing.assert_allclose(model.centers, shoot.poses[:, :, 3] - [0, 0, 40], atol=1.5)
    assert np.median(model.points[:, 2]) == pytest.approx(-38, abs=2)


def test_a_second_flight_with_another_altitude_does_not_tilt_the_survey(flight):
    shoot, seen = flight
    tags = noisy_tags(shoot, noise=0.5)
    tags[24:, 2] += 15
    model, placement = placed(seen, tags)
    assert raw_errors(model, shoot)[1].max() < 1
    assert np.diff(placement.anchors.offsets[placement.anchors.flights[[0, -1]], 2]) == pytest.approx(15, abs=1)


@pytest.mark.parametrize("tags", ["scattered", "all the same", "mirrored"])
def test_useless_tags_leave_the_model_upright_with_no_scale(flight, untagged_error, tags):
    shoot, seen = flight
    made = {
        "scattered": noisy_tags(shoot, noise=150),
        "all the same": np.ones((40, 3)),
        "mirrored": noisy_tags(shoot)[:, [1, 0, 2]],
    }
    model, placement = placed(seen, made[tags])
    assert placement.anchors is None
    assert {"scattered": "scatter", "all the same": "one position", "mirrored": "swapped"}[tags] in placement.note
    assert np.all(model.poses[:, 2, 2] < -0.99)
    assert errors_of(model, shoot).positions.max() < 1.1 * untagged_error


@pytest.mark.parametrize("case", ["one of three wrong", "another site"])
def test_tags_that_prove_nothing_give_no_scale(flight, case):
    (shoot, seen), tags = flight, np.full((40, 3), np.nan)
    tags[[0, 7, 39]] = noisy_tags(shoot)[[0, 7, 39]] + np.array([[0], [0], [400]])
    assert placed(seen, tags if case == "one of three wrong" else noisy_tags(shoot) + 3e6)[1].anchors is None


def test_a_stuck_receiver_and_a_run_of_wrong_tags_are_rejected(flight):
    (shoot, seen), tags = flight, noisy_tags(flight[0])
    tags[:4, 0] += 400
    tags[20:32] = tags[20]
    model, placement = placed(seen, tags)
    assert raw_errors(model, shoot)[0].max() < 1.5
    assert np.flatnonzero(placement.anchors.tag_weights[:, 0] == 0).tolist() == [*range(4), *range(21, 32)]


@STARTS
def test_along_a_line_the_roll_comes_from_the_photos(start):
    rng = np.random.default_rng(3)
    centers = np.outer(np.arange(30) * 4.0, [0.6, 0.8, 0])
    across = rng.uniform(4, 12, 5000) * rng.choice([-1, 1], 5000)
    points = (
        np.outer(rng.uniform(0, 150, 5000), [0.6, 0.8, 0])
        + np.outer(across, [0.8, -0.6, 0])
        + np.outer(rng.uniform(-2, 8, 5000), [0, 0, 1])
    )
    shoot, seen = seen_from(looking_at(centers, centers + rng.normal([6, 8, 1], 0.5, (30, 3))), points, rng, reach=35)
    positions, rotations = raw_errors(placed(seen, noisy_tags(shoot, noise=3), start)[0], shoot)
    assert rotations.max() < 3
    assert positions.max() < 3


def test_one_straight_down_strip_is_not_taken_for_a_wall():
    rng = np.random.default_rng(4)
    shoot, seen = seen_from(survey(rng, 1, 14, (0, 9), 40), rng.uniform([-25, -80, 0], [25, 80, 2], (4000, 3)), rng)
    assert raw_errors(placed(seen, noisy_tags(shoot))[0], shoot)[1].max() < 5  # one strip bends a little


@STARTS
def test_portrait_and_rolled_photos_are_kept_and_the_model_stays_upright(start):
    rng = np.random.default_rng(5)
    poses = orbit(rng, 24)
    poses[::4, :, :3] @= rotation_from_vector.evaluate(np.outer([1.57, -1.57, 0.6, 3.14, 1.57, -0.8], [0, 0, 1]))
    shoot, seen = seen_from(poses, rng.uniform(-6, 6, (1200, 3)), rng)
    model, _ = placed(seen, np.full((24, 3), np.nan), start)
    assert len(model.names) == 24
    assert errors_of(model, shoot).positions.max() < 0.03
    np.testing.assert_allclose(model.poses[:, 2, :3], poses[:, 2, :3], atol=0.03)


def test_geotags_stand_up_photos_that_are_all_portraits_without_a_tag():
    rng = np.random.default_rng(9)
    poses = orbit(rng, 24)
    poses[:, :, :3] @= rotation_from_vector.evaluate(np.array([0, 0, np.pi / 2]))
    shoot, seen = seen_from(poses, rng.uniform(-6, 6, (1200, 3)), rng)
    assert raw_errors(placed(seen, noisy_tags(shoot, noise=0.3))[0], shoot)[1].max() < 2


def test_look_alike_places_far_apart_are_not_joined():
    rng = np.random.default_rng(6)
    shoot, seen = seen_from(orbit(rng, 16, step_deg=8), rng.uniform(-6, 6, (1200, 3)), rng)
    tags = noisy_tags(shoot, noise=0.5)
    tags[8:, 0] += 400  # the second half really shows a twin building
    mapping = map_collection(seen.tagged(tags), seen.matches())
    assert [model.names for model in mapping.models] in (
        [tuple(shoot.names[:8]), tuple(shoot.names[8:])],
        [tuple(shoot.names[8:]), tuple(shoot.names[:8])],
    )


@pytest.mark.parametrize(
    ("kind", "seed", "winner"), [("random", 0, None), ("coherent", 0, "continuous"), ("coherent", 3, "discrete")]
)
def test_among_wrong_pairs_auto_takes_the_start_that_succeeds(kind, seed, winner):
    shoot, collection, matches = wrong_pairs.problem(seed, kind, 0.45)
    found = map_collection(collection, matches).components[0]
    assert wrong_pairs.succeeded(shoot, found.model.names, found.model.poses)
    assert winner in (None, found.start)


def test_a_second_start_runs_only_on_doubt(flight):
    shoot, seen = flight
    collection, matches = seen.tagged(noisy_tags(shoot)), seen.matches()
    assert "no second start" in map_collection(collection, matches).components[0].why_that_start
    scrambled = matches.features.copy()
    for first, last in zip(matches.starts[:-1:2], matches.starts[1::2], strict=False):
        scrambled[first:last, 1] = np.roll(scrambled[first:last, 1], 1)
    assert (
        "fitted only" in map_collection(collection, replace(matches, features=scrambled)).components[0].why_that_start
    )


def test_geotags_propose_their_neighbours():
    tags = np.array([[0, 0, 0], [np.nan] * 3, [100, 0, 0], [1, 0, 50], [102, 0, 0]])
    assert nearest_by_geotag(tags, 1) == [(0, 3), (2, 4), (3, 0), (4, 2)]


@STARTS
def test_positions_from_a_view_graph_alone(start):
    rng = np.random.default_rng(7)
    centers, pairs = rng.uniform([0, 0, 0], [100, 100, 10], (50, 3)), np.transpose(np.triu_indices(50, 1))
    pairs = pairs[np.linalg.norm(centers[pairs[:, 0]] - centers[pairs[:, 1]], axis=1) < 55]
    directions = centers[pairs[:, 1]] - centers[pairs[:, 0]]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions += rng.normal(size=directions.shape) * np.where(rng.random((len(pairs), 1)) < 0.15, 1, 0.003)
    found = average_positions(pairs, directions, count=51, start=start)
    assert np.isnan(found[50]).all()
    poses = [np.dstack([np.tile(np.eye(3), (50, 1, 1)), own]) for own in (found[:50], centers)]
    assert np.median(pose_errors(*poses).positions) < 0.15
    if start == "discrete":
        tagged = average_positions(pairs, directions, start=start, geotags=centers[:, :2] + rng.normal(size=(50, 2)))
        assert np.median(np.linalg.norm((tagged - centers)[:, :2], axis=1)) < 0.7


def test_positions_along_a_line_from_shared_points():
    rng = np.random.default_rng(8)
    steps, points = np.cumsum(rng.uniform(0.5, 2, 10)), rng.uniform([0, 5, -3], [12, 10, 3], (40, 3))
    sightings = np.indices((10, 40)).reshape(2, -1).T
    found = position_cameras(sightings, points[sightings[:, 1]] - np.outer(steps, [1, 0, 0])[sightings[:, 0]])
    np.testing.assert_allclose(
        (found - found[0]) / (found[-1, 0] - found[0, 0]),
        np.outer(steps - steps[0], [1, 0, 0]) / np.ptp(steps),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("pairs", "relative", "message"),
    [
        ([[0, -1]], [np.eye(3)], "pair 0"),
        ([[0, 1]], [-np.eye(3)], "not a rotation"),
        ([[0, 1]], [np.eye(3) * np.nan], "not finite"),
        ([], [], "no pairs"),
    ],
)
def test_bad_view_graphs_are_refused(pairs, relative, message):
    with pytest.raises(ValueError, match=message):
        average_rotations(np.array(pairs), np.array(relative))
