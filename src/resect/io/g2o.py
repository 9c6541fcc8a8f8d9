"""g2o pose graphs in the plane or in space."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resect.geometry.manifolds import Pose2
from resect.geometry.rotations import Pose3, pose_matrices, quaternion_from_rotation, rotation_from_quaternion
from resect.io.numbers import LARGEST
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.sfm.plain_adjustment import PoseGraph

_WIDTHS = {"VERTEX_SE2": 4, "EDGE_SE2": 11, "VERTEX_SE3:QUAT": 8, "EDGE_SE3:QUAT": 30}


@dataclass(frozen=True)
class G2oText:
    """The file's lines, of which only the vertices' change."""

    lines: list[str]
    vertex_lines: list[int]


def _poses(rows: Array) -> Array:
    return (
        rows
        if rows.shape[1] == 3
        else pose_matrices(rotation_from_quaternion.evaluate(rows[:, [6, 3, 4, 5]]), rows[:, :3])
    )


def read_g2o(path: Path, text: bytes) -> tuple[PoseGraph, G2oText]:
    lines, fixed, dimensions = text.decode(errors="surrogateescape").splitlines(), [], set()
    vertices: dict[int, tuple[int, list[float]]] = {}
    edges: list[tuple[int, int, int, list[float]]] = []
    for number, line in enumerate(lines):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        try:
            if (tag := words[0].upper()) == "FIX":
                fixed += [(number, int(word)) for word in words[1:]]
                continue
            if tag not in _WIDTHS or len(words) - 1 != _WIDTHS[tag]:
                raise ValueError(
                    f"{tag} takes {_WIDTHS[tag]} numbers"
                    if tag in _WIDTHS
                    else f"{tag[:30]!r} is not among {', '.join(_WIDTHS)}"
                )
            values = list(map(float, words[2 + tag.startswith("EDGE") :]))
            dimensions.add(planar := tag.endswith("2"))
            if (
                len(dimensions) > 1
                or not math.hypot(*values) <= LARGEST
                or not (planar or math.hypot(*values[3:7]) > 1e-6)
            ):
                raise ValueError("it mixes 2D and 3D" if len(dimensions) > 1 else "it holds no valid pose")
            if tag.startswith("EDGE"):
                edges.append((number, int(words[1]), int(words[2]), values))
            elif vertices.setdefault(int(words[1]), (number, values))[0] != number:
                raise ValueError(f"vertex {words[1]} is defined twice")
        except ValueError as error:
            raise InputError(f"{path}, line {number + 1}: {str(error)[:200]}") from None
    for number, *ids in (*fixed, *(edge[:3] for edge in edges)):
        if missing := [vertex for vertex in ids if vertex not in vertices]:
            raise InputError(f"{path}, line {number + 1}: vertex {missing[0]} is not defined")
    if not edges:
        raise InputError(f"{path} has no edges")
    place, table = {vertex: k for k, vertex in enumerate(vertices)}, np.array([edge[3] for edge in edges])
    width, freedom = (3, 3) if dimensions == {True} else (7, 6)
    information, (rows, columns) = np.empty((len(edges), freedom, freedom)), np.triu_indices(freedom)
    information[:, rows, columns] = information[:, columns, rows] = table[:, width:]
    if freedom == 6:  # g2o has the translation first
        information = np.roll(information, 3, axis=(1, 2))
    held = np.isin(np.arange(len(place)), [place[vertex] for _, vertex in fixed] or [0])
    poses = _poses(np.array([values for _, values in vertices.values()]))
    pairs = np.array([(place[edge[1]], place[edge[2]]) for edge in edges])
    graph = PoseGraph(Pose2 if freedom == 3 else Pose3, poses, held, pairs, _poses(table[:, :width]), information)
    return graph, G2oText(lines, [number for number, _ in vertices.values()])


def g2o_lines(poses: Array, original: G2oText) -> Iterable[str]:
    if poses.ndim == 3:
        poses = np.hstack([poses[:, :, 3], np.roll(quaternion_from_rotation.evaluate(poses[:, :, :3]), -1, axis=1)])
    lines = list(original.lines)
    for number, pose in zip(original.vertex_lines, poses.tolist(), strict=True):
        lines[number] = " ".join([*lines[number].split()[:2], *map(repr, pose)])
    return lines
