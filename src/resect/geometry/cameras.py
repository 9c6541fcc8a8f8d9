"""Camera models. A camera looks along +z with x right and y down; the top-left pixel's centre is (0.5, 0.5).

Every model has eight intrinsics: (focal, aspect, cx, cy, k1, k2, d3, d4), with fx = focal and
fy = focal · (1 + aspect). A model is a lens, which gives them their meaning, and the set of those that may vary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.choices import ModelName
from resect.symbolic.derivatives import jacobian
from resect.symbolic.function import Rows, Traced
from resect.symbolic.scalar import Scalar, angle_over_radius, atan2, cos, maximum, sin, where
from resect.symbolic.values import Vector, Vector2, Vector3

Intrinsics: TypeAlias = Annotated[Vector, 8]
FOCAL, ASPECT, CX, CY, K1, K2, D3, D4 = range(8)


@dataclass(frozen=True)
class Lens:
    """ray → ideal plane → distorted plane → pixel."""

    flatten: Callable[[Vector], Vector]
    lift: Callable[[Vector], Vector]
    """The inverse of `flatten`, to a unit ray."""
    distort: Callable[[Vector, Vector], Vector]
    widest_cosine: float
    """Of the angle from the axis to a ray that can reach the image."""

    def sees(self, ray: Vector) -> Scalar:
        return ray[2] > self.widest_cosine * ray.norm()

    def pixel(self, intrinsics: Vector, ray: Vector) -> Vector:
        return self.distort(intrinsics[K1:], self.flatten(ray)) * _focals(intrinsics) + intrinsics[CX:K1]

    @cached_property
    def project(self) -> Traced[[Vector, Vector], Vector]:
        @Traced
        def project(intrinsics: Intrinsics, ray: Vector3) -> Vector2:
            return self.pixel(intrinsics, ray)

        return project

    @cached_property
    def unproject(self) -> Traced[[Vector, Vector], Vector]:
        """A pixel's unit ray, by Newton's method on the distortion."""

        @Traced
        def unproject(intrinsics: Intrinsics, pixel: Vector2) -> Vector3:
            ideal = target = (pixel - intrinsics[CX:K1]) / _focals(intrinsics)
            for _ in range(4):
                distorted = self.distort(intrinsics[K1:], ideal)
                (a, b), (c, d) = jacobian(distorted.components, ideal.components)
                x, y = distorted - target
                # Past the radius where the distortion folds back there is no inverse; the bound keeps steps finite.
                ideal = ideal - Vector(d * x - b * y, a * y - c * x) / maximum(a * d - b * c, 0.05)
            return self.lift(ideal)

        return unproject


def _focals(intrinsics: Vector) -> Vector:
    return Vector(1, 1 + intrinsics[ASPECT]) * intrinsics[FOCAL]


def _brown_conrady(coefficients: Vector, ideal: Vector) -> Vector:
    (k1, k2, p1, p2), (x, y), r2 = coefficients, ideal, ideal.squared_norm()
    return ideal * (1 + r2 * (k1 + r2 * k2) + 2 * (p1 * y + p2 * x)) + Vector(p2, p1) * r2


def _odd_polynomial(coefficients: Vector, ideal: Vector) -> Vector:
    (k1, k2, k3, k4), r2 = coefficients, ideal.squared_norm()
    return ideal * (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4))))


def _lift_equidistant(ideal: Vector) -> Vector:
    angle: Scalar = ideal.norm()
    return Vector(*(ideal * where(angle > 0, sin(angle) / angle, 1)), cos(angle))


PERSPECTIVE = Lens(lambda ray: ray[:2] / ray[2], lambda ideal: Vector(*ideal, 1).normalized(), _brown_conrady, 0.0)
EQUIDISTANT = Lens(
    lambda ray: ray[:2] * angle_over_radius(ray[:2].squared_norm(), ray[2]), _lift_equidistant, _odd_polynomial, -0.5
)
SPHERICAL = Lens(
    lambda ray: Vector(atan2(ray[0], ray[2]), atan2(ray[1], ray[::2].norm())),
    lambda ideal: Vector(cos(ideal[1]) * sin(ideal[0]), sin(ideal[1]), cos(ideal[1]) * cos(ideal[0])),
    lambda _, ideal: ideal,
    -2.0,
)

MODELS: dict[ModelName, tuple[Lens, tuple[int, ...]]] = {
    "pinhole": (PERSPECTIVE, (FOCAL, ASPECT, CX, CY)),
    "radial": (PERSPECTIVE, (FOCAL, CX, CY, K1, K2)),
    "opencv": (PERSPECTIVE, (FOCAL, ASPECT, CX, CY, K1, K2, D3, D4)),
    "fisheye": (EQUIDISTANT, (FOCAL, ASPECT, CX, CY, K1, K2, D3, D4)),
    "equirectangular": (SPHERICAL, ()),
}


@dataclass(frozen=True)
class Cameras:
    """The calibrations that photos share."""

    models: tuple[ModelName, ...]
    sizes: Array
    """(n, 2) width and height in pixels."""
    intrinsics: Array
    """(n, 8), in the order that this module's docstring gives."""

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, chosen: Array) -> "Cameras":
        return Cameras(tuple(self.models[k] for k in chosen), self.sizes[chosen], self.intrinsics[chosen])

    @classmethod
    def centered(cls, models: ModelName | Sequence[ModelName], sizes: Array, focals: Array) -> "Cameras":
        """Cameras without distortion, whose principal point is the centre of the image."""
        models = (models,) * len(sizes) if isinstance(models, str) else tuple(models)
        intrinsics, round_about = np.zeros((len(sizes), 8)), np.array(models) == "equirectangular"
        intrinsics[:, FOCAL], intrinsics[:, CX:K1] = np.where(round_about, sizes[:, 0] / (2 * np.pi), focals), sizes / 2
        intrinsics[:, ASPECT] = round_about * (2 * sizes[:, 1] / sizes[:, 0] - 1)
        return cls(models, sizes, intrinsics)

    @property
    def focals(self) -> Array:
        return self.intrinsics[:, FOCAL]

    @property
    def variable(self) -> Array:
        """(n, 8) which intrinsics each camera's model has."""
        return np.array([[k in MODELS[model][1] for k in range(8)] for model in self.models]).reshape(-1, 8)

    def with_focals(self, focals: Array) -> "Cameras":
        return replace(self, intrinsics=np.column_stack([focals, self.intrinsics[:, 1:]]))

    def by_lens(self, camera: Array) -> list[tuple[Lens, Array | slice]]:
        """For rows that each name a camera: every lens in use, and its rows."""
        lenses = [MODELS[model][0] for model in self.models]
        if len(distinct := dict.fromkeys(lenses)) == 1:
            return [(lenses[0], slice(None))]
        return [(lens, np.flatnonzero(np.array([own is lens for own in lenses])[camera])) for lens in distinct]

    def project(self, camera: Array, rays: Array) -> Array:
        """Pixels (n, 2) of points (n, 3), each given in the frame of its camera (n,)."""
        return self.through_lenses(lambda lens: lens.project, Rows(self.intrinsics, camera), rays)

    def bearings(self, camera: Array, pixels: Array) -> Array:
        """Unit rays (n, 3) of pixels (n, 2), each in its camera (n,)."""
        return self.through_lenses(lambda lens: lens.unproject, Rows(self.intrinsics, camera), pixels)

    def through_lenses(
        self, function: Callable[[Lens], Traced[..., Vector]], intrinsics: Rows, *others: Rows | Array
    ) -> Array:
        """Evaluate each row with its camera's lens."""
        groups = self.by_lens(intrinsics.index)
        found = [
            function(lens).evaluate(*(given[rows] for given in (intrinsics, *others)), compiled=True)
            for lens, rows in groups
        ]
        if len(found) == 1:
            return found[0]
        return np.concatenate(found)[np.argsort(np.r_[tuple(rows for _, rows in groups)])]
