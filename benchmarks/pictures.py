"""Template matching and calibration beside OpenCV's, and the coverage of the fits' covariances."""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from common import DATA, print_table

import resect
from resect.io.pictures import read_picture

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def templates():
    """Twelve megapixels of real pixels: two photos side by side. Each template gets noise of 5 grey levels."""
    photos = [read_picture(path) for path in sorted((DATA / "scenes" / "sceaux" / "images").iterdir())[::9]]
    color, rng, rows = np.hstack(photos), np.random.default_rng(0), []
    for name, image in (("Grey", cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)), ("Colour", color)):
        seconds, agreeing = [], 0
        for x, y in rng.integers(0, np.array(image.shape[1::-1]) - 100, (30, 2)):
            template = np.clip(rng.normal(image[y : y + 100, x : x + 100], 5), 0, 255).astype(np.uint8)
            start = time.perf_counter()
            peak = cv2.minMaxLoc(cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED))[3]
            middle = time.perf_counter()
            agreeing += tuple(resect.find(template, image, min_score=-1).peaks[0]) == peak
            seconds.append((middle - start, time.perf_counter() - middle))
        (theirs, ours), ratios = np.median(seconds, axis=0), np.divide(*np.transpose(seconds))
        rows.append({
            "Photo": name, "Same peak": f"{agreeing} of 30", "matchTemplate, ms": round(1e3 * theirs),
            "resect, ms": round(1e3 * ours),
            "Median ratio": np.median(ratios).round(1),
            "Under 3×": np.sum(ratios < 3), "Worst": ratios.min().round(1),
        })  # fmt: skip
    print_table(rows)


def calibration():
    """RMS error over ten rendered sets of eight photos. OpenCV's k3 is held at its true zero."""
    from test_picture_fits import chessboards

    errors = {"resect": [], "OpenCV": []}
    board = np.insert(np.indices((6, 9))[::-1].reshape(2, -1).T, 2, 0, axis=1).astype(np.float32)
    for seed in range(10):
        with tempfile.TemporaryDirectory() as folder:
            matrix, distortion = chessboards(Path(folder), seed)
            truth, ours = [matrix[0, 0], *matrix[:2, 2], distortion[0]], resect.calibrate(folder).camera.intrinsics[0]
            errors["resect"].append(ours[[0, 2, 3, 4]] - [0, 0.5, 0.5, 0] - truth)
            grays = [cv2.imread(str(path), 0) for path in Path(folder).iterdir()]
            found = [cv2.findChessboardCornersSB(gray, (9, 6), flags=cv2.CALIB_CB_ACCURACY) for gray in grays]
            corners = [own for seen, own in found if seen]
            _, theirs, terms, *_ = cv2.calibrateCamera(
                [board] * len(corners), corners, (640, 480), None, None, flags=cv2.CALIB_FIX_K3
            )
            errors["OpenCV"].append(np.array([theirs[0, 0], *theirs[:2, 2], terms.flat[0]]) - truth)
    rms = {name: np.sqrt(np.mean(np.square(own), axis=0)).round(4) for name, own in errors.items()}
    print_table([dict(zip(["Method", "fx", "cx", "cy", "k1"], [name, *own], strict=True)) for name, own in rms.items()])


def certainty():
    from test_linear_fits import certified_digits
    from test_two_view_fits import coverage

    print_table(
        [{path.stem: certified_digits(path)[0].round(1) for path in sorted((DATA / "nist" / "linear").iterdir())}]
    )
    print_table([{name: f"{share:.1%}" for name, share in coverage(1000).items()}])


if __name__ == "__main__":
    for case in sys.argv[1:] or ["templates", "calibration", "certainty"]:
        globals()[case]()
