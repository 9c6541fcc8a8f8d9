"""The dense driver: Levenberg–Marquardt on one small variable, compiled so that kernels can call it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from resect.linear.small import invert
from resect.optimize.damping import SMALLEST_CURVATURE, next_damping
from resect.optimize.losses import robust_weight, squared_norm, summed_loss
from resect.optimize.row_kernels import linearization
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline
from resect.runtime.vectors import add_product, set_product, set_zero, stack
from resect.symbolic.function import Traced
from resect.symbolic.program import GROUP, Recipe, group_routine, routine

_next_damping = inline(next_damping)


@cache
def dense_solver(function: Traced[..., Any]) -> Callable[..., None]:
    """For residual(variable, datum): the inline function `refine(value, data, rows, loss, max_iterations, tolerance)`.

    It improves `value` (1, size) in place, over the given rows of `data`.
    """
    kind = next(iter(function.kinds.values()))
    size, freedom, height = kind.size, kind.freedom, len(function.outputs)
    evaluate, retract = group_routine(function.recipe()), routine(Recipe.of(kind.retraction()))
    differentiate, residual_at, length = linearization(function, (0, freedom))

    @inline
    def cost_of(value: Array, data: Array, rows: Array, loss: tuple[int, float]) -> float:
        group, total = stack((GROUP, height)), 0.0
        for first in range(0, len(rows), GROUP):
            evaluate((value, data), rows, first, len(rows), group)
            total += summed_loss(loss, group, min(GROUP, len(rows) - first), height)
        return total

    @inline
    def refine(
        value: Array, data: Array, rows: Array, loss: tuple[int, float], max_iterations: int, tolerance: float
    ) -> None:
        hessian, inverse, factor = stack((freedom, freedom)), stack((freedom, freedom)), stack((freedom, freedom))
        gradient, step, trial, group = stack(freedom), stack((1, freedom)), stack((1, size)), stack((GROUP, length))
        damping, growth, cost, moved = 1e-4, 2.0, cost_of(value, data, rows, loss), True
        for _ in range(max_iterations):
            if moved:
                set_zero(hessian, freedom * freedom)
                set_zero(gradient, freedom)
                for row in range(len(rows)):
                    if row % GROUP == 0:
                        differentiate((value, data), rows, row, len(rows), group)
                    jacobian, residual = group[row % GROUP], group[row % GROUP, residual_at:]
                    weight = robust_weight(loss, squared_norm(residual, height))
                    add_product(gradient, weight, residual, jacobian, height, 1, freedom)
                    add_product(hessian, weight, jacobian, jacobian, height, freedom, freedom)
            for i in range(freedom):
                for j in range(freedom):
                    inverse[i, j] = hessian[i, j]
                inverse[i, i] += damping * max(hessian[i, i], SMALLEST_CURVATURE)
            invert(inverse, factor, freedom)  # a failure leaves NaN, and so a rejected step
            set_product(step, -1.0, gradient, inverse, freedom, 1, freedom)
            predicted = 0.0  # doubled, as the cost is
            for i in range(freedom):
                predicted += step[0, i] * (damping * max(hessian[i, i], SMALLEST_CURVATURE) * step[0, i] - gradient[i])
            if predicted <= tolerance * cost:
                return
            retract((value, step), (0, 0), trial)
            trial_cost = cost_of(trial, data, rows, loss)
            damping, growth = _next_damping(damping, growth, (cost - trial_cost) / predicted)
            moved = trial_cost < cost
            if moved:
                cost = trial_cost
                for i in range(size):
                    value[0, i] = trial[0, i]

    return refine
