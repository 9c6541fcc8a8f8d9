import cv2
import numpy as np
import pycolmap
import pytest
from helpers import cameras_of

from resect.io.camera_file import read_camera, write_camera
from resect.runtime.errors import InputError

RAYS = np.c_[np.random.default_rng(0).uniform(-0.4, 0.4, (50, 2)), np.ones(50)]
MATRIX = np.array([[700, 0, 402.0], [0, 705, 297], [0, 0, 1]])


def pixels_of(path):
    return read_camera(path).project(np.zeros(len(RAYS), int), RAYS)


@pytest.mark.parametrize(("model", "terms"), [("pinhole", 0), ("radial", 2), ("opencv", 4), ("fisheye", 4)])
def test_a_written_camera_is_read_back(tmp_path, model, terms):
    camera = cameras_of([700, 0.01, 402, 297, *[-0.1, 0.02, 1e-3, -2e-3][:terms]], model=model)
    write_camera(tmp_path / "camera.json", camera, np.full(8, 0.1), 0.3)
    found = read_camera(tmp_path / "camera.json")
    assert (found.models, found.sizes.tolist()) == ((model,), [[800, 600]])
    np.testing.assert_allclose(found.intrinsics, camera.intrinsics, atol=1e-14)


@pytest.mark.parametrize("name", ["camera.yml", "camera.xml"])
@pytest.mark.parametrize(("k3", "tolerance"), [(0, 1e-9), (0.03, 0.05)])
def test_opencv_files_project_as_opencv_does(tmp_path, name, k3, tolerance):
    terms, storage = np.array([-0.1, 0.02, 1e-3, -2e-3, k3]), cv2.FileStorage(str(tmp_path / name), 1)
    values = {"image_width": 800, "image_height": 600, "camera_matrix": MATRIX, "distortion_coefficients": terms[None]}
    for key, value in values.items():
        storage.write(key, value)
    storage.release()
    theirs = cv2.projectPoints(RAYS, np.zeros(3), np.zeros(3), MATRIX, terms)[0][:, 0]
    np.testing.assert_allclose(pixels_of(tmp_path / name), theirs + 0.5, atol=tolerance)


def test_colmap_text_projects_as_pycolmap_does(tmp_path):
    theirs = pycolmap.Reconstruction()
    theirs.add_camera(
        pycolmap.Camera(camera_id=1, model="RADIAL", width=800, height=600, params=[700, 402, 297, -0.1, 0.02])
    )
    theirs.write_text(tmp_path)
    np.testing.assert_allclose(pixels_of(tmp_path / "cameras.txt"), theirs.cameras[1].img_from_cam(RAYS))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is not resect's"),
        ('{"format_version": 2}', "update resect"),
        ('{"model": "pinhole", "width": 800}', "'fx' is missing"),
        ("1 PINHOLE 800 600 700 700 400 300\n2 PINHOLE 800 600 500 500 400 300", "holds 2 cameras"),
        ("1 PINHOLE 800 600 700 700 4000 300", "outside the image"),
        ("%YAML:1.0\na: [1,", "OpenCV cannot read"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "camera").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_camera(tmp_path / "camera")
