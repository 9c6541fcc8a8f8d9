"""Bundle adjustment, with errors weighed by the measured noise and intrinsics held in by priors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from resect.geometry.cameras import CX, FOCAL, K1, Intrinsics, Lens
from resect.geometry.rotations import Pose3
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy, Huber, Loss
from resect.optimize.problem import Problem, solve_stage
from resect.optimize.residuals import residual
from resect.optimize.solution import Solution
from resect.optimize.variables import Variables
from resect.optimize.variances import variances
from resect.runtime.arrays import Array, normalized
from resect.sfm.anchors import ROBUST_BEYOND, Anchors, add_offsets, geotag_error, hold_upright
from resect.sfm.data import Collection, Reconstruction
from resect.sfm.noise import anchor_weight, noise_px, prior_weight
from resect.sfm.positions import position_prior
from resect.sfm.view_graph import pixel_units
from resect.symbolic.function import Traced
from resect.symbolic.scalar import Scalar
from resect.symbolic.values import Vector, Vector2, Vector3

ROUGH = (FOCAL, K1)
"""The intrinsics that a rough model can already determine."""
EVERYTHING = tuple(range(8))
_LOSS = Cauchy(2.0)  # in standard deviations
_MARK_NOISE_PX = 0.5
_ALWAYS_EXACT = 200  # photos, up to which even a dense factorisation gives the variances soon
_ONE_WAY, _OBLIQUE = np.radians([4, 15])
_USUAL_READOUT_S = 0.03
_GIMBAL_NOISE, _GIMBAL_BIAS = np.radians([0.5, 2.0])


@cache
def _reprojection(lens: Lens) -> Traced[..., Vector]:
    @residual
    def reprojection(world_from_cam: Pose3, intrinsics: Intrinsics, point: Vector3, seen: Vector3) -> Vector:
        """`seen` is the pixel, and one over its standard deviation."""
        return (lens.pixel(intrinsics, world_from_cam.to_local(point)) - seen[:2]) * seen[2]

    return reprojection


@cache
def _swept_reprojection(lens: Lens) -> Traced[..., Vector]:
    @residual
    def swept_reprojection(
        world_from_cam: Pose3, intrinsics: Intrinsics, point: Vector3, seen: Vector3, readout: Scalar, sweep: Vector2
    ) -> Vector:
        return _reprojection(lens)(world_from_cam, intrinsics, point, seen) + sweep * (readout * seen[2])

    return swept_reprojection


@residual
def _readout_prior(readout: Scalar) -> Scalar:
    return readout / _USUAL_READOUT_S


@residual
def _intrinsics_prior(intrinsics: Intrinsics, expected: Intrinsics, weights: Intrinsics) -> Vector:
    return (intrinsics - expected) * weights


def _all_look_one_way(model: Reconstruction) -> bool:
    """Then a longer lens and a deeper scene give the same photos (Sturm 1997), and any small fault decides between."""
    axes = model.poses[model.observation_counts > 0, :, 2]
    cosines = axes @ normalized(np.median(axes, axis=0))
    return bool(np.quantile(cosines, 0.1) > np.cos(_ONE_WAY) and np.count_nonzero(cosines < np.cos(_OBLIQUE)) < 3)


def _prior_deviations(model: Reconstruction, pin_focals: bool) -> Array:
    """(cameras, 8) how far real cameras lie from what is expected of them."""
    collection, cameras = model.collection, model.collection.cameras
    deviations = np.tile([0.0, 1e-3, 0.0, 0.0, 0.1, 0.05, 1.5e-4, 1.5e-4], (len(cameras), 1))
    stated = 1e-3 if pin_focals and not collection.control.names and _all_look_one_way(model) else 0.05
    deviations[:, FOCAL] = cameras.focals * np.where(
        np.isin(collection.focal_sources, ("exif", "database")), stated, 0.4
    )
    deviations[:, CX:K1] = 0.01 * cameras.sizes.max(axis=1, keepdims=True)
    deviations[np.array(cameras.models) == "fisheye", K1:] = 0.05
    return deviations


def add_observations(
    problem: Problem,
    collection: Collection,
    unknowns: tuple[Variables, ...],
    photo: Array,
    point: Array,
    seen: Array,
    loss: Loss,
    shutter: tuple[Variables, Array] | None = None,
) -> None:
    """`unknowns` are the poses, intrinsics and points; `seen` is each pixel, and one over its standard deviation.

    `shutter` is the cameras' readout times, and each pixel's shift for a second of that.
    """
    (poses, intrinsics, points), camera = unknowns, collection.camera[photo]
    for lens, rows in collection.cameras.by_lens(camera):
        problem.add(
            (_swept_reprojection if shutter else _reprojection)(lens),
            poses[photo[rows]],
            intrinsics[camera[rows]],
            points[point[rows]],
            seen[rows],
            *((shutter[0][camera[rows]], shutter[1][rows]) if shutter else ()),
            loss=loss,
        )


def _add_anchors(
    problem: Problem, model: Reconstruction, anchors: Anchors, poses: Variables, points: Variables, weight: float
) -> None:
    collection, counts = model.collection, model.observation_counts
    tagged = np.flatnonzero(anchors.tag_weights.any(axis=1) & (counts > 0))
    offsets = add_offsets(problem, anchors.offsets, anchors.offset_weights, weight)
    tags = np.nan_to_num(collection.cues.geotags[tagged]), weight * anchors.tag_weights[tagged]
    problem.add(
        geotag_error, poses[tagged], offsets[anchors.flights[tagged]], *tags, loss=Cauchy(ROBUST_BEYOND * weight)
    )
    used = np.flatnonzero(anchors.control_weights.any(axis=1))
    surveyed = np.nan_to_num(collection.control.positions[used]), weight * anchors.control_weights[used]
    problem.add(position_prior, points[len(model.points) + used], *surveyed, loss=Huber(ROBUST_BEYOND * weight))
    # Anchors along one line would let the model roll about it. A gimbal's readings also keep it from bending.
    if len(measured := np.flatnonzero(collection.cues.up_measured & (counts > 0))):
        hold_upright(
            problem, poses[measured], collection.cues.ups[measured], 1 / _GIMBAL_NOISE, weight, 1 / _GIMBAL_BIAS
        )
    else:
        best = np.argmax(counts, keepdims=True)
        hold_upright(problem, poses[best], model.rotations[best, :, 2], anchors.up_weight, weight)


def _state(
    problem: Problem,
    model: Reconstruction,
    free: Sequence[int],
    noise: Array,
    anchors: Anchors | None,
    held: Array | bool = False,
    shutter: tuple[Variables, Array] | None = None,
    pin_focals: bool = True,
) -> tuple[Variables, Variables, Variables]:
    """Fills the problem, and returns its poses, intrinsics and points.

    With `pin_focals`, stated focal lengths stay as they are if the photos cannot determine them.
    """
    collection, cameras = model.collection, model.collection.cameras
    poses = problem.variables(model.poses, Pose3, held=held)
    points = problem.variables(
        np.vstack([model.points, np.nan_to_num(anchors.control.points)]) if anchors else model.points
    )
    varying = cameras.variable & np.isin(range(8), free) & ~collection.calibrated[:, None]
    varying[collection.camera[~poses.free.any(axis=1)]] = False
    intrinsics = problem.variables(cameras.intrinsics, held=~varying)

    seen = collection.features.keypoints.take(model.tracks.features, axis=0)
    seen[:, 2] = 1 / noise
    unknowns = poses, intrinsics, points
    add_observations(problem, collection, unknowns, model.photo, model.tracks.point, seen, _LOSS, shutter)
    # The weight that anchors gain must not let them swamp the prior, or the focal length collapses.
    weight = anchor_weight(model, noise) if anchors else 1.0
    weights = max(weight / 3, prior_weight(model)) / _prior_deviations(model, pin_focals)
    problem.add(_intrinsics_prior, intrinsics, collection.expected_intrinsics, weights)
    if anchors:
        _add_anchors(problem, model, anchors, poses, points, weight)
        control, sighted = collection.control, anchors.control
        used = (anchors.control_weights[control.mark_points[sighted.marks], 0] > 0) & (
            model.observation_counts[sighted.photo] > 0
        )
        marks, photo = sighted.marks[used], sighted.photo[used]
        seen = np.column_stack([control.mark_pixels[marks], weight / (_MARK_NOISE_PX * pixel_units(collection)[photo])])
        add_observations(
            problem,
            collection,
            unknowns,
            photo,
            len(model.points) + control.mark_points[marks],
            seen,
            Huber(ROBUST_BEYOND * weight),
        )
    return unknowns


def _solved(model: Reconstruction, solution: Solution, unknowns: tuple[Variables, ...]) -> Reconstruction:
    poses, intrinsics, points = (solution[own] for own in unknowns)
    collection = replace(model.collection, cameras=replace(model.collection.cameras, intrinsics=intrinsics))
    return Reconstruction(collection, poses, points[: len(model.points)], model.tracks)


def adjust(
    model: Reconstruction,
    free: Sequence[int],
    noise: Array,
    options: Options,
    anchors: Anchors | None = None,
    *,
    held: Array | bool = False,
) -> Reconstruction:
    """Refine poses, points and the `free` intrinsics, given each observation's noise in pixels.

    `held` is of the poses, as for `Problem.variables`. A photo that is held altogether holds its calibration too.
    """
    unknowns = _state(problem := Problem(), model, free, noise, anchors, held)
    return _solved(model, solve_stage(problem, replace(options, eliminate=unknowns[2])), unknowns)


def adjust_readouts(
    model: Reconstruction, sweeps: Array, anchors: Anchors | None
) -> tuple[Reconstruction, Array, Array]:
    """The model adjusted with a rolling shutter; each camera's readout time; and its standard deviation.

    `sweeps` (observations, 2) are the pixels' shifts for a second of readout time.
    """
    problem = Problem()
    readouts = problem.variables(np.zeros(len(model.collection.cameras)))
    problem.add(_readout_prior, readouts)
    unknowns = _state(problem, model, EVERYTHING, noise_px(model), anchors, shutter=(readouts, sweeps))
    solution = solve_stage(problem, Options(20, tolerance=2e-5, damping=1e-10, linear_solver="cholesky"))
    return _solved(model, solution, unknowns), solution[readouts], np.sqrt(solution.covariance(readouts).ravel())


def standard_deviations(model: Reconstruction, anchors: Anchors | None) -> tuple[Array, Array]:
    """Of each camera's centre and of each point: the root of the summed variances in x, y and z.

    Without anchors they are relative to the frame that fits the cameras best.
    """
    noise = noise_px(model)
    poses, _, points = _state(problem := Problem(), model, EVERYTHING, noise, anchors, pin_focals=False)
    centers, own = variances(problem, poses, points, insist=len(model.poses) <= _ALWAYS_EXACT)
    weight = anchor_weight(model, noise)
    return weight * np.sqrt(centers[:, 3:].sum(axis=1)), weight * np.sqrt(own[: len(model.points)].sum(axis=1))
