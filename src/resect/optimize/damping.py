"""The Levenberg–Marquardt damping rule, which the sparse and the dense driver share.

A step solves (H + λ D) δ = −g, where D is the diagonal of H = JᵀJ. The model then predicts that the cost falls
by δᵀ(λ D δ − g) / 2.
"""

from typing import Any

SMALLEST_CURVATURE = 1e-9  # the floor of D, so that a direction which no residual sees is damped too
SMALLEST_DAMPING = 1e-12  # keeps a problem with free gauge directions positive definite
LARGEST_DAMPING = 1e16


def next_damping(damping: float, growth: float, gain_ratio: float) -> tuple[float, float]:
    """λ, and its factor for the next failure, given actual over predicted decrease (Nielsen 1999)."""
    if gain_ratio > 0:
        excess = 2 * gain_ratio - 1
        return max(damping * max(0.1, 1 - excess * excess * excess), SMALLEST_DAMPING), 2.0
    return damping * growth, 2 * growth


def trust_radius(typical_residual: Any, damping: Any) -> Any:
    """A linear program is not damped but bounded: each unknown may change its rows by about this much."""
    return typical_residual * 1e-3 / damping
