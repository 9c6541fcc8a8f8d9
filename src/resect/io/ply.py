"""Writing a coloured point cloud as binary PLY."""

from pathlib import Path

import numpy as np

from resect.runtime.arrays import Array


def write_ply(points: Array, colors: Array, path: Path) -> None:
    """Points (n, 3) as float32, with uint8 colours (n, 3)."""
    vertices = np.empty(len(points), [("position", "<f4", 3), ("color", "u1", 3)])
    vertices["position"], vertices["color"] = points, colors
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [f"property float {axis}" for axis in "xyz"] + [
        f"property uchar {name}" for name in ("red", "green", "blue")
    ]
    path.write_bytes("\n".join([*header, "end_header\n"]).encode() + vertices.tobytes())
