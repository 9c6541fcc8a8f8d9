"""Mapping a synthetic city's verified matches. Usage: city.py [peer] [clean] [growth] [discrete]

peer: 1,000 photos beside COLMAP's global mapper. clean: 300 without wrong matches. growth: 1,500 and 15,000 photos.
discrete: the same with belief propagation. The databases are kept in benchmarks/work (or RESECT_WORK).
"""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pycolmap
from common import WORK, print_table
from metering import METER
from peers import poses_of

from resect.geometry.alignment import pose_errors
from resect.io.colmap_database import read_colmap_database
from resect.synthetic.city import write_city

COLMAP = """
import pycolmap, resource, sys, time
pycolmap.logging.minloglevel = 2
start = time.perf_counter()
pycolmap.global_mapping(sys.argv[1], sys.argv[2], sys.argv[2])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
STAGES = {
    "Reading": ["reading"],
    "Pairs": ["calibration", "relative poses"],
    "Rot. BP": ["discrete rotations"],
    "Rot. NLLS": ["rotations"],
    "Trans. BP": ["discrete positions"],
    "Trans. NLLS": ["tracks", "positions"],
    "Bundle adj.": ["rough adjustment", "placement", "triangulation", "adjustment"],
    "Variances, files": ["uncertainty", "writing"],
}


def city(photos, clean=False):
    database, truth = (WORK / f"city-{photos}{'-clean' * clean}.{suffix}" for suffix in ("db", "truth"))
    if not truth.exists():
        truth.write_bytes(pickle.dumps(write_city(database, photos, **{"wrong_matches": 0} if clean else {})))
    return database, pickle.loads(truth.read_bytes())


def accuracy(folders, truth):
    """Of the largest model, aligned by the half of its cameras that fit best."""
    model = max(map(pycolmap.Reconstruction, folders), key=lambda own: own.num_reg_images())
    (names, poses), true_poses = poses_of(model), dict(zip(truth.names, truth.poses, strict=True))
    true_poses = np.array([true_poses[name] for name in names])
    misses = np.linalg.norm(poses[:, :, 3] - np.median(poses[:, :, 3], axis=0), axis=1)
    for _ in range(20):
        best = misses <= np.median(misses)
        errors = pose_errors(poses[best], true_poses[best])
        misses = np.linalg.norm(errors.alignment(poses[:, :, 3]) - true_poses[:, :, 3], axis=1)
    return {
        "Placed": f"{len(names):,}",
        "Over 2 m off": np.count_nonzero(misses > 2),
        "Observations": f"{model.compute_num_observations():,}",
        "Position, cm": f"{100 * np.median(misses):.1f}",
        "Rotation, °": f"{np.median(errors.rotations_deg):.3f}",
    }


def ours(photos, start="auto", clean=False):
    (database, truth), out = city(photos, clean), WORK / "city"
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-c", METER, "map", database, out, "--start", start]
    report, measured = subprocess.check_output(command).splitlines()
    seconds, peak = map(float, measured.split())
    whole = {"Seconds": f"{seconds:.1f}", "Peak MB": f"{peak:,.0f}"}
    return whole | accuracy((out / "sparse").iterdir(), truth), json.loads(report)["seconds"]


def beside_colmap(photos, clean):
    (database, truth), out = city(photos, clean), WORK / "city-colmap"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    command = [sys.executable, "-c", COLMAP, shutil.copy(database, out / "copy.db"), out]
    seconds, peak = map(float, subprocess.check_output(command).split())
    theirs = {"Seconds": f"{seconds:.1f}", "Peak MB": f"{peak:,.0f}"} | accuracy(out.glob("[0-9]*"), truth)
    print_table([{"Mapper": "resect"} | ours(photos, clean=clean)[0], {"Mapper": "COLMAP global"} | theirs])


def growth(start):
    results, times = [], []
    for photos in (1500, 15000):
        stored, (row, seconds) = read_colmap_database(city(photos)[0])[1], ours(photos, start)
        size = {"Photos": f"{photos:,}", "Start": start}
        results.append(size | {"Pairs": f"{len(stored.pairs):,}", "Matches": f"{stored.sizes.sum():,}"} | row)
        times.append(size | {title: f"{sum(seconds.get(k, 0) for k in names):.1f}" for title, names in STAGES.items()})
    print_table(results)
    print_table(times)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    runs = {
        "peer": lambda: beside_colmap(1000, False),
        "clean": lambda: beside_colmap(300, True),
        "growth": lambda: growth("auto"),
        "discrete": lambda: growth("discrete"),
    }
    ours(240, "discrete"), ours(300, clean=True)  # compiles
    for name in sys.argv[1:] or runs:
        runs[name]()
