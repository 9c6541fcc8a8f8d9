from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Scheduler, Threads
from resect.runtime.choices import LossName, Strategy


def adjust(
    source: Path,
    out: Path,
    /,
    *,
    loss: LossName = "l2",
    loss_scale: float | None = None,
    strategy: Strategy | None = None,
    max_iterations: int = 100,
    threads: Threads = None,
    parts: int | None = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Optimise a bundle adjustment problem or a pose graph, and write it back in the same format.

    Args:
        source: A BAL, Bundler or g2o file, plain or .bz2, or the folder of a COLMAP model.
        out: The file to write; for a COLMAP model, a new or empty folder.
        loss: l2 is plain least squares over every measurement; l1 sums their absolute components.
        loss_scale: Where a robust loss gives way. Estimated by default.
        strategy: wiberg steps in the cameras alone, and solves for the points after each. The default for l1.
        parts: Into how many the problem is cut, to be adjusted in parallel. With a scheduler, by its size.
    """
    from resect.workflows.adjust import adjust

    with showing_progress():
        report = adjust(
            source,
            out,
            loss=loss,
            loss_scale=loss_scale,
            strategy=strategy,
            max_iterations=max_iterations,
            threads=threads,
            parts=parts,
            executor=scheduler,
        )
    ending = "converged" if report["converged"] else f"not converged ({report['reason']})"
    summary = (
        f"Cost {report['initial_cost']:.6g} to {report['final_cost']:.6g} in {report['iterations']} steps: {ending}."
    )
    print_result(report, json, summary)
