"""Features and matches straight from known cameras and points, without rendering."""

from dataclasses import dataclass, replace

import numpy as np

from resect.geometry.cameras import Cameras
from resect.runtime.arrays import Array
from resect.sfm.data import Collection, Features, Matches
from resect.synthetic.shoots import Shoot


@dataclass(frozen=True)
class Sightings:
    """What each photo of a shoot sees. Its features are its points, in ascending order."""

    collection: Collection
    points: list[Array]

    @classmethod
    def of(
        cls,
        shoot: Shoot,
        points: Array,
        rng: np.random.Generator,
        *,
        noise_px: float = 0.5,
        reach: float = np.inf,
        limit: int = 1000,
    ) -> "Sightings":
        """Each photo detects up to `limit` points within `reach`, preferring the same ones as other photos do.

        The collection knows the focal lengths to about 1%, as if from EXIF, and nothing else of the cameras.
        """
        keypoints, seen = [], []
        for camera, pose in zip(shoot.camera, shoot.poses, strict=True):
            local = (points - pose[:, 3]) @ pose[:, :3]
            distances = np.linalg.norm(local, axis=1)
            ahead = np.flatnonzero((local[:, 2] > 0.5 * distances) & (distances < reach))
            pixels = shoot.cameras.project(np.full(len(ahead), camera), local[ahead]) + rng.normal(
                0, noise_px, (len(ahead), 2)
            )
            inside = np.flatnonzero(np.all((pixels > 0) & (pixels < shoot.cameras.sizes[camera]), axis=1))[:limit]
            keypoints.append(np.c_[pixels[inside], np.ones(len(inside))])
            seen.append(ahead[inside])
        features = Features.joined(keypoints, [np.full((len(own), 3), 128, np.uint8) for own in seen])
        focals = shoot.cameras.focals * rng.normal(1, 0.01, len(shoot.cameras))
        cameras = Cameras.centered(shoot.cameras.models[0], shoot.cameras.sizes, focals)
        return cls(Collection.of(shoot.names, shoot.camera, cameras, ["exif" for _ in focals], features), seen)

    def tagged(self, geotags: Array) -> Collection:
        """The collection, with geotags (photos, 3) in the local frame."""
        return replace(self.collection, cues=replace(self.collection.cues, geotags=geotags))

    def shared(self, first: int, second: int) -> Array:
        """(n, 2) the features of two photos that show the same points."""
        return np.stack(np.intersect1d(self.points[first], self.points[second], True, True)[1:], axis=1).astype(
            np.int32
        )

    def matches(self, pairs: Array | None = None) -> Matches:
        """Of the given pairs, or of all, where they share at least 20 points."""
        pairs = np.transpose(np.triu_indices(len(self.points), 1)) if pairs is None else pairs
        found = {(a, b): shared for a, b in pairs.tolist() if len(shared := self.shared(a, b)) >= 20}
        return Matches.joined(list(found), list(found.values()), self.collection.features)
