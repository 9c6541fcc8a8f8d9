import json
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import av
import numpy as np
import pycolmap
import pytest
from helpers import cameras_of
from PIL import Image, ImageDraw

import resect
from resect.geometry.alignment import pose_errors
from resect.geometry.cameras import Cameras
from resect.geometry.map_frames import Origin
from resect.geometry.rotations import pose_matrices
from resect.imaging.keyframes import choose_keyframes
from resect.imaging.tracking import Tracker
from resect.io.camera_file import write_camera
from resect.io.saved_model import SavedModel
from resect.io.trajectories import read_trajectory
from resect.io.video import write_video
from resect.sfm.mapper import map_collection
from resect.synthetic.films import Film, circling, handheld
from resect.synthetic.matches import Sightings
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import Shoot, looking_at, survey
from resect.workflows import extraction, filming, reconstruct

CAMERA = cameras_of([290, 0, 160, 120], size=(320, 240))
ARC = Film(CAMERA, circling(12), np.arange(40) / 15)


def errors(trajectory, motion):
    return pose_errors(pose_matrices(trajectory.world_from_cam, trajectory.centers), motion(trajectory.times))


def filmed(film, scene, path):
    write_video(film.frames(scene), path, 15, film.seconds)
    return path


@pytest.fixture(scope="module")
def frames(scene):
    return list(ARC.frames(scene))


@pytest.fixture(scope="module")
def clip(frames, tmp_path_factory):
    write_video(frames, path := tmp_path_factory.mktemp("clip") / "arc.mp4", 15)
    return path


def test_the_command_saves_keyframes_and_poses_every_frame(clip, frames, tmp_path):
    command = [sys.executable, "-m", "resect", "reconstruct", clip, tmp_path, "--frames", "9"]
    assert "9 keyframes of 40 frames" in subprocess.check_output(command, text=True)
    model, trajectory = pycolmap.Reconstruction(tmp_path / "sparse/0"), read_trajectory(tmp_path / "trajectory.txt")
    assert model.num_cameras() == 1
    assert model.num_images() == len(list((tmp_path / "images").iterdir())) == 9
    for image in model.images.values():
        number = int(image.name.removesuffix(".jpg"))
        assert np.abs(np.asarray(Image.open(tmp_path / "images" / image.name), int) - frames[number]).mean() < 4
        assert trajectory.centers[number] == pytest.approx(image.projection_center())
    assert trajectory.times == pytest.approx(ARC.seconds, abs=1e-4)
    assert errors(trajectory, ARC.motion).positions.max() < 0.05
    assert json.loads((tmp_path / "report.json").read_text())["models"][0]["cameras"][0]["readout_s"] is None
    resect.reconstruct(clip, tmp_path, frames=6)  # earlier results give way as a whole
    assert len(list((tmp_path / "images").iterdir())) == 6
    assert sorted(path.name for path in tmp_path.glob(".*/*")) == ["work.db"]


def test_keyframes_are_not_taken_for_the_photos_of_a_later_model(clip, photos, tmp_path):
    resect.reconstruct(clip, out := tmp_path / "out", frames=8)
    shutil.copytree(out, again := tmp_path / "again")
    resect.reconstruct(again / "images", again)
    assert len(list(again.glob("images/*"))) == 8
    resect.reconstruct(photos, out)
    assert not (out / "images").exists()
    shutil.copytree(photos, out / "images")
    assert SavedModel.open(out).photo("0000.jpg").samefile(photos / "0000.jpg")


def test_the_result_does_not_depend_on_threads(clip):
    one, two = (resect.reconstruct(clip, threads=threads).trajectory for threads in (1, 3))
    assert np.array_equal(one.centers, two.centers)


def test_a_phone_held_upright_with_a_rolling_shutter_closes_its_orbit(scene, tmp_path):
    """The sensor lies on its side, so its rows are the upright picture's columns."""
    steady, on_its_side = handheld(circling(6), np.random.default_rng(0)), np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    sensor = lambda seconds: pose_matrices(steady(seconds)[:, :, :3] @ on_its_side, steady(seconds)[:, :, 3])  # noqa: E731
    film = Film(CAMERA, sensor, np.arange(120) / 20, readout_s=0.03, exposure_drift=1)
    with av.open(str(tmp_path / "phone.mov"), "w") as container:
        stream = container.add_stream("libx264", 20, {"crf": "18", "mbtree": "0"}, width=320, height=240)
        stream.set_display_rotation(-90)
        for pixels in film.frames(scene):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    model = resect.reconstruct(tmp_path / "phone.mov", tmp_path / "out")
    assert Image.open(tmp_path / "out" / "images" / model.names[0]).size == (240, 320)
    assert model.report["models"][0]["cameras"][0]["readout_s"] == pytest.approx(0.03, rel=0.15)
    first, last = (set(model.tracks.point[model.photo == photo]) for photo in (0, len(model.names) - 1))
    assert len(first & last) > 100
    found = errors(model.trajectory, steady)
    assert len(found.positions) == 120 and np.median(found.positions) < 0.03
    assert np.median(found.rotations_deg) < 0.6  # each pixel that the principal point is off costs 0.2°


def stroll(seconds):
    """Stands, walks east, stands, turns on the spot to face south-west, and walks on as fast as before."""
    heading = np.radians(np.interp(seconds, [2.2, 3.7], [0, -130]))
    east, onward = np.interp(seconds, [0.4, 1.9], [0, 4.5]), np.interp(seconds, [4, 5.5], [0, 4.5])
    turn = np.radians(-130)
    centers = np.c_[east - 14 + onward * np.cos(turn), onward * np.sin(turn) - 3, np.full(len(seconds), 3.0)]
    return looking_at(centers, centers + np.c_[np.cos(heading), np.sin(heading), np.full(len(seconds), -0.4)])


def test_standing_walking_and_turning_on_the_spot_make_one_model(scene, tmp_path):
    film = Film(CAMERA, stroll, np.arange(86) / 15)
    model = resect.reconstruct(filmed(film, scene, tmp_path / "stroll.mp4"))
    assert not model.others and len(model.collection.cameras) == 1 and model.report["assumed_scales"] == 1
    found = errors(model.trajectory, stroll)
    assert len(found.positions) == 86 and found.positions.max() < 0.15 and found.rotations_deg.max() < 1


def test_equirectangular_video_is_recognised(scene, tmp_path):
    film = Film(Cameras.centered("equirectangular", np.array([[512, 256]]), np.ones(1)), stroll, np.arange(40) / 12)
    model = resect.reconstruct(filmed(film, scene, tmp_path / "round.mp4"), frames=10)
    assert model.collection.cameras.models == ("equirectangular",)
    found = errors(model.trajectory, stroll)
    assert len(found.positions) == 40 and found.positions.max() < 0.05 and found.rotations_deg.max() < 0.5


def test_an_interrupted_clip_is_not_tracked_or_described_again(clip, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    whole = resect.reconstruct(clip, tmp_path / "whole", frames=8)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reconstruct, "map_collection", interrupt)
        resect.reconstruct(clip, tmp_path / "out", frames=8)
    monkeypatch.setattr(filming, "track", None)
    monkeypatch.setattr(extraction.Sift, "__call__", None)
    resumed = resect.reconstruct(clip, tmp_path / "out", frames=8).report["files"]
    assert {name for name, _ in resumed.items() ^ whole.report["files"].items()} <= {"report.html"}  # it has the times
    again = resect.reconstruct(clip, tmp_path / "out", frames=8)
    assert again.unchanged and np.array_equal(again.trajectory.centers, whole.trajectory.centers)


@pytest.mark.parametrize("masked", [False, True])
def test_a_clip_with_a_timestamp_and_a_known_camera(frames, tmp_path, masked):
    pictures, mask = [Image.fromarray(frame) for frame in frames], Image.new("L", (320, 240), 255)
    for number, picture in enumerate(pictures):
        text = f"DASHCAM 7 2024-05-17 14:02:{number // 4:02d}"
        ImageDraw.Draw(picture).text((10, 212), text, "white", font_size=18, stroke_width=1, stroke_fill="black")
    write_video(map(np.asarray, pictures), tmp_path / "clip.mp4", 15)
    write_camera(tmp_path / "camera.json", CAMERA, np.zeros(8), 0)
    mask.paste(0, (0, 200, 320, 240))
    mask.save(tmp_path / "mask.png")
    masks = tmp_path / "mask.png" if masked else None
    model = resect.reconstruct(tmp_path / "clip.mp4", camera=tmp_path / "camera.json", masks=masks, frames=9)
    assert (model.intrinsics == CAMERA.intrinsics).all()
    assert (model.collection.features.keypoints[:, 1].max() < 200) == masked
    assert len(model.trajectory) == 40 and errors(model.trajectory, ARC.motion).positions.max() < 0.05


def test_a_pan_or_a_tripod_is_refused_with_the_reason(scene, frames, tmp_path):
    filmed(Film(CAMERA, lambda seconds: stroll(2.2 + seconds / 3), np.arange(25) / 15), scene, tmp_path / "pan.mp4")
    write_video(frames[:1] * 20, tmp_path / "tripod.mp4", 15)
    for name in ("pan.mp4", "tripod.mp4"):
        with pytest.raises(resect.ResectError, match="only turned on the spot"):
            resect.reconstruct(tmp_path / name, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pan.mp4", "tripod.mp4"]


def test_a_cut_between_scenes_gives_two_models(frames, tmp_path):
    other = replace(ARC, seconds=ARC.seconds[:25]).frames(Scene.random(np.random.default_rng(7)))
    write_video([*frames, *[0 * frames[0]] * 3, *other], tmp_path / "cut.mp4", 15)
    model = resect.reconstruct(tmp_path / "cut.mp4", tmp_path / "out")
    assert len(model.others) == 1
    found = [read_trajectory(tmp_path / "out" / path) for path in ("trajectory.txt", "trajectories/1/cut.mp4.txt")]
    assert sorted(np.rint(15 * own.times).tolist() for own in found) == [list(range(40)), list(range(43, 68))]


def test_a_variable_rate_and_a_file_cut_short(frames, tmp_path):
    kept = [k for k in range(40) if k % 5 not in (1, 2)]
    write_video([frames[k] for k in kept], path := tmp_path / "uneven.mp4", 15, ARC.seconds[kept])
    path.write_bytes(path.read_bytes()[: int(0.8 * path.stat().st_size)])
    model = resect.reconstruct(path)
    assert "cut short" in model.report["clips"][0]["damage"]
    assert 10 < len(model.trajectory) < len(kept) and errors(model.trajectory, ARC.motion).positions.max() < 0.05


def test_clips_and_stills_make_one_model(scene, clip, tmp_path):
    shutil.copy(clip, tmp_path)
    later = Film(cameras_of([260, 0, 180, 100], size=(360, 200)), lambda t: ARC.motion(t + 2.4), ARC.seconds[:20])
    filmed(later, scene, tmp_path / "later.mp4")
    Shoot(cameras_of([400, 0, 200, 150], size=(400, 300)), np.zeros(2, int), ARC.poses[[8, 20]]).save(scene, tmp_path)
    (tmp_path / "broken.mp4").write_text("?")
    for _ in range(2):  # the second run must not take the first's keyframes for stills
        model = resect.reconstruct(tmp_path, tmp_path / "out")
        assert {name.partition("/")[0] for name in model.names} == {"arc.mp4", "later.mp4", "0000.jpg", "0001.jpg"}
    assert all((tmp_path / "out" / "images" / name).is_file() for name in model.names)
    assert [own["name"] for own in model.report["left_out"]] == ["broken.mp4"]
    centers = np.vstack([model.trajectories[name].centers for name in ("arc.mp4", "later.mp4")])
    truth = np.vstack([ARC.poses, later.poses])
    assert pose_errors(pose_matrices(truth[:, :, :3], centers), truth).positions.max() < 0.1


def test_ordered_frames_go_by_their_numbers(frames, tmp_path):
    (tmp_path / "frames").mkdir()
    for number, pixels in enumerate(frames[:25], 1):
        Image.fromarray(pixels).save(tmp_path / "frames" / f"{number}.jpg", quality=95)
    trajectory = resect.reconstruct(tmp_path / "frames", fps=15).trajectory
    assert len(trajectory) == 25 and errors(trajectory, ARC.motion).positions.max() < 0.05


def test_a_gps_track_places_a_clip_by_time(clip, tmp_path):
    origin, seconds = Origin(47.0, 8.0, 400.0), np.arange(-2, 5, 0.2)
    rows = [
        f'<trkpt lon="{lon}" lat="{lat}"><ele>{height}</ele>'
        f"<time>{datetime.fromtimestamp(1.7e9 + time, UTC).isoformat()}</time></trkpt>"
        for time, (lon, lat, height) in zip(seconds, origin.to_geodetic(4 * ARC.motion(seconds)[:, :, 3]), strict=True)
    ]
    (gpx := tmp_path / "walk.gpx").write_text(f"<gpx><trk><trkseg>{''.join(rows)}</trkseg></trk></gpx>")
    with av.open(str(clip)) as source, av.open(str(dated := tmp_path / "dated.mp4"), "w") as copy:
        copy.metadata["creation_time"] = datetime.fromtimestamp(1.7e9 + 3600, UTC).isoformat()
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            copy.mux(packet)
    for path, refusal, offset in ((clip, "does not say when", 2), (dated, "but the camera's clock", -3600)):
        with pytest.raises(resect.ResectError, match=refusal):
            resect.reconstruct(path, gpx=gpx)
        model = resect.reconstruct(path, gpx=gpx, gpx_offset=offset)
        placed = origin.to_local(model.origin.to_geodetic(model.trajectory.centers))
        assert np.abs(placed - 4 * ARC.poses[:, :, 3]).max() < 0.5


@pytest.mark.parametrize("options", [{"frames": 1}, {"fps": 0}, {"gpx_offset": 3}])
def test_senseless_options_are_refused(clip, options):
    with pytest.raises(resect.ResectError, match=next(iter(options)).replace("_", "-")):
        resect.reconstruct(clip, **options)


@pytest.mark.parametrize("readout", [0, 0.03])
def test_a_drones_readout_time_is_found_only_if_it_has_one(readout):
    rng, camera = np.random.default_rng(0), cameras_of([700, 0, 400, 300])
    shoot = Shoot(camera, np.zeros(24, int), survey(rng, 3, 8, (14, 10), 40))
    ground = rng.uniform([-45, -60], [45, 60], (6000, 2))
    points = np.c_[ground, 3 * np.sin(ground / 12).prod(axis=1)]
    shoot.poses[:, 0, 3] = 14 * np.round(shoot.poses[:, 0, 3] / 14)
    seen = Sightings.of(shoot, points, rng, noise_px=0.3)
    features = seen.collection.features
    poses, rows = shoot.poses[features.photo], features.keypoints[:, [1]] / 600 - 0.5
    velocities = np.where(features.photo[:, None] // 8 % 2, -10, 10) * np.array([0, 1, 0])
    offsets, cameras = points[np.concatenate(seen.points)] - poses[:, :, 3], 0 * features.photo
    for sign, moved in ((-1, offsets), (1, offsets - velocities * readout * rows)):
        features.keypoints[:, :2] += sign * camera.project(cameras, np.einsum("ni,nij->nj", moved, poses[:, :, :3]))
    gimbal = {"ups": shoot.poses[:, 2, :3], "up_measured": np.ones(24, bool), "seconds": np.arange(24.0)}
    cues = replace(seen.collection.cues, geotags=shoot.poses[:, :, 3], **gimbal)
    model = map_collection(replace(seen.collection, cues=cues), seen.matches()).models[0]
    assert model.collection.cues.readouts == pytest.approx(readout, rel=0.25)


def test_a_long_loop_closes_although_the_lens_is_not_as_the_model_says():
    """A barrel that a pinhole cannot express makes the rotation and the scale drift all the way round."""
    rng, way = np.random.default_rng(0), np.exp(2j * np.pi * np.arange(124) / 120)
    centers = np.c_[40 * way.real, 40 * way.imag, np.full(len(way), 2.0)]
    poses = looking_at(centers, centers + np.c_[-way.imag, way.real, rng.normal(0, 0.02, len(way))])
    shoot = Shoot(cameras_of([540, 0, 320, 180, -0.12], size=(640, 360)), np.zeros(len(way), int), poses)
    seen = Sightings.of(shoot, rng.uniform([-60, -60, 0], [60, 60, 6], (30_000, 3)), rng, noise_px=0.3, reach=16)
    guessed = Cameras.centered("pinhole", shoot.cameras.sizes, np.array([480.0]))
    collection = seen.collection.expecting(guessed, [True], "guess")
    collection = replace(collection, cues=replace(collection.cues, clips=shoot.camera))
    model = map_collection(collection, seen.matches(), choose_lenses=False).models[0]
    assert len(model.names) == len(way) and pose_errors(model.poses, poses).positions.max() < 0.5


def test_corners_follow_a_shift_across_a_panoramas_seam(frames):
    gray, tracker = np.hstack([frames[0][..., 1], frames[0][:, ::-1, 1]]), Tracker(wraps=True)
    first, *_, last = (tracker(np.roll(gray, 9 * k, axis=1)) for k in range(8))
    here, there = first.shared_with(last)
    assert len(here) > 0.9 * len(first.ids) and (last.pixels[there, 0] < first.pixels[here, 0]).any()
    assert np.abs((last.pixels[there] - first.pixels[here] + 1) % 640 - [64, 1]).max() < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_keyframes_are_as_many_as_asked_and_sharp(seed):
    rng = np.random.default_rng(seed)
    steps, sharp = np.cumsum(rng.exponential(1, 200) ** 3 * (rng.random(200) < 0.7)), rng.random(200)
    for count in (2, 15, 150, 199):
        chosen = choose_keyframes(steps, sharp, count)
        assert len(chosen) == count and np.all(np.diff(chosen) > 0) and 0 <= chosen[0] < chosen[-1] < 200
    assert sharp[choose_keyframes(steps, sharp, 15)].mean() > 0.7


def test_a_real_drive_is_followed(data):
    model = resect.reconstruct(data / "scenes" / "kitti-00" / "video.mp4")
    truth = np.loadtxt(data / "scenes" / "kitti-00" / "truth.csv", delimiter=",", skiprows=1)
    poses = pose_matrices(model.trajectory.world_from_cam, model.trajectory.centers)[truth[:, 0].astype(int)]
    assert len(model.trajectory) == 160 and model.intrinsics[0, 0] == pytest.approx(718.856, rel=0.01)
    assert np.median(pose_errors(poses, pose_matrices(poses[:, :, :3], truth[:, 5:])).positions) < 0.15
