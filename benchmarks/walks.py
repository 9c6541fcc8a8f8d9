"""Map correlation, revisits, stabilising and stitching, against a known truth.

python benchmarks/walks.py [route] [refusal] [corridor] [eight] [stabilize] [stitch] [--small]
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from common import DATA, print_table
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from resect.geometry.alignment import Similarity
from resect.geometry.cameras import Cameras
from resect.geometry.rotations import angles_between, nearest_rotations, transposed
from resect.imaging.panoramas import panorama_camera
from resect.imaging.stitching import Stitcher, best_nearness
from resect.io.colmap_cameras import MODEL_NAMES, to_colmap
from resect.io.pictures import write_picture
from resect.io.trajectories import read_trajectory
from resect.io.video import Video, write_video
from resect.route.bending import Bend
from resect.route.correlation import correlate
from resect.route.curves import Curve, leveled, likely_ups
from resect.route.matching import LABELS_PER_NODE
from resect.route.revisits import find_revisits
from resect.route.tours import find_junctions
from resect.runtime.errors import InputError
from resect.synthetic import walks
from resect.workflows.revisits import revisits
from resect.workflows.stabilize import stabilize

SMALL = "--small" in sys.argv


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def kitti_case(folder, sequence, seed, hard):
    """The estimate, the truth and a drawing. Hard adds drift, stops, changes of speed and trembling."""
    estimate = read_trajectory(folder / f"kitti-{sequence}-estimate.txt")
    truth = read_trajectory(folder / f"kitti-{sequence}-truth.txt").take(estimate.times.astype(int))
    path = walks.rough_drawing(rng := np.random.default_rng(seed), truth.centers[:, ::2])
    if hard:
        pace = walks.halting_pace(rng, len(truth))
        estimate = walks.replayed(walks.drifted(rng, estimate, np.array([0, -1.0, 0])), pace)
        estimate.centers[:] += rng.normal(0, 5e-5 * np.ptp(estimate.centers), estimate.centers.shape)
        truth = walks.replayed(truth, pace)
    return estimate, truth, path


def horizontal_error(trajectory, truth):
    aligned = Similarity.between(trajectory.centers, truth.centers)(trajectory.centers)
    return np.sqrt(np.mean(np.sum((aligned - truth.centers)[:, ::2] ** 2, axis=1)))


def by_path_length(estimate, path):
    """Each frame at the same share of the drawing's length as of the trajectory's."""
    level = leveled(estimate, likely_ups(estimate)[0])
    walk, drawing = Curve.through(level.centers[:, :2], 199 * LABELS_PER_NODE + 1), Curve.through(path, 200)
    return Bend.guessed(walk, drawing, np.arange(200) * LABELS_PER_NODE).applied(level)


def route():
    for sequence, hard in [(sequence, hard) for sequence in ("09", "00") for hard in (False, True)]:
        rows = []
        for seed in range(100, 101 if SMALL else 110):
            estimate, truth, path = kitti_case(DATA / "odometry", sequence, seed, hard)
            found, seconds = timed(correlate, estimate, path)
            results = estimate, by_path_length(estimate, path), found.trajectory
            rows.append([*(horizontal_error(own, truth) for own in results), seconds])
        before, naive, after, seconds = np.array(rows).T
        yield {
            "KITTI": sequence + ", strong drift and stops" * hard,
            "estimate, m": f"{before.mean():.2f}",
            "by path length, m": f"{naive.mean():.2f}",
            "resect, m": f"{after.mean():.2f}",
            "worst warp, m": f"{after.max():.2f}",
            "worst share of the estimate's": f"{(after / before).max():.2f}",
            "s": f"{np.median(seconds):.2f}",
        }


def refusal():
    """Random walks of 1 km, with their own drawing after strong drift, and with another walk's."""

    def refused(trajectory, path):
        try:
            correlate(trajectory, path)
        except InputError:
            return True
        return False

    for turns in (2, 4, 10, 30):
        own = other = 0
        for rng in map(np.random.default_rng, seeds := range(100, 101 if SMALL else 120)):
            truths = [walks.random_walk(rng, turns=turns) for _ in range(2)]
            paths = [walks.rough_drawing(rng, truth.centers[:, :2]) for truth in truths]
            own += refused(walks.drifted(rng, truths[0], np.array([0, 0, 1.0])), paths[0])
            other += refused(truths[0], paths[1])
        yield {"turns": turns, "walks": len(seeds), "own path refused": own, "another's refused": other}


def corridor_scores(folder, pairs):
    """The share of the revisiting frames that is found, and how many pairs are false. Labels count from one."""
    with (folder / "same-place.csv").open() as file:
        labels = np.array(list(csv.reader(file))[1:], int) - 1
    right = np.array([np.any((labels[:, 0] == a) & (np.abs(labels[:, 1] - b) <= 8)) for a, b in pairs], bool)
    return len(set(pairs[right, 0])) / len(set(labels[:, 0])), int((~right).sum())


def corridor():
    found, seconds = timed(revisits, DATA / "scenes/corridor-loop/images")
    share, false = corridor_scores(DATA / "scenes/corridor-loop", found.pairs)
    yield {"found": f"{share:.1%}", "false": false, "pairs by stage": found.funnel, "s": f"{seconds:.2f}"}


def rendered_eight(seed, count=160, width=512):
    walk = walks.shaken(rng := np.random.default_rng(seed), walks.figure_of_eight(count), 3.0)
    return walk, list(walks.filmed(walks.scene_around(rng, walk), panorama_camera(width), walk))


def rotation_errors(walk, found):
    later, earlier = walk.world_from_cam[found.pairs.T]
    return np.degrees(angles_between(found.rotations, transposed(earlier) @ later))


def eight():
    for seed in range(10, 11 if SMALL else 15):
        walk, frames = rendered_eight(seed)
        found, seconds = timed(find_revisits, frames.__getitem__, len(frames), panorama_camera(512))
        junctions, errors = find_junctions(walk, walk.times[found.pairs], 0.1), rotation_errors(walk, found)
        yield {
            "scene": seed,
            "revisits": len(errors),
            "farthest apart, m": f"{np.linalg.norm(np.subtract(*walk.centers[found.pairs.T]), axis=1).max():.1f}",
            "rotation: median, worst": f"{np.median(errors):.1f}°, {errors.max():.1f}°",
            "discarded": f"{1 - found.funnel[2] / found.funnel[0]:.2%}",
            "junctions, s": junctions,
            "s": f"{seconds:.2f}",
        }


def save_head(head, scene, walk, folder):
    """Frames of unequal exposure, and the rig file, which is returned."""
    entries = []
    for k, (camera, pose) in enumerate(zip(head.cameras, head.cam_from_rig, strict=True)):
        for number, pixels in enumerate(walks.filmed(scene, camera, walks.mounted(walk, head, k))):
            write_picture(exposed(pixels, k), folder / f"cam{k}/{number}.jpg")
        model, parameters = to_colmap(camera.models[0], camera.intrinsics[0])
        entries.append(
            {
                "image_prefix": f"cam{k}/",
                "camera_model_name": MODEL_NAMES[model],
                "camera_params": parameters.tolist(),
                "cam_from_rig_rotation": Rotation.from_matrix(pose[:, :3]).as_quat(scalar_first=True).tolist(),
                "cam_from_rig_translation": pose[:, 3].tolist(),
            }
        )
    (folder / "rig.json").write_text(json.dumps([{"cameras": entries}]))
    return folder / "rig.json"


def exposed(pixels, camera):
    return cv2.convertScaleAbs(pixels, alpha=1.05 if camera % 2 else 1 / 1.05)


def seen_turns(frames, references, camera):
    """The rotation vector from each frame to the render of a steady camera at its place, by OpenCV's SIFT."""
    sift, turns = cv2.SIFT_create(1500, contrastThreshold=0.01), []
    for pair in zip(frames, references, strict=True):
        (a, first), (b, second) = (sift.detectAndCompute(own, None) for own in pair)
        matches = [m for m, n in cv2.BFMatcher().knnMatch(first, second, 2) if m.distance < 0.7 * n.distance]
        pixels = np.array([(a[m.queryIdx].pt, b[m.trainIdx].pt) for m in matches]) + 0.25
        here, there = (own.bearings(np.zeros(len(pixels), int), pixels[:, k]) for k, own in enumerate(camera))
        weights = np.ones(len(here))
        for _ in range(15):
            turn = nearest_rotations((there.T * weights) @ here)
            misses = np.linalg.norm(here @ turn.T - there, axis=1)
            weights = 1 / (1 + (misses / np.median(misses)) ** 2) ** 2
        turns.append(Rotation.from_matrix(turn).as_rotvec())
    return np.degrees(turns)


def shake(turns):
    """RMS degrees of what changes within a few frames."""
    return np.sqrt(np.mean(np.sum((turns - gaussian_filter1d(turns, 3, axis=0))[6:-6] ** 2, axis=1)))


def stabilized(kind, folder, count, width):
    """The shake before and after, the horizon's tilt after, and the seconds, for a walk at 1.5 m/s round a bend."""
    steady = walks.figure_of_eight(2400).take(slice(300, 300 + count))
    shaky = walks.shaken(rng := np.random.default_rng(3), steady, 1.0)
    scene, options = walks.scene_around(rng, walks.figure_of_eight(100)), {}
    if kind == "ordinary":
        camera = Cameras.centered("pinhole", np.array([[width, width * 9 // 16]]), np.array([0.8 * width]))
    else:
        camera = panorama_camera(width)
        shaky.world_from_cam[:] = shaky.world_from_cam @ Rotation.from_rotvec([0.1, 0, 0.1]).as_matrix()
    if kind == "head":
        options["rig"] = save_head(walks.six_camera_head(width * 3 // 8), scene, shaky, source := folder / "head")
    else:
        write_video(walks.filmed(scene, camera, shaky), source := folder / "shaky.mp4", 30)
    report, seconds = timed(stabilize, source, folder / "steady.mp4", **options)
    result = Video(folder / "steady.mp4")
    camera = panorama_camera(result.size[0]) if kind == "head" else camera
    cameras = camera.with_focals(camera.focals * report["zoom"]), camera
    turns = seen_turns((frame.rgb() for frame in result), walks.filmed(scene, camera, steady), cameras)
    before = np.degrees(Rotation.from_matrix(transposed(steady.world_from_cam) @ shaky.world_from_cam).as_rotvec())
    return shake(before), shake(turns), np.linalg.norm(turns[:, ::2], axis=1).mean(), seconds


def stabilize_():
    for kind, width in {"panorama": 1024, "ordinary": 640, "head": 768}.items():
        with tempfile.TemporaryDirectory() as folder:
            before, after, tilt, seconds = stabilized(kind, Path(folder), 24 if SMALL else 90, width)
        yield {
            "camera": kind,
            "shake before": f"{before:.2f}°",
            "after": f"{after:.3f}°",
            "remains": f"{after / before:.1%}",
            "tilt after": f"{tilt:.2f}°",
            "s": f"{seconds:.2f}",
        }


def psnr(picture, truth):
    """Above 40° below the horizon: the head does not see its own foot."""
    rows = len(truth) * 130 // 180
    return cv2.PSNR(picture[:rows], truth[:rows])


def stitch():
    walk, width = walks.figure_of_eight(100), 512 if SMALL else 2048
    scene, walk = walks.scene_around(np.random.default_rng(3), walk), walk.take(slice(20, 21))
    [truth] = walks.filmed(scene, panorama_camera(width), walk)
    for radius in (0.0, 0.04):
        head = walks.six_camera_head(width * 3 // 8, radius)
        views = [exposed(*walks.filmed(scene, head.cameras[k], walks.mounted(walk, head, k)), k) for k in range(6)]
        stitcher, planning = timed(lambda: Stitcher(head, width, best_nearness(head, [views])))  # noqa: B023
        stitcher(views)
        panorama, seconds = timed(stitcher, views)
        yield {
            "cameras off centre, m": radius,
            "PSNR, dB": f"{psnr(panorama, truth):.1f}",
            "stitched at infinity, dB": f"{psnr(Stitcher(head, width, 0.0)(views), truth):.1f}",
            "planning, s": f"{planning:.2f}",
            "a frame, s": f"{seconds:.3f}",
        }


if __name__ == "__main__":
    cases = {
        "route": route,
        "refusal": refusal,
        "corridor": corridor,
        "eight": eight,
        "stabilize": stabilize_,
        "stitch": stitch,
    }
    for name in [own for own in sys.argv[1:] if own != "--small"] or cases:
        print_table(list(cases[name]()))
