"""How the optimum of some groups moves with another group."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import bsr_array, tril
from scipy.sparse.linalg import splu

from resect.optimize.absolute import AbsoluteObjective
from resect.optimize.batches import Batch
from resect.optimize.schur import SchurObjective
from resect.optimize.strategies import is_absolute
from resect.optimize.variables import State, VariableRows, Variables
from resect.runtime.arrays import Array


def inner_derivatives(batches: Sequence[Batch], state: State, inner: Sequence[Variables], by: VariableRows) -> State:
    """For each inner group, (its freedoms, the freedoms of `by`)."""
    groups = [by.variables, *inner]
    columns = np.arange(by.variables.free.size).reshape(by.variables.free.shape)[by.index].ravel()
    units = np.zeros((by.variables.free.size, len(columns)))
    units[columns, np.arange(len(columns))] = 1
    if is_absolute(batches):
        (objective := AbsoluteObjective(groups, batches, False, True, inner, 0)).linearize(state)
        return objective.linearization.completed({by.variables: units})
    # The inner gradient stays zero, so H_VV dV = −H_VU dU with the exact Hessian.
    (smooth := SchurObjective(groups, batches, "cg", None, newton=True)).linearize(state)
    structure = smooth.structure
    structure.part(by.variables, structure.free, structure.free)[:] = 1
    matrix = smooth.hessian()
    lower = tril(bsr_array((matrix.blocks, matrix.pattern.columns, matrix.pattern.starts)))
    hessian, numbers = (lower + tril(lower, -1).T).tocsr(), np.arange(structure.free.size).reshape(structure.free.shape)
    outer, *places = (structure.part(group, numbers, numbers).ravel() for group in groups)
    moving = np.concatenate(places)
    block = hessian[moving][:, moving].tocsc()
    block.setdiag(block.diagonal() * (1 + 1e-13) + 1e-300)  # an inner gauge freedom stays where it is
    steps: Array = -splu(block).solve(hessian[moving][:, outer] @ units)
    return dict(zip(inner, np.split(steps, np.cumsum([len(own) for own in places])), strict=False))
