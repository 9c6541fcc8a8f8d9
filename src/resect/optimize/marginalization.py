"""Replacing variables, and every row that uses them, by a Gaussian prior on the variables that those rows reach."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.losses import Loss
from resect.optimize.qr import Layout, dense_system
from resect.optimize.residuals import linear_model
from resect.optimize.variables import VariableRows, Variables
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_MAX_NEIGHBORS, _MAX_COLUMNS = 64, 3000


def rows_using(batch: Batch, chosen: Sequence[VariableRows]) -> Array:
    using = np.zeros(len(batch.index), bool)
    for rows in chosen:
        for k in batch.arguments_from([rows.variables]):
            using |= np.isin(batch.index[:, k], rows.index)
    return using


def marginal_prior(
    groups: Sequence[Variables], batches: Sequence[Batch], chosen: Sequence[VariableRows]
) -> Batch | None:
    """About the present values; None if the rows say nothing of other variables. It changes nothing itself."""
    touched = [replace(batch, index=batch.index[rows_using(batch, chosen)]) for batch in batches]
    layout = Layout(groups)
    touched, neighbors, gone = [batch for batch in touched if len(batch.index)], [], [np.empty(0, int)]
    for group in groups:
        removed = np.unique(
            np.concatenate([np.empty(0, int), *(rows.index for rows in chosen if rows.variables is group)])
        )
        used = np.concatenate(
            [removed, *(batch.index[:, k] for batch in touched for k in batch.arguments_from([group]))]
        )
        neighbors += [group[k] for k in np.setdiff1d(used, removed) if group.free[k].any()]
        gone.append(layout.columns(group, removed)[group.free[removed]])
    removed = np.concatenate(gone)
    if len(neighbors) > _MAX_NEIGHBORS or len(removed) > _MAX_COLUMNS:
        raise InputError(
            f"marginalising {len(removed)} unknowns would tie {len(neighbors)} variables together; "
            f"the limits are {_MAX_COLUMNS} and {_MAX_NEIGHBORS}"
        )
    if not neighbors:
        return None
    kept = [layout.columns(rows.variables, rows.index[None])[0] for rows in neighbors]
    system = dense_system(touched, {group: group.guess for group in groups}, layout, np.concatenate([removed, *kept]))
    # What the removed variables cannot absorb is the part of the other columns across their span.
    own, rest = np.hsplit(system, [len(removed)])
    own = own / np.maximum(np.linalg.norm(own, axis=0), 1e-300)
    triangle = np.asarray(np.linalg.qr(rest - own @ np.linalg.lstsq(own, rest)[0], "r"))
    function = linear_model(tuple(rows.variables.kind for rows in neighbors), 1, "marginal prior")
    anchors = [rows.table[rows.index].copy() for rows in neighbors]
    return Batch.of(function, [*neighbors, *anchors, triangle[:, None, :-1], triangle[:, -1:]], Loss())
