"""Ray-cast photos of textured blocks on the ground. The world's z is up."""

import math
from dataclasses import dataclass

import numpy as np

from resect.geometry.cameras import Cameras
from resect.runtime.arrays import Array
from resect.runtime.kernel import inline, kernel
from resect.runtime.threads import parallel_ranges

_LATTICE = 64
_OCTAVES = 9
_COARSEST = 8.0  # metres


@inline
def _noise(lattice: Array, x: float, y: float, z: float) -> float:
    """Random values on a periodic lattice, smoothly interpolated."""
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    u, v, w = x - i, y - j, z - k
    u, v, w, total = u * u * (3 - 2 * u), v * v * (3 - 2 * v), w * w * (3 - 2 * w), 0.0
    for corner in range(8):
        a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
        weight = (u if a else 1 - u) * (v if b else 1 - v) * (w if c else 1 - w)
        total += weight * lattice[(i + a) % _LATTICE, (j + b) % _LATTICE, (k + c) % _LATTICE]
    return total


@kernel
def _cast(
    start: int,
    stop: int,
    origin: Array,
    rays: Array,
    focal: float,
    blocks: Array,
    colors: Array,
    lattice: Array,
    out: Array,
) -> None:
    for pixel in range(start, stop):
        ray, distance, hit, face = rays[pixel], math.inf, -1, 0
        for block in range(len(blocks)):
            entry, leave, entered = 0.0, math.inf, 0
            for axis in range(3):
                low = (blocks[block, 0, axis] - origin[axis]) / ray[axis]
                high = (blocks[block, 1, axis] - origin[axis]) / ray[axis]
                if min(low, high) > entry:
                    entry, entered = min(low, high), axis
                leave = min(leave, max(low, high))
            if 0 < entry < min(leave, distance):
                distance, hit, face = entry, block, entered
        shade = 0.0
        if hit >= 0:
            x, y, z = origin[0] + distance * ray[0], origin[1] + distance * ray[1], origin[2] + distance * ray[2]
            footprint, size, texture = distance / focal / math.sqrt(math.fabs(ray[face])), _COARSEST, 0.0
            for octave in range(_OCTAVES):
                fade = min(size / (1.5 * footprint) - 1, 1.0)  # detail finer than the pixels would alias
                if fade <= 0:
                    break
                texture += fade * _noise(lattice, x / size + 7.3 * octave, y / size, z / size + 0.4)
                x, y, size = 0.8 * x + 0.6 * y, 0.8 * y - 0.6 * x, size / 2.13
            shade = (0.75 + 0.125 * face) * (1 + 0.3 * texture)
        for channel in range(3):
            out[pixel, channel] = (
                int(min(max(colors[hit, channel] * shade, 0), 255)) if hit >= 0 else 200 + 20 * channel
            )


@dataclass(frozen=True)
class Scene:
    blocks: Array
    """(n, 2, 3) lowest and highest corners. The first is the ground."""
    colors: Array
    lattice: Array

    @classmethod
    def random(cls, rng: np.random.Generator, blocks: int = 12, radius: float = 6.0, height: float = 4.0) -> "Scene":
        """Blocks up to `height` tall, within `radius` of the origin."""
        middles, halves = rng.uniform(-radius, radius, (blocks, 2)), rng.uniform(0.15, 0.4, (blocks, 2)) * height
        lows = np.c_[middles - halves, np.zeros(blocks)]
        highs = np.c_[middles + halves, rng.uniform(0.25, 1, blocks) * height]
        ground = np.array([[[-1e3, -1e3, -1], [1e3, 1e3, 0]]])
        colors = np.vstack([[130, 140, 110], rng.uniform(100, 190, (blocks, 3))])
        return cls(
            np.concatenate([ground, np.stack([lows, highs], axis=1)]), colors, rng.uniform(-1, 1, (_LATTICE,) * 3)
        )

    def render(self, cameras: Cameras, camera: int, world_from_cam: Array) -> Array:
        """(height, width, 3) uint8 RGB."""
        return self.cast(self.rays(cameras, camera), cameras.focals[camera], world_from_cam)

    @staticmethod
    def rays(cameras: Cameras, camera: int) -> Array:
        """(height, width, 3) through the pixels' centres."""
        width, height = cameras.sizes[camera]
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 2) + 0.5
        return cameras.bearings(np.full(len(pixels), camera), pixels).reshape(height, width, 3)

    def cast(self, rays: Array, focal: float, world_from_cam: Array) -> Array:
        """(..., 3) uint8 RGB along a camera's rays (..., 3)."""
        out = np.empty((rays.size // 3, 3), np.uint8)
        view = world_from_cam[:, 3].copy(), rays.reshape(-1, 3) @ world_from_cam[:, :3].T, float(focal)
        parallel_ranges(_cast, len(out), 20_000, *view, self.blocks, self.colors, self.lattice, out)
        return out.reshape(rays.shape)
