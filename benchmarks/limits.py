"""Memory, time and disk for large rendered inputs. Usage: limits.py [refinement] [photos[=600]] [video[=120]]

Geotagged photos of 20 megapixels, and seconds of 4K video; and on twelve such photos, what refinement gains.
"""

import shutil
import sys
from unittest.mock import patch

import numpy as np
from aerial_sets import LARGE, UHD, WORK, flight_video, survey_photos, terrain_under
from common import print_table
from metering import bytes_in, position_error_mm, reconstruct
from scipy.spatial.transform import Rotation

import resect
from resect.geometry.rotations import pose_matrices
from resect.synthetic.scoring import pose_errors

OUT = WORK / "limits-out"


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
    parts = {part.__name__: part for part in (refinement, photos, video)}
    for argument in sys.argv[1:] or parts:
        name, *size = argument.split("=")
        parts[name](*map(int, size))
