"""Writing a coloured point cloud or mesh as binary PLY."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from resect.runtime.arrays import Array


def write_ply(
    points: Array,
    colors: Array,
    path: Path,
    comments: Sequence[str] = (),
    deviations: Array | None = None,
    triangles: Array | None = None,
) -> None:
    """Points (n, 3), float32 or float64, with uint8 colours (n, 3)."""
    vertices = np.empty(
        len(points),
        [
            ("position", points.dtype.newbyteorder("<"), 3),
            ("color", "u1", 3),
            ("deviation", "<f4", (int(deviations is not None),)),
        ],
    )
    vertices["position"], vertices["color"] = points, colors
    header = ["ply", "format binary_little_endian 1.0", *(f"comment {' '.join(text.split())}" for text in comments)]
    header += [f"element vertex {len(points)}"]
    header += [f"property {'float' if points.itemsize == 4 else 'double'} {axis}" for axis in "xyz"]
    header += [f"property uchar {name}" for name in ("red", "green", "blue")]
    if deviations is not None:
        vertices["deviation"][:, 0] = deviations
        header.append("property float deviation")
    body = vertices.tobytes()
    if triangles is not None:
        faces = np.empty(len(triangles), [("count", "u1"), ("corners", "<i4", 3)])
        faces["count"], faces["corners"] = 3, triangles
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += faces.tobytes()
    path.write_bytes("\n".join([*header, "end_header\n"]).encode("ascii", "replace") + body)
