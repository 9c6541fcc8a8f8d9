"""Models that are linear in their parameters."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from resect.fit.arguments import finite, floats, whole
from resect.fit.results import Fit
from resect.runtime.arrays import Array
from resect.runtime.choices import checked_choice
from resect.runtime.errors import InputError, NoModelError

Method: TypeAlias = Literal["qr", "svd", "normal"]
_MAX_DEGREE = 30
_WELL_CONDITIONED = 1e-3  # the normal equations' least eigenvalue over their greatest


class LinearFit(Fit):
    """Call it with x, or with rows of a design, to predict. Residuals are measured less predicted."""

    rank: int
    singular_values: Array
    """Of the weighted design, with its columns scaled to unit length."""
    _predict: Callable[[Any], Array]

    def __call__(self, x: Any) -> Array:
        return self._predict(x)


def _whitener(count: int, sigma: Any, weights: Any, covariance: Any) -> Callable[[Array], Array]:
    """Takes columns (count, k) to ones whose noise is independent and equal."""
    if sum(own is not None for own in (sigma, weights, covariance)) > 1:
        raise InputError("give one of sigma, weights and covariance")
    if covariance is not None:
        from scipy.linalg import solve_triangular

        matrix = finite(covariance, "the covariance", (count, count))
        try:
            if not np.allclose(matrix, matrix.T, atol=1e-9 * np.abs(matrix).max()):
                raise np.linalg.LinAlgError
            root = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise InputError("the covariance must be symmetric and positive definite") from None
        return lambda columns: solve_triangular(root, columns, lower=True)
    if sigma is None and weights is None:
        return lambda columns: columns
    given = finite(weights if sigma is None else sigma, "the noise", (count,))
    if len(wrong := np.flatnonzero(given < 0 if sigma is None else given <= 0)):
        raise InputError(f"{'the weight is negative' if sigma is None else 'sigma is not positive'} in row {wrong[0]}")
    return lambda columns: columns * (np.sqrt(given) if sigma is None else 1 / given)[:, None]


def _solve(system: Array, method: Method) -> tuple[Array, Array, Array]:
    """For [A | b]: x, a matrix G with G Gᵀ the covariance of x, and A's singular values above rounding."""
    size = system.shape[1] - 1
    gram = system.T @ system
    scales = np.sqrt(gram.diagonal()[:size])
    scales[scales == 0] = 1
    if method != "svd":
        values, vectors = np.linalg.eigh(gram[:size, :size] / scales / scales[:, None])
        if values[0] > (1e-13 if method == "normal" else _WELL_CONDITIONED) * values[-1]:
            root = vectors / np.sqrt(values) / scales[:, None]
            x = root @ (gram[:size, size] @ root)
            if method == "qr":  # one correction makes them as exact as QR (Björck 1987)
                x += root @ ((system[:, size] - system[:, :size] @ x) @ system[:, :size] @ root)
            return x, root, np.sqrt(values[::-1])
        if method == "normal":
            raise NoModelError(
                "no model: the normal equations are singular to working precision; use method 'qr' or 'svd'"
            )
    triangle = np.asarray(np.linalg.qr(system, "r"))[:size]  # [R | c], with R x = c
    matrix, side = triangle[:, :size] / scales, triangle[:, size]
    u, singular, vt = np.linalg.svd(matrix)
    rank = int(np.count_nonzero(singular > singular[0] * math.ulp(1) * max(math.sqrt(len(system)), size) * 4))
    if method == "qr":
        if rank < size:
            raise NoModelError(
                f"no model: the rows determine only {rank} of the {size} parameters; "
                "method 'svd' gives the shortest solution"
            )
        return np.linalg.solve(matrix, side) / scales, np.linalg.inv(matrix) / scales[:, None], singular
    root = vt[:rank].T / singular[:rank] / scales[:, None]
    null = np.linalg.qr(vt[rank:].T / scales[:, None])[0]  # the shortest solution in the caller's own units
    root -= null @ (null.T @ root)
    return root @ (side @ u[:, :rank]), root, singular[:rank]


def _fit(
    design: Array, y: Any, noise: tuple[Any, Any, Any], method: Method, robust: Any, to_parameters: Array
) -> tuple[LinearFit, Array]:
    """Also returns the solution for the design's own columns, of which the parameters are `to_parameters @`."""
    checked_choice("method", method, get_args(Method))
    count, size = design.shape
    used = count if noise[1] is None else np.count_nonzero(finite(noise[1], "the weights", (count,)))
    if used < (1 if method == "svd" else size):
        raise NoModelError(f"no model: {size} parameters need {size} rows, and there are {used}")
    system = np.empty((count, size + 1), order="F")
    system[:, :size], system[:, size] = design, (y := finite(y, "y", (count,)))
    system = _whitener(count, *noise)(system)
    inliers = np.ones(count, bool) if noise[1] is None else np.broadcast_to(noise[1], count) > 0
    if robust:
        from resect.fit.own_models import regression_inliers

        if noise[2] is not None:
            raise InputError("rows with correlated noise cannot be left out one by one; fit without `robust`")
        inliers[inliers] = regression_inliers(system[inliers], robust)
    system = system if inliers.all() else system[inliers]
    solution, root, singular = _solve(system, method)
    root = to_parameters @ root

    def errors() -> tuple[Array, float]:
        return y - design @ solution, float(np.sum((system[:, :size] @ solution - system[:, size]) ** 2))

    known = noise[0] is not None or noise[2] is not None
    fit = LinearFit(
        to_parameters @ solution, inliers, len(system) - len(singular), errors, lambda: root @ root.T, known
    )
    fit.rank, fit.singular_values = len(singular), singular
    return fit, solution


def least_squares(
    x: Any,
    y: Any,
    basis: Sequence[Callable[[Array], Any]] | None = None,
    *,
    sigma: Any = None,
    weights: Any = None,
    covariance: Any = None,
    method: Method = "qr",
    robust: Any = False,
) -> LinearFit:
    """y ≈ x @ parameters for a design x (n, k); or, with functions as `basis`, y ≈ Σ parameters[j] · basis[j](x).

    Args:
        sigma: The noise of y, one or (n,). Or give its full `covariance` (n, n), or relative `weights` (n,).
        method: "svd" also takes dependent columns, and gives the shortest solution. "normal" is the quickest on tall
            designs, and loses twice as many digits.
        robust: True or a `Robust`, to leave out outliers.
    """

    def design_of(x: Any) -> Array:
        x = floats(x, "x")
        return x if basis is None else np.stack([np.broadcast_to(own(x), x.shape[:1]) for own in basis], axis=-1)

    design = finite(design_of(x), "the design")
    design = design[:, None] if design.ndim == 1 else design
    if design.ndim != 2 or not design.shape[1]:
        raise InputError(f"the design must have shape (n, k), not {design.shape}")
    fit, solution = _fit(design, y, (sigma, weights, covariance), method, robust, np.eye(design.shape[1]))
    fit._predict = lambda x: np.reshape(design_of(x), (-1, len(solution))) @ solution
    return fit


def polynomial(
    x: Any, y: Any, degree: int, *, sigma: Any = None, weights: Any = None, covariance: Any = None,
    method: Method = "qr", robust: Any = False,
) -> LinearFit:  # fmt: skip
    """y ≈ Σ parameters[j] xʲ; see `least_squares`.

    It is solved, and predicts, in Chebyshev polynomials over the range of x, which stay well conditioned.
    """
    x, degree = finite(x, "x"), whole(degree, "the degree")
    if x.ndim != 1 or not 0 <= degree <= _MAX_DEGREE:
        raise InputError(f"x must have one axis, and the degree be from 0 to {_MAX_DEGREE}")
    if (distinct := len(set(x[: 4 * degree + 4].tolist()))) <= degree and (distinct := len(np.unique(x))) <= degree:
        raise NoModelError(f"no model: degree {degree} needs {degree + 1} different x, and there are {distinct}")
    low, high = float(x.min()), float(x.max())
    middle, reach = (low + high) / 2, (high - low) / 2 or 1.0
    # Tₖ₊₁ = 2 t Tₖ − Tₖ₋₁, on the values at t = (x − middle) / reach and on the coefficients of x's powers.
    twice, design, powers = (x - middle) * (2 / reach), np.ones((degree + 1, len(x))), np.eye(degree + 1)
    times_twice = (np.eye(degree + 1, k=-1) - middle * powers) * (2 / reach)
    design[1:2], powers[1:2] = twice / 2, times_twice[:, 0] / 2
    for k in range(2, degree + 1):
        design[k], powers[k] = twice * design[k - 1] - design[k - 2], times_twice @ powers[k - 1] - powers[k - 2]
    fit, solution = _fit(design.T, y, (sigma, weights, covariance), method, robust, powers.T)
    fit._predict = lambda x: np.polynomial.chebyshev.chebval((floats(x, "x") - middle) / reach, solution)
    return fit
