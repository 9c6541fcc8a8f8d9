"""Two pictures to the optical flow between them."""

from pathlib import Path
from typing import Any

import numpy as np

from resect.io.atomic import check_output, replacing_together
from resect.io.flo import write_flo
from resect.io.pictures import PICTURE_SUFFIXES, read_picture, write_picture
from resect.report.flow_colors import flow_colors
from resect.runtime.arrays import lengths
from resect.runtime.threads import parallel_map, using_threads
from resect.splines.flow import optical_flow
from resect.workflows import PathName


def flow(
    first: PathName,
    second: PathName,
    out: PathName,
    *,
    picture: PathName | None = None,
    smoothing: float = 1.0,
    threads: int | None = None,
) -> dict[str, Any]:
    """Writes a .flo file, and the flow in colours to `picture`: by default `out` with .png added."""
    sources, out = (Path(first), Path(second)), Path(out)
    picture = Path(picture or f"{out}.png")
    check_output(out, *sources, suffixes=(".flo",))
    check_output(picture, *sources, suffixes=PICTURE_SUFFIXES)
    with using_threads(threads):
        before, after = parallel_map(read_picture, sources)
        found = optical_flow(before, after, smoothing)
    speeds = lengths(found.vectors)
    full_speed = max(float(np.percentile(speeds[::2, ::2], 99)), 0.1)  # a few wild vectors must not pale the rest
    with replacing_together(out, picture) as (new_flow, new_picture):
        write_flo(found.vectors, new_flow)
        write_picture(flow_colors(found.vectors, full_speed), new_picture)
    return {
        "size": list(speeds.shape[::-1]),
        "nodes": len(found.tree.free),
        "mean_motion_px": float(speeds.mean()),
        "largest_motion_px": float(speeds.max()),
        "full_color_px": full_speed,
        "files": [str(out), str(picture)],
    }
