import json

import av
import cv2
import numpy as np
import pytest
from walks import psnr, save_head, stabilized

from resect.geometry.rotations import rotation_from_vector
from resect.imaging.panoramas import panorama_camera, rays_of
from resect.imaging.warping import Turning
from resect.io.pictures import read_picture
from resect.io.rigs import read_rig
from resect.io.video import Video, write_video
from resect.runtime.errors import InputError
from resect.synthetic import walks
from resect.workflows.stabilize import stabilize
from resect.workflows.stitch import stitch


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """The rig file of one moment, and the true panorama."""
    walk = walks.figure_of_eight(100)
    scene, walk = walks.scene_around(np.random.default_rng(3), walk), walk.take(slice(20, 21))
    rig = save_head(walks.six_camera_head(192), scene, walk, tmp_path_factory.mktemp("head"))
    return rig, *walks.filmed(scene, panorama_camera(512), walk)


@pytest.mark.parametrize(("kind", "width"), [("panorama", 1024), ("ordinary", 480), ("head", 512)])
def test_under_a_tenth_of_the_shake_remains_and_the_horizon_is_level(kind, width, tmp_path):
    before, after, tilt, _ = stabilized(kind, tmp_path, 20, width)
    assert after < 0.1 * before and tilt < 2


def test_turning_a_panorama_is_right_across_the_seam_and_the_poles():
    camera, turn = panorama_camera(1024), rotation_from_vector.evaluate(np.array([[0.9, 2.0, 0.3]]))[0]
    rays = rays_of(camera).astype(np.float32)
    errors = np.linalg.norm(Turning(camera, camera)(rays, turn) - rays @ turn.T, axis=2) * camera.focals[0]
    assert np.quantile(errors, 0.99) < 0.5 and errors.max() < 8


def test_the_stitch_matches_the_rendered_panorama(head, tmp_path):
    rig, truth = head
    report = stitch(rig, rig.parent, tmp_path / "panorama.png", width=512)
    assert psnr(read_picture(tmp_path / "panorama.png"), truth) > 29 and report["frames"] == 1
    assert list(stitch(rig, rig.parent, tmp_path / "frames", width=64, distance=9)["files"]) == ["images/000000.jpg"]


def test_a_rig_file_means_what_it_does_to_colmap(head, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    [content] = json.loads(head[0].read_text())
    first = {key: value for key, value in content["cameras"][0].items() if not key.startswith("cam_")}
    (tmp_path / "rig.json").write_text(
        json.dumps([{"cameras": [first | {"ref_sensor": True}, *content["cameras"][1:]]}])
    )
    [theirs], ours = pycolmap.read_rig_config(tmp_path / "rig.json"), read_rig(tmp_path / "rig.json")
    assert np.allclose(
        [own.cam_from_rig.matrix() for own in theirs.cameras[1:]], [own.cam_from_rig for own in ours[1:]]
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_prefix": "cam9/"}, "start with 'cam9/'"),
        ({"image_prefix": "cam"}, "also fits another"),
        ({"cam_from_rig_rotation": [0, 0, 0]}, "camera 1: the rotation must be a unit quaternion"),
        ({"camera_params": [900, 960, 540, 0, 0]}, "calibrated size"),
        ({"camera_model_name": "ODD"}, "must be one of"),
    ],
)
def test_faults_in_a_rig_are_named(head, tmp_path, change, cause):
    content = json.loads(head[0].read_text())
    content[0]["cameras"][0] |= change
    (tmp_path / "rig.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        stitch(tmp_path / "rig.json", head[0].parent, tmp_path / "out.png")


def test_cuts_frame_times_and_sound_survive(tmp_path):
    rng, source, out = np.random.default_rng(0), tmp_path / "in.mkv", tmp_path / "out.mp4"
    scenes = [cv2.resize(rng.integers(0, 255, (30, 40, 3), np.uint8), (320, 240)) for _ in range(2)]
    times = np.r_[0, np.cumsum(rng.integers(1, 3, 19))]
    with av.open(str(source), "w") as file:
        pictures, sound = file.add_stream("libx264", 20, width=300, height=220), file.add_stream("pcm_s16le", 8000)
        for k, (time, (x, y)) in enumerate(zip(times, rng.integers(0, 6, (20, 2)), strict=True)):
            frame = av.VideoFrame.from_ndarray(scenes[k // 10][y : y + 220, x : x + 300].copy(), "rgb24")
            frame.pts = int(time)
            file.mux(pictures.encode(frame))
        tone = av.AudioFrame.from_ndarray((9000 * np.sin(np.arange(8000)[None])).astype("i2"), "s16", "mono")
        tone.sample_rate, tone.pts = 8000, 0
        file.mux([*pictures.encode(), *sound.encode(tone), *sound.encode()])
    assert stabilize(source, out)["shots"] == 2
    assert np.allclose([frame.seconds for frame in Video(out)], times / 20, atol=1e-3)
    with av.open(str(out)) as file:
        heard = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert len(heard) / 48000 == pytest.approx(1, abs=0.1) and heard.std() > 0.1
    with pytest.raises(InputError, match="is the input"):
        stabilize(out, out)


def test_a_blank_video_is_refused(tmp_path):
    write_video(np.zeros((5, 64, 96, 3), np.uint8), tmp_path / "in.mp4", 30)
    with pytest.raises(InputError, match="can be followed"):
        stabilize(tmp_path / "in.mp4", tmp_path / "out.mp4")
