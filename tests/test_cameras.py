import numpy as np
import pycolmap
import pytest

from resect.geometry.cameras import Cameras
from resect.io.colmap_cameras import from_colmap, to_colmap
from resect.runtime.arrays import normalized

COLMAP_CAMERAS = {
    0: [700, 401, 298],
    1: [700, 705, 401, 298],
    2: [700, 401, 298, -0.1],
    3: [700, 401, 298, -0.25, 0.1],
    4: [700, 705, 401, 298, -0.2, 0.05, 0.003, -0.002],
    5: [300, 302, 401, 298, 0.03, -0.01, 0.002, -0.001],
    8: [300, 401, 298, 0.03],
    9: [300, 401, 298, 0.03, -0.01],
}


@pytest.mark.parametrize(("model_id", "params"), COLMAP_CAMERAS.items())
def test_projection_agrees_with_colmap_and_inverts(model_id, params):
    model, intrinsics = from_colmap(model_id, np.array(params, float))
    cameras = Cameras((model,), np.array([[800, 600]]), intrinsics[None])
    spread = 2.0 if model == "fisheye" else 0.5
    rays = normalized(np.c_[np.random.default_rng(model_id).uniform(-spread, spread, (100, 2)), np.ones(100)])
    rays[0] = 0, 0, 1
    pixels = cameras.project(np.zeros(100, int), rays)
    for own_id, own_params in ((model_id, params), to_colmap(model, intrinsics)):
        theirs = pycolmap.Camera(model=pycolmap.CameraModelId(own_id), width=800, height=600, params=own_params)
        np.testing.assert_allclose(pixels, theirs.img_from_cam(rays), atol=1e-9)
    np.testing.assert_allclose(cameras.bearings(np.zeros(100, int), pixels), rays, atol=1e-9)
