"""Uncalibrated cameras and points from tracks alone, with no first guess."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from resect.fit.arguments import floats
from resect.fit.low_rank import Entries, connected, determined, relaxed_start
from resect.fit.restarts import best_of
from resect.optimize import L1, Huber, Matrix, Options, Problem, Scalar, Vector, Vector2, Vector3, residual
from resect.optimize.losses import Loss
from resect.optimize.problem import solve_quietly
from resect.runtime.arrays import Array, normalized
from resect.runtime.choices import Strategy, checked_choice
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads

Camera: TypeAlias = Annotated[Matrix, 3, 4]
Vector4: TypeAlias = Annotated[Vector, 4]
_DEPTH_WEIGHT = 100.0


@dataclass(frozen=True)
class StructureAndMotion:
    """Up to an affine or a projective transformation of space. What too few tracks determine is NaN."""

    cameras: Array
    """(frames, 3, 4), from homogeneous points to homogeneous pixels."""
    points: Array
    """(points, 4)."""
    pixels: Array
    """(frames, points, 2): every point in every frame."""
    rms: float
    """Of each observed coordinate."""
    starts: int
    agreeing: int


@residual
def affine_error(camera_row: Vector4, point: Vector3, coordinate: Scalar) -> Scalar:
    return camera_row.dot(Vector(*point, 1)) - coordinate


@residual
def object_space_error(camera: Camera, point: Vector4, pixel: Vector2, affinity: Scalar) -> tuple[Vector, Vector]:
    """Bilinear, and so with a wide basin; its affine part keeps the points from vanishing (Hong and Zach 2018)."""
    image = camera @ point
    return image[:2] - pixel * image[2], (image[:2] - pixel) * affinity


@residual
def projective_error(camera: Camera, point: Vector4, inverse_depth: Scalar, pixel: Vector2) -> tuple[Vector, Scalar]:
    """Linear in each unknown. With the depth at its optimum, it is the reprojection error to a part in 10⁴."""
    image = camera @ point * inverse_depth
    return image[:2] - pixel, (image[2] - 1) * _DEPTH_WEIGHT


def _affine(tracks: Array, loss: Loss, strategy: Strategy, rng: np.random.Generator) -> tuple[float, Any]:
    matrix = tracks.swapaxes(1, 2).reshape(-1, tracks.shape[1])
    row, point = np.nonzero(~np.isnan(matrix))
    entries = Entries(row, point, matrix[row, point], np.ones(len(row)), matrix.shape)
    # Rank four holds the translations too, in the combination of its components that is most nearly one.
    left, right = relaxed_start(entries, 4, Huber(0.1) if isinstance(loss, L1) else loss, rng)
    ones = np.linalg.lstsq(right, np.ones(len(right)))[0]
    basis = np.column_stack([np.linalg.svd(ones[None])[2][1:].T, ones])
    problem = Problem()
    rows, points = problem.variables(left @ np.linalg.inv(basis).T), problem.variables(right @ basis[:, :3])
    for stage in (Huber(), loss) if isinstance(loss, L1) else (loss,):
        batch = problem.add(affine_error, rows[row], points[point], entries.value, loss=stage)
        solution = solve_quietly(
            problem, Options(tolerance=1e-3 if stage.is_robust else 1e-8, strategy=strategy, eliminate=points)
        )
        problem.remove(batch)
    cameras = np.insert(solution[rows].reshape(-1, 2, 4), 2, [0, 0, 0, 1], axis=1)
    return solution.cost, (cameras, np.insert(solution[points], 3, 1, axis=1))


def _projective(tracks: Array, loss: Loss, strategy: Strategy, rng: np.random.Generator) -> tuple[float, Any]:
    frame, point = np.nonzero(~np.isnan(tracks[..., 0]))
    seen, problem = tracks[frame, point], Problem()
    cameras, points = (
        problem.variables(rng.normal(size=(len(tracks), 3, 4))),
        problem.variables(np.ones((tracks.shape[1], 4))),
    )
    start = problem.add(object_space_error, cameras[frame], points[point], seen, 1.0)
    for affinity, damping in ((0.3, 1.0), (0.05, 1e-4)):
        start.update(affinity=affinity)
        solution = solve_quietly(problem, Options(tolerance=1e-4, damping=damping, strategy="wiberg", eliminate=points))
    basis, back = np.linalg.qr(normalized(solution[points]))
    first, spread = solution[cameras] @ back.T, normalized(basis)
    problem = Problem()
    cameras, points = problem.variables(first), problem.variables(spread)
    depths = problem.variables(1 / np.einsum("ni,ni->n", first[frame, 2], spread[point]))
    for stage in (Huber(), loss) if isinstance(loss, L1) else (loss,):
        batch = problem.add(projective_error, cameras[frame], points[point], depths, seen, loss=stage)
        options = Options(
            tolerance=1e-3 if stage.is_robust else 1e-7, damping=1e-8, strategy=strategy, eliminate=(cameras, depths)
        )
        solution = solve_quietly(problem, options)
        problem.remove(batch)
    return solution.cost, (solution[cameras], solution[points])


def structure_from_tracks(
    tracks: Any,
    camera: Literal["affine", "projective"] = "projective",
    *,
    loss: Literal["l2", "l1"] = "l2",
    strategy: Strategy = "wiberg",
    starts: int | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> StructureAndMotion:
    """Minimise the reprojection error of `tracks` (frames, points, 2), which are NaN where a point is not seen."""
    tracks = floats(tracks, "the tracks").copy()
    if tracks.ndim != 3 or tracks.shape[2] != 2 or np.isinf(tracks).any():
        raise InputError(f"tracks must be finite or NaN, and of shape (frames, points, 2), not {tracks.shape}")
    checked_choice("camera", camera, ("affine", "projective"))
    checked_choice("loss", loss, ("l2", "l1"))
    tracks[np.isnan(tracks).any(axis=2)] = np.nan
    least = 4 if camera == "affine" else 7
    frames, points = determined(observed := ~np.isnan(tracks[..., 0]), least, 2)
    core = np.ix_(frames, points)
    if not frames.any() or not connected(observed[core]).all():
        raise InputError(f"the tracks must tie the frames together, each by {least} points that are seen twice")
    center, scale = np.nanmean(tracks[core], axis=(0, 1)), 2 * np.nanstd(tracks[core], axis=(0, 1)).mean()
    if not scale > 0:
        raise InputError("every track is at the same pixel")
    attempt, plain = _affine if camera == "affine" else _projective, (tracks[core] - center) / scale
    with using_threads(threads):
        chosen, close = (L1(), 1e-3) if loss == "l1" else (Loss(), 1e-5)
        best = best_of(lambda rng: attempt(plain, chosen, strategy, rng), starts, seed, close, 1e-14 * observed.sum())
    cameras, places = np.full((len(frames), 3, 4), np.nan), np.full((len(points), 4), np.nan)
    cameras[frames] = np.array([[scale, 0, center[0]], [0, scale, center[1]], [0, 0, 1]]) @ best.result[0]
    places[points] = best.result[1]
    images = np.einsum("fij,pj->fpi", cameras, places)
    with np.errstate(all="ignore"):
        pixels = images[..., :2] / images[..., 2:]
    return StructureAndMotion(
        cameras, places, pixels, float(np.sqrt(np.nanmean((pixels - tracks) ** 2))), best.starts, best.agreeing
    )
