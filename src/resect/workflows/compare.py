"""A model's cameras against a reference: pair them, align them, measure."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from resect.geometry.alignment import pose_errors
from resect.io.atomic import check_output
from resect.io.pose_files import Poses, read_poses
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.workflows import PathName


def _stem(name: str) -> str:
    """Spreadsheets drop the zeros before a number."""
    return PureWindowsPath(name).stem.casefold().lstrip("0")


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, lambda name: PureWindowsPath(name).name.casefold(), _stem)


def _by_name(first: tuple[str, ...], second: tuple[str, ...]) -> Array:
    """By the spelling that pairs most. A spelling that two photos share pairs neither."""

    def places(names: tuple[str, ...], spell: Callable[[str], str]) -> dict[str, int]:
        counts = Counter(keys := [spell(name) for name in names])
        return {key: k for k, key in enumerate(keys) if counts[key] == 1}

    tables = [(places(first, spell), places(second, spell)) for spell in _SPELLINGS]
    return np.array(max(([(k, b[key]) for key, k in a.items() if key in b] for a, b in tables), key=len))


def _by_time(first: Array, second: Array) -> Array:
    """Each other's nearest, and under half of the finer step apart."""
    forth, back = (np.searchsorted((b[1:] + b[:-1]) / 2, a) for a, b in ((first, second), (second, first)))
    reach = min(np.median(np.diff(times)) for times in (first, second)) / 2
    own = np.flatnonzero((back[forth] == np.arange(len(first))) & (np.abs(second[forth] - first) < reach))
    return np.column_stack([own, forth[own]])


def _paired(model: Poses, reference: Poses) -> tuple[Array, str]:
    if model.names and reference.names:
        return _by_name(model.names, reference.names), "name"
    # Whole numbers count frames, and cannot be set against seconds.
    first, second = model.times, reference.times
    if first is not None and second is not None and np.any(first % 1) == np.any(second % 1):
        return _by_time(first, second), "time"
    counts = len(model.poses), len(reference.poses)
    if counts[0] != counts[1]:
        raise InputError(
            f"the two share neither names nor a clock, and {counts[0]} poses cannot be paired in order with "
            f"{counts[1]}; give both names, or both times"
        )
    return np.column_stack([np.arange(counts[0])] * 2), "order"


def _summary(errors: Array) -> dict[str, float]:
    return {"median": float(np.median(errors)), "rms": float(np.sqrt(np.mean(errors**2))), "max": float(errors.max())}


def compare(
    model: PathName, reference: PathName, *, plot: PathName | None = None, keep_scale: bool = False
) -> dict[str, Any]:
    """The errors of a model's cameras, after the least-squares similarity onto a reference and in its unit.

    Args:
        model: A folder of results, a COLMAP model, a table of poses, or a TUM or KITTI trajectory.
        reference: Any of the same.
        plot: A .png, .svg or .pdf to draw the cameras and their errors in.
        keep_scale: Only turn and shift the model.
    """
    paths = Path(model), Path(reference)
    if plot is not None:
        from resect.report.comparison import plot_comparison
        from resect.report.figures import FIGURE_SUFFIXES

        check_output(Path(plot), *paths, suffixes=FIGURE_SUFFIXES)
    files = {path: read_poses(path) for path in paths if not path.is_dir()}
    timed = any(poses.times is not None for poses in files.values())
    ours, theirs = (files.get(path) or read_poses(path, timed) for path in paths)
    if min(len(ours.poses), len(theirs.poses)) < 3:
        raise InputError("an alignment takes three poses or more on each side")
    pairs, key = _paired(ours, theirs)
    if len(pairs) < 3:
        raise InputError(f"{model} and {reference} share {len(pairs)} poses by {key}; an alignment takes three")
    poses, truth = ours.poses[pairs[:, 0]], theirs.poses[pairs[:, 1]]
    for path, own in zip(paths, (poses, truth), strict=True):
        if not (np.isfinite(own).all() and np.ptp(own[:, :, 3], axis=0).any()):
            raise InputError(f"the cameras of {path} are all in one place or not finite, and cannot be aligned")
    errors = pose_errors(poses, truth, keep_scale)
    if plot is not None:
        plot_comparison(
            errors.alignment(poses[:, :, 3]), truth[:, :, 3], errors.positions, errors.rotations_deg, Path(plot)
        )
    labels = ours.names or np.asarray(ours.times).tolist()
    return {
        "matched": len(pairs),
        "matched_by": key,
        "model_poses": len(ours.poses),
        "reference_poses": len(theirs.poses),
        "scale": errors.alignment.scale,
        "rotation": errors.alignment.rotation.tolist(),
        "translation": errors.alignment.translation.tolist(),
        "position": _summary(errors.positions),
        "rotation_deg": _summary(errors.rotations_deg),
        "poses": [
            {"name" if ours.names else "time": labels[k], "position": position, "rotation_deg": angle}
            for k, position, angle in zip(
                pairs[:, 0], errors.positions.tolist(), errors.rotations_deg.tolist(), strict=True
            )
        ],
    }
