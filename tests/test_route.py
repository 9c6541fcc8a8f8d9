import json
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from test_cli import assert_refused, resect
from walks import horizontal_error, kitti_case

from resect.geometry.map_frames import Origin
from resect.geometry.trajectory import Trajectory
from resect.io.gpx import read_gpx
from resect.io.paths import read_path, write_geojson
from resect.io.pictures import write_picture
from resect.io.trajectories import read_trajectory, write_trajectory
from resect.mrf import minimize_energy, table
from resect.route import matching
from resect.route.correlation import correlate
from resect.route.curves import Curve
from resect.runtime.errors import InputError
from resect.synthetic import walks
from resect.workflows.route import fit_route

UP = np.array([0, 0, 1.0])


def case(seed):
    truth = walks.random_walk(rng := np.random.default_rng(seed), turns=12)
    return walks.drifted(rng, truth, UP, 30, 2), truth, walks.rough_drawing(rng, truth.centers[:, :2])


def error(trajectory, truth):
    return np.sqrt(np.mean(np.sum((trajectory.centers - truth.centers)[:, :2] ** 2, axis=1)))


@pytest.mark.parametrize("hard", [False, True])
def test_a_rough_drawing_halves_the_error_of_real_odometry(data, hard):
    cases = [kitti_case(data / "odometry", "09", seed, hard) for seed in range(10)]
    shares = [
        horizontal_error(correlate(estimate, path).trajectory, truth) / horizontal_error(estimate, truth)
        for estimate, truth, path in cases
    ]
    assert np.mean(shares) < (0.2 if hard else 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_drift_is_removed_whichever_way_the_path_is_drawn_and_whatever_the_frame(seed):
    estimate, truth, path = case(seed)
    turn = np.array([[0, 0, 1.0], [1, 0, 0], [0, 1, 0]])
    estimate = Trajectory(estimate.times, turn @ estimate.world_from_cam, 0.01 * estimate.centers @ turn.T)
    found = correlate(estimate, path[::-1] if seed % 2 else path)
    assert found.backwards == seed % 2 and np.all(np.diff(found.frames) >= 0)
    assert error(found.trajectory, truth) < 0.5 * np.sqrt(2 * np.mean((found.uncorrected - truth.centers[:, :2]) ** 2))
    assert np.median(np.abs(found.trajectory.world_from_cam - truth.world_from_cam).max(axis=(1, 2))) < 0.1


@pytest.mark.parametrize("longer", ["walk", "path"])
def test_an_end_that_is_not_shared_is_not_taken_for_drift(data, longer):
    estimate, truth, _ = kitti_case(data / "odometry", "09", 0, False)
    plan, part, rng = truth.centers[:, ::2], slice(int(0.9 * len(truth))), np.random.default_rng(101)
    estimate = walks.drifted(rng, estimate, np.array([0, -1.0, 0]))
    path = walks.rough_drawing(rng, plan[part] if longer == "walk" else plan)
    found = correlate(estimate if longer == "walk" else estimate.take(part), path)
    assert np.sqrt(np.mean(np.sum((found.trajectory.centers[part, :2] - plan[part]) ** 2, axis=1))) < 10


@pytest.mark.parametrize("seed", [102, 103])
def test_a_path_that_overshoots_by_far_is_matched(seed):
    truth = walks.random_walk(rng := np.random.default_rng(seed), turns=12)
    estimate, part = walks.drifted(rng, truth, UP, 5, 1.1), slice(700) if seed % 2 else slice(300, None)
    found = correlate(estimate.take(part), walks.rough_drawing(rng, truth.centers[:, :2]))
    assert error(found.trajectory, truth.take(part)) < 6 and not found.backwards


def test_a_short_part_of_the_path_is_not_stretched_over_the_walk():
    truth = walks.random_walk(rng := np.random.default_rng(7), turns=12)
    with pytest.raises(InputError, match="much longer or shorter"):
        correlate(walks.drifted(rng, truth, UP, 30, 2), walks.rough_drawing(rng, truth.centers[:400, :2]))


def test_a_walk_is_not_shrunk_onto_a_part_of_its_path():
    truth = walks.random_walk(rng := np.random.default_rng(6), turns=6)
    with pytest.raises(InputError, match="much longer or shorter"):
        correlate(walks.drifted(rng, truth, UP, 15, 1.3), walks.rough_drawing(rng, truth.centers[:600, :2]))


def test_other_walks_and_straight_lines_are_refused():
    for seed in range(4):
        with pytest.raises(InputError, match="another walk"):
            correlate(case(seed)[0], case(seed + 10)[2])
    estimate, _, path = case(0)
    line = np.linspace([0, 0], [50, 20], 100)
    with pytest.raises(InputError, match="trajectory is a straight line, so it has no turns"):
        correlate(walks.along_plan(line + np.random.default_rng(0).normal(0, 0.01, line.shape)), line)
    with pytest.raises(InputError, match="path is a straight line"):
        correlate(estimate, line)
    with pytest.raises(InputError, match="stays in one place"):
        correlate(estimate, path * 0)


def test_the_messages_agree_with_a_table_of_the_same_costs():
    drawing, walk = (Curve.through(own, count) for own, count in ((case(0)[2], 12), (case(0)[0].centers[:, :2], 67)))
    turns, headings = np.diff(drawing.headings(matching.BLUR)), walk.headings(matching.BLUR * 6)
    steps = np.arange(67) - np.arange(67)[:, None]
    costs = 0.6 * np.log(steps.clip(1) / 6) ** 2 + 12 * np.abs(headings - headings[:, None] - turns[:, None, None])
    costs = np.where((steps > 0) & (steps <= 30), costs.clip(0, 60), 60)
    costs[:, [0, -1], [0, -1]] = 1.2 + 12 * np.abs(turns[:, None])
    unary = np.zeros((12, 67))
    unary[0], unary[-1] = 0.2 * np.arange(67), 0.2 * np.arange(67)[::-1]
    expected = minimize_energy(unary, np.c_[0:11, 1:12], table(costs))
    assert matching.match_curves(drawing, walk, np.empty((0, 2))).energy == pytest.approx(expected.energy, 1e-4)


def test_a_revisit_fixes_where_on_two_straight_stretches_the_crossing_is():
    path = np.array([[0, 0], [100, 0], [100, 40], [50, 40], [50, -60.0]])
    skewed = np.array([[20, 0], [130, 0], [130, 40], [50, 40], [50, -60.0]])
    drawing, walk = Curve.through(path, 200), Curve.through(skewed, 1195)
    [nodes], revisit = matching.crossings(drawing), np.array([[270, 30]]) / walk.spacing
    plain, helped = (matching.match_curves(drawing, walk, own).labels[nodes] for own in (revisit[:0], revisit))
    assert np.abs(helped - revisit[0, ::-1]).max() <= 7 < np.abs(plain - revisit[0, ::-1]).max()


def test_the_command_puts_a_trajectory_on_the_earth(tmp_path):
    estimate, truth, path = case(1)
    origin, out = Origin(46.0, 14.0, 0.0), tmp_path / "out"
    write_trajectory(estimate, tmp_path / "walk.txt")
    write_geojson(path[::-1], origin, tmp_path / "path.geojson")
    assert "drawn backwards" in resect("route", tmp_path / "walk.txt", tmp_path / "path.geojson", out).stdout
    degrees = np.array(json.loads((out / "route.geojson").read_text())["geometry"]["coordinates"])
    places = origin.to_local(np.c_[degrees, np.zeros(len(degrees))])
    assert error(Trajectory(truth.times, truth.world_from_cam, places), truth) < 9
    assert np.allclose(read_trajectory(out / "trajectory.txt").times, estimate.times)
    assert_refused(resect("route", out / "trajectory.txt", tmp_path / "path.geojson", out), "replace the input")


def test_every_format_gives_the_same_path(tmp_path):
    corners = [(14.0, 46.0), (14.001, 46.0), (14.001, 46.002)]
    lines = [{"type": "LineString", "coordinates": own} for own in (corners[:2], corners[1:])]
    features = [
        {"type": "Feature", "geometry": own} for own in (*lines, {"type": "Point", "coordinates": [1, 2]}, None)
    ]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    points = "".join(f'<rtept lon="{x}" lat="{y}"/>' for x, y in corners)
    (tmp_path / "a.gpx").write_text(f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><rte>{points}</rte></gpx>')
    (tmp_path / "a.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="400" height="600" viewBox="0 0 200 300"><path d="M0 0H9V9"/>'
        '<g transform="translate(5 250) scale(0.5)"><path id="route" d="m0 0 h77.46 v-222.3"/></g></svg>'
    )
    for name in ("a.geojson", "a.gpx", "a.svg"):
        points = read_path(tmp_path / name).points
        assert np.allclose(points[[1, -1]] - points[0], [[77.46, 0], [77.46, 222.3]], atol=0.02)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.geojson", "{", "not JSON"),
        ("a.geojson", "[1]", "not GeoJSON"),
        ("a.geojson", '{"type": "LineString", "coordinates": [[5e5, 5e6], [6e5, 5e6]]}', "not longitude and latitude"),
        ("a.gpx", '<gpx><trk><trkpt lat="91" lon="0"/></trk></gpx>', "point 1"),
        ("a.svg", '<svg><path d="M0 0H9"/><path d="M50 50H9"/></svg>', 'id "route"'),
        ("a.svg", "<svg/>", "no line"),
        ("a.svg", "<html/>", "not <svg>"),
        ("a.txt", "0 0 0 0 0 0 0 1\n0 1 0 0 0 0 0 1", "pose 2: the time does not increase"),
        ("a.txt", "0 0 0 0 0 0 0 2", "no unit quaternion"),
        ("a.txt", "1 2 3\n4 5 6", "is no trajectory"),
    ],
)
def test_bad_files_name_their_fault(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        (read_trajectory if name.endswith("txt") else read_path)(tmp_path / name)


def test_real_tracks_and_trajectories_are_read(data):
    track = read_gpx(data / "odometry/around-visnjan-with-car.gpx")
    assert len(track.times) == 104 and np.allclose(track.geodetic[0], [13.71421, 45.27352, 211.15], atol=1e-4)
    assert read_trajectory(data / "odometry/kitti-09-estimate.txt").times[[0, -1]].tolist() == [2, 1590]


def test_a_path_is_drawn_in_the_browser_and_a_refused_one_can_be_corrected(page, tmp_path):
    estimate, truth, path = case(1)
    low, scale = path.min(axis=0) - 30, 800 / (np.ptp(path, axis=0).max() + 60)
    write_trajectory(estimate, tmp_path / "walk.txt")
    write_picture(np.full((800, 800, 3), 230, np.uint8), tmp_path / "map.png")
    urls, files = queue.Queue(), (tmp_path / "walk.txt", tmp_path / "map.png", tmp_path / "out")
    job = ThreadPoolExecutor(1).submit(fit_route, *files, browser=False, announce=urls.put)
    page.goto(urls.get(timeout=60))
    box = page.locator("image").bounding_box()

    def draw(points):
        for x, y in points / 800:
            page.mouse.click(box["x"] + x * box["width"], box["y"] + (1 - y) * box["height"])

    draw(np.array([[100, 100], [200, 200], [300, 300]]))
    page.click("#done")
    page.get_by_text("no turns to match").wait_for()
    page.click("#clear")
    draw(np.vstack([(path - low) * scale, [[5, 5]]]))
    page.click("#undo")
    page.click("#done")
    page.get_by_text("You can close this tab").wait_for()
    assert job.result(60)["unit"] == "pixel"
    drawn = read_trajectory(tmp_path / "out/trajectory.txt")
    assert error(Trajectory(drawn.times, drawn.world_from_cam, drawn.centers / scale + np.r_[low, 0]), truth) < 9
    fit_route(files[0], tmp_path / "out/path.svg", tmp_path / "again", map=files[1])
    assert error(read_trajectory(tmp_path / "again/trajectory.txt"), drawn) < 0.5
