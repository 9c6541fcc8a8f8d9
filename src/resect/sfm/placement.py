"""Putting a model on the map, or at least upright: a similarity from geotags, control points and the photos' up."""

import math
from dataclasses import dataclass, replace

import numpy as np

from resect.fit.planar_similarity import PLANAR_SIMILARITY
from resect.geometry.alignment import Similarity
from resect.geometry.rotations import Pose3, pose_matrices
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.losses import Cauchy
from resect.optimize.problem import Problem, residual
from resect.runtime.arrays import Array, lengths
from resect.sfm.anchors import ROBUST_BEYOND, Anchors, add_offsets, hold_upright
from resect.sfm.control import Sighted, consistent_control, sight_control
from resect.sfm.data import Reconstruction
from resect.sfm.geotag_errors import find_flights, geotag_weights
from resect.sfm.positions import position_prior
from resect.sfm.upright import Up, across_cameras, leveling, turns_about_z, up_candidates
from resect.symbolic.scalar import Scalar, exp
from resect.symbolic.values import Vector, Vector3

_UNSTATED_WANDER_M = 1.5  # how far a receiver's error may drift smoothly, which no residual shows
_OFFSET_DEVIATIONS_M = np.array([5.0, 5.0, 15.0])
_CONTROL_DEVIATION_M = 0.02
_TAG_SHARE = 0.02  # the most that all geotags weigh, beside control points that fix the datum


@dataclass(frozen=True)
class GroundPlan:
    """A level similarity that puts most points on their targets."""

    similarity: Similarity
    up: Up
    scatter: float
    """The typical miss, in metres."""
    width: float
    """The fitted points' diameter, roughly."""

    @property
    def informative(self) -> bool:
        return self.width > 4 * self.scatter


def fit_ground_plan(points: Array, targets: Array, ups: list[Up], seed: int) -> GroundPlan | None:
    """For targets (n, 2 or 3) with NaN where there is none. A later `up` has to fit clearly better."""
    known, plans = np.isfinite(targets[:, 0]) & np.isfinite(points[:, 0]), []
    points, targets = points[known], targets[known]
    if len(points) < 2 or not (radius := np.median(lengths(targets[:, :2] - np.median(targets[:, :2], axis=0)))) > 0:
        return None
    for up in ups:
        level = points @ leveling(up.direction).T
        rows, threshold = np.column_stack([level[:, :2], targets[:, :2]]), radius / 2
        fits = PLANAR_SIMILARITY.fit(rows, np.array([0, len(rows)]), threshold, samples=(50, 500), seed=seed)
        factor, shift = np.nan_to_num(fits.models[0]).view(complex)
        if factor == 0:
            continue
        rotation = turns_about_z(np.angle([factor]))[0] @ leveling(up.direction)
        misses = (
            targets
            - Similarity(abs(factor), rotation, np.array([shift.real, shift.imag, 0]))(points)[:, : targets.shape[1]]
        )
        heights = misses[:, 2:][np.isfinite(misses[:, 2:])]
        translation = np.array(
            [shift.real, shift.imag, np.median(heights) if len(heights) else -abs(factor) * np.median(level[:, 2])]
        )
        scatter = np.median(lengths(misses[:, :2])) * (len(rows) / max(len(rows) - 2, 0.5)) ** 0.5
        width = math.sqrt(12 * np.var(level[fits.inliers, :2], axis=0).sum()) * abs(factor)
        slope = np.median(np.abs(heights - translation[2])) if len(heights) else 0
        plans.append(
            (
                math.hypot(scatter, slope, 0.02 * radius),
                GroundPlan(Similarity(abs(factor), rotation, translation), up, scatter, width),
            )
        )
    return min(enumerate(plans), key=lambda entry: entry[1][0] * 2 ** entry[0])[1][1] if plans else None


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
    points, targets = (
        np.vstack([model.centers, anchors.control.points]),
        np.vstack([collection.cues.geotags, collection.control.positions]),
    )
    weights, groups = (
        np.vstack([anchors.tag_weights, anchors.control_weights]),
        np.r_[anchors.flights, [len(anchors.offsets)] * len(anchors.control_weights)],
    )
    for rows, scale in ((np.arange(len(collection)), ROBUST_BEYOND), (np.arange(len(collection), len(points)), 1e4)):
        rows = rows[weights[rows].any(axis=1)]
        unknowns = pose[0 * rows], log_scale[0 * rows], offsets[groups[rows].astype(int)]
        problem.add(
            _mapped_miss, *unknowns, points[rows], np.nan_to_num(targets[rows]), weights[rows], loss=Cauchy(scale)
        )
    hold_upright(problem, pose[:], up.direction, 1 / up.deviation, 1.0)
    solution = problem.solve(Options(20, tolerance=1e-5, damping=1e-9))
    return Similarity(math.exp(solution[log_scale][0]), solution[pose][0, :, :3], solution[pose][0, :, 3]), solution[
        offsets
    ][:-1]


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


def _moved(model: Reconstruction, similarity: Similarity) -> Reconstruction:
    poses = pose_matrices(similarity.rotation @ model.poses[:, :, :3], similarity(model.centers))
    return replace(model, poses=poses, points=similarity(model.points))


def _upright_only(model: Reconstruction, up: Up) -> Reconstruction:
    """Centred on its points, in units of the median distance from a camera to a point that it sees."""
    rows = slice(None, None, 1 + len(model.photo) // 5000)
    points, rotation = model.points[model.tracks.point[rows]], leveling(up.direction)
    scale = 1 / float(np.median(lengths(points - model.centers[model.photo[rows]])))
    return _moved(model, Similarity(scale, rotation, -scale * rotation @ np.median(points, axis=0)))


def _fault_of_tags(
    centers: Array, tags: Array, plan: GroundPlan | None, ups: list[Up], wander: float, seed: int
) -> str | None:
    """Why geotags cannot give the model a scale, if they cannot."""
    count = np.count_nonzero(np.isfinite(tags[:, 0]))
    if plan is None:
        return "the geotags give only one position" if count else "no geotags or control points"
    if count >= 6 and plan.scatter > max(0.05 * plan.width, wander):
        mirrored = fit_ground_plan(centers, tags[:, [1, 0, 2]], ups, seed)
        if mirrored and mirrored.informative and mirrored.scatter < plan.scatter / 2 and mirrored.width > 20 * wander:
            return "the geotags are a mirror image of the cameras: latitude and longitude are probably swapped"
    return (
        None
        if plan.informative and plan.width > 4 * wander
        else "the geotags scatter about as widely as the cameras lie"
    )


def _control_weights(
    model: Reconstruction, control: Sighted, by_tags: GroundPlan | None, earlier: Anchors | None
) -> Array:
    surveyed = model.collection.control.positions
    used = np.isfinite(control.points[:, 0]) & ~model.collection.control.is_check
    if earlier:
        used &= earlier.control_weights.any(axis=1)
    if not used.any():
        return np.zeros(surveyed.shape)
    extent = math.hypot(*np.ptp(surveyed[used, :2], axis=0))
    if by_tags and np.count_nonzero(used) >= 3:  # they give the layout roughly, even if several points are wrong
        misses = (by_tags.similarity(control.points) - surveyed)[:, :2]
        fitting = used & (lengths(misses - np.median(misses[used], axis=0)) < 0.2 * by_tags.width + 3 * by_tags.scatter)
        used = fitting if 2 * fitting.sum() > used.sum() else used
    # Before an adjustment has used them, the model may be bent by a good share of its size.
    tolerance = 8 * math.hypot(_CONTROL_DEVIATION_M, control.pixel_size) if earlier else 0.02 * extent
    return (
        consistent_control(control.points, surveyed, used, tolerance, 0.05 * extent)[:, None]
        * np.isfinite(surveyed)
        / _CONTROL_DEVIATION_M
    )


def place(model: Reconstruction, earlier: Anchors | None, seed: int) -> tuple[Reconstruction, Placement]:
    """The model in the map's frame, or upright. `earlier` are the anchors that it was last adjusted with."""
    collection, seen = model.collection, model.observation_counts > 0
    cues, tags = collection.cues, np.where(seen[:, None], collection.cues.geotags, np.nan)
    ups = up_candidates(collection, model.poses[:, :, :3], seen, seed)
    if len(ups) == 1 and not cues.up_measured.any():
        ups += across_cameras(model.centers[seen], model.points[:: 1 + len(model.points) // 2000], ups[0])
    by_tags = fit_ground_plan(model.centers, tags, ups, seed)
    stated = cues.accuracies[np.isfinite(tags[:, 0] + cues.accuracies[:, 0]), 0]
    wander = np.median(stated) if len(stated) else _UNSTATED_WANDER_M
    fault = _fault_of_tags(model.centers, tags, by_tags, ups, wander, seed)
    tags_count = fault is None
    tag_misses = lengths((by_tags.similarity(model.centers) - tags)[:, :2]) if by_tags else np.full(len(tags), np.nan)
    control = sight_control(model, seed)
    control_weights = _control_weights(model, control, by_tags if tags_count else None, earlier)
    controls = np.count_nonzero(control_weights[:, 0])
    by_control = fit_ground_plan(
        control.points, np.where(control_weights > 0, collection.control.positions, np.nan), ups, seed
    )
    by_control_alone = controls >= 3 and control_weights[:, 2].any()
    plan = by_control if by_control and (by_control_alone or not tags_count) else by_tags if tags_count else None
    if plan is None:
        return _upright_only(model, ups[0]), Placement(None, str(fault), tag_misses)

    similarity, tags = plan.similarity, tags if tags_count else tags * np.nan
    flights = find_flights(cues, tags - similarity(model.centers))
    residuals, offsets = tags - similarity(model.centers), np.zeros((flights.max() + 1, 3))
    for flight, axis in np.ndindex(offsets.shape):
        own = residuals[(flights == flight) & np.isfinite(residuals[:, axis]), axis]
        offsets[flight, axis] = np.median(own) if len(own) >= 3 or (controls and len(own)) else 0
    offset_weights = np.where(control_weights.any(axis=0), 1e-3, 1 / (wander if len(stated) else _OFFSET_DEVIATIONS_M))
    for _ in range(3):
        tag_weights = geotag_weights(cues, tags - similarity(model.centers) - offsets[flights])
        if controls >= 3 and tag_weights.any():
            tag_weights *= min(1, math.sqrt(_TAG_SHARE * np.sum(control_weights**2) / np.sum(tag_weights**2)))
        anchors = Anchors(
            tag_weights, flights, offsets, offset_weights, control, control_weights, 1 / plan.up.deviation
        )
        similarity, offsets = _refined(similarity, model, plan.up, anchors)
    if not (tag_weights[:, 2].any() or control_weights[:, 2].any()):  # no height is known: the cameras' is zero
        similarity = replace(
            similarity, translation=similarity.translation - [0, 0, np.median(similarity(model.centers[seen])[:, 2])]
        )
    control = replace(control, points=similarity(control.points), pixel_size=similarity.scale * control.pixel_size)
    note = " and ".join(["control points"] * bool(controls) + ["geotags"] * tags_count)
    return _moved(model, similarity), Placement(replace(anchors, offsets=offsets, control=control), note, tag_misses)
