"""Unknowns that a quadtree spline needs for DiLiGenT's depth maps: python benchmarks/quadtrees.py [NAME...]"""

import sys
import time

import cv2
import numpy as np
from common import DATA, print_table

from resect.splines import fit_quadtree, rasterize


def diligent_depth(name):
    """In millimetres; NaN off the object."""
    folder = DATA / "surfaces" / "diligent" / name
    (depth,) = np.load(folder / "depth_gt.npz").values()
    return np.where(cv2.imread(str(folder / "mask.png"), cv2.IMREAD_GRAYSCALE) > 0, depth.astype(float), np.nan)


def measure(name):
    depth = diligent_depth(name)
    span, pixels = np.nanmax(depth) - np.nanmin(depth), np.isfinite(depth).sum()
    fit_quadtree(depth, span)  # loads the kernel
    start = time.perf_counter()
    tree, spline = fit_quadtree(depth, 0.01 * span)
    seconds = time.perf_counter() - start
    error = np.sqrt(np.nanmean((rasterize(tree, spline, depth.shape) - depth) ** 2))
    return {
        "Object": name,
        "Pixels in the mask": f"{pixels:,}",
        "Unknowns": f"{len(spline):,}",
        "Share": f"{len(spline) / pixels:.1%}",
        "RMS error, of the range": f"{error / span:.2%}",
        "Seconds": f"{seconds:.2f}",
    }


if __name__ == "__main__":
    print_table([measure(name) for name in sys.argv[1:] or ("bear", "cat", "harvest")])
