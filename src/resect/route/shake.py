"""How a camera, or a head of several, turned from frame to frame: from tracked points and from vertical edges."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from resect.fit.pure_rotation import ROTATION
from resect.fit.relative_pose import RELATIVE_POSE_OF_RAYS
from resect.geometry.cameras import Cameras
from resect.geometry.rotations import angles_between, leveling, nearest_rotations, rotated, transposed
from resect.imaging.tracking import LEAST_TRACKED, Corners, Tracker
from resect.optimize import Cauchy, Options, Problem, Rotation3, Scalar, Vector, Vector3, between, prior, residual
from resect.runtime.arrays import Array, lengths, normalized
from resect.runtime.threads import parallel_map
from resect.sfm.upright import vertical_of

_POINTS, _EDGES, _SHORTEST_EDGE = 300, 150, 12
_CUT_BELOW = 0.3  # of the corners followed; across a cut, some find a look-alike
_EDGES_EVERY, _FRAMES_PER_VERTICAL = 5, 20
_STEP_SIGMA, _EDGE_SIGMA, _HELD_UPRIGHT_SIGMA = np.radians([0.03, 1.0, 20.0])
_TOP = np.array([0, -1.0, 0])


@dataclass(frozen=True)
class Shot:
    """The motion of the frames between two cuts."""

    world_from_rig: Array
    """(frames, 3, 3). The world's z is up."""
    level: Array
    """(frames,) whether edges showed the vertical. Far from where they did, it is the average top of the picture."""


@residual
def _lean(world_from_rig: Rotation3, normal: Vector3) -> Scalar:
    """The plane through a vertical edge and the camera holds the vertical."""
    return (world_from_rig @ normal)[2]


@residual
def _tilt(world_from_rig: Rotation3) -> Vector:
    return world_from_rig.matrix[2] - Vector(*_TOP)


def _edge_ends(gray: Array, panoramic: bool) -> Array:
    """(n, 2, 2) pixels of the longest line segments (von Gioi et al. 2010). A panorama's poles show none."""
    top = len(gray) // 4 if panoramic else 0
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE).detect(gray[top : len(gray) - top])[0]
    ends = np.reshape([] if found is None else found, (-1, 2, 2)) + np.array([0.5, top + 0.5])
    spans = lengths(ends[:, 0] - ends[:, 1])
    return ends[np.argsort(-spans)[: min(_EDGES, np.sum(spans > _SHORTEST_EDGE))]]


def _leveled(steps: Array, edges: Array, frame: Array, all_round: bool, seed: int) -> Shot:
    """From previous_from_next `steps`, and both ends' rays (n, 2, 3) of edges that are seen in each `frame`."""
    chain = np.empty((len(steps) + 1, 3, 3))
    chain[0] = np.eye(3)
    for k, step in enumerate(steps):
        chain[k + 1] = chain[k] @ step
    # The chain drifts little within a few frames, so their edges can vote together.
    window, normals = np.arange(len(chain)) // _FRAMES_PER_VERTICAL, normalized(np.cross(edges[:, 0], edges[:, 1]))
    tops = normalized(gaussian_filter1d(chain @ _TOP, 2 * _FRAMES_PER_VERTICAL, axis=0))[::_FRAMES_PER_VERTICAL]
    turned = rotated(chain[frame], normals), rotated(chain[frame], edges[:, 0])
    found, convincing = vertical_of(*turned, window[frame], tops, 30, seed)
    ups = np.where(convincing[:, None], found, tops)
    vertical = convincing[window[frame]] & (np.abs(np.sum(turned[0] * ups[window[frame]], axis=1)) < 3 * _EDGE_SIGMA)
    if not all_round:  # an unknown lens bends edges, which passes for roll unless the other side's cancel it
        sides = [np.bincount(window[frame], vertical & (edges[:, 0, 0] * side > 0), len(ups)) for side in (-1, 1)]
        convincing &= np.minimum(*sides) > 0.5 * np.maximum(*sides)
        vertical &= convincing[window[frame]]

    guess, correction = np.empty_like(chain), leveling(ups[0])
    for k, up in enumerate(ups):
        correction = leveling(correction @ up) @ correction
        own = slice(k * _FRAMES_PER_VERTICAL, (k + 1) * _FRAMES_PER_VERTICAL)
        guess[own] = correction @ chain[own]
    problem = Problem()
    turns, each = problem.variables(nearest_rotations(guess), Rotation3), np.arange(len(steps))
    problem.add(prior, turns[:1], guess[:1], sigma=1.0)  # the heading is free
    problem.add(_tilt, turns, sigma=_HELD_UPRIGHT_SIGMA)
    problem.add(between, turns[each], turns[each + 1], steps, sigma=_STEP_SIGMA)
    if vertical.any():
        problem.add(_lean, turns[frame[vertical]], normals[vertical], sigma=_EDGE_SIGMA, loss=Cauchy(1.0))
    solution = problem.solve(Options(damping=1e-10, tolerance=1e-4, linear_solver="cholesky"))
    return Shot(solution[turns], convincing[window])


class ShakeMeter:
    """Give it each frame's grey pictures in turn. It keeps a rotation and some edges of each, and no pixels."""

    def __init__(self, cameras: Sequence[Cameras], cam_from_rig: Array, seed: int) -> None:
        self._cameras, self._cam_from_rig, self._seed = cameras, cam_from_rig, seed
        self._trackers = [
            Tracker(max(_POINTS // len(cameras), 100), own.models[0] == "equirectangular") for own in cameras
        ]
        self._all_round = len(cameras) > 1 or cameras[0].models[0] == "equirectangular"
        self._seen: list[tuple[Corners, Array]] = []
        self._steps: list[Array | None] = []
        self._edges: list[Array] = []

    def _rays(self, index: int, pixels: Array, gray: Array) -> Array:
        camera = self._cameras[index]
        full = pixels.reshape(-1, 2) * (camera.sizes[0] / gray.shape[::-1])
        return camera.bearings(np.zeros(len(full), int), full) @ self._cam_from_rig[index]

    def _step(self, matches: Array, pixel: float) -> Array | None:
        """previous_from_next, or None at a cut."""
        if len(matches) < max(LEAST_TRACKED, _CUT_BELOW * sum(len(rays) for _, rays in self._seen)):
            return None
        starts = np.array([0, len(matches)])
        turn = ROTATION.fit(matches, starts, 3 * pixel, samples=(10, 100), seed=self._seed).models
        if self._all_round:
            # Near things on one side would pass for a turn. All round, the epipolar constraint tells the two apart.
            pose = RELATIVE_POSE_OF_RAYS.fit(matches, starts, 0.5 * pixel, samples=(10, 50), seed=self._seed).models[
                :, :, :3
            ]
            turn = pose if angles_between(pose, turn)[0] < 0.1 else turn
        return transposed(turn[0]) if np.isfinite(turn).all() else None

    def add(self, grays: Sequence[Array]) -> None:
        corners = parallel_map(lambda k: self._trackers[k](grays[k]), range(len(grays)))
        seen = [(own, self._rays(k, own.pixels, grays[k])) for k, own in enumerate(corners)]
        matches = [np.empty((0, 6))]
        for (old, before), (new, after) in zip(self._seen, seen, strict=False):
            here, there = old.shared_with(new)
            matches.append(np.hstack([before[here], after[there]]))
        edges = [np.empty((0, 3))]
        for k, gray in enumerate(grays if len(self._steps) % _EDGES_EVERY == 0 else ()):
            edges.append(self._rays(k, _edge_ends(gray, self._cameras[k].models[0] == "equirectangular"), gray))
        pixel = self._cameras[0].sizes[0, 0] / grays[0].shape[1] / self._cameras[0].focals[0]
        self._steps.append(self._step(np.concatenate(matches), pixel))
        self._edges.append(np.concatenate(edges, dtype=np.float32).reshape(-1, 2, 3))
        self._seen = seen

    def shots(self) -> list[Shot]:
        cuts, shots = [k for k, step in enumerate(self._steps) if step is None], []
        for first, stop in zip(cuts, [*cuts[1:], len(self._steps)], strict=True):
            if stop - first == 1:
                shots.append(Shot(leveling(_TOP)[None], np.zeros(1, bool)))
                continue
            edges = self._edges[first:stop]
            frame = np.repeat(np.arange(len(edges)), [len(own) for own in edges])
            steps = np.array(self._steps[first + 1 : stop])
            shots.append(_leveled(steps, np.concatenate(edges, dtype=float), frame, self._all_round, self._seed))
        return shots
