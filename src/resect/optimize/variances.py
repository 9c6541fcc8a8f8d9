"""The variance of every unknown of a stage's problem, however large."""

import numpy as np

from resect.optimize.problem import Problem
from resect.optimize.schur import SchurObjective
from resect.optimize.uncertainty import NULL_BELOW, SparseCurvature, Uncertainty, least_damping
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array

_SAMPLES = 48


def _sampled(objective: SchurObjective, state: State) -> tuple[Array, Array]:
    """From random steps whose covariance is the two-level preconditioner, less any gauge among its motions."""
    objective.linearize(state)
    level, damping = objective.two_level, least_damping(objective.factorize_roughly)
    shape, root = objective.structure.free.shape, np.sqrt(objective.diagonals()[0]).reshape(-1, 1)
    motions = level.motions.reshape(len(root), -1)
    _, sizes, turn = np.linalg.svd(motions * root, full_matrices=False)
    motions = motions @ (turn.T / np.maximum(sizes, 1e-300))[:, sizes > 1e-12 * sizes[0]]
    products = np.array([objective.multiply(own.reshape(shape)).ravel() for own in motions.T.copy()]) @ motions
    curvatures, turn = np.linalg.eigh(products)
    gauge = np.linalg.qr(motions @ turn[:, curvatures < NULL_BELOW * damping])[0]
    rng, kept, inner = np.random.default_rng(0), np.zeros(shape), objective.conditional_variances()
    for _ in range(_SAMPLES):
        step = level.sample(rng).ravel()
        step = (step - gauge @ (step @ gauge)).reshape(1, *shape)
        for total, own in zip((kept, inner), objective.complete(step), strict=True):
            total += own[0] ** 2 / _SAMPLES
    return kept, inner


def variances(problem: Problem, kept: Variables, eliminated: Variables, insist: bool) -> list[Array]:
    """(n, freedom) for each group as it stands. Estimated if a factorisation is dear, unless told to `insist`."""
    state, groups = problem._start(), (kept, eliminated)
    objective = SchurObjective(list(state), problem._batches, "cholesky" if insist else "auto", eliminated)
    if objective.cholesky:
        uncertainty = Uncertainty(SparseCurvature(objective, state))
        return [np.maximum(np.einsum("nii->ni", uncertainty.blocks(group)), 0) for group in groups]
    found = _sampled(objective, state)
    return [objective.structure.part(group, *found) for group in groups]
