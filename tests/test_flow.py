import json

import cv2
import numpy as np
import pytest
from optical_flow import dis_medium, endpoint_error, middlebury

from resect.cli import app
from resect.io.flo import read_flo, write_flo
from resect.io.pictures import read_picture, write_picture
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads
from resect.splines import optical_flow
from resect.workflows.flow import flow


def texture(seed, shape):
    rng = np.random.default_rng(seed)
    layers = sum(cv2.GaussianBlur(rng.normal(size=shape), (0, 0), blur) * blur for blur in (1, 3, 9))
    return np.clip(128 + 80 * layers, 0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def pair():
    """A square moves by (-5, 4) over a background that moves by (3, 0)."""
    ground, square = texture(0, (271, 330)), texture(1, (90, 90))
    first, second = ground[:, 3:].copy(), ground[:, :-3].copy()
    truth = np.full((*first.shape, 2), (3.0, 0.0))
    first[80:170, 100:190], second[84:174, 95:185], truth[80:170, 100:190] = square, square, (-5, 4)
    return first, second, truth


def test_motion_edges_are_kept_and_get_the_small_cells(pair):
    found = optical_flow(*pair[:2])
    errors = np.linalg.norm(found.vectors - pair[2], axis=2)
    assert np.median(errors) < 0.02 and errors[84:166, 104:186].mean() < 0.1 and np.mean(errors > 1) < 0.025
    edge, far = found.tree.sizes[found.tree.locate([(70, 40), (130, 110)])]
    assert edge <= 2 and far == 8 and len(found.tree.free) < errors.size / 20


def test_a_fraction_of_a_pixel_under_changed_light():
    first = texture(2, (120, 150)).astype(np.float32)
    second = 0.8 * cv2.warpAffine(
        first, np.array([[1, 0, 1.375], [0, 1, -0.25]]), (150, 120), None, cv2.INTER_LANCZOS4, 1
    )
    assert endpoint_error(optical_flow(first, second + 20).vectors, np.array([1.375, -0.25])) < 0.1


def test_threads_and_the_scale_of_brightness_change_nothing(pair):
    with using_threads(1):
        alone = optical_flow(*pair[:2]).vectors
    with using_threads(3):
        assert np.array_equal(alone, optical_flow(pair[0] / 256, pair[1] / 256).vectors)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (17, 31), (67, 33)])
def test_still_and_blank_pictures_of_any_size(shape):
    for picture in (texture(0, shape), np.zeros(shape)):
        assert np.array_equal(optical_flow(picture, picture).vectors, np.zeros((*shape, 2)))


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("name", ["RubberWhale", "Venus", "Urban2"])
def test_middlebury_beats_dis(name):
    first, second, truth = middlebury(name)
    assert endpoint_error(optical_flow(first, second).vectors, truth) < endpoint_error(dis_medium(first, second), truth)


def test_the_command_writes_a_flo_and_its_colours(pair, tmp_path, capsys):
    paths = [tmp_path / name for name in ("a.png", "b.png", "a.flo")]
    write_picture(pair[0], paths[0])
    write_picture(pair[1], paths[1])
    app(["flow", *map(str, paths), "--json"])
    assert json.loads(capsys.readouterr().out)["size"] == [327, 271]
    assert endpoint_error(cv2.readOpticalFlow(str(paths[2])), pair[2]) < 0.2
    red, green, blue = read_picture(tmp_path / "a.flo.png")[20, 20]
    assert red > 250 and max(green, blue) < 160  # to the right
    with pytest.raises(InputError, match="is the input"):
        flow(*paths, picture=paths[0])


def test_bad_pictures_are_refused():
    with pytest.raises(InputError, match="differ in size: 5×4 and 4×5"):
        optical_flow(np.zeros((4, 5)), np.zeros((5, 4)))
    with pytest.raises(InputError, match="finite"):
        optical_flow(np.zeros((4, 5)), np.full((4, 5), np.nan))


def test_flo_files_keep_unknown_flow_and_refuse_damage(tmp_path):
    vectors, path = np.arange(24, dtype=np.float32).reshape(3, 4, 2), tmp_path / "a.flo"
    vectors[1, 2] = np.nan
    write_flo(vectors, path)
    assert np.array_equal(read_flo(path), vectors, equal_nan=True)
    for content, message in ((path.read_bytes()[:-1], "damaged"), (b"", "not a .flo")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_flo(path)


def test_a_pair_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("resect.runtime.memory.machine_memory", lambda: 2**32)
    picture = np.broadcast_to(np.uint8(0), (6000, 8000))
    with pytest.raises(InputError, match=r"8000×6000 needs about 7\.7 GB, and this machine has 4\.3 GB"):
        optical_flow(picture, picture)
