import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import resect
from resect.fit import NoModelError
from resect.io.camera_file import read_camera

MEASURES = ["sqdiff", "sqdiff-normed", "ccorr", "ccorr-normed", "ccoeff", "ccoeff-normed"]  # in OpenCV's order


def texture(seed, height=600, width=800):
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(rng.normal(size=(height // k, width // k)), (width, height), interpolation=cv2.INTER_CUBIC)
        for k in (3, 8, 25)
    ]
    return np.clip(128 + 25 * sum(layers), 0, 255).astype(np.uint8)


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", "resect", *map(str, arguments), "--json"], capture_output=True)
    return json.loads(done.stdout)


@pytest.mark.parametrize("measure", MEASURES)
def test_the_coarse_search_ends_at_the_exhaustive_peak(measure):
    image, rng = texture(0), np.random.default_rng(0)
    for x, y in [(0, 0), (719, 529), *rng.integers(0, 500, (5, 2))]:
        template = np.clip(image[y : y + 71, x : x + 81] + rng.normal(0, 15, (71, 81)), 0, 255).astype(np.uint8)
        low, high, lowest, highest = cv2.minMaxLoc(cv2.matchTemplate(image, template, MEASURES.index(measure)))
        score, peak = (low, lowest) if "sqdiff" in measure else (high, highest)
        found = resect.find(template, image, measure=measure)
        assert tuple(found.peaks[0]) == peak and found.scores[0] == pytest.approx(score, rel=1e-3)


def test_masked_hits_between_pixels(tmp_path):
    image, patch = texture(1), texture(2, 64, 64)
    mask, places = np.hypot(*np.indices((64, 64)) - 31.5) < 28, [(100.3, 50.6), (400.5, 300.25), (650.8, 420.0)]
    for x, y in places:
        moved, inside = (
            cv2.warpAffine(own, np.array([[1, 0, x], [0, 1, y]]), (800, 600), flags=cv2.INTER_CUBIC)
            for own in (patch, np.ones_like(patch))
        )
        image = np.where(np.hypot(*(np.indices(image.shape).T - [y + 31.5, x + 31.5]).T) < 30, moved * inside, image)
    Image.fromarray(np.dstack([patch * mask] * 3 + [mask * np.uint8(255)])).save(tmp_path / "t.png")
    Image.fromarray(image).save(tmp_path / "i.png")
    hits = run("find", tmp_path / "t.png", tmp_path / "i.png", "--count", "0", "--min-score", "0.8")["hits"]
    np.testing.assert_allclose(sorted((hit["x"], hit["y"]) for hit in hits), places, atol=0.1)


def test_fine_and_repeated_patterns_and_hopeless_templates():
    noise = np.random.default_rng(0).integers(0, 256, (400, 500), np.uint8)
    assert resect.find(noise[101:181, 203:283], noise).peaks.tolist() == [[203, 101]]
    tiles = np.tile(texture(3, 50, 50), (10, 12)) // 2 + np.pad(noise // 16, ((0, 100), (0, 100)))
    assert resect.find(tiles[111:191, 222:302], tiles).peaks.tolist() == [[222, 111]]
    with pytest.raises(NoModelError, match="flat"):
        resect.find(np.full((20, 20), 7, np.uint8), noise)
    with pytest.raises(NoModelError, match="not in the image"):
        resect.find(noise[:60, :60], texture(0))


def test_pixels_refine_the_alignment_of_keypoints(tmp_path):
    first, truth = texture(4), np.array([[0.9, 0.2, -30], [-0.15, 0.95, 60], [1e-4, -5e-5, 1]])
    second = cv2.warpPerspective(first, truth, (800, 600), flags=cv2.INTER_CUBIC) * np.linspace(0.5, 1, 800)
    second = np.clip(second + np.random.default_rng(0).normal(0, 6, second.shape), 0, 255).astype(np.uint8)
    second[200:330, 300:500] = texture(5, 130, 200)
    for name, own in (("a.png", first), ("b.png", second)):
        Image.fromarray(own).save(tmp_path / name)
    refined = np.array(run("align", tmp_path / "a.png", tmp_path / "b.png", "--out", tmp_path / "o.png")["matrix"])
    corners = np.array([[[100, 100], [700, 100], [700, 500], [100, 500.0]]])
    errors = [
        np.abs(cv2.perspectiveTransform(corners, own) - cv2.perspectiveTransform(corners, truth)).max()
        for own in (refined, resect.align(first, second, refine=False).matrix)
    ]
    assert errors[0] < min(0.03, errors[1]) and Image.open(tmp_path / "o.png").size == (800, 600)
    with pytest.raises(NoModelError):
        resect.align(first, texture(6))


def chessboards(folder, seed, count=8, tilt=0.35):
    """Renders 9×6 inner corners through OpenCV's lens model, and returns that camera's matrix and distortion."""
    rng, matrix, distortion = (
        np.random.default_rng(seed),
        np.array([[600, 0, 325], [0, 604, 236], [0, 0, 1.0]]),
        [-0.2, 0.08, 1e-3, -1e-3],
    )
    fine = (np.indices((1920, 2560))[::-1].reshape(2, -1).T[:, None] - 1.5) / 4
    coarse = cv2.undistortPoints(fine, matrix, np.array(distortion), criteria=(cv2.TERM_CRITERIA_COUNT, 12, 0))
    for k in range(count):
        turn, shift = (
            Rotation.from_rotvec(rng.normal(0, [tilt, tilt, 0.3])).as_matrix(),
            rng.uniform([-2, -1.2, 15], [2, 1.2, 18]),
        )
        x, y = cv2.perspectiveTransform(coarse, np.linalg.inv(np.c_[turn[:, :2], shift]))[:, 0].T
        dark = (np.floor(x) + np.floor(y + 0.5)) % 2 * (np.abs(x) < 5) * (np.abs(y) < 3.5)
        picture = cv2.GaussianBlur(
            cv2.resize((220 - 180 * dark).reshape(1920, 2560), (640, 480), interpolation=cv2.INTER_AREA), (0, 0), 0.7
        )
        Image.fromarray(np.clip(picture + rng.normal(0, 3, picture.shape), 0, 255).astype(np.uint8)).save(
            folder / f"{k}.png"
        )
    return matrix, distortion


def test_a_calibration_finds_the_lens_within_its_uncertainty(tmp_path):
    matrix, distortion = chessboards(tmp_path, 0)
    Image.fromarray(texture(0, 480, 640)).save(tmp_path / "lawn.png")
    report = run("calibrate", tmp_path, "--out", tmp_path / "camera.json")
    truth = {"fx": matrix[0, 0], "fy": matrix[1, 1], "cx": matrix[0, 2] + 0.5, "cy": matrix[1, 2] + 0.5}
    assert all(abs(report[key] - value) < 4 * report["deviations"][key] < 3 for key, value in truth.items())
    assert report["distortion"]["k1"] == pytest.approx(distortion[0], abs=0.01) and list(report["left_out"]) == [
        "lawn.png"
    ]
    assert read_camera(tmp_path / "camera.json").focals[0] == report["fx"]


def test_boards_that_all_face_the_camera_are_no_calibration(tmp_path):
    chessboards(tmp_path, 0, 3, tilt=0)
    with pytest.raises(NoModelError, match="tilt"):
        resect.calibrate(tmp_path, board=(9, 6))


def test_tables_through_the_command(tmp_path):
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 500, (60, 2))
    rows = np.c_[a @ [[1.1, 0.2], [-0.1, 0.9]] + [5, 7], a]
    rows[:10, :2] = rng.uniform(0, 500, (10, 2))
    text = "Matches\n\nX2;Y2;X1;Y1\n" + "\n".join(";".join(f"{value:.4f}" for value in row) for row in rows)
    (table := tmp_path / "t.csv").write_text(text.replace(".", ","), "utf-8-sig")
    report = run("fit", "affine", table, "--plot", tmp_path / "p.png")
    np.testing.assert_allclose(report["matrix"], [[1.1, -0.1, 5], [0.2, 0.9, 7], [0, 0, 1]], atol=1e-3)
    assert report["outlier_rows"] == list(range(1, 11)) and (tmp_path / "p.png").exists()
    assert "one plane" in run("fit", "fundamental", table)["error"]
    table.write_text("x y\n0 1\n1 2\n2 5\n3 10\n")
    assert run("fit", "polynomial", table, "--degree", "2")["coefficients"] == pytest.approx([1, 0, 1])


def test_a_template_is_found_in_heights_far_from_zero():
    heights = 3000 + 0.01 * texture(0)
    assert resect.find(heights[200:300, 450:550], heights).peaks.tolist() == [[450, 200]]


def test_transparency_turns_with_its_template(tmp_path):
    photo, alpha, exif = texture(0), np.zeros((80, 100), np.uint8), Image.Exif()
    alpha[10:60, 5:50], exif[274] = 255, 6
    cut = np.dstack([photo[200:280, 450:550] * (alpha > 0)] * 3 + [alpha])
    Image.fromarray(np.rot90(cut)).save(tmp_path / "cut.png", exif=exif)
    assert resect.find(tmp_path / "cut.png", photo).scores[0] > 0.999
