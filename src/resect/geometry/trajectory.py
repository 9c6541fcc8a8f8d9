"""A camera's poses in the order of time."""

from dataclasses import dataclass

from resect.runtime.arrays import Array


@dataclass(frozen=True)
class Trajectory:
    times: Array
    """(n,) seconds, increasing; frame numbers if the source has no clock."""
    world_from_cam: Array
    """(n, 3, 3). A camera's x points right, y down and z ahead."""
    centers: Array
    """(n, 3)."""

    def __len__(self) -> int:
        return len(self.times)

    def take(self, frames: Array | slice) -> "Trajectory":
        return Trajectory(self.times[frames], self.world_from_cam[frames], self.centers[frames])
