"""Putting a model on the map, or at least upright: a similarity from geotags, control points and the photos' up."""

import math
from dataclasses import dataclass, replace

import numpy as np

from resect.geometry.alignment import Similarity
from resect.geometry.rotations import Pose3, leveling, pose_matrices
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy
from resect.optimize.problem import Problem, solve_stage
from resect.optimize.residuals import residual
from resect.runtime.arrays import Array, lengths
from resect.sfm.anchors import ROBUST_BEYOND, Anchors, add_offsets, hold_upright
from resect.sfm.control import Sighted, sight_control
from resect.sfm.data import Reconstruction
from resect.sfm.evidence import CONTROL_DEVIATION_M, fault_of_tags, first_control, remaining_control, usable_tags
from resect.sfm.geotag_errors import find_flights, geotag_weights
from resect.sfm.ground_plan import GroundPlan, fit_ground_plan
from resect.sfm.positions import position_prior
from resect.sfm.upright import Up, across_cameras, up_candidates
from resect.symbolic.scalar import Scalar, exp
from resect.symbolic.values import Vector, Vector3

_OFFSET_DEVIATIONS_M = np.array([5.0, 5.0, 15.0])
_TAG_SHARE = 0.02  # the most that all geotags weigh, beside control points that fix the datum


@residual
def _mapped_miss(
    map_from_model: Pose3, log_scale: Scalar, offset: Vector3, point: Vector3, target: Vector3, weights: Vector3
) -> Vector:
    return position_prior(map_from_model @ (point * exp(log_scale)) + offset, target, weights)


def _refined(similarity: Similarity, model: Reconstruction, up: Up, anchors: Anchors) -> tuple[Similarity, Array]:
    """The similarity and the flights' offsets that fit the anchors best."""
    collection, problem = model.collection, Problem()
    pose = problem.variables(pose_matrices(similarity.rotation, similarity.translation)[None], Pose3)
    log_scale = problem.variables(np.log([similarity.scale]))
    # Control points have the last offset, which is held at nothing by its weight.
    weights = np.vstack([np.tile(anchors.offset_weights, (len(anchors.offsets), 1)), np.full(3, 1e6)])
    offsets = add_offsets(problem, np.vstack([anchors.offsets, np.zeros(3)]), weights)
    points = np.vstack([model.centers, anchors.control.points])
    targets = np.vstack([collection.cues.geotags, collection.control.positions])
    weights = np.vstack([anchors.tag_weights, anchors.control_weights])
    groups = np.r_[anchors.flights, [len(anchors.offsets)] * len(anchors.control_weights)]
    for rows, scale in ((np.arange(len(collection)), ROBUST_BEYOND), (np.arange(len(collection), len(points)), 1e4)):
        rows = rows[weights[rows].any(axis=1)]
        unknowns = pose[0 * rows], log_scale[0 * rows], offsets[groups[rows].astype(int)]
        problem.add(
            _mapped_miss, *unknowns, points[rows], np.nan_to_num(targets[rows]), weights[rows], loss=Cauchy(scale)
        )
    hold_upright(problem, pose[:], up.direction, 1 / up.deviation, 1.0)
    solution = solve_stage(problem, Options(20, tolerance=1e-5, damping=1e-9, eliminate=None))
    found = solution[pose][0]
    return Similarity(math.exp(solution[log_scale][0]), found[:, :3], found[:, 3]), solution[offsets][:-1]


@dataclass(frozen=True)
class Placement:
    anchors: Anchors | None
    """None if the model is not on the map."""
    note: str
    """What fixes its frame, or why nothing does."""
    tag_misses: Array
    """(photos,) how far each camera lies from its geotag on the ground, at the best fit; NaN if it has none."""

    def of_photos(self, photos: Array) -> "Placement":
        if anchors := self.anchors:
            control = replace(anchors.control, photo=np.searchsorted(photos, anchors.control.photo))
            anchors = replace(
                anchors, tag_weights=anchors.tag_weights[photos], flights=anchors.flights[photos], control=control
            )
        return Placement(anchors, self.note, self.tag_misses[photos])


def moved(model: Reconstruction, similarity: Similarity) -> Reconstruction:
    poses = pose_matrices(similarity.rotation @ model.poses[:, :, :3], similarity(model.centers))
    return replace(model, poses=poses, points=similarity(model.points))


def _upright_only(model: Reconstruction, up: Up) -> Reconstruction:
    """Centred on its points, in units of the median distance from a camera to a point that it sees."""
    rows = slice(None, None, 1 + len(model.photo) // 5000)
    points, rotation = model.points[model.tracks.point[rows]], leveling(up.direction)
    scale = 1 / float(np.median(lengths(points - model.centers[model.photo[rows]])))
    return moved(model, Similarity(scale, rotation, -scale * rotation @ np.median(points, axis=0)))


def _anchored(
    model: Reconstruction, plan: GroundPlan, tags: Array, stated: Array, control: Sighted, control_weights: Array
) -> tuple[Similarity, Anchors]:
    """From a ground plan to the best similarity, with the tags' flights, noise and wrong ones found on the way."""
    cues, similarity, controls = model.collection.cues, plan.similarity, np.count_nonzero(control_weights[:, 0])
    flights = find_flights(cues, residuals := tags - similarity(model.centers))
    offsets = np.zeros((flights.max() + 1, 3))
    for flight, axis in np.ndindex(offsets.shape):
        own = residuals[(flights == flight) & np.isfinite(residuals[:, axis]), axis]
        offsets[flight, axis] = np.median(own) if len(own) >= 3 or (controls and len(own)) else 0
    offset_deviations = np.median(stated) if len(stated) else _OFFSET_DEVIATIONS_M
    offset_weights = np.where(control_weights.any(axis=0), 1e-3, 1 / offset_deviations)
    for _ in range(2):
        tag_weights = geotag_weights(cues, tags - similarity(model.centers) - offsets[flights])
        if controls >= 3 and tag_weights.any():
            tag_weights *= min(1, math.sqrt(_TAG_SHARE * np.sum(control_weights**2) / np.sum(tag_weights**2)))
        anchors = Anchors(
            tag_weights, flights, offsets, offset_weights, control, control_weights, 1 / plan.up.deviation
        )
        similarity, offsets = _refined(similarity, model, plan.up, anchors)
    if not (tag_weights[:, 2].any() or control_weights[:, 2].any()):  # no height is known: the cameras' is zero
        height = np.median(similarity(model.centers[model.observation_counts > 0])[:, 2])
        similarity = replace(similarity, translation=similarity.translation - [0, 0, height])
    control = replace(control, points=similarity(control.points), pixel_size=similarity.scale * control.pixel_size)
    return similarity, replace(anchors, offsets=offsets, control=control)


def place(model: Reconstruction, earlier: Anchors | None, seed: int) -> tuple[Reconstruction, Placement]:
    """The model in the map's frame, or upright. `earlier` are the anchors that it was last adjusted with."""
    collection, seen = model.collection, model.observation_counts > 0
    cues, tags = collection.cues, usable_tags(collection.cues.geotags, seen)
    ups = up_candidates(collection, model.poses[:, :, :3], seen, seed)
    if len(ups) == 1 and not cues.up_measured.any():
        ups += across_cameras(model.centers[seen], model.points[:: 1 + len(model.points) // 2000], ups[0])
    by_tags = fit_ground_plan(model.centers, tags, ups, seed)
    stated = cues.accuracies[np.isfinite(tags[:, 0] + cues.accuracies[:, 0]), 0]
    fault = (
        fault_of_tags(model.centers, tags, by_tags, ups, stated, seed)
        if cues.tagged[seen].any()
        else "there are no geotags"
    )
    tags_usable = fault is None
    tag_misses = lengths((by_tags.similarity(model.centers) - tags)[:, :2]) if by_tags else np.full(len(tags), np.nan)

    control = sight_control(model, seed)
    if earlier:
        used = remaining_control(collection.control, control, earlier.control_weights[:, 0] > 0)
    else:
        used = first_control(collection.control, control, by_tags if tags_usable else None, ups, seed)
    controls = np.count_nonzero(used)
    control_weights = used[:, None] * np.isfinite(collection.control.positions) / CONTROL_DEVIATION_M
    plan = by_tags if tags_usable else None
    if controls >= 3 and (control_weights[:, 2].any() or not tags_usable):
        plan = fit_ground_plan(
            control.points, np.where(control_weights > 0, collection.control.positions, np.nan), ups, seed
        )
    if plan is None:
        return _upright_only(model, ups[0]), Placement(None, fault or "the control points coincide", tag_misses)

    similarity, anchors = _anchored(
        model, plan, tags if tags_usable else tags * np.nan, stated, control, control_weights
    )
    note = " and ".join(["control points"] * bool(controls) + ["geotags"] * tags_usable)
    return moved(model, similarity), Placement(anchors, note, tag_misses)
