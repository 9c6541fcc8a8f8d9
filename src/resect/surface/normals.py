"""Depth from a normal map, with discontinuities found by bilateral weighting (Cao et al. 2022).

Two neighbours' normals predict the step between them. Each pixel vouches mostly for the side where the surface
steps less, so an occluding edge ends up vouched for by neither. A step far from its prediction loses weight too.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from resect.linear.grid_matrix import GridMatrix
from resect.linear.solver import Solver
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError
from resect.surface.grid import check_memory

_SHARPNESS = 2.0
_MISS = 1.0  # pixels by which a step differs from its prediction when its weight is halved
_ROUNDS = 40
_SETTLED = 0.003  # pixels of mean movement in a round
_RELAXATION = 0.7  # full steps flip an edge back and forth between two neighbouring pixels
_INERTIA = 1e-4  # holds each step near its last value, so that a part that is cut off all round stays where it was
_GRAZING = 0.02  # the cosine below which a normal no longer tells a slope


@dataclass(frozen=True)
class Depth:
    depth: Array
    """(height, width) away from the camera; NaN outside the mask. Each connected region has a mean of 0 pixels,
    or in perspective a geometric mean of 1."""
    discontinuities: Array
    """(height, width) true where a pixel is cut from its neighbour to the right or below."""
    regions: int
    """How many parts the mask has. Normals do not tell how their depths compare."""


class _Edges:
    """The pairs of neighbours along one axis. A pixel's slope is −tilt / facing, and a pair's the mean of two."""

    def __init__(self, axis: int, mask: Array, facing: Array, tilt: Array) -> None:
        self._axis, facing = axis, np.minimum(facing, -_GRAZING)
        first, second = self._ends = [(slice(None),) * axis + (end,) for end in (slice(-1), slice(1, None))]
        self.joined, self._trust = mask[first] & mask[second], facing**2
        self._wanted = -((tilt / facing)[first] + (tilt / facing)[second]) / 2 * self.joined
        self._steps, self._forward = self._wanted, np.full(mask.shape, 0.5)
        self._agreement = self.joined * 1.0

    def _weights(self) -> Array:
        first, second = self._ends
        return ((self._trust * self._forward)[first] + (self._trust * (1 - self._forward))[second]) * self._agreement

    @property
    def cut(self) -> Array:
        return self.joined & (self._forward[self._ends[0]] + 1 - self._forward[self._ends[1]] < 0.1)

    def add_to(self, matrix: GridMatrix, side: Array) -> None:
        weights, inertia = self._weights(), _INERTIA * self.joined
        matrix.add_squares([(0, 0, -1), (1 - self._axis, self._axis, 1)], weights + inertia)
        pull = weights * self._wanted + inertia * self._steps
        side[self._ends[0]] -= pull
        side[self._ends[1]] += pull

    def reweigh(self, z: Array) -> None:
        self._steps, balance = np.diff(z, axis=self._axis) * self.joined, np.zeros(z.shape)
        balance[self._ends[0]] -= self._steps**2
        balance[self._ends[1]] += self._steps**2
        misses = np.minimum(*(self._trust[end] for end in self._ends)) * (self._steps - self._wanted) ** 2
        self._agreement = self.joined / (1 + misses / _MISS**2)
        self._forward += _RELAXATION * (expit(_SHARPNESS * self._trust * balance) - self._forward)


def _integrate(edges: tuple[_Edges, _Edges], pinned: Array, inside: Array, rounds: int) -> Array:
    z = np.zeros(inside.size)
    for round_ in range(rounds):
        for own in edges if round_ else ():
            own.reweigh(z.reshape(inside.shape))
        matrix, side = GridMatrix(inside.shape, ()), np.zeros(inside.shape)
        matrix.bands[0, pinned] = 1
        for own in edges:
            own.add_to(matrix, side)
        previous, z = z, Solver(matrix).solve(side.ravel(), start=z, tolerance=3e-4 if round_ else 1e-6)
        if round_ > 3 and np.abs(z - previous).sum() < _SETTLED * inside.sum():
            break
    return z.reshape(inside.shape)


def _checked(normals: Array, mask: Array | None) -> tuple[Array, Array]:
    normals = np.asarray(normals)
    if normals.ndim != 3 or normals.shape[2] != 3 or (mask is not None and np.shape(mask) != normals.shape[:2]):
        raise InputError("give normals of shape (height, width, 3), and a mask of shape (height, width)")
    check_memory(normals.shape[:2])
    if normals.dtype.kind == "u":
        normals = normals * (2 / np.iinfo(normals.dtype).max) - 1
        normals[lengths(normals) > 1.5] = 0  # a black or white background
    sizes = lengths(normals)
    inside = np.isfinite(sizes) & (sizes > 0.05) & (True if mask is None else np.asarray(mask, bool))
    if not inside.any():
        raise InputError("the mask holds no normal")
    return np.divide(normals, sizes[..., None], out=np.zeros(normals.shape), where=inside[..., None]), inside


def integrate_normals(
    normals: Array, mask: Array | None = None, *, camera: Array | None = None, discontinuities: bool = True
) -> Depth:
    """The surface that a normal map shows.

    Args:
        normals: (height, width, 3) with x right, y up and z towards the viewer. Unsigned integers span −1 to 1.
        mask: (height, width) true on the object. Normals that are NaN, zero, black or white are left out too.
        camera: The 3 × 3 intrinsic matrix, with the first pixel's centre at (0, 0). Without it, orthographic.
        discontinuities: If false, plain least squares.
    """
    normals, mask = _checked(normals, mask)
    box = ndimage.find_objects(mask.astype(np.uint8))[0]
    inside, (nx, ny, facing) = mask[box], np.moveaxis(normals[box] * [1, -1, -1], 2, 0)
    focal, aspect = 1.0, 1.0
    if camera is not None:
        if np.shape(camera) != (3, 3) or not np.isfinite(camera).all() or min(np.diagonal(camera)) <= 0:
            raise InputError("the camera must be a 3 × 3 matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
        # The unknown is focal · log depth. Its equations are the orthographic ones, with n · ray for nz.
        (focal, skew, cx), (_, focal_y, cy), _ = np.asarray(camera, float)
        rows, columns = np.ogrid[box]
        y, aspect = (rows - cy) / focal_y, focal_y / focal
        facing, ny = facing + nx * (columns - cx - skew * y) / focal + ny * y, ny - nx * skew / focal
    if np.median(facing[inside]) >= 0:
        raise InputError("most normals face away from the camera; their z must point towards the viewer")
    edges = _Edges(0, inside, facing * aspect, ny), _Edges(1, inside, facing, nx)
    regions, count = ndimage.label(inside)
    surest = ndimage.maximum_position(-facing, regions, range(1, count + 1))
    pinned = np.array(surest) @ [inside.shape[1], 1]
    z = _integrate(edges, pinned, inside, _ROUNDS if discontinuities else 1)
    z -= np.append(0, ndimage.mean(z, regions, range(1, count + 1)))[regions]
    depth, cut = np.full(mask.shape, np.nan), np.zeros(mask.shape, bool)
    depth[box] = np.where(inside, z if camera is None else np.exp(z / focal), np.nan)
    cut[box][:-1] |= edges[0].cut
    cut[box][:, :-1] |= edges[1].cut
    return Depth(depth, cut, count)
