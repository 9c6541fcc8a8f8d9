"""Endpoint error and time on Middlebury pairs, beside OpenCV's DIS: python benchmarks/optical_flow.py [NAME...]"""

import sys
import timeit
from functools import cache

import cv2
import numpy as np
from common import DATA, print_table

from resect.io.flo import read_flo
from resect.io.pictures import read_picture
from resect.splines import optical_flow


def middlebury(name):
    folder = DATA / "flow" / name
    return read_picture(folder / "frame10.png"), read_picture(folder / "frame11.png"), read_flo(folder / "flow10.flo")


def endpoint_error(flow, truth):
    assert np.isfinite(flow).all()
    return np.nanmean(np.linalg.norm(flow - truth, axis=2))


@cache
def _dis(shape):
    """One for each size, which keeps its buffers."""
    return cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)


def dis_medium(first, second):
    greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (first, second)]
    return _dis(first.shape).calc(*greys, None)


def measure(name):
    first, second, truth = middlebury(name)
    found = optical_flow(first, second)

    def milliseconds(method):
        return f"{1000 * min(timeit.repeat(lambda: method(first, second), number=1, repeat=7)):.0f}"

    return {
        "Pair": name,
        "resect, px": f"{endpoint_error(found.vectors, truth):.3f}",
        "DIS medium, px": f"{endpoint_error(dis_medium(first, second), truth):.3f}",
        "Nodes for each pixel": f"{len(found.tree.free) / truth[..., 0].size:.1%}",
        "resect, ms": milliseconds(optical_flow),
        "DIS medium, ms": milliseconds(dis_medium),
    }


if __name__ == "__main__":
    print_table([measure(name) for name in sys.argv[1:] or ("RubberWhale", "Venus", "Urban2")])
