"""Poisson image editing (Pérez, Gangnet and Blake 2003)."""

import numpy as np

from resect.linear.grid_matrix import GridMatrix
from resect.linear.solver import Solver
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.memory import require_memory
from resect.runtime.threads import parallel_map

_ENDS = ((np.s_[:-1, :], np.s_[1:, :]), (np.s_[:, :-1], np.s_[:, 1:]))


def _window(mask: Array, at: tuple[int, int], target_shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The part of the target under the mask, and one pixel around it."""
    window = []
    for axis in (0, 1):
        covered = np.flatnonzero(mask.any(axis=1 - axis)) + at[1 - axis]
        if len(covered) == 0:
            raise InputError("the mask is empty: it must be white, or true, where the source is to be taken")
        window.append(slice(*np.clip([covered[0] - 1, covered[-1] + 2], 0, target_shape[axis]).tolist()))
    return tuple(window)


def _laplacian(region: Array) -> GridMatrix:
    """With the pixels outside the region held, and the picture's own border free."""
    matrix = GridMatrix(region.shape, ())
    degrees = np.zeros(region.shape, np.uint8)
    for (first, second), reach in zip(_ENDS, ((1, 0), (0, 1)), strict=True):
        matrix.plane(reach)[second] -= region[first] & region[second]
        degrees[first] += 1
        degrees[second] += 1
    matrix.plane((0, 0))[:] = degrees * region
    return matrix


def _right_side(source: Array, target: Array, region: Array, mixed: bool) -> Array:
    """For the correction to the source, which outside the region is target − source."""
    held, side = np.where(region, 0, target - source), np.zeros_like(source)
    for axis, (first, second) in enumerate(_ENDS):
        side[first] += held[second]
        side[second] += held[first]
        if mixed:
            own, other = np.diff(source, axis=axis), np.diff(target, axis=axis)
            extra = (other - own) * (np.abs(other) > np.abs(own))
            side[first] -= extra
            side[second] += extra
    return side * region


def blend(
    source: Array, target: Array, mask: Array | None = None, *, at: tuple[int, int] = (0, 0), mixed: bool = False
) -> Array:
    """A copy of the target in which the masked pixels have the source's gradients, and join the rest seamlessly.

    Args:
        source: (height, width) or (height, width, channels).
        target: Of any size, with as many channels. The result has its type; integers are rounded and clipped.
        mask: Of the source's height and width. By default all of it.
        at: The (x, y) in the target of the source's top left pixel. What falls outside is cut off.
        mixed: Keep the target's gradient where it is the stronger.
    """
    source, result = np.atleast_3d(source), np.array(target)
    mask, pixels = np.ones(source.shape[:2], bool) if mask is None else np.asarray(mask, bool), np.atleast_3d(result)
    if source.shape[2:] != pixels.shape[2:] or result.ndim not in (2, 3):
        raise InputError(f"the source has shape {source.shape} and the target {pixels.shape}: their channels differ")
    if mask.shape != source.shape[:2]:
        raise InputError(f"the mask has shape {mask.shape}, and the source {source.shape[:2]}; they must be equal")
    window = _window(mask, at, pixels.shape)
    rows, columns = (np.arange(part.start, part.stop) - shift for part, shift in zip(window, at[::-1], strict=True))
    padded = np.pad(mask, 1).take(rows + 1, 0, mode="clip")
    if not (region := padded.take(columns + 1, 1, mode="clip")).any():
        raise InputError(f"at {at[0]} {at[1]}, the masked part of the source lies outside the target")
    require_memory(400 * region.size, f"blending {region.size:,} pixels", "scale the pictures down")
    matrix, is_loose = _laplacian(region), region.all()
    matrix.bands[0, 0] += is_loose  # with no border to meet, the target's mean is kept
    solver, exact = Solver(matrix), np.result_type(source, pixels, np.float32)

    planes = np.moveaxis(source.take(rows, 0, mode="clip").take(columns, 1, mode="clip"), 2, 0)

    def blend_channel(channel: int) -> None:
        patch = planes[channel].astype(exact)
        under = pixels[window][..., channel]
        side = _right_side(patch, under, region, mixed).ravel()
        values = (
            solver.twin().solve(side, tolerance=1e-3 if pixels.itemsize == 1 else 1e-7).reshape(region.shape) + patch
        )
        if is_loose:
            values += under.mean() - values.mean()
        if pixels.dtype.kind in "iu":
            np.clip(np.rint(values, out=values), np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max, out=values)
        np.copyto(under, values, "unsafe", where=region)

    parallel_map(blend_channel, range(source.shape[2]))
    return result
