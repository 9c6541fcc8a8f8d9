"""Rolling ground seen from the air, at any resolution for little more than the cost of copying the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.runtime.arrays import Array

_NODE_PX = 8  # rays are cast this far apart, and the smooth ground is interpolated between them
_BAND = 32  # rows of nodes that are rendered together, so that they stay in the cache
_WAVES, _CASTING_STEPS = 6, 8
_GRAIN_TEXELS = 1021


def _fractal(rng: np.random.Generator, shape: tuple[int, int], octaves: int) -> Array:
    """float32 with a standard deviation of one, and as much contrast at every scale."""
    total: Array = np.zeros((1, 1), np.float32)
    for octave in reversed(range(octaves)):
        rows, columns = (-(-side >> octave) for side in shape)
        total = cv2.resize(total, (columns, rows), interpolation=cv2.INTER_CUBIC)
        cv2.add(total, cv2.GaussianBlur(rng.standard_normal((rows, columns), np.float32), (5, 5), 0.8), total)
    return total / total[::7, ::7].std()


@dataclass(frozen=True)
class Terrain:
    """Centred on the origin, with z up."""

    waves: Array
    """(n, 4) the ground's height is the sum of a · sin(kx · x + ky · y + phase), for rows of (kx, ky, phase, a)."""
    layers: tuple[tuple[Array, float], ...]
    """uint8 textures that add up, each with the metres of a texel. They repeat beyond their edges."""

    @classmethod
    def random(cls, rng: np.random.Generator, extent: tuple[float, float], pixel: float, relief: float) -> "Terrain":
        """For photos whose pixels span `pixel` metres. Only its finest grain repeats within `extent` metres."""
        numbers, headings = 2 * np.pi / (relief * np.geomspace(5, 25, _WAVES)), rng.uniform(0, np.pi, _WAVES)
        phases, heights = rng.uniform(0, 2 * np.pi, _WAVES), 0.13 / numbers
        waves = np.c_[numbers * np.cos(headings), numbers * np.sin(headings), phases, heights]
        texel = 3 * pixel
        pattern = _fractal(rng, (int(extent[1] / texel), int(extent[0] / texel)), 6)
        grain = _fractal(rng, (_GRAIN_TEXELS, _GRAIN_TEXELS), 1)
        layers = cv2.convertScaleAbs(pattern, None, 32, 100), cv2.convertScaleAbs(grain, None, 7, 28)
        return cls(waves, ((layers[0], texel), (layers[1], 1.1 * pixel)))

    def heights(self, places: Array) -> Array:
        """(...,) at (..., 2)."""
        angles = (places @ self.waves[:, :2].T + self.waves[:, 2]).astype(np.float32)
        return np.sin(angles) @ self.waves[:, 3]

    def hit(self, origin: Array, rays: Array) -> Array:
        """(..., 2) where rays (..., 3) meet the ground. They must be much steeper than its slopes."""
        slopes = rays[..., :2] / rays[..., 2:]
        places = origin[:2] - origin[2] * slopes
        for _ in range(_CASTING_STEPS):
            places = origin[:2] + (self.heights(places)[..., None] - origin[2]) * slopes
        return places

    def render(self, camera: Cameras, world_from_cam: Array) -> Array:
        """(height, width) uint8."""
        width, height = camera.sizes[0].tolist()
        step = _NODE_PX * max(1, width // 1500)
        nodes = np.stack(np.meshgrid(*(np.arange(-0.5, side / step + 1.5) * step for side in (width, height))), axis=-1)
        rays = camera.bearings(np.zeros(nodes.size // 2, int), nodes.reshape(-1, 2)) @ world_from_cam[:, :3].T
        places = self.hit(world_from_cam[:, 3], rays).reshape(nodes.shape)
        picture, band = np.zeros((height, width), np.uint8), _BAND * _NODE_PX // step
        for texture, texel in self.layers:
            texels = places / texel + np.array(texture.shape[::-1]) / 2
            corner = np.floor(texels.min(axis=(0, 1))).astype(int) - 1
            columns, rows = map(np.arange, corner, texels.max(axis=(0, 1)).astype(int) + 3)
            seen = texture.take(rows, axis=0, mode="wrap").take(columns % texture.shape[1], axis=1)
            xs, ys = np.ascontiguousarray((texels - corner).transpose(2, 0, 1), np.float32)
            for first in range(0, -(-height // step), band):
                part = picture[first * step : (first + band) * step]
                x, y = (
                    cv2.resize(own[first : first + band + 2], None, None, step, step)[step:, step:][: len(part), :width]
                    for own in (xs, ys)
                )
                cv2.add(part, cv2.remap(seen, x, y, cv2.INTER_LINEAR), part)
        return picture
