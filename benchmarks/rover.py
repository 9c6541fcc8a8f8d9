"""L1 bundle adjustment of a synthetic rover's traverse: Wiberg beside successive linear programming."""

import argparse
import resource
import warnings
from dataclasses import dataclass

import numpy as np
from common import print_table
from scipy.spatial.transform import Rotation

from resect.geometry.alignment import pose_errors
from resect.optimize import L1, NotConverged, Options, Pose3, Problem, Vector2, Vector3, residual
from resect.runtime.threads import using_threads

FOCAL, TRACK = 400, 16


@residual
def pixel_error(pose: Pose3, point: Vector3, pixel: Vector2):
    local = pose.to_local(point)
    return local[:2] * (FOCAL / local[2]) - pixel


@dataclass
class Traverse:
    poses: np.ndarray
    points: np.ndarray
    frame: np.ndarray
    point: np.ndarray
    clean: np.ndarray
    spoiled: np.ndarray
    start: tuple

    @classmethod
    def random(cls, frames, count, seed, disturbance=1.0):
        """Half a metre a frame, looking ahead and aside. Noise is 0.5 px, and a tenth is moved by up to 50 px."""
        rng = np.random.default_rng(seed)
        heading = np.cumsum(np.convolve(rng.normal(0, 0.06, frames + 19), np.ones(20) / 20, "valid"))
        centers = np.cumsum(0.5 * np.column_stack([np.sin(heading), 0 * heading, np.cos(heading)]), axis=0)
        turns = Rotation.from_euler("y", heading[:, None] + 0.6)
        poses = np.dstack([turns.as_matrix(), centers])
        last = rng.integers(4, frames + TRACK - 5, count)
        nearest = np.minimum(last, frames - 1)
        local = np.column_stack([rng.uniform(-0.2, 1.2, count), rng.uniform(-0.6, 0.6, count), np.ones(count)])
        points = turns[nearest].apply(local * rng.uniform(4, 12, (count, 1))) + centers[nearest]
        point, back = np.indices((count, TRACK)).reshape(2, -1)
        seen = (last[point] - back >= 0) & (last[point] - back < frames)
        point, frame = point[seen], (last[point] - back)[seen]
        clean = pixel_error.evaluate(poses[frame], points[point], np.zeros(2)) + rng.normal(0, 0.5, (len(point), 2))
        spoiled = clean + (rng.random((len(point), 1)) < 0.1) * rng.uniform(-50, 50, clean.shape)
        shaken = turns * Rotation.from_rotvec(rng.normal(0, 0.01 * disturbance, (frames, 3)))
        start = np.dstack([shaken.as_matrix(), centers + rng.normal(0, 0.05 * disturbance, centers.shape)])
        return cls(
            poses,
            points,
            frame,
            point,
            clean,
            spoiled,
            (start, points + rng.normal(0, 0.1 * disturbance, points.shape)),
        )

    def solved(self, pixels, loss, options):
        problem = Problem()
        poses, points = problem.variables(self.start[0], Pose3), problem.variables(self.start[1])
        problem.add(pixel_error, poses[self.frame], points[self.point], pixels, loss=loss)
        with warnings.catch_warnings(action="ignore", category=NotConverged):
            solution = problem.solve(options)
        return solution, solution[poses]

    def errors(self, poses):
        """RMS position error in mm after a similarity: of the whole, and of each stretch of 50 frames."""
        stretches = [slice(first, first + 50) for first in range(0, len(poses), 50)]
        local = np.concatenate([pose_errors(poses[own], self.poses[own]).positions for own in stretches])
        return [1000 * np.sqrt(np.mean(own**2)) for own in (pose_errors(poses, self.poses).positions, local)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=700)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments, rows = parser.parse_args(), []
    for seed in arguments.seeds:
        rehearsal, traverse = (Traverse.random(n, n * 100 // 7, seed) for n in (20, arguments.frames))
        for name, data, loss, options in (
            ("L2, clean data", "clean", None, Options(damping=1e-8, tolerance=1e-9)),
            ("L2", "spoiled", None, Options(damping=1e-8)),
            ("L1, Wiberg", "spoiled", L1(), Options(strategy="wiberg")),
            ("L1, successive linear programming", "spoiled", L1(), Options()),
        ):
            rehearsal.solved(getattr(rehearsal, data), loss, options)
            solution, poses = traverse.solved(getattr(traverse, data), loss, options)
            whole, local = traverse.errors(poses)
            rows.append({
                "Seed": seed, "Method": name, "Steps": solution.iterations, "Seconds": f"{solution.history[-1][0]:.1f}",
                "Cost": f"{solution.cost:,.1f}", "Error, mm": f"{whole:.1f}", "Over 50 frames, mm": f"{local:.2f}",
            })  # fmt: skip
    print_table(rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"\n{len(traverse.frame):,} observations; peak {peak:.0f} MB")


if __name__ == "__main__":
    with using_threads(None):
        main()
