"""A residual that NumPy computes, fed to the solvers as the data of a linear model about the present values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resect.optimize.residuals import Batched
from resect.optimize.variables import State, VariableRows
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_STEP = 6e-6  # the cube root of the rounding error


class NumpyRows:
    def __init__(self, batched: Batched, arguments: Sequence[Any]) -> None:
        self.batched, self.arguments, self.name = batched, list(arguments), batched.function.__name__
        self.places = [k for k, argument in enumerate(arguments) if isinstance(argument, VariableRows)]
        if not self.places:
            raise InputError(f"{self.name}: none of its arguments is a variable")
        try:
            indices = np.broadcast_arrays(*(np.atleast_1d(arguments[k].index) for k in self.places))
        except ValueError:
            raise InputError(f"{self.name}: the variables have different numbers of rows") from None
        self.rows: list[VariableRows] = [
            arguments[k].variables[index] for k, index in zip(self.places, indices, strict=True)
        ]
        self.count = len(indices[0])

    def _call(self, values: list[Array]) -> tuple[Array, Any]:
        arguments = list(self.arguments)
        for place, rows, own in zip(self.places, self.rows, values, strict=True):
            arguments[place] = own.reshape(self.count, *rows.variables.kind.shape)
        result = self.batched.function(*arguments)
        residuals, jacobians = result if self.batched.gives_jacobians else (result, None)
        residuals = np.array(residuals, float, order="C")
        if residuals.shape[:1] != (self.count,) or residuals.ndim > 2:
            raise InputError(
                f"{self.name} must return an array ({self.count},) or ({self.count}, m), not {residuals.shape}"
            )
        return residuals.reshape(self.count, -1), jacobians

    def _differences(self, values: list[Array], k: int) -> Array:
        kind, columns = self.rows[k].variables.kind, []
        sizes = _STEP * (np.maximum(np.abs(values[k]), 0.01) if kind.is_flat else np.ones((self.count, kind.freedom)))
        bounds = self.rows[k].variables.bounds
        for axis, direction in enumerate(np.eye(kind.freedom)):
            ends = np.empty((2, *values[k].shape))
            for sign, end in zip((1, -1), ends, strict=True):
                kind.retraction().interpret([values[k], sign * sizes * direction], end)
            if bounds is not None:  # one-sided at a bound
                ends = np.clip(ends, *bounds[:, self.rows[k].index])
            span = np.maximum((ends[0] - ends[1])[:, axis], 1e-300) if kind.is_flat else 2 * sizes[:, axis]
            above, below = (self._call([*values[:k], end, *values[k + 1 :]])[0] for end in ends)
            columns.append((above - below) / span[:, None])
        return np.stack(columns, axis=-1)

    def tables(self, state: State, derivatives: bool) -> list[Array]:
        """The anchors, Jacobians and residuals, as `linear_model` takes them."""
        values = [state[rows.variables][rows.index] for rows in self.rows]
        residuals, given = self._call(values)
        shapes = [(*residuals.shape, rows.variables.kind.freedom) for rows in self.rows]
        if not derivatives:
            given = [np.zeros(shape) for shape in shapes]
        elif given is None:
            given = [self._differences(values, k) for k in range(len(values))]
        elif [np.squeeze(own).shape for own in given] != [np.empty(shape).squeeze().shape for shape in shapes]:
            raise InputError(
                f"{self.name} must return Jacobians of shapes {shapes}, not {[np.shape(own) for own in given]}"
            )
        jacobian = np.concatenate(
            [np.reshape(own, shape) for own, shape in zip(given, shapes, strict=True)], axis=2, dtype=float
        )
        return [*values, np.ascontiguousarray(jacobian).reshape(self.count, -1), residuals]
