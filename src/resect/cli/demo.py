from pathlib import Path

from resect.cli.console import print_report, showing_progress
from resect.cli.options import Json, Seed, Threads


def demo(out: Path | None = None, /, *, threads: Threads = None, seed: Seed = 0, json: Json = False) -> None:
    """Render a small scene, reconstruct it, and print the error against the truth.

    Args:
        out: A new folder in which to keep the photos and the model.
    """
    from resect.workflows.demo import run_demo

    with showing_progress():
        report = run_demo(out, threads=threads, seed=seed)
    truth = report["truth"]
    verdict = (
        f"Median error against the truth: position {1000 * truth['position_error_m']:.1f} mm from 18 m away, "
        f"rotation {truth['rotation_error_deg']:.3f}°, focal length {truth['focal_error_percent']:.2f}%."
    )
    print_report(report, out and out / "model", json, verdict)
