"""Expectation–maximisation for Poisson counts whose rate is a sum of non-negative parts, μ = Σ J_k v_k.

The expectation shares each count y among the parts, and the maximum is then v_k ← v_k Σ J_k y / μ / Σ J_k, summed over
the rows (Shepp and Vardi 1982; for a factorisation, Lee and Seung 1999).
"""

from collections.abc import Sequence

import numpy as np

from resect.optimize.batches import Batch
from resect.optimize.losses import Loss
from resect.optimize.variables import State, Variables


def expected_maximum(group: Variables, batches: Sequence[Batch], state: State) -> State | None:
    """After one update of the group; None if its rows are not of that form."""
    if group.bounds is None or np.any(group.bounds[0] < 0):
        return None
    expected, exposure = np.zeros((2, group.kind.freedom, len(group)))
    for batch in (batch for batch in batches if batch.arguments_from([group])):
        k, *others = batch.arguments_from([group])
        if others or batch.numpy_rows or not batch.rate or not batch.rate.is_linear(k):
            return None
        plain = Batch(batch.rate, batch.sources[:-2], np.ascontiguousarray(batch.index[:, :-2]), Loss())
        rates, parts = (own[:, 0] for own in plain.evaluated(state, (k,), compiled=True))
        if parts.min() < 0:
            return None
        counts, weights = (batch.tables(state)[own][batch.index[:, own], 0] for own in (-2, -1))
        for sums, factors in ((expected, weights * counts / np.maximum(rates, 1e-300)), (exposure, weights)):
            sums += [np.bincount(batch.index[:, k], part * factors, len(group)) for part in parts.T]
    growth = np.divide(expected.T, exposure.T, where=group.free & (exposure.T > 0), out=np.ones(group.free.shape))
    return state | {group: np.clip(state[group] * growth, *group.bounds)}
