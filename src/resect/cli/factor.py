from pathlib import Path

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Seed, Threads
from resect.runtime.choices import MatrixLoss


def factor(
    matrix: Path,
    /,
    *,
    rank: int,
    loss: MatrixLoss = "l2",
    out: Path | None = None,
    starts: int | None = None,
    seed: Seed = 0,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Fit a matrix that has gaps by one of low rank, and fill the gaps.

    Args:
        matrix: A table with empty cells, .npy with NaN, or .mat with M and its weights W.
        loss: l1 resists outliers; poisson is for counts.
        out: For the fitted matrix: .csv, .npy, or .mat, which also gets the factors U and V.
        starts: How many random starts. By default, until the best optimum repeats.
    """
    from resect.workflows.factor import factor_file

    with showing_progress():
        report = factor_file(matrix, rank, out, loss=loss, starts=starts, seed=seed, threads=threads)
    lines = [
        f"RMS {report['rms']:.7g} over the given entries; {report['agreeing']} of {report['starts']} starts agree."
    ]
    for side in ("rows", "columns"):
        if numbers := report[f"undetermined_{side}"]:
            listed = ", ".join(map(str, numbers[:20])) + (f" and {len(numbers) - 20} more" if numbers[20:] else "")
            lines.append(
                f"These {side}, counting from 1, have fewer than {rank} usable entries and keep their gaps: {listed}."
            )
    print_result(report, json, *lines)
