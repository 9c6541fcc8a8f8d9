"""Robust homographies and fundamental matrices beside OpenCV's USAC_MAGSAC and PoseLib, on one thread."""

import argparse
import time

import cv2
import numpy as np
import poselib
from common import DATA, print_table

from resect import ResectError, fit

CONFIDENCE, MAX_SAMPLES = 0.999, 100_000


def check_error(kind, matrix, rows):
    """The mean over the check points of the distance from the mapped point or the epipolar line, in both images."""
    if matrix is None or matrix.shape != (3, 3):
        return np.inf
    a, b = (np.insert(rows[:, k : k + 2], 2, 1, axis=1) for k in (0, 2))
    with np.errstate(all="ignore"):
        if kind == "homogr":
            pairs = (a @ matrix.T, b), (b @ np.linalg.pinv(matrix).T, a)
            errors = [np.linalg.norm(image / image[:, 2:] - target, axis=1) for image, target in pairs]
        else:
            pairs = (a @ matrix.T, b), (b @ matrix, a)
            errors = [np.abs(np.sum(line * point, axis=1)) / np.hypot(*line.T[:2]) for line, point in pairs]
    return np.nan_to_num(np.mean(errors), nan=np.inf)


def ours(kind, a, b, seed, threshold):
    try:
        robust = fit.Robust(threshold=threshold, confidence=CONFIDENCE, seed=seed)
        return (fit.homography if kind == "homogr" else fit.fundamental)(a, b, robust=robust).matrix
    except ResectError:
        return None


def magsac(kind, a, b, seed, threshold):
    if kind == "homogr":
        return cv2.findHomography(a, b, cv2.USAC_MAGSAC, threshold, maxIters=MAX_SAMPLES, confidence=CONFIDENCE)[0]
    return cv2.findFundamentalMat(a, b, cv2.USAC_MAGSAC, threshold, CONFIDENCE, MAX_SAMPLES)[0]


def pose_lib(kind, a, b, seed, threshold):
    options = {"min_iterations": 50, "max_iterations": MAX_SAMPLES, "success_prob": CONFIDENCE, "seed": seed}
    options |= {"max_reproj_error": threshold, "max_epipolar_error": threshold, "dyn_num_trials_mult": 1.0}
    return (poselib.estimate_homography if kind == "homogr" else poselib.estimate_fundamental)(a, b, options)[0]


def trials(kind, method, threshold, seeds):
    """Errors and seconds (scenes, seeds). Each seed shuffles the rows too, as OpenCV's own seed is fixed."""
    results = []
    for path in sorted((DATA / "twoview" / kind).glob("*.check.csv")):
        check, rows = (np.loadtxt(own, delimiter=",", skiprows=1) for own in (path, str(path).replace(".check", "")))
        for seed in (seeds[0], *seeds):  # the first is a rehearsal
            a, b = map(np.ascontiguousarray, np.hsplit(np.random.default_rng(seed).permutation(rows), 2))
            start = time.perf_counter()
            matrix = method(kind, a, b, seed, threshold)
            seconds = time.perf_counter() - start
            results.append((check_error(kind, matrix, check), seconds))
    return np.reshape(results, (-1, len(seeds) + 1, 2))[:, 1:].transpose(2, 0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    seeds, rows = range(parser.parse_args().seeds), []
    cv2.setNumThreads(1)
    for kind, thresholds in (("homogr", (2.0, 3.0, 5.0)), ("kusvod2", (0.5, 1.0, 2.0))):
        methods = [("resect", ours, None), ("resect", ours, thresholds[1])]
        methods += [
            (name, own, limit) for name, own in (("PoseLib", pose_lib), ("USAC_MAGSAC", magsac)) for limit in thresholds
        ]
        for name, method, threshold in methods:
            errors, seconds = trials(kind, method, threshold, seeds)
            rows.append({
                "Set": kind, "Method": name, "Threshold, px": threshold or "none",
                "Median, px": f"{np.median(errors):.3f}",
                "Over 5 px": f"{np.mean(errors > 5):.1%}", "Mean, ms": f"{1e3 * seconds.mean():.3f}",
                "Median, ms": f"{1e3 * np.median(seconds):.3f}",
            })  # fmt: skip
    print_table(rows)


if __name__ == "__main__":
    main()
