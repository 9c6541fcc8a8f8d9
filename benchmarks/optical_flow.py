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
def _dis(shape, finest):
    """One for each size, which keeps its buffers."""
    method = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    method.setFinestScale(finest)
    return method


def dis_medium(first, second, finest=1):
    """The preset stops at scale 1, which is half resolution."""
    greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (first, second)]
    return _dis(first.shape, finest).calc(*greys, None)


def at_half_resolution(first, second):
    greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (first, second)]
    halves = [cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for grey in greys]
    return cv2.resize(2 * optical_flow(*halves).vectors, first.shape[1::-1])


def measure(name):
    first, second, truth = middlebury(name)

    def figures(method):
        seconds = min(timeit.repeat(lambda: method(first, second), number=1, repeat=7))
        return f"{endpoint_error(method(first, second), truth):.3f} px, {1000 * seconds:.0f} ms"

    return {
        "Pair": name,
        "resect": figures(lambda *pair: optical_flow(*pair).vectors),
        "DIS medium, to full resolution": figures(lambda *pair: dis_medium(*pair, 0)),
        "resect at half resolution": figures(at_half_resolution),
        "DIS medium": figures(dis_medium),
        "Nodes for each pixel": f"{len(optical_flow(first, second).tree.free) / truth[..., 0].size:.1%}",
    }


if __name__ == "__main__":
    print_table([measure(name) for name in sys.argv[1:] or ("RubberWhale", "Venus", "Urban2")])
