"""The pictures of a calibrated multi-camera head, as one equirectangular panorama.

The scene is taken to be a sphere around the head. Where each pixel comes from is worked out once, so that a frame costs
one resampling and one weighted sum for each camera, over only the part of the panorama that it sees.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from resect.geometry.cameras import Cameras
from resect.geometry.rotations import rotated, transposed
from resect.imaging.panoramas import panorama_camera, rays_of
from resect.optimize import Problem, Scalar, prior, residual
from resect.runtime.arrays import Array, lengths
from resect.runtime.kernel import kernel
from resect.runtime.threads import parallel_map

_PREVIEW_WIDTH = 512
_BAND = 128  # rows of the panorama that are made together
_NEAREST = 12  # the least distance that is tried, in radii of the head
_LEAST_OVERLAP = 20


@dataclass(frozen=True)
class Head:
    cameras: Sequence[Cameras]
    cam_from_rig: Array
    """(cameras, 3, 4)."""

    @property
    def centers(self) -> Array:
        return -rotated(transposed(self.cam_from_rig[:, :, :3]), self.cam_from_rig[:, :, 3])

    @cached_property
    def _least_cosines(self) -> list[float]:
        """Safely below that of the widest angle from its axis at which each camera sees."""
        grid = np.indices((17, 17)).reshape(2, -1).T / 16
        rays = [camera.bearings(np.zeros(len(grid), int), grid * camera.sizes[0]) for camera in self.cameras]
        return [np.nan_to_num(own[:, 2], nan=-1).min() - 0.05 for own in rays]

    def seen(self, index: int, rays: Array, nearness: float) -> tuple[Array, Array]:
        """For rays (..., 3) from the head's middle to points 1 / `nearness` away: one camera's pixels and weights."""
        camera, turn, flat = self.cameras[index], self.cam_from_rig[index, :, :3], rays.reshape(-1, 3)
        shift = nearness * (self.centers[index] - self.centers.mean(axis=0))
        # The shift moves a ray's direction by at most twice its length.
        ahead = np.flatnonzero(flat @ turn[2] > self._least_cosines[index] - 2 * lengths(shift))
        local, size = flat.take(ahead, axis=0) @ turn.T - turn @ shift, camera.sizes[0]
        pixels = np.fmin(np.fmax(camera.project(np.zeros(len(local), int), local), -1e4), 1e5)
        across, down = (np.maximum(1 - np.abs(pixels[:, k] * (2 / size[k]) - 1), 0) for k in range(2))
        weights = across * down
        if camera.models[0] == "fisheye" and size.min() > 2.6 * camera.focals[0]:  # a circle with black around it
            weights *= (1 - lengths(pixels - camera.intrinsics[0, 2:4]) / (size.min() / 2)).clip(0)
        inside = np.flatnonzero(weights)
        local, pixels = local.take(inside, axis=0), pixels.take(inside, axis=0)
        # Rays from behind, or past the fold of the distortion, land in the picture too, but do not lead back.
        back = camera.bearings(np.zeros(len(inside), int), pixels)
        places, shares = np.zeros(len(flat), np.complex64), np.zeros(len(flat))
        places[ahead[inside]] = np.subtract(pixels, 0.5, order="C").view(complex)[:, 0]
        shares[ahead[inside]] = weights[inside] * (np.einsum("ni,ni->n", back, local) > 0.9999 * lengths(local))
        return places.view(np.float32).reshape(*rays.shape[:-1], 2), shares.reshape(rays.shape[:-1])


@residual
def _gain_error(first: Scalar, second: Scalar, ratio: Scalar, weight: Scalar) -> Scalar:
    """All in logarithms, for one colour."""
    return (second - first - ratio) * weight


class _Overlaps:
    """What two cameras both see, at a low resolution."""

    def __init__(self, head: Head, nearness: float, rays: Array) -> None:
        self._maps, weights = zip(*(head.seen(k, rays, nearness) for k in range(len(head.cameras))), strict=True)
        seen = np.reshape(weights, (len(weights), -1)) > 0.01
        self.places = np.flatnonzero(seen.sum(axis=0) > 1)
        shared = {(a, b): np.flatnonzero(seen[a] & seen[b]) for b in range(len(seen)) for a in range(b)}
        self._shared = {pair: places for pair, places in shared.items() if len(places) >= _LEAST_OVERLAP}

    def _samples(self, pictures: Sequence[Array]) -> list[Array]:
        """For each overlap, (2, n, 3) colours."""
        views = [
            cv2.remap(*own, None, cv2.INTER_LINEAR).reshape(-1, 3) for own in zip(pictures, self._maps, strict=True)
        ]
        return [
            np.stack([views[k].take(places, axis=0) for k in pair]).astype(np.float32)
            for pair, places in self._shared.items()
        ]

    def disagreement(self, pictures: Sequence[Array]) -> float:
        ratios = [np.subtract(*np.log(own @ np.ones(3, np.float32) + 30)) for own in self._samples(pictures)]
        return float(np.mean([np.abs(own - np.median(own)).mean() for own in ratios] or [0]))

    def gains(self, pictures: Sequence[Array]) -> Array:
        """(cameras, 3) that make overlaps equally bright, and whose geometric mean is one (Brown and Lowe 2007)."""
        problem = Problem()
        gains = problem.variables(np.zeros(3 * len(pictures)))
        problem.add(prior, gains, 0.0, sigma=30.0)
        if self._shared:
            samples = self._samples(pictures)
            unclipped = [np.where(np.maximum(*own) < 250, 1, 0.02) for own in samples]  # clipped values say little
            sums = np.log([np.ones(len(kept)) @ (own * kept) + 1 for own, kept in zip(samples, unclipped, strict=True)])
            shares = np.ravel([np.ones(len(kept)) @ kept / len(kept) for kept in unclipped])
            first, second = (3 * np.array([*self._shared]).T[..., None] + np.arange(3)).reshape(2, -1)
            ratios = (sums[:, 0] - sums[:, 1]).ravel()
            problem.add(_gain_error, gains[first], gains[second], ratios, np.sqrt(shares))
        return np.exp(problem.solve()[gains]).astype(np.float32).reshape(-1, 3)


def best_nearness(head: Head, moments: Sequence[Sequence[Array]]) -> float:
    """One over the distance at which the overlaps agree best, for the cameras' pictures at a few moments."""
    if not (radius := lengths(head.centers - head.centers.mean(axis=0)).max()):
        return 0.0
    rays, candidates = rays_of(panorama_camera(_PREVIEW_WIDTH)), np.linspace(0, 1, 13) ** 2 / (_NEAREST * radius)
    overlapping = np.union1d(*(_Overlaps(head, own, rays).places for own in candidates[[0, -1]]))
    if not len(overlapping):
        return 0.0
    rays = rays.reshape(-1, 3)[np.resize(overlapping, (-(-len(overlapping) // 256), 256))]  # a picture, for remap
    errors = parallel_map(lambda own: sum(map(_Overlaps(head, own, rays).disagreement, moments)), candidates.tolist())
    return float(candidates[np.argmin(errors)])


@kernel
def _add_weighted(view: Array, weights: Array, gains: Array, left: int, total: Array) -> None:
    for row in range(view.shape[0]):
        line = total[row, left:]
        for column in range(view.shape[1]):
            for channel in range(3):
                line[column, channel] += view[row, column, channel] * gains[channel] * weights[row, column]


class Stitcher:
    def __init__(self, head: Head, width: int, nearness: float) -> None:
        self.width, panorama = width, panorama_camera(width)
        self._overlaps = _Overlaps(head, nearness, rays_of(panorama_camera(_PREVIEW_WIDTH // 2)))

        def plan(top: int) -> list[tuple[int, int, Array, Array]]:
            """For a band of rows, each run of columns that a camera sees: the camera, its start, map and weights."""
            intrinsics, size = panorama.intrinsics - top * np.eye(8)[3], [[width, min(_BAND, width // 2 - top)]]
            rays = rays_of(Cameras(panorama.models, np.array(size), intrinsics))
            maps, weights = zip(*(head.seen(k, rays, nearness) for k in range(len(head.cameras))), strict=True)
            shares = np.square(np.square(weights))  # a narrow seam doubles less of what is at another distance
            shares = (shares / shares.sum(axis=0).clip(1e-300)).astype(np.float32)
            return [
                (k, left, maps[k][:, left:right].copy(), share[:, left:right].copy())
                for k, share in enumerate(shares)
                for left, right in np.flatnonzero(np.diff(np.r_[0, share.max(axis=0) > 1e-3, 0])).reshape(-1, 2)
            ]

        self._bands = parallel_map(plan, range(0, width // 2, _BAND))

    def __call__(self, pictures: Sequence[Array]) -> Array:
        """uint8 RGB, from a uint8 RGB picture of each camera. What no camera sees is black."""
        gains, panorama = self._overlaps.gains(pictures), np.empty((self.width // 2, self.width, 3), np.uint8)

        def blend(band: int) -> None:
            rows = panorama[band * _BAND : (band + 1) * _BAND]
            total = np.zeros(rows.shape, np.float32)
            for k, left, places, weights in self._bands[band]:
                view = cv2.remap(pictures[k], places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
                _add_weighted(view, weights, gains[k], left, total)
            cv2.convertScaleAbs(total, rows)

        parallel_map(blend, range(len(self._bands)))
        return panorama
