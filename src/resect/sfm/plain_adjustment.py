"""Problems that users bring whole: least squares over every measurement, with no prior and nothing left out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resect.geometry.rotations import Pose3, pose_matrices, rotated, transposed
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import L1, Loss
from resect.optimize.problem import Problem
from resect.optimize.residuals import between, residual
from resect.optimize.solution import Solution
from resect.runtime.arrays import Array
from resect.sfm.bundle import add_observations
from resect.sfm.data import Reconstruction
from resect.symbolic.values import Value, Vector, Vector2, Vector3


@dataclass(frozen=True)
class BalScene:
    """P = R X + t, p = −P / P.z, pixel = f (1 + k1 r² + k2 r⁴) p."""

    rotations: Array
    translations: Array
    intrinsics: Array
    """(cameras, 3) f, k1, k2."""
    points: Array
    camera: Array
    point: Array
    pixels: Array


class BalCamera(Value):
    """world_from_cam, then f, k1 and k2. As one variable they make a quarter of the block products that two would."""

    SHAPE, FREEDOM = (15,), 9

    @property
    def pose(self) -> Pose3:
        return Pose3.from_components(self.components[:12], (3, 4))

    @property
    def intrinsics(self) -> Vector:
        return Vector(*self.components[12:])

    def retract(self, step: Vector) -> Value:
        return self.from_components([*self.pose.retract(step[:6]).components, *(self.intrinsics + step[6:])], (15,))


@residual
def bal_error(camera: BalCamera, point: Vector3, pixel: Vector2) -> Vector:
    local, (focal, k1, k2) = camera.pose.to_local(point), camera.intrinsics
    squared = (ideal := local[:2] / -local[2]).squared_norm()
    return ideal * (focal * (1 + squared * (k1 + squared * k2))) - pixel


def adjust_bal(scene: BalScene, loss: Loss, options: Options) -> tuple[BalScene, Solution]:
    problem, axes = Problem(), transposed(scene.rotations)
    cameras = problem.variables(
        np.hstack([pose_matrices(axes, -rotated(axes, scene.translations)).reshape(-1, 12), scene.intrinsics]),
        BalCamera,
    )
    points = problem.variables(scene.points)
    problem.add(bal_error, cameras[scene.camera], points[scene.point], scene.pixels, loss=loss)
    solution = problem.solve(options)
    poses, intrinsics = solution[cameras][:, :12].reshape(-1, 3, 4), solution[cameras][:, 12:]
    rotations = transposed(poses[:, :, :3])
    return replace(
        scene,
        rotations=rotations,
        translations=-rotated(rotations, poses[:, :, 3]),
        intrinsics=intrinsics,
        points=solution[points],
    ), solution


def adjust_model(model: Reconstruction, free: Array, loss: Loss, options: Options) -> tuple[Reconstruction, Solution]:
    """`free` (cameras, 8) marks the intrinsics to adjust."""
    problem, collection = Problem(), model.collection
    unknowns = (
        problem.variables(model.poses, Pose3),
        problem.variables(collection.cameras.intrinsics, held=~free),
        problem.variables(model.points),
    )
    seen = collection.features.keypoints.take(model.tracks.features, axis=0)
    seen[:, 2] = 1
    add_observations(problem, collection, unknowns, model.photo, model.tracks.point, seen, loss)
    solution = problem.solve(options)
    poses, intrinsics, points = (solution[own] for own in unknowns)
    return Reconstruction(
        replace(collection, cameras=replace(collection.cameras, intrinsics=intrinsics)), poses, points, model.tracks
    ), solution


@dataclass(frozen=True)
class PoseGraph:
    kind: Any
    poses: Array
    held: Array
    pairs: Array
    measured: Array
    information: Array


def adjust_pose_graph(graph: PoseGraph, loss: Loss, options: Options) -> tuple[Array, Solution]:
    problem = Problem()
    poses = problem.variables(graph.poses, graph.kind, held=graph.held)
    problem.add(
        between,
        poses[graph.pairs[:, 0]],
        poses[graph.pairs[:, 1]],
        graph.measured,
        information=graph.information,
        loss=loss,
    )
    # Damping by the diagonal holds back the bending of a long chain, which is just what a loop closure asks for.
    solution = problem.solve(options if isinstance(loss, L1) else replace(options, damping=1e-10))
    return solution[poses], solution
