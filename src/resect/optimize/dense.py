"""The dense driver: Levenberg–Marquardt on one small variable, compiled so that kernels can call it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from resect.linear.small import add_times_vector, invert
from resect.optimize.damping import SMALLEST_CURVATURE, next_damping
from resect.optimize.losses import robust_weight, robustified
from resect.optimize.row_kernels import residual_and_jacobians, squared_norm
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.vectors import add_product, set_zero, stack
from resect.symbolic.function import Traced
from resect.symbolic.program import Recipe, routine

_TOLERANCE = 1e-4
_next_damping = inline(next_damping)


@cache
def dense_solver(function: Traced[..., Any]) -> Callable[..., None]:
    """For a residual(variable, datum): the kernel `refine(value, data, rows, loss, max_iterations)`.

    It improves `value` (1, size) in place, over the given rows of `data`.
    """
    kind = next(iter(function.kinds.values()))
    size, freedom, height = kind.size, kind.freedom, len(function.outputs)
    evaluate, differentiate = function.routine(), function.routine(residual_and_jacobians, (0, freedom))
    retract, length = routine(Recipe(kind.retraction().key, kind.retraction)), height * (1 + freedom)

    @kernel
    def refine(value: Array, data: Array, rows: Array, loss: tuple[int, float], max_iterations: int) -> None:
        hessian, inverse, factor = stack((freedom, freedom)), stack((freedom, freedom)), stack((freedom, freedom))
        gradient, step, trial, out = stack(freedom), stack((1, freedom)), stack((1, size)), stack(length)
        damping, growth, cost, moved = 1e-4, 2.0, 0.0, True
        for _ in range(max_iterations):
            if moved:
                set_zero(hessian, freedom * freedom)
                set_zero(gradient, freedom)
                cost = 0.0
                for row in rows:
                    differentiate((value, data), (0, row), out)
                    squared = squared_norm(out, height)
                    weight = robust_weight(loss, squared)
                    cost += robustified(loss, squared)
                    add_product(gradient, weight, out, out[height:], height, 1, freedom)
                    add_product(hessian, weight, out[height:], out[height:], height, freedom, freedom)
            for i in range(freedom):
                for j in range(freedom):
                    inverse[i, j] = hessian[i, j]
                inverse[i, i] += damping * max(hessian[i, i], SMALLEST_CURVATURE)
            invert(inverse, factor, freedom)  # a failure leaves NaN, and so a rejected step
            set_zero(step, freedom)
            add_times_vector(step[0], -1.0, inverse, gradient, freedom, freedom)
            predicted, decrease = 0.0, cost  # both doubled
            for i in range(freedom):
                predicted += step[0, i] * (damping * max(hessian[i, i], SMALLEST_CURVATURE) * step[0, i] - gradient[i])
            if predicted <= _TOLERANCE * cost:
                return
            retract((value, step), (0, 0), trial)
            for row in rows:
                evaluate((trial, data), (0, row), out)
                decrease -= robustified(loss, squared_norm(out, height))
            moved = decrease > 0
            if moved:
                for i in range(size):
                    value[0, i] = trial[0, i]
            damping, growth = _next_damping(damping, growth, decrease / predicted)

    return refine
