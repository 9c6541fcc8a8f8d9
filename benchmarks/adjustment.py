"""`resect adjust` beside Ceres, pycolmap and GTSAM. Usage: adjustment.py [bal] [large] [colmap] [graphs]

`colmap` needs the models that scenes.py keeps.
"""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pycolmap
from common import DATA, print_table
from scenes import WORK, resect

from resect.geometry.alignment import pose_errors
from resect.geometry.rotations import pose_matrices, rotated, rotation_from_vector, transposed
from resect.io.bal import bal_lines
from resect.io.numbers import write_lines
from resect.optimize import Options, Pose3, Problem, between, prior
from resect.sfm.plain_adjustment import BalScene


def time_to(history, cost):
    return next((seconds for seconds, own in history if own <= 1.001 * cost), np.inf)


def against_ceres(path, repeats):
    """A single run is of a large problem, where Ceres's direct solvers are slower and take minutes."""
    script = DATA.parent / "tools" / "ceres_baseline.sh"
    solvers = [] if repeats > 1 else ["ITERATIVE_SCHUR"]
    peers = [
        json.loads(line)
        for _ in range(repeats)
        for line in subprocess.check_output([script, path, *solvers]).splitlines()
    ]
    target = min(run["final_cost"] for run in peers)
    peer = min(peers, key=lambda run: time_to(run["history"], target))
    report, _, peak = min(
        (resect("adjust", path, WORK / "adjusted.txt") for _ in range(repeats)),
        key=lambda run: time_to(run[0]["history"], target),
    )
    ours, theirs = time_to(report["history"], target), time_to(peer["history"], target)
    return {
        "Problem": path.stem,
        "Seconds": f"{ours:.3f} / {theirs:.3f}",
        "Faster": f"{theirs / ours:.1f}×",
        "Final cost": f"{report['final_cost']:.6g} / {target:.6g}",
        "Peak MB": f"{peak:.0f} / {peer['peak_mb']}",
        "Ceres's solver": peer["solver"],
    }


def generated(cameras):
    """An aerial block. Each camera has 100 points of its own, which five of the cameras around it see."""
    rng, side = np.random.default_rng(cameras), int(cameras**0.5)
    cells = np.column_stack(np.divmod(np.arange(cameras), side))
    centers = np.c_[cells, np.full(cameras, 5)] + rng.normal(0, 0.3, (cameras, 3))
    turns = rng.normal(0, 0.15, (cameras, 3))
    home, around = np.repeat(cells, 100, axis=0), np.indices((5, 5)).reshape(2, -1).T - 2
    points = np.c_[home, np.zeros(len(home))] + rng.uniform(-0.7, 0.7, (len(home), 3))
    seen = home[:, None] + around[rng.random((len(home), 25)).argsort()[:, :5]]
    point, slot = np.nonzero((seen >= 0).all(axis=2) & (seen[..., 1] < side) & (seen @ [side, 1] < cameras))
    camera, intrinsics = seen[point, slot] @ [side, 1], rng.normal([800, 0, 0], [40, 0.02, 0.005], (cameras, 3))
    local = rotated(rotation_from_vector.evaluate(turns)[camera], points[point] - centers[camera])
    squared = np.sum((ideal := -local[:, :2] / local[:, 2:]) ** 2, axis=1, keepdims=True)
    f, k1, k2 = np.hsplit(intrinsics[camera], 3)
    pixels = f * (1 + squared * (k1 + squared * k2)) * ideal + rng.normal(0, 0.7, ideal.shape)
    rotations = rotation_from_vector.evaluate(turns + rng.normal(0, 0.005, turns.shape))
    start = (
        -rotated(rotations, centers + rng.normal(0, 0.03, centers.shape)),
        intrinsics * [1.01, 0, 0],
        points + rng.normal(0, 0.03, points.shape),
    )
    write_lines(
        path := WORK / f"generated-{cameras}.txt", bal_lines(BalScene(rotations, *start, camera, point, pixels)), False
    )
    return path


def against_pycolmap(name):
    rng, model = np.random.default_rng(0), pycolmap.Reconstruction(WORK / name / "global" / "0")
    truth, size = poses_of(model), np.std([point.xyz for point in model.points3D.values()], axis=0).max()
    for point in model.points3D.values():
        point.xyz += rng.normal(0, 1e-3 * size, 3)
    for frame in model.frames.values():
        frame.rig_from_world = (
            pycolmap.Rigid3d(pycolmap.Rotation3d(rng.normal(0, 0.002, 3)), rng.normal(0, 1e-3 * size, 3))
            * frame.rig_from_world
        )
    (WORK / "perturbed").mkdir(exist_ok=True)
    model.write(WORK / "perturbed")
    shutil.rmtree(WORK / "adjusted", ignore_errors=True)
    report, start = resect("adjust", WORK / "perturbed", WORK / "adjusted")[0], time.perf_counter()
    pycolmap.bundle_adjustment(model, pycolmap.BundleAdjustmentOptions(print_summary=False))
    seconds, ours = time.perf_counter() - start, report["history"][-1][0]
    errors = [
        np.median(pose_errors(poses_of(own), truth).rotations_deg)
        for own in (pycolmap.Reconstruction(WORK / "adjusted"), model)
    ]
    return {
        "Model": name,
        "Seconds": f"{ours:.2f} / {seconds:.2f}",
        "Faster": f"{seconds / ours:.1f}×",
        "Rotation error, °": f"{errors[0]:.4f} / {errors[1]:.4f}",
    }


def poses_of(model):
    return np.array([model.images[key].cam_from_world().inverse().matrix() for key in sorted(model.reg_image_ids())])


def gtsam_solve(graph, values):
    import gtsam

    start = time.perf_counter()
    result = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()
    return result, time.perf_counter() - start


def against_gtsam(name):
    import gtsam

    graph, values = gtsam.readG2o(str(path := DATA / "posegraphs" / f"{name}.g2o"), True)
    graph.add(gtsam.PriorFactorPose3(0, values.atPose3(0), gtsam.noiseModel.Isotropic.Sigma(6, 1e-3)))
    result, seconds = min((gtsam_solve(graph, values) for _ in range(3)), key=lambda run: run[1])
    report = min(
        (resect("adjust", path, WORK / "adjusted.g2o")[0] for _ in range(3)), key=lambda run: run["history"][-1][0]
    )
    return graph_row(name, report["history"][-1][0], seconds, report["final_cost"], graph.error(result))


def graph_row(name, ours, theirs, cost, peer_cost):
    return {
        "Graph": name,
        "Milliseconds": f"{1000 * ours:.2f} / {1000 * theirs:.2f}",
        "Faster": f"{theirs / ours:.1f}×",
        "Cost": f"{cost:.6g} / {peer_cost:.6g}",
    }


def sliding_window():
    """Fifty poses, each tied to the last three. Each window is stated afresh from arrays and solved; medians."""
    import gtsam

    rng, pairs = np.random.default_rng(0), np.array([(a, a + step) for step in (1, 2, 3) for a in range(50 - step)])
    runs, noise = [], gtsam.noiseModel.Isotropic.Sigma(6, 0.01)
    for _ in range(60):
        axes = rotation_from_vector.evaluate(rng.normal(0, 0.05, (50, 3)).cumsum(0))
        centers = rng.normal(0.5, 0.2, (50, 3)).cumsum(0)
        back, shake = transposed(axes[pairs[:, 0]]), rng.normal(0, 0.01, (2, len(pairs), 3))
        measured = pose_matrices(
            back @ axes[pairs[:, 1]] @ rotation_from_vector.evaluate(shake[0]),
            rotated(back, centers[pairs[:, 1]] - centers[pairs[:, 0]]) + shake[1],
        )
        guess, start = pose_matrices(axes, centers), time.perf_counter()
        poses = (problem := Problem()).variables(guess, Pose3)
        problem.add(between, poses[pairs[:, 0]], poses[pairs[:, 1]], measured, sigma=0.01)
        problem.add(prior, poses[0], guess[0], sigma=0.01)
        cost, middle = problem.solve(Options(tolerance=1e-5, damping=1e-10)).cost, time.perf_counter()
        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        for (a, b), pose in zip(pairs.tolist(), measured, strict=True):
            graph.add(gtsam.BetweenFactorPose3(a, b, gtsam.Pose3(gtsam.Rot3(pose[:, :3]), pose[:, 3]), noise))
        for k, pose in enumerate(guess):
            values.insert(k, gtsam.Pose3(gtsam.Rot3(pose[:, :3]), pose[:, 3]))
        graph.add(gtsam.PriorFactorPose3(0, values.atPose3(0), noise))
        result, solving = gtsam_solve(graph, values)
        runs.append((middle - start, time.perf_counter() - middle, cost, graph.error(result), solving))
    ours, theirs, cost, peer_cost, solving = np.median(runs, axis=0)
    return [
        graph_row("50-pose window", ours, theirs, cost, peer_cost),
        graph_row("The same, GTSAM's solve alone", ours, solving, cost, peer_cost),
    ]


if __name__ == "__main__":
    pycolmap.logging.minloglevel, parts = 2, sys.argv[1:] or ["bal", "large", "colmap", "graphs"]
    WORK.mkdir(parents=True, exist_ok=True)
    if "bal" in parts:
        print_table([against_ceres(path, 2) for path in sorted((DATA / "bal").glob("*.txt"))])
    if "large" in parts:
        print_table([against_ceres(generated(cameras), 1) for cameras in (1000, 5000)])
    if "colmap" in parts:
        print_table([against_pycolmap(name) for name in ("seneca", "reichstag")])
    if "graphs" in parts:
        print_table([against_gtsam("parking-garage"), against_gtsam("sphere2500"), *sliding_window()])
