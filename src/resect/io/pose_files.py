"""Camera poses from any file that holds them: a model, a table with names, or a trajectory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resect.geometry.rotations import pose_matrices, rotation_from_quaternion, transposed
from resect.io.saved_model import SavedModel
from resect.io.tables import find_header, read_rows
from resect.io.trajectories import read_trajectory
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError

_NUMBERS = ("qw", "qx", "qy", "qz", "x", "y", "z")
_COLUMNS = {"name": ("name", "image", "imagename", "filename", "photo", "file", "label")} | {k: (k,) for k in _NUMBERS}


@dataclass(frozen=True)
class Poses:
    """With names or with times."""

    poses: Array
    """(n, 3, 4) world_from_cam, as [R | centre]."""
    names: tuple[str, ...] | None = None
    times: Array | None = None


def read_poses(path: Path, prefer_times: bool = False) -> Poses:
    """A model's are in the order of their names. `prefer_times` takes a clip's trajectory over its keyframes."""
    if path.is_dir() and prefer_times and (path / "trajectory.txt").is_file():
        path = path / "trajectory.txt"
    if path.is_dir():
        saved = SavedModel.open(path)
        return Poses(saved.model.poses[order := saved.name_order], tuple(saved.model.names[k] for k in order))
    rows = read_rows(path)
    if not (header := find_header(rows, _COLUMNS, list(_COLUMNS))):
        if find_header(rows, _COLUMNS, ["name"]):
            raise InputError(f"{path} needs the columns {', '.join(_COLUMNS)}")
        trajectory = read_trajectory(path)
        return Poses(pose_matrices(trajectory.world_from_cam, trajectory.centers), times=trajectory.times)
    columns, rows = header[1], [row for row in rows[header[0] + 1 :] if not row.text.startswith("#")]
    rows = rows[bool(rows) and not rows[0].numeric() :]  # a row of units
    table = np.array([[row.number(columns[key], key) for key in _NUMBERS] for row in rows]).reshape(-1, 7)
    if len(wrong := np.flatnonzero(np.abs(lengths(table[:, :4]) - 1) > 0.02)):
        raise rows[wrong[0]].error("qw, qx, qy and qz are no unit quaternion")
    if not rows:
        raise InputError(f"{path} has no poses")
    poses = pose_matrices(transposed(rotation_from_quaternion.evaluate(table[:, :4])), table[:, 4:])
    return Poses(poses, tuple(row.cell(columns["name"]) for row in rows))
