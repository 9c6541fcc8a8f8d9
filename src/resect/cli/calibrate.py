import re
from pathlib import Path
from typing import Any

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Threads
from resect.runtime.choices import CalibratedModel
from resect.runtime.errors import InputError


def calibrate(
    photos: Path,
    /,
    *,
    out: Path | None = None,
    board: str | None = None,
    model: CalibratedModel = "opencv",
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Calibrate a camera from photos of a chessboard.

    Args:
        out: A .json file, which `resect reconstruct --camera` reads.
        board: Its inner corners, such as 9x6. Found by default.
    """
    from resect.io.camera_file import camera_contents
    from resect.workflows.pictures import calibrate

    if board and not (sides := re.fullmatch(r"(\d{1,3}) *[x×,] *(\d{1,3})", board.lower())):
        raise InputError(f"the board is its inner corners along each side, such as 9x6, not {board}")
    with showing_progress():
        found = calibrate(
            photos, out, board=(int(sides[1]), int(sides[2])) if board and sides else None, model=model, threads=threads
        )
    report: dict[str, Any] = camera_contents(found.camera, found.deviations, found.rms_px) | {
        "photos": found.photo_rms_px,
        "left_out": found.left_out,
    }
    values, deviations = (
        {key: own[key] for key in ("fx", "fy", "cx", "cy")} | own["distortion"]
        for own in (report, report["deviations"])
    )
    lines = [f"{name} {value:.6g} +/- {deviations[name]:.2g}" for name, value in values.items()]
    lines += [f"Left out {name}: {reason}." for name, reason in found.left_out.items()]
    print_result(report, json, *lines, f"{len(found.photo_rms_px)} photos, {found.rms_px:.3f} px RMS.")
