"""Interpolation, normal integration and blending on public data, beside their peers.

python benchmarks/surfaces.py [soundings] [elevation] [normals] [blending] [--accuracy]

--accuracy times nothing, and so leaves out the peer's whole grid where only held-out points are scored.
"""

import sys
import time

import cv2
import numpy as np
from common import DATA, print_table
from scipy import sparse
from scipy.interpolate import RBFInterpolator
from scipy.sparse.linalg import splu

from resect.surface import Grid, blend, integrate_normals, interpolate

FOLDER = DATA / "surfaces"
TIMED = "--accuracy" not in sys.argv
BILATERAL = {"bear": 0.334, "cat": 0.074, "harvest": 1.838}  # Cao et al. 2022


def timed(function, repeats=3):
    """The result, and the least seconds."""
    seconds = []
    for _ in range(repeats if TIMED else 1):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, round(min(seconds), 3) if TIMED else "-"


def compare(name, grid, known, held):
    def error(found):
        return f"{np.sqrt(np.mean((found - held[:, 2]) ** 2)):.2f}"

    def peer(points):
        return RBFInterpolator(known[:, :2], known[:, 2], neighbors=50)(points)

    chosen, chosen_seconds = timed(lambda: interpolate(grid, known))
    _, given_seconds = timed(lambda: interpolate(grid, known, smoothing=chosen.smoothing))
    peer_seconds = timed(lambda: peer(grid.nodes.reshape(-1, 2)), 1)[1] if TIMED else "-"
    return {
        "Data": name,
        "Grid": f"{grid.shape[1]} × {grid.shape[0]}",
        "Smoothing": f"{chosen.smoothing:.2g}",
        "RMS, resect": error(chosen.at(held[:, :2])),
        "RMS, SciPy": error(peer(held[:, :2])),
        "s, cross-validated": chosen_seconds,
        "s, smoothing given": given_seconds,
        "s, SciPy": peer_seconds,
    }


def soundings():
    rows = np.loadtxt(FOLDER / "tut_ship.xyz")
    places, which = np.unique(rows[:, :2], axis=0, return_inverse=True)
    points = np.column_stack([places, np.bincount(which, rows[:, 2]) / np.bincount(which)])
    held = np.random.default_rng(0).random(len(points)) < 0.1
    return [compare("Soundings", Grid.around(points), points[~held], points[held])]


def elevation():
    heights = np.load(FOLDER / "jacksboro_fault_dem.npz")["elevation"]
    grid = Grid(heights.shape)
    points = np.column_stack([grid.nodes.reshape(-1, 2), heights.ravel()])
    known = np.random.default_rng(0).random(len(points)) < 0.05
    return [compare("Elevation model", grid, points[known], points[~known])]


def diligent(folder):
    """Normals, mask, camera and true depth."""
    normals = cv2.imread(str(folder / "normal_map.png"), cv2.IMREAD_UNCHANGED)[..., ::-1]
    mask = cv2.imread(str(folder / "mask.png"), cv2.IMREAD_GRAYSCALE) > 0
    return normals, mask, np.loadtxt(folder / "K.txt"), next(iter(np.load(folder / "depth_gt.npz").values()))


def depth_error(depth, truth):
    return np.nanmean(np.abs(depth * np.nanmedian(truth / depth) - truth))


def normals():
    def row(name):
        *given, camera, truth = diligent(FOLDER / "diligent" / name)
        found, seconds = timed(lambda: integrate_normals(*given, camera=camera), 2)
        smooth = integrate_normals(*given, camera=camera, discontinuities=False)
        errors = {"mm, resect": depth_error(found.depth, truth), "mm, least squares": depth_error(smooth.depth, truth)}
        return {
            "Object": name,
            **{k: f"{v:.3f}" for k, v in errors.items()},
            "mm, published": BILATERAL[name],
            "s": seconds,
        }

    return [row(name) for name in BILATERAL]


def direct_blend(source, target, mask, mixed=False):
    """Pérez's equations for pictures of one size, by SuperLU."""
    height, width = mask.shape
    steps = [sparse.diags_array([-1.0, 1], offsets=[0, 1], shape=(size - 1, size)) for size in mask.shape]
    differences = sparse.vstack(
        [sparse.kron(steps[0], sparse.eye_array(width)), sparse.kron(sparse.eye_array(height), steps[1])], "csc"
    )
    source, result, free = source.reshape(mask.size, -1), target.reshape(mask.size, -1).astype(float), mask.ravel()
    own, other = differences @ source, differences @ result
    wanted = np.where(mixed & (np.abs(other) > np.abs(own)), other, own) - differences[:, ~free] @ result[~free]
    inner = differences[:, free]
    result[free] = splu((inner.T @ inner).tocsc(), "MMD_AT_PLUS_A").solve(inner.T @ wanted)
    return result.reshape(target.shape)


def blending():
    paths = sorted((DATA / "scenes" / "fountain" / "images").iterdir())
    source, target = cv2.imread(str(paths[0])), cv2.imread(str(paths[-1]))
    height, width = source.shape[:2]

    def row(share):
        axes = (int(share * width / 2), int(share * height / 2))
        mask = cv2.ellipse(np.zeros((height, width), np.uint8), (width // 2, height // 2), axes, 0, 0, 360, 255, -1)
        found, seconds = timed(lambda: blend(source, target, mask), 9)
        _, peer = timed(
            lambda: cv2.seamlessClone(source, target, mask.copy(), (width // 2, height // 2), cv2.NORMAL_CLONE), 9
        )
        miss = np.abs(found - direct_blend(source, target, mask > 0).clip(0, 255)).max()
        return {
            "Pixels": np.count_nonzero(mask),
            "Most levels from direct": f"{miss:.3f}",
            "s": seconds,
            "s, OpenCV": peer,
        }

    return [row(0.4), row(0.7), row(0.95)]


if __name__ == "__main__":
    cases = {case.__name__: case for case in (soundings, elevation, normals, blending)}
    for name in [name for name in sys.argv[1:] if name != "--accuracy"] or cases:
        print_table(cases[name]())
