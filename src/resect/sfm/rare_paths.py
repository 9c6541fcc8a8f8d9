"""Compiling the kernels that only some scenes need, so that users wait once and not on some later day."""

from dataclasses import replace

import numpy as np

from resect.optimize.levenberg_marquardt import Options
from resect.sfm.bundle import ROUGH, adjust
from resect.sfm.data import Matches, Reconstruction
from resect.sfm.registration import resect_photos


def compile_rare_paths(model: Reconstruction) -> None:
    """Runs them on a scrap of any model, and discards the results."""
    model = model.of_points(np.arange(10))
    for name in ("opencv", "fisheye"):
        cameras = replace(model.collection.cameras, models=(name,) * len(model.collection.cameras))
        scrap = replace(model, collection=replace(model.collection, cameras=cameras))
        adjust(scrap, ROUGH, np.ones_like(scrap.errors_px), Options(1, linear_solver="cg"))
        resect_photos(scrap, Matches.joined([], [], scrap.collection.features), np.zeros(len(model.poses), bool), 0)
