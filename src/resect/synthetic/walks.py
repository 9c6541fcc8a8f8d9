"""Walks with a known truth: drifting odometry, rough drawings, and the frames that a camera takes on the way."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices, rotated, rotation_from_vector, transposed
from resect.geometry.trajectory import Trajectory
from resect.imaging.stitching import Head
from resect.route.curves import distances_along, interpolated
from resect.runtime.arrays import Array
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import looking_at


def along_plan(plan: Array, height: float = 1.6, rate: float = 10.0) -> Trajectory:
    """A level camera that looks ahead, at places (n, 2). The world's z is up."""
    centers = np.column_stack([plan, np.full(len(plan), height)])
    poses = looking_at(centers, centers + np.gradient(centers, axis=0))
    return Trajectory(np.arange(len(plan)) / rate, poses[:, :, :3], centers)


def random_walk(rng: np.random.Generator, frames: int = 1000, turns: int = 10) -> Trajectory:
    """Straight stretches of a metre a frame, and rounded corners of 30° to 110°."""
    corners = np.zeros(frames)
    corners[rng.choice(frames, turns, replace=False)] = rng.choice([-1, 1], turns) * rng.uniform(0.5, 1.9, turns)
    headings = gaussian_filter1d(np.cumsum(corners), 6, mode="nearest") + rng.uniform(0, 2 * np.pi)
    return along_plan(np.cumsum(np.column_stack([np.cos(headings), np.sin(headings)]), axis=0))


def _smooth_noise(rng: np.random.Generator, places: Array, wavelength: float, columns: int) -> Array:
    """A random field at places (n, k), whose root mean square length over them is one."""
    waves = rng.normal(0, 2 * np.pi / wavelength, (places.shape[1], 12))
    field = np.sin(places @ waves + rng.uniform(0, 2 * np.pi, 12)) @ rng.normal(size=(12, columns))
    return field / np.sqrt(np.mean(np.sum(field**2, axis=1)))


def rough_drawing(rng: np.random.Generator, plan: Array, error: float = 3.0) -> Array:
    """Places (n, 2), simplified to within two thirds of `error`, and then smoothly warped by `error` (RMS)."""
    corners = cv2.approxPolyDP(plan.astype(np.float32), error * 2 / 3, False)[:, 0].astype(float)
    return corners + error * _smooth_noise(rng, corners, 0.7 * np.ptp(plan, axis=0).max(), 2)


def drifted(
    rng: np.random.Generator, trajectory: Trajectory, up: Array, turn_deg: float = 40.0, growth: float = 2.5
) -> Trajectory:
    """With a heading that drifts by about `turn_deg` in all, and a scale by about the factor `growth`, either way."""
    share = distances_along(trajectory.centers)[:, None]
    share /= share[-1]
    drift = share * rng.choice([-1, 1], 2) + 0.25 * _smooth_noise(rng, share, 1.0, 2)
    turns = rotation_from_vector.evaluate(np.radians(turn_deg) * drift[:, :1] * up)
    steps = rotated(turns, np.diff(trajectory.centers, axis=0, prepend=trajectory.centers[:1])) * growth ** drift[:, 1:]
    return Trajectory(trajectory.times, turns @ trajectory.world_from_cam, np.cumsum(steps, axis=0))


def halting_pace(rng: np.random.Generator, frames: int, stops: int = 4) -> Array:
    """Fractional frame numbers, at speeds from about a third to three times, and with stops of a twentieth each."""
    speeds = np.exp(0.6 * _smooth_noise(rng, np.linspace(0, 1, frames)[:, None], 0.3, 1)[:, 0])
    for start in rng.integers(frames, size=stops):
        speeds[start : start + frames // 20] = 0
    return np.r_[0, np.cumsum(speeds)] / speeds.sum() * (frames - 1)


def replayed(trajectory: Trajectory, frames: Array) -> Trajectory:
    """At fractional frame numbers, one time unit apart."""
    centers = interpolated(frames, np.arange(len(trajectory)), trajectory.centers)
    return Trajectory(
        np.arange(len(frames), dtype=float), trajectory.world_from_cam[np.rint(frames).astype(int)], centers
    )


def figure_of_eight(frames: int, radius: float = 20.0) -> Trajectory:
    """It passes the origin after about a quarter and three quarters of the way, and ends short of its start."""
    angles = np.linspace(0.2, 2 * np.pi - 0.2, frames)
    return along_plan(radius * np.column_stack([np.cos(angles), np.sin(2 * angles) / 2]))


def scene_around(rng: np.random.Generator, walk: Trajectory, blocks: int = 150, clearance: float = 2.0) -> Scene:
    """Blocks of many colours, none of them in the way."""
    scene = Scene.random(rng, blocks, 1.3 * np.abs(walk.centers[:, :2]).max(), 5.0)
    lows, highs = scene.blocks[:, :, None, :2].swapaxes(0, 1)
    gaps = np.maximum(lows - walk.centers[:, :2], walk.centers[:, :2] - highs).max(axis=2).min(axis=1)
    kept = np.r_[0, np.flatnonzero(gaps > clearance)]
    return Scene(scene.blocks[kept], scene.colors[kept], scene.lattice)


def shaken(rng: np.random.Generator, trajectory: Trajectory, shake_deg: float) -> Trajectory:
    """Turned about each axis by a tremor that lasts a few frames."""
    tremor = gaussian_filter1d(rng.normal(size=(len(trajectory), 3)), 1.0, axis=0)
    turns = rotation_from_vector.evaluate(tremor * np.radians(shake_deg) / tremor.std())
    return Trajectory(trajectory.times, trajectory.world_from_cam @ turns, trajectory.centers)


def filmed(scene: Scene, camera: Cameras, trajectory: Trajectory) -> Iterator[Array]:
    """(height, width, 3) uint8 RGB frames."""
    return (scene.render(camera, 0, pose) for pose in pose_matrices(trajectory.world_from_cam, trajectory.centers))


def six_camera_head(width: int = 384, radius: float = 0.04) -> Head:
    """Five upright cameras of about 90° by 105° in a ring, and one that looks up, each `radius` from the middle."""
    turns = [[0, 2 * np.pi * k / 5, 0] for k in range(5)] + [[np.pi / 2, 0, 0]]
    cam_from_rig = transposed(rotation_from_vector.evaluate(np.array(turns)))
    intrinsics = np.array([[0.52 * width, 0, 0.51 * width, 0.66 * width, -0.03, 0.002, 0, 0]])
    camera = Cameras(("radial",), np.array([[width, width * 4 // 3]]), intrinsics)
    return Head([camera] * 6, pose_matrices(cam_from_rig, np.tile([0, 0, -radius], (6, 1))))


def mounted(trajectory: Trajectory, head: Head, index: int) -> Trajectory:
    """That of one camera of a head."""
    axes, centers = trajectory.world_from_cam, trajectory.centers
    return Trajectory(trajectory.times, axes @ head.cam_from_rig[index, :, :3].T, centers + axes @ head.centers[index])
