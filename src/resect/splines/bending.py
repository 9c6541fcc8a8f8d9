"""Derivatives of a quadtree spline, as matrices over its values at all nodes."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.splines.quadtree import CORNERS, Quadtree, weighted_rows


def slope_weights(tree: Quadtree, leaves: Array, direction: Array) -> Array:
    """(n, 4) of each leaf's corners, for its mean slope times a direction (2,) or (n, 2)."""
    return direction @ (CORNERS - 0.5).T / tree.sizes[leaves, None]


class Bending(NamedTuple):
    rows: csr_array
    """(n, nodes) whose squares sum to the thin plate's ∬ z_xx² + 2 z_xy² + z_yy²."""
    leaves: Array
    """(n, 3) that each row spans, the largest first."""


def bending(tree: Quadtree) -> Bending:
    """A row for each leaf's twist, and one for the change of slope across each side.

    A side belongs to the larger leaf. That is compared with the mean of its two neighbours, which has no twist in it.
    """
    every, sizes = np.arange(len(tree.leaves)), tree.sizes
    leaves = [np.column_stack([every] * 3)]
    weights = [np.pad(2**0.5 * np.array([1, -1, 1, -1]) / sizes[:, None], [(0, 0), (0, 8)])]
    for outward in np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]):
        beyond = tree.centers + outward * (sizes[:, None] + 1) / 2
        a, b = (tree.locate(beyond + outward[::-1] * sizes[:, None] * side) for side in (-0.25, 0.25))
        owned = (sizes[a] < sizes) | ((sizes[a] == sizes) & (outward.sum() > 0))
        owned &= np.all((beyond > 0) & (beyond < tree.extent), axis=1)
        leaves.append(np.column_stack([every, a, b])[owned])
        own, near, other = (slope_weights(tree, leaf, outward) for leaf in leaves[-1].T)
        length_over_distance = (2 * sizes / (sizes + sizes[a]))[owned, None]
        weights.append(np.hstack([-own, near / 2, other / 2]) * np.sqrt(length_over_distance))
    spanned = np.concatenate(leaves)
    rows = weighted_rows(tree.corners[spanned].reshape(-1, 12), np.concatenate(weights), len(tree.nodes))
    return Bending(rows, spanned)


def refined_by_curvature(tree: Quadtree, spline: Array, tolerance: float, ignored: Array | None = None) -> Quadtree:
    """Splits leaves, up to twice, that are further than `tolerance` from the curved surface which the spline suggests.

    No curvature is measured across `ignored` leaves (a mask).
    """
    if not tolerance > 0:
        raise InputError(f"the tolerance must be positive, not {tolerance}")
    rows, spanned = bending(tree)
    sizes = tree.sizes[spanned]
    sags = np.abs(rows @ (tree.basis @ spline))[:, None] / sizes[:, :1] * sizes**2 / 8  # a chord's: z″ h² / 8
    if ignored is not None:
        sags[ignored[spanned].any(axis=1)] = 0
    once, twice = np.zeros((2, len(tree.leaves)), bool)
    once[spanned[sags > tolerance]] = twice[spanned[sags > 4 * tolerance]] = True
    finer = tree.split(once)
    parents = tree.locate(finer.centers)
    return finer.split(twice[parents] & (finer.sizes * 4 > tree.sizes[parents]))
