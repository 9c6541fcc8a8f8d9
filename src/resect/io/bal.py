"""Bundle Adjustment in the Large, and Bundler's v0.3: one camera model, in two layouts."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resect.geometry.rotations import rotation_from_vector, vector_from_rotation
from resect.io.number_stream import Numbers
from resect.io.numbers import lines_of, ragged_lines, unix_lines
from resect.runtime.arrays import Array, rows_of_groups, starts_from_sizes
from resect.runtime.kernel import kernel
from resect.sfm.plain_adjustment import BalScene


def read_bal(path: Path, text: bytes) -> BalScene:
    numbers = Numbers(path, text)
    numbers.take(1, 3, "line of counts")
    cameras, points, count = numbers.indices(np.arange(3), 10**15, "whole").tolist()
    pixels = numbers.take(count, 4, "observations")[:, 2:]
    camera_rows = numbers.take(cameras, 9, "cameras")
    positions = numbers.take(points, 3, "points")
    numbers.finish()
    camera, point = (
        numbers.indices(np.arange(first, 4 * count + 3, 4), *named)
        for first, named in ((3, (cameras, "camera")), (4, (points, "point")))
    )
    rows = camera_rows[:, 3:6].copy(), camera_rows[:, 6:].copy()
    return BalScene(
        rotation_from_vector.evaluate(camera_rows[:, :3]), *rows, positions.copy(), camera, point, pixels.copy()
    )


def bal_lines(scene: BalScene) -> Iterable[str]:
    yield f"{len(scene.rotations)} {len(scene.points)} {len(scene.pixels)}"
    for first in range(0, len(scene.pixels), 100_000):
        yield from lines_of(
            np.column_stack([own[first : first + 100_000] for own in (scene.camera, scene.point, scene.pixels)]),
            "%d %d %r %r",
        )
    cameras = np.hstack([vector_from_rotation.evaluate(scene.rotations), scene.translations, scene.intrinsics])
    yield from lines_of(np.append(cameras, scene.points)[:, None], "%r")


@dataclass(frozen=True)
class BundlerExtras:
    colors: Array
    keys: Array
    """Each observation's keypoint number."""
    placed: Array
    """(cameras,) False for one that the file gives as zeros."""


@kernel
def _find_points(values: Array, at: int, heads: Array) -> tuple[int, int]:
    """A point is seven numbers, of which the last counts its views. Returns how many are whole, and where they end."""
    for point in range(len(heads)):
        size = values[at + 6] if at + 7 <= len(values) else -1.0
        if size < 0 or size != np.floor(size) or at + 7 + 4 * size > len(values):
            return point, at
        heads[point], at = at, at + 7 + 4 * int(size)
    return len(heads), at


def read_bundler(path: Path, text: bytes) -> tuple[BalScene, BundlerExtras]:
    numbers = Numbers(path, b"\n" + unix_lines(text).lstrip().partition(b"\n")[2])
    numbers.take(1, 2, "line of counts")
    cameras, points = numbers.indices(np.arange(2), 10**15, "whole").tolist()
    rows, heads = numbers.take(cameras, 15, "cameras"), np.empty(min(points, len(numbers.values)), int)
    found, numbers.at = _find_points(numbers.values, numbers.at, heads)
    if found < points:  # these steps name the fault
        numbers.take(1, 7, f"of its {points:,} points")
        numbers.take(int(numbers.indices(np.array([numbers.at - 1]), 10**9, "view")[0]), 4, "views of a point")
    numbers.finish()
    sizes = numbers.values[heads + 6].astype(int)
    starts, ranks = rows_of_groups(starts_from_sizes(sizes), np.arange(points))
    views = np.repeat(heads + 7 - 4 * starts[:-1], sizes) + 4 * ranks
    own = numbers.values[heads[:, None] + np.arange(6)]
    seen = numbers.values[views[:, None] + np.arange(4)]
    placed = np.abs(rows[:, 3:12]).sum(axis=1) > 0
    rotations = np.where(placed[:, None, None], rows[:, 3:12].reshape(-1, 3, 3), np.eye(3))
    observations = numbers.indices(views, cameras, "camera"), np.repeat(np.arange(points), sizes), seen[:, 2:]
    return BalScene(rotations, rows[:, 12:], rows[:, :3], own[:, :3], *observations), BundlerExtras(
        own[:, 3:], seen[:, 1], placed
    )


def bundler_lines(scene: BalScene, extras: BundlerExtras) -> Iterable[str]:
    yield f"# Bundle file v0.3\n{len(scene.rotations)} {len(scene.points)}"
    cameras = np.hstack([scene.intrinsics, scene.rotations.reshape(-1, 9), scene.translations]) * extras.placed[:, None]
    yield from lines_of(cameras.reshape(-1, 3), "%r %r %r")
    starts = np.searchsorted(scene.point, np.arange(len(scene.points) + 1))
    heads = np.column_stack([scene.points, extras.colors, np.diff(starts)])
    views = np.column_stack([scene.camera, extras.keys, scene.pixels])
    yield from ragged_lines(heads, "%r %r %r\n%d %d %d\n%d", views, " %d %d %r %r", starts)
