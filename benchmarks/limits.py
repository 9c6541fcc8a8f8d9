"""Memory, time and disk for large rendered inputs. Usage: limits.py [refinement] [real] [photos[=600]] [video[=120]]

Geotagged photos of 20 megapixels, and seconds of 4K video; what refinement gains on twelve such photos, and on
real ones.
"""

import math
import shutil
import sys
from unittest.mock import patch

import numpy as np
from aerial_sets import LARGE, UHD, WORK, flight_video, survey_photos, terrain_under
from common import DATA, print_table
from metering import bytes_in, position_error_mm, reconstruct
from scenes import score
from scipy.spatial.transform import Rotation

import resect
from resect.geometry.alignment import pose_errors
from resect.geometry.rotations import pose_matrices

OUT = WORK / "limits-out"
_HALF_OF_SURVEYED = 0.75e6


def refinement():
    photos, shoot = survey_photos(WORK, 12, LARGE, True)
    with patch("resect.workflows.reconstruct.refined", lambda features, *_: features):
        models = {"As detected": resect.reconstruct(photos)}
    models["Refined"], terrain, rows = resect.reconstruct(photos), terrain_under(shoot.cameras, shoot.poses), []
    for name, model in models.items():
        errors = pose_errors(model.poses, shoot.poses)
        points = errors.alignment(model.points)
        rows.append(
            {
                "Keypoints": name,
                "Observations": f"{len(model.photo):,}",
                "Reprojection, px": f"{model.errors_px.mean():.3f}",
                "Position, mm": f"{1000 * np.median(errors.positions):.2f}",
                "Rotation, °": f"{np.median(errors.rotations_deg):.4f}",
                "Points' height, mm": f"{1000 * np.median(np.abs(points[:, 2] - terrain.heights(points[:, :2]))):.1f}",
            }
        )
    print_table(rows)


def real():
    """The surveyed photos are small, so the size above which detection is scaled down is lowered to half of theirs."""
    rows = []
    for scene in (DATA / "scenes" / name for name in ("fountain", "herzjesu-8", "castle-19")):
        scores = []
        for refined_above in (math.inf, _HALF_OF_SURVEYED):
            shutil.rmtree(OUT, ignore_errors=True)
            with (
                patch("resect.imaging.sift.WORKING_PIXELS", _HALF_OF_SURVEYED),
                patch("resect.workflows.extraction.WORKING_PIXELS", refined_above),
            ):
                resect.reconstruct(scene / "images", OUT)
            scores.append(score(OUT / "sparse" / "0", scene))
        columns = {"Reprojection, px": ("reprojection_px", 1, 2), "Position, mm": ("position_error", 1000, 1)}
        rows.append({"As detected / refined": scene.name})
        for title, (key, unit, digits) in (columns | {"Pair, °": ("pair_error_deg", 1, 3)}).items():
            rows[-1][title] = " / ".join(f"{unit * own[key]:.{digits}f}" for own in scores)
    shutil.rmtree(OUT)
    print_table(rows)


def show(title, source, run, placed, error_mm):
    row = {"Input": title, "Placed": placed, "Position, mm": f"{error_mm:.1f}", "Seconds": f"{run.seconds:.0f}"}
    sizes = {"Peak memory": run.peak_mb * 2**20, "Input": bytes_in(source), "Peak disk": run.peak_disk}
    sizes |= {"Disk at the end": bytes_in(OUT), "Of that, kept work": bytes_in(OUT / ".resect")}
    print_table([row | {f"{name}, GB": f"{size / 1e9:.2f}" for name, size in sizes.items()}])
    print_table([{stage: f"{own:.1f}" for stage, own in run.report["seconds"].items() if own > 0.01 * run.seconds}])
    shutil.rmtree(OUT)


def photos(count=600):
    folder, shoot = survey_photos(WORK, count, LARGE, True)
    run = reconstruct(folder, OUT)
    show(f"{count} photos of 20 megapixels", folder, run, run.report["registered"], position_error_mm(OUT, shoot))


def video(seconds=120):
    path, truth = flight_video(WORK, seconds, UHD)
    run, rows = reconstruct(path, OUT), np.loadtxt(OUT / "trajectory.txt")
    poses = pose_matrices(Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4])
    errors = pose_errors(poses, truth[np.rint(rows[:, 0] * len(truth) / seconds).astype(int)]).positions
    placed = f"{run.report['registered']} keyframes, {len(rows):,} of {len(truth):,} frames"
    show(f"{seconds} s of 4K video", path, run, placed, 1000 * np.median(errors))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (refinement, real, photos, video)}
    for argument in sys.argv[1:] or parts:
        name, *size = argument.split("=")
        parts[name](*map(int, size))
