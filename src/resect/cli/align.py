from dataclasses import asdict
from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Seed, Threads
from resect.runtime.choices import MotionModel


def align(
    first: Path, second: Path, /, *, out: Path | None = None, model: MotionModel = "homography", seed: Seed = 0,
    threads: Threads = None, json: Json = False,
) -> None:  # fmt: skip
    """Find the matrix that maps one photo onto another.

    Args:
        out: A picture of the first laid over the second, which is grey where they agree.
    """
    from resect.workflows.pictures import align

    with showing_progress():
        found = align(first, second, out, model=model, seed=seed, threads=threads)
    known = found.correlation == found.correlation
    report = asdict(found) | {"matrix": found.matrix.tolist(), "correlation": found.correlation if known else None}
    summary = f"{found.inliers} of {found.matches} matches fit, to {found.rms_px:.2f} px RMS."
    print_result(report, json, *(" ".join(f"{entry:17.10g}" for entry in row) for row in found.matrix), summary)
