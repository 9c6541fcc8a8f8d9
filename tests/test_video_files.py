import av
import cv2
import numpy as np
import pytest

from resect.io.video import Video, write_video
from resect.runtime.errors import InputError


def pictures(count, size=(96, 64)):
    coarse = np.random.default_rng(0).integers(40, 215, (count, 4, 6, 3), np.uint8)
    return [cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR) for picture in coarse]


def encode(path, frames, prepare, form="rgb24", pix_fmt="yuv420p"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "8"})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames[0].shape[:2], pix_fmt
        prepare(stream)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, form)))
        container.mux(stream.encode())


@pytest.mark.parametrize("name", ["clip.mp4", "clip.webm"])
def test_colours_and_uneven_times_come_back(tmp_path, name):
    frames, seconds = pictures(6), [0, 0.04, 0.05, 0.2, 0.21, 0.5]
    write_video(frames, tmp_path / name, 25, seconds)
    video = Video(tmp_path / name)
    read = list(video)
    assert [frame.seconds for frame in read] == pytest.approx(seconds, abs=1e-3)
    assert max(np.abs(frame.rgb() - pixels.astype(int)).mean() for frame, pixels in zip(read, frames, strict=True)) < 5
    assert read[0].gray(48).shape == (32, 48) and video.damage is None


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_rotation_tag_turns_the_frames_as_opencv_does(tmp_path, degrees):
    encode(tmp_path / "phone.mov", pictures(2), lambda stream: stream.set_display_rotation(degrees))
    expected = cv2.VideoCapture(str(tmp_path / "phone.mov")).read()[1][..., ::-1]
    video = Video(tmp_path / "phone.mov")
    assert video.size == expected.shape[1::-1] == ((96, 64) if degrees == 180 else (64, 96))
    assert np.abs(next(iter(video)).rgb() - expected.astype(int)).mean() < 2


@pytest.mark.parametrize(("transfer", "signal"), [(18, 0.38), (16, 0.38)])
def test_hdr_mid_grey_is_shown_as_mid_grey(tmp_path, transfer, signal):
    """BT.2408 puts an 18% grey card at 38% of the signal, which is 26 nits: 100 in sRGB if white is 203 nits."""
    ramp = np.repeat(np.array([signal, 0.8, 0.9]) * 65535, 32).astype(np.uint16)
    frames = [np.tile(ramp[None, :, None], (64, 1, 3))] * 2
    path = tmp_path / "hdr.mp4"
    encode(path, frames, lambda stream: setattr(stream.codec_context, "color_trc", transfer), "rgb48le", "yuv420p10le")
    frame = next(iter(Video(path)))
    for grey, bright, brighter in (frame.gray()[32, 16::32], frame.rgb()[32, 16::32, 1]):
        assert abs(int(grey) - 100) <= 3 and 225 < bright < brighter


@pytest.mark.parametrize("name", ["clip.mp4", "clip.webm"])
def test_a_file_cut_short_gives_what_decodes_and_says_so(tmp_path, name):
    write_video(pictures(60), path := tmp_path / name, 25)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    video = Video(path)
    assert 15 < len(list(video)) < 40 and "cut short" in video.damage


def test_what_is_no_video_is_refused(tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    with pytest.raises(InputError, match="is not a video"):
        Video(tmp_path / "notes.mp4")
