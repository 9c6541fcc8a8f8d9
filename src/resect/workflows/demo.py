"""Render a scene, reconstruct it like any other, and compare with the truth."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.alignment import pose_errors
from resect.runtime.errors import InputError
from resect.runtime.seeds import generator
from resect.runtime.threads import using_threads
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import demo_shoot
from resect.workflows.reconstruct import reconstruct


def run_demo(out: Path | None = None, *, threads: int | None = None, seed: int = 0) -> dict[str, Any]:
    """The report, with the errors under "truth". `out` keeps the photos in photos/ and the results in model/."""
    if out is not None and out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty; give a new or empty folder")
    rng = generator(seed)
    scene, shoot = Scene.random(rng), demo_shoot(rng)
    with tempfile.TemporaryDirectory() as scratch, using_threads(threads):
        folder = out or Path(scratch)
        shoot.save(scene, folder / "photos")
        model = reconstruct(folder / "photos", folder / "model", seed=seed)
    errors = pose_errors(model.poses, shoot.poses[[shoot.names.index(name) for name in model.names]])
    truth = {
        "position_error_m": float(np.median(errors.positions)),
        "rotation_error_deg": float(np.median(errors.rotations_deg)),
        "focal_error_percent": float(100 * abs(np.median(model.intrinsics[:, 0]) / shoot.cameras.focals[0] - 1)),
    }
    return model.report | {"truth": truth}
