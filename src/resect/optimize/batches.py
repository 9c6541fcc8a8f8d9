"""Many rows of one residual."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from resect.optimize.losses import Loss, costs_and_weights
from resect.optimize.numpy_residuals import NumpyRows
from resect.optimize.residuals import Batched, linear_model, whitened
from resect.optimize.variables import State, VariableRows, Variables
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_ranges
from resect.symbolic.function import Rows, Traced, index_table
from resect.symbolic.scalar import Scalar


@dataclass(eq=False)
class Batch:
    function: Traced[..., Any]
    sources: tuple[Variables | Array, ...]
    """For each argument, its variables or its table of data."""
    index: Array
    """(rows, arguments) int32: the row of each source."""
    loss: Loss
    numpy_rows: NumpyRows | None = None
    """What computes some of the tables afresh, for a NumPy residual."""
    likelihood: Traced[..., Any] | None = None
    """Of the same arguments: a row's cost, of which `function` is then only a local least-squares model."""
    rate: Traced[..., Any] | None = None
    """For a Poisson likelihood: the rate, of all arguments but the last two, which are the count and its weight."""

    @property
    def costed(self) -> Traced[..., Any]:
        """What the loss is applied to."""
        return self.likelihood or self.function

    @classmethod
    def of(cls, function: Traced[..., Any] | Batched, arguments: Sequence[Any], loss: Loss) -> Batch:
        arguments = [
            own[0 if len(own) == 1 else slice(None)] if isinstance(own, Variables) else own for own in arguments
        ]
        numpy_rows = None
        if isinstance(function, Batched):
            numpy_rows = NumpyRows(function, arguments)
            kinds = tuple(rows.variables.kind for rows in numpy_rows.rows)
            for rows in numpy_rows.rows:
                rows.check(f"{numpy_rows.name}: a variable")
            *anchors, jacobians, residuals = numpy_rows.tables(
                {rows.variables: rows.variables.guess for rows in numpy_rows.rows}, False
            )
            function, count = linear_model(kinds, residuals.shape[1], numpy_rows.name), len(residuals)
            anchors = [own.reshape(count, *kind.shape) for own, kind in zip(anchors, kinds, strict=True)]
            arguments = [
                *numpy_rows.rows,
                *anchors,
                jacobians.reshape(count, residuals.shape[1], -1),
                np.zeros_like(residuals),
            ]
        if not isinstance(function, Traced):
            raise InputError(f"{getattr(function, '__name__', function)} must be marked @residual or @batched")
        function = function.specialized(
            [
                a.variables.kind if isinstance(a, VariableRows) else np.shape(a.table if isinstance(a, Rows) else a)
                for a in arguments
            ]
        )
        for (name, kind), argument in zip(function.kinds.items(), arguments, strict=False):
            if isinstance(argument, VariableRows) and not issubclass(given := argument.variables.kind.type, kind.type):
                hint = "; a guess has a row for each variable, so one vector is [[x, y, …]]" * (given is Scalar)
                raise InputError(
                    f"{function.name}: `{name}` is a {kind.type.__name__}, but its variables are {given.__name__}{hint}"
                )
        tables, indices, count = function.bind(arguments)
        sources: list[Variables | Array] = []
        for (name, kind), argument, table in zip(function.kinds.items(), arguments, tables, strict=True):
            if not isinstance(argument, VariableRows):
                kind.check(table.reshape(len(table), *kind.shape), f"{function.name}: `{name}`")
            elif argument.variables.marginalized.any() and argument.variables.marginalized[argument.index].any():
                raise InputError(f"{function.name}: `{name}` uses a variable that was marginalised")
            sources.append(argument.variables if isinstance(argument, VariableRows) else table)
        if not function.outputs:
            raise InputError(f"{function.name} returns nothing")
        return cls(function, tuple(sources), index_table(tables, indices, count), loss, numpy_rows)

    def with_arguments(self, function: Traced[..., Any], *tables: Array) -> Batch:
        """For a function that takes further tables of data, each with one row or with one for each of ours."""
        index = np.hstack([self.index, index_table(tables, [None] * len(tables), len(self.index))])
        return Batch(function, (*self.sources, *tables), index, self.loss, self.numpy_rows)

    def weighted(self, sigma: Any, covariance: Any, information: Any) -> Batch:
        given = [np.asarray(noise, float) for noise in (sigma, covariance, information) if noise is not None]
        if not given:
            return self
        name, rows, height, noise = self.function.name, len(self.index), len(self.function.outputs), given[0]
        shapes = (
            [(), (height,), (rows,), (rows, 1), (rows, height)]
            if sigma is not None
            else [(height, height), (rows, height, height)]
        )
        if len(given) > 1 or noise.shape not in shapes:
            raise InputError(
                f"{name}: give one of sigma, covariance and information, shaped as one of {shapes}, not {noise.shape}"
            )
        if sigma is not None:
            if noise.shape == (height,) == (rows,) and height > 1:
                raise InputError(
                    f"{name}: sigma could be by row or by component; give it shape ({rows}, 1) or ({rows}, {height})"
                )
            noise = noise.reshape((1, -1) if noise.shape == (height,) else (-1, *(noise.shape[1:] or (1,))))
            if len(wrong := np.argwhere(~(noise > 0))):
                raise InputError(f"{name}: sigma is not positive in row {wrong[0, 0]}")
            return self.with_arguments(whitened(self.function, False), np.ascontiguousarray(np.ones(height) / noise))
        noise = noise.reshape(-1, height, height)
        return self.with_arguments(
            whitened(self.function, True), _root(noise, covariance is not None, name).reshape(len(noise), -1)
        )

    def update(self, **data: Any) -> None:
        """Give arguments new data, by name and in the shape that they had. Nothing is compiled again."""
        names = self.numpy_rows.batched.names if self.numpy_rows else list(self.function.kinds)
        sources = list(self.sources)
        for name, values in data.items():
            k = names.index(name) if name in names else -1
            if k < 0 or (k in self.numpy_rows.places if self.numpy_rows else isinstance(sources[k], Variables)):
                raise InputError(f"{self.function.name} has no data called `{name}`")
            if self.numpy_rows:
                self.numpy_rows.arguments[k] = values
                continue
            kind, values = self.function.kinds[name], np.array(values, float, order="C")
            shape = (len(sources[k]), *kind.shape)
            if values.shape not in (shape, shape[1:] if shape[0] == 1 else shape):
                raise InputError(f"{self.function.name}: `{name}` needs an array {shape}, not {values.shape}")
            kind.check(values.reshape(shape), f"{self.function.name}: `{name}`")
            sources[k] = values.reshape(shape[0], kind.size)
        self.sources = tuple(sources)

    def tables(self, state: State, derivatives: bool = False) -> tuple[Array, ...]:
        tables = [state[source] if isinstance(source, Variables) else source for source in self.sources]
        if self.numpy_rows:
            computed, first = self.numpy_rows.tables(state, derivatives), len(self.numpy_rows.rows)
            tables[first : first + len(computed)] = computed
        return tuple(tables)

    def arguments_from(self, groups: Sequence[Variables]) -> tuple[int, ...]:
        """The arguments that are variables of those groups."""
        return tuple(k for k, source in enumerate(self.sources) if any(source is group for group in groups))

    def cost(self, state: State, compiled: bool = False) -> float:
        residuals = self.evaluated(state, compiled=compiled)[0]
        with np.errstate(all="ignore"):  # a trial step may overflow
            return float(costs_and_weights(self.loss, residuals)[0].sum()) if compiled else self.loss.cost(residuals)

    def weighted_rows(
        self, state: State, arguments: tuple[int, ...], index: Array | None = None, compiled: bool = False
    ) -> tuple[Array, Array]:
        """As `evaluated`, with each row scaled by the root of its robust weight."""
        residuals, jacobian = self.evaluated(state, arguments, index, compiled)
        if not self.loss.is_robust:
            return residuals, jacobian
        roots = np.sqrt(costs_and_weights(self.loss, residuals)[1] if compiled else self.loss.weights(residuals))
        return residuals * roots[:, None], jacobian * roots[:, None, None]

    def evaluated(
        self, state: State, arguments: tuple[int, ...] = (), index: Array | None = None, compiled: bool = False
    ) -> tuple[Array, Array]:
        """Residuals (rows, m), and their Jacobian (rows, m, freedoms) by some arguments, for some rows of `index`.

        Without arguments, they are those of `costed`.
        """
        function, index = self.function if arguments else self.costed, self.index if index is None else index
        height, width = len(function.outputs), sum(list(function.kinds.values())[k].freedom for k in arguments)
        tables, out = self.tables(state, bool(arguments)), np.empty((len(index), height * (1 + width)))
        if compiled:
            parallel_ranges(function.kernel_with_jacobian(arguments), len(index), 20_000, tables, index, out)
        else:
            rows = [table if len(table) == 1 else table[own] for table, own in zip(tables, index.T, strict=True)]
            function.program_with_jacobian(arguments).interpret(rows, out)
        return out[:, :height], out[:, height:].reshape(len(index), height, width)


def _root(matrices: Array, inverted: bool, name: str) -> Array:
    """R with RᵀR equal to each matrix, or to its inverse. Information may be singular; a covariance may not."""
    sound = np.abs(matrices - matrices.swapaxes(1, 2)).max(axis=(1, 2), initial=0) <= 1e-6 * np.abs(matrices).max(
        axis=(1, 2), initial=0
    )
    if sound.all():
        with contextlib.suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(matrices)
            return np.ascontiguousarray(np.linalg.inv(lower) if inverted else lower.swapaxes(1, 2))
        values, vectors = np.linalg.eigh(matrices)
        sound = values[:, 0] > (1e-14 if inverted else -1e-12) * values[:, -1] - (0 if inverted else 1e-300)
        if sound.all() and not inverted:
            return np.ascontiguousarray(np.sqrt(np.maximum(values, 0))[:, :, None] * vectors.swapaxes(1, 2))
    raise InputError(f"{name}: the matrix of row {np.argmin(sound)} is not symmetric and positive definite")
