"""A grid of streets with monuments on its squares, and where people photograph it. Lengths are in metres."""

from dataclasses import dataclass

import numpy as np

from resect.geometry.rotations import rotation_from_vector
from resect.runtime.arrays import Array, lengths
from resect.synthetic.shoots import looking_at

POINTS_PER_PANEL = 500
_PERIOD, _STREET = 100.0, 20.0  # streets run along the multiples of the period
_PANEL, _MONUMENT = 20.0, 10.0  # a wall's pieces are so wide, and a monument so far from its centre to its sides
_STREET_PER_PHOTO = 1.6
_AT_MONUMENTS = 0.66  # of the photos
_PHOTOS_PER_MONUMENT, _FAME = 750, (1.0, 0.15)
_SIDES = np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]])


@dataclass(frozen=True)
class Plan:
    built: Array
    """(columns + 2, rows + 2) which blocks are houses. A ring of them closes the outer streets."""
    panels: Array
    """(n, 2) the middle of each piece of wall."""
    normals: Array
    points: Array
    """(n, POINTS_PER_PANEL, 3)."""
    sizes: Array
    """(n, POINTS_PER_PANEL) of the detail at each point, in descending order."""

    @classmethod
    def for_photos(cls, photos: int, rng: np.random.Generator) -> "Plan":
        blocks = max(1.0, photos * (1 - _AT_MONUMENTS) * _STREET_PER_PHOTO / (2 * _PERIOD))
        columns = max(1, round(blocks**0.5 - 0.5))
        shape = columns, max(1, round((2 * blocks - columns) / (2 * columns + 1)))
        squares = rng.permutation(shape[0] * shape[1])[: max(1, round(photos / _PHOTOS_PER_MONUMENT))]
        built = np.pad(~np.isin(np.arange(shape[0] * shape[1]), squares).reshape(shape), 1, constant_values=True)
        half, panels = (_PERIOD - _STREET) / 2, []
        for block in np.argwhere(np.ones_like(built)):
            reach = half if built[tuple(block)] else _MONUMENT
            for normal in _SIDES:
                for along in np.arange(_PANEL / 2 - reach, reach, _PANEL):
                    panels.append([*((block - 0.5) * _PERIOD + reach * normal + along * normal[::-1]), *normal, reach])
        middles, normals, reaches = np.split(np.array(panels), [2, 4], axis=1)
        along, relief, height = rng.random((3, len(middles), POINTS_PER_PANEL, 1))
        ground = middles[:, None] + (along - 0.5) * _PANEL * normals[:, None, ::-1] - 2 * relief * normals[:, None]
        points = np.concatenate([ground, height * np.where(reaches < half, 25, 15)[:, None]], axis=2)
        sizes = 0.02 / np.sqrt(np.sort(rng.random((len(middles), POINTS_PER_PANEL)), axis=1) + 1e-3)
        return cls(built, middles, normals, points, sizes)

    def is_inside(self, places: Array) -> Array:
        """Whether places (…, 2) are within a house or a monument, or beyond the city."""
        block = np.clip(np.floor(places / _PERIOD).astype(int) + 1, 0, np.array(self.built.shape) - 1)
        reach = np.where(self.built[block[..., 0], block[..., 1]], (_PERIOD - _STREET) / 2, _MONUMENT)
        return np.abs(places % _PERIOD - _PERIOD / 2).max(axis=-1) < reach

    def panels_in_view(self, pose: Array, reach: float) -> Array:
        ways = self.panels - pose[:2, 3]
        distances = lengths(ways)
        facing = np.sum(ways * self.normals, axis=1) < -0.1 * distances
        near = np.flatnonzero(facing & (distances < reach) & (ways @ pose[:2, 2] > 0.6 * distances - _PANEL / 2))
        steps = pose[:2, 3] + np.linspace(0.05, 0.95, 12)[:, None, None] * ways[near]
        return near[~self.is_inside(steps).any(axis=0)]

    def poses(self, count: int, rng: np.random.Generator) -> Array:
        """Held by hand: spread evenly along the streets, and crowded in front of a few monuments."""
        shape, walking = np.array(self.built.shape) - 2, round(count * (1 - _AT_MONUMENTS))
        streets = np.array(
            [[*corner, axis] for axis in (0, 1) for corner in np.ndindex(*shape + _SIDES[1 - axis].astype(int))]
        )
        street, along = np.divmod((np.arange(walking) + rng.random(walking)) * len(streets) / walking, 1)
        corners, axes = np.split(streets[street.astype(int)], [2], axis=1)
        ways = _SIDES[axes[:, 0]]
        places = (corners + along[:, None] * ways) * _PERIOD + rng.uniform(-6, 6, (walking, 1)) * ways[:, ::-1]
        headings = np.pi * (axes[:, 0] / 2 + rng.integers(2, size=walking)) + rng.normal(0, 0.6, walking)

        centers = (np.argwhere(~self.built) - 0.5) * _PERIOD
        fame = np.resize(_FAME, len(centers)) * rng.lognormal(0, 0.3, len(centers))
        monument = rng.choice(len(centers), count - walking, p=fame / fame.sum())
        sides = rng.uniform(0, 2 * np.pi, len(centers))[monument] + rng.vonmises(0, 1.5, len(monument))
        away = np.column_stack([np.cos(sides), np.sin(sides)]) * rng.uniform(24, 55, (len(monument), 1))
        places = np.vstack([places, centers[monument] + away])
        headings = np.r_[headings, sides + np.pi + rng.normal(0, 0.25, len(monument))]

        places = np.c_[places, rng.uniform(1.3, 1.9, count)]
        poses = looking_at(places, places + np.c_[np.cos(headings), np.sin(headings), rng.normal(0.2, 0.07, count)])
        poses[:, :, :3] = poses[:, :, :3] @ rotation_from_vector.evaluate(rng.normal(0, 0.02, (count, 1)) * [0, 0, 1])
        return poses[rng.permutation(count)]
