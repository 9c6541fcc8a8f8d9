"""A camera's calibration from photos of a chessboard (Zhang 2000)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import cv2
import numpy as np

from resect.fit.matches import algebraic_homography
from resect.geometry.cameras import CX, CY, FOCAL, MODELS, Cameras, Intrinsics, Lens
from resect.geometry.rotations import nearest_rotations, pose_matrices
from resect.optimize import Options, Pose3, Problem, Vector, Vector2, Vector3, residual
from resect.optimize.problem import solve_quietly
from resect.runtime.arrays import Array, lengths
from resect.runtime.choices import ModelName
from resect.runtime.errors import NoModelError

_SEARCH_SIDE = 1000
_GUESSING_VIEWS = 6


@dataclass(frozen=True)
class Calibration:
    camera: Cameras
    """One. Its `intrinsics` are focal, aspect, cx, cy and four terms of distortion."""
    covariance: Array
    """(8, 8)."""
    rms_px: float
    """The length of a corner's error."""
    photo_rms_px: dict[str, float]
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each of the other photos is not used."""

    @property
    def deviations(self) -> Array:
        return np.sqrt(np.diag(self.covariance))


def _rough_corners(gray: Array, board: tuple[int, int] | None, likely: tuple[int, int] | None) -> Array | None:
    """The search by squares is ten times as quick as that by crossings, but needs the size and a clean, whole board."""
    if size := board or likely:
        found, corners = cv2.findChessboardCorners(
            gray, size, None, cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK
        )
        if found:
            return corners.reshape(*size[::-1], 2)
    found, corners, grid = cv2.findChessboardCornersSBWithMeta(
        gray, board or (3, 3), 0 if board else cv2.CALIB_CB_LARGER
    )
    is_board = found and (board or grid.size >= 20)  # any texture has a few crossings in a grid
    return corners.reshape(*grid.shape, 2) if is_board else None


def find_corners(gray: Array, board: tuple[int, int] | None, likely: tuple[int, int] | None = None) -> Array | None:
    """(rows, columns, 2) inner corners, the top-left pixel's centre being (0.5, 0.5).

    Without a `board`, of any size, of which the `likely` one is tried first.
    """
    for side in (_SEARCH_SIDE, 2 * _SEARCH_SIDE):
        zoom = min(side / max(gray.shape), 1.0)
        small = cv2.resize(gray, None, None, zoom, zoom, cv2.INTER_AREA)
        if (corners := _rough_corners(small, board, likely)) is not None:
            corners = (corners + 0.5) / zoom - 0.5
            spacing = min(lengths(np.diff(corners, axis=axis)).min() for axis in (0, 1))
            reach, ending = (
                int(np.clip(0.4 * spacing, 2, 12 / zoom)),
                (cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_COUNT, 50, 1e-4),
            )
            smooth = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 1.0)
            flat = cv2.cornerSubPix(
                smooth, corners.reshape(-1, 1, 2).astype(np.float32), (reach, reach), (-1, -1), ending
            )
            return flat.reshape(corners.shape).astype(float) + 0.5
        if zoom == 1:
            break
    return None


@cache
def _corner_error(lens: Lens) -> Any:
    @residual
    def corner_error(intrinsics: Intrinsics, cam_from_board: Pose3, corner: Vector3, pixel: Vector2) -> Vector:
        return lens.pixel(intrinsics, cam_from_board @ corner) - pixel

    return corner_error


def _poses(camera: Cameras, boards: list[Array], pixels: list[Array]) -> Array:
    """From each board's homography onto the rays of a first guess."""
    poses = []
    for board, seen in zip(boards, pixels, strict=True):
        rays = camera.bearings(np.zeros(len(seen), int), seen)
        matrix = algebraic_homography(np.hstack([np.insert(board[:, :2], 2, 1, axis=1), rays / rays[:, 2:]]))
        x, y, shift = (matrix / (np.sign(matrix[2, 2]) * lengths(matrix.T[:2]).mean())).T
        poses.append(pose_matrices(nearest_rotations(np.column_stack([x, y, np.cross(x, y)])), shift))
    return np.array(poses)


def calibrate_from_corners(named: Mapping[str, Array], size: tuple[int, int], model: ModelName) -> Calibration:
    """`size` is the photos' width and height. The squares' size does not matter to the camera."""
    if len(grids := list(named.values())) < 3:
        raise NoModelError(f"no model: a chessboard is found in {len(grids)} photos, and a calibration needs 3")
    pixels = [grid.reshape(-1, 2) for grid in grids]
    boards = [
        np.insert(np.indices(grid.shape[:2])[::-1].reshape(2, -1).T, 2, 0, axis=1).astype(float) for grid in grids
    ]
    boards, photo = [own - own.mean(axis=0) for own in boards], np.repeat(np.arange(len(grids)), list(map(len, pixels)))
    error, corners, seen = _corner_error(MODELS[model][0]), np.vstack(boards), np.vstack(pixels)
    guesses = [
        Cameras.centered(model, np.array([size]), np.array([share * max(size)])) for share in (0.45, 0.7, 1.2, 2.5, 6)
    ]

    def misfit(camera: Cameras) -> float:
        few = slice(None, None, -(-len(grids) // _GUESSING_VIEWS))
        views = zip(_poses(camera, boards[few], pixels[few]), boards[few], pixels[few], strict=True)
        return sum(np.sum(error.evaluate(camera.intrinsics[0], *view) ** 2) for view in views)

    poses = _poses(camera := min(guesses, key=misfit), boards, pixels)
    problem, kept = Problem(), np.ones(len(photo), bool)
    intrinsics, views = problem.variables(camera.intrinsics, held=~camera.variable), problem.variables(poses, Pose3)
    for _ in range(5):
        batch = problem.add(error, intrinsics, views[photo[kept]], corners[kept], seen[kept])
        solution = solve_quietly(problem, Options(300, 1e-10, eliminate=views))
        errors = lengths(error.evaluate(solution[intrinsics][0], solution[views][photo], corners, seen))
        if np.array_equal(kept, sound := errors < max(6 * np.median(errors), 0.5)):
            break
        if len(spoiled := np.flatnonzero(np.bincount(photo, sound) < np.bincount(photo) / 2)):
            name = list(named)[spoiled[0]]
            rest = calibrate_from_corners({key: grid for key, grid in named.items() if key != name}, size, model)
            return replace(rest, left_out=rest.left_out | {name: "its corners do not fit the others' camera"})
        problem.remove(batch)
        kept = sound
    freedom = 2 * kept.sum() - 6 * len(grids) - camera.variable.sum()
    covariance = solution.covariance(intrinsics)[0] * (2 * solution.cost / freedom)
    found = Cameras((model,), camera.sizes, solution[intrinsics])
    normals = solution[views][:, :, 2] * np.sign(solution[views][:, 2:, 2])
    doubt = np.sqrt(np.diag(covariance)[[FOCAL, CX, CY]]).max() / abs(found.focals[0])
    if not doubt < 0.05 or np.min(normals @ normals.T) > np.cos(np.radians(5)):
        raise NoModelError(
            "no model: these views leave the focal length open; tilt the board differently in each photo"
        )
    by_photo = np.sqrt(np.bincount(photo, errors**2) / np.bincount(photo))
    return Calibration(
        found, covariance, float(np.sqrt(np.mean(errors[kept] ** 2))), dict(zip(named, by_photo.tolist(), strict=True))
    )
