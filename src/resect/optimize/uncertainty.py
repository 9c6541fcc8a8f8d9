"""Covariances and weak modes from the Hessian H = JᵀJ, without a dense inverse of a sparse problem.

If H has a null space N, any generalised inverse G gives the covariance P G Pᵀ, where P = I − N (Nᵀ M N)⁻¹ Nᵀ M removes
from a step whatever lies along N, as measured over the variables that M selects (Baarda's S-transformation).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from resect.linear.cholesky import Cholesky
from resect.optimize.qr import Layout, QrObjective
from resect.optimize.schur import SchurObjective
from resect.optimize.variables import State, Variables
from resect.runtime.arrays import Array
from resect.runtime.errors import ResectError

NULL_BELOW = 300  # times the damping: the curvature of a gauge freedom


@dataclass(frozen=True)
class Modes:
    """`modes[variables]` is (count, n, freedom): their steps along each mode."""

    eigenvalues: Array
    """Ascending, of the Hessian scaled to a unit diagonal: zero for a gauge freedom, and near one at best."""
    steps: dict[Variables, Array]

    def __getitem__(self, variables: Variables) -> Array:
        return np.moveaxis(self.steps[variables], -1, 0)


class DenseCurvature:
    def __init__(self, objective: QrObjective, state: State) -> None:
        objective.linearize(state)
        self.layout, jacobian = objective.layout, objective.system[:, :-1]
        moving = objective.movable[objective.columns]
        jacobian, scales = jacobian[:, moving], np.linalg.norm(jacobian[:, moving], axis=0)
        scales[scales == 0] = 1
        _, self._singular, directions = np.linalg.svd(
            np.vstack([jacobian / scales, np.zeros((len(scales),) * 2)]), False
        )
        self._basis = np.zeros((self.layout.size, len(scales)))
        self._basis[objective.columns[moving]] = directions.T / scales[:, None]
        sound = self._singular > 1e-12 * self._singular.max(initial=0)
        self.null, self._root = self._basis[:, ~sound], self._basis[:, sound] / self._singular[sound]
        self.gauge_selection = np.ones(self.layout.size)

    def solve(self, right_sides: Array) -> Array:
        return self._root @ (self._root.T @ right_sides)

    def blocks(self, group: Variables) -> Array:
        root = self.layout.split(self._root)[group]
        return root @ root.swapaxes(1, 2)

    def weakest(self, count: int) -> Modes:
        return Modes(self._singular[::-1][:count] ** 2, self.layout.split(self._basis[:, ::-1][:, :count]))


def _lowest(solve: Callable[[Array], Array], diagonal: Array, count: int, rounds: int) -> tuple[Array, Array]:
    """The lowest eigenpairs of A x = θ D x, by subspace iteration with A⁻¹. D is zero where nothing moves."""
    root, count = np.sqrt(diagonal)[:, None], min(count, int(np.count_nonzero(diagonal)))
    image, values = np.random.default_rng(0).normal(size=(len(root), count)) * (root > 0), np.zeros(count)
    for _ in range(rounds):
        basis = np.linalg.qr(image)[0]
        image, previous = root * (steps := solve(root * basis)), values
        values, turn = np.linalg.eigh(basis.T @ image)
        if np.allclose(values[count // 2 :], previous[count // 2 :], rtol=1e-7, atol=0):
            break
    values = np.maximum(np.abs(values[::-1]), 1e-300)
    return 1 / values, steps @ turn[:, ::-1] / values


def least_damping(factorize: Callable[[float], bool]) -> float:
    """With which the Hessian has been factorised."""
    damping = 1e-13
    while not factorize(damping):
        if (damping := damping * 30) > 1e-5:
            raise ResectError("the Hessian is not finite, so there is no covariance")
    return damping


class SparseCurvature:
    """The gauge is found in the reduced system, and held there by one component for each of its freedoms."""

    def __init__(self, objective: SchurObjective, state: State) -> None:
        objective.linearize(state)
        self._objective, structure, self.layout = objective, objective.structure, Layout(list(state))
        self._cholesky = objective.cholesky or Cholesky(objective.pattern, structure.size)
        self._damping = least_damping(lambda damping: objective.factorize(damping, self._cholesky))
        kept_shape, count = structure.free.shape, 10
        while True:
            values, modes = _lowest(self._solve_reduced, objective.diagonals()[0].ravel(), count, 3)
            null = modes[:, values < NULL_BELOW * self._damping]
            if null.shape[1] < count:
                break
            count *= 4
        self.null = self._joined(*objective.complete(null.T.reshape(null.shape[1], *kept_shape)))
        self.gauge_selection = self._joined(np.ones((1, *kept_shape)), np.zeros((1, *structure.inner_free.shape)))[:, 0]
        self._held, self._unheld = structure.free.copy(), structure.free.copy()
        rest = null * np.sqrt(objective.diagonals()[0].reshape(-1, 1))
        for _ in range(null.shape[1]):  # pivoted Gram–Schmidt: the components that the null space moves most freely
            pivot = np.argmax(np.einsum("ij,ij->i", rest, rest))
            self._held.flat[pivot], direction = 0, rest[pivot] / np.linalg.norm(rest[pivot])
            rest = rest - np.outer(rest @ direction, direction)
        self._factorize(self._held, self._damping)

    def _factorize(self, free: Array, damping: float) -> None:
        self._objective.structure.free[:] = free
        if not self._objective.factorize(damping, self._cholesky):
            raise ResectError("the Hessian is too ill-conditioned for a covariance; hold some variables or add priors")

    def _solve_reduced(self, right_sides: Array) -> Array:
        free = self._objective.structure.free
        return np.array(
            [self._cholesky.solve(side.reshape(free.shape) * free).ravel() for side in right_sides.T]
        ).T.reshape(right_sides.shape)

    def _joined(self, kept: Array, inner: Array) -> Array:
        """(size, k) from steps (k, kept, padded freedom) and (k, eliminated, freedom)."""
        joined = np.empty((self.layout.size, len(kept)))
        for group, view in self.layout.split(joined).items():
            view[:] = np.moveaxis(self._objective.structure.part(group, kept, inner), 0, -1)
        return joined

    def solve(self, right_sides: Array) -> Array:
        structure, count = self._objective.structure, right_sides.shape[1]
        kept, inner = np.zeros((count, *structure.free.shape)), np.zeros((count, *structure.inner_free.shape))
        for group, view in self.layout.split(right_sides).items():
            structure.part(group, kept, inner)[:] = np.moveaxis(view, -1, 0)
        reduced = self._objective.reduce_sides(kept, inner).reshape(count, structure.free.size)
        return self._joined(*self._objective.complete(self._solve_reduced(reduced.T).T.reshape(kept.shape), inner))

    @cached_property
    def _blocks(self) -> tuple[Array, Array]:
        structure = self._objective.structure
        inverse, free, pattern = self._cholesky.selected_inverse(), structure.free, self._objective.pattern
        inverse[pattern.diagonal] *= free[:, :, None] * free[:, None]
        return inverse[pattern.diagonal], self._objective.eliminated_covariances(inverse)

    def blocks(self, group: Variables) -> Array:
        kept, inner = (np.moveaxis(blocks, -1, 0) for blocks in self._blocks)
        return np.moveaxis(self._objective.structure.part(group, kept, inner)[: group.kind.freedom], 0, -1)

    def weakest(self, count: int) -> Modes:
        shift = max(self._damping, 1e-9)
        self._factorize(self._unheld, shift)
        diagonal = self._joined(*(own[None] for own in self._objective.diagonals()))[:, 0]
        values, modes = _lowest(self.solve, diagonal, 2 * count + 8, 100)
        self._factorize(self._held, self._damping)
        return Modes(np.maximum(values[:count] - shift, 0), self.layout.split(modes[:, :count]))


class Uncertainty:
    def __init__(self, curvature: DenseCurvature | SparseCurvature) -> None:
        self.curvature, self.null = curvature, curvature.null
        selected = self.null * curvature.gauge_selection[:, None]
        # P G Pᵀ = G − N Bᵀ − B Nᵀ + N (Aᵀ B) Nᵀ, with A = M N (Nᵀ M N)⁻¹ and B = G A. Half the last term joins each B.
        dual = (
            np.linalg.pinv(selected / np.linalg.norm(selected, axis=0)).T / np.linalg.norm(selected, axis=0)
            if selected.size
            else selected
        )
        image = curvature.solve(dual)
        self._shift = image - self.null @ (dual.T @ image) / 2

    def blocks(self, group: Variables) -> Array:
        null, shift = (self.curvature.layout.split(own)[group] for own in (self.null, self._shift))
        correction = null @ shift.swapaxes(1, 2)
        return self.curvature.blocks(group) - correction - correction.swapaxes(1, 2)

    def joint(self, columns: Array) -> Array:
        units = np.zeros((len(self.null), len(columns)))
        units[columns, np.arange(len(columns))] = 1
        correction = self.null[columns] @ self._shift[columns].T
        return self.curvature.solve(units)[columns] - correction - correction.T
