from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Threads


def flow(
    first: Path,
    second: Path,
    out: Path,
    /,
    *,
    picture: Path | None = None,
    smoothing: float = 1.0,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Find where each pixel of one picture has moved to in another.

    Args:
        first: The picture whose pixels are followed.
        second: A picture of the same size.
        out: The .flo file to write.
        picture: Where to draw the flow in colours. By default OUT with .png added.
        smoothing: More suits noisy pictures; less keeps finer motion.
    """
    from resect.workflows.flow import flow

    with showing_progress():
        report = flow(first, second, out, picture=picture, smoothing=smoothing, threads=threads)
    summary = (
        f"Mean motion {report['mean_motion_px']:.2f} px, at most {report['largest_motion_px']:.1f} px, "
        f"on {report['nodes']:,} nodes. In the picture, full colour is {report['full_color_px']:.1f} px."
    )
    print_result(report, json, summary)
