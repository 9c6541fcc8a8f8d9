"""Rotation averaging on the 1DSfM view graphs, beside pycolmap's. Times are the best of five, kernels loaded."""

import time

import numpy as np
import pycolmap
from common import DATA, print_table
from scipy.io import loadmat

from resect.geometry.rotations import angles_between, nearest_rotations, transposed
from resect.runtime.threads import using_threads
from resect.sfm import average_rotations


def ellis():
    stored = loadmat(DATA / "viewgraphs" / "Ellis.mat")
    truth = stored["Rgt"].transpose(2, 0, 1)
    return (
        stored["I"].T.astype(int) - 1,
        stored["RR"].transpose(2, 0, 1),
        {k: r for k, r in enumerate(truth) if r.any()},
    )


def madrid():
    rows, reference = (np.loadtxt(DATA / "viewgraphs" / "madrid" / name) for name in ("EGs.txt", "reference_176.txt"))
    ids, pairs = np.unique(rows[:, :2], return_inverse=True)
    truth = {np.searchsorted(ids, row[0]): row[1:10].reshape(3, 3) for row in reference if row[0] in ids}
    return pairs.reshape(-1, 2), transposed(rows[:, 2:11].reshape(-1, 3, 3)), truth


def colmap_rotations(pairs, relative):
    model, graph, count = pycolmap.Reconstruction(), pycolmap.PoseGraph(), pairs.max() + 1
    model.add_camera_with_trivial_rig(
        pycolmap.Camera(model="SIMPLE_PINHOLE", width=2, height=2, params=[1, 1, 1], camera_id=1)
    )
    for k in range(count):
        model.add_image_with_trivial_frame(pycolmap.Image(name=str(k), camera_id=1, image_id=k + 1))
    for (a, b), rotation in zip(pairs.tolist(), relative, strict=True):
        edge = pycolmap.PoseGraphEdge(pycolmap.Rigid3d(pycolmap.Rotation3d(rotation), [1.0, 0, 0]))
        edge.num_matches = 100
        graph.add_edge(a + 1, b + 1, edge)
    start = time.perf_counter()
    pycolmap.run_rotation_averaging(pycolmap.RotationEstimatorOptions(random_seed=0), graph, model, [])
    seconds, images = time.perf_counter() - start, [model.images[k + 1] for k in range(count)]
    return np.array(
        [i.cam_from_world().rotation.matrix() if i.has_pose else np.full((3, 3), np.nan) for i in images]
    ), seconds


def our_rotations(pairs, relative, method):
    with using_threads(None):
        start = time.perf_counter()
        return average_rotations(pairs, relative, start=method), time.perf_counter() - start


def median_error_deg(rotations, truth):
    known = [k for k in truth if np.isfinite(rotations[k]).all()]
    found, true, errors = rotations[known], np.array([truth[k] for k in known]), np.ones(len(known))
    for _ in range(30):  # the common turn of least absolute error
        turn = nearest_rotations(np.einsum("n,nji,njk->ik", 1 / np.maximum(errors, 1e-4), found, true))
        errors = angles_between(found @ turn, true)
    return np.degrees(np.median(errors))


if __name__ == "__main__":
    pycolmap.logging.minloglevel = 2
    table = []
    for load in (ellis, madrid):
        pairs, relative, truth = load()
        relative, row = nearest_rotations(relative), {"Graph": f"{load.__name__.title()}, {len(pairs):,} pairs"}
        times = []
        for method in ("pycolmap", "continuous", "discrete"):
            runs = [
                colmap_rotations(pairs, relative) if method == "pycolmap" else our_rotations(pairs, relative, method)
                for _ in range(5)
            ]
            rotations, seconds = min(runs, key=lambda run: run[1])
            times.append(seconds)
            row[method] = (
                f"{median_error_deg(rotations, truth):.2f}°, {1000 * seconds:.0f} ms, {times[0] / seconds:.1f}×"
            )
        table.append(row)
    print_table(table)
