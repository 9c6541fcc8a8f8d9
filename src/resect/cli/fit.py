from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Seed
from resect.runtime.choices import Cost, RobustMethod, TableModel


def _model_lines(report: dict[str, Any]) -> list[str]:
    if "matrix" in report:
        return [" ".join(f"{entry:17.10g}" for entry in row) for row in report["matrix"]]
    lines = []
    if "normal" in report:
        terms = " ".join(f"{entry:+.10g} {axis}" for entry, axis in zip(report["normal"], "xyz", strict=False))
        lines.append(f"{terms} = {report['offset']:.10g}")
    if None not in (values := report["coefficients"]):
        names = (
            ["", " x", " y"] if report["model"] == "plane" else ["", " x", *(f" x^{k}" for k in range(2, len(values)))]
        )
        lines.append(
            f"{'z' if report['model'] == 'plane' else 'y'} = "
            + " ".join(f"{v:+.10g}{n}" for v, n in zip(values, names, strict=False))
        )
        if None not in report["coefficient_deviations"]:
            lines.append("Standard deviations: " + ", ".join(f"{own:.3g}" for own in report["coefficient_deviations"]))
    return lines


def fit(
    model: TableModel,
    table: Path,
    /,
    *,
    degree: int | None = None,
    cost: Cost = "sampson",
    robust: Annotated[bool | None, Parameter(negative="--plain", show_default=False)] = None,
    method: RobustMethod = "mixture",
    threshold: float | None = None,
    plot: Path | None = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Fit a model to the columns of a table.

    Args:
        table: With columns x, y (and z), perhaps with sigma_x or weight_x and so on; or x1, y1, x2, y2.
        degree: Of a polynomial.
        cost: What a model between two images minimises.
        robust: Leave out outliers, or use every row. Only a polynomial is plain by default.
        threshold: The longest error of an inlier. Estimated by default.
        plot: A .png, .svg or .pdf file for a picture of the fit.
    """
    from resect.workflows.fit_table import fit_table

    with showing_progress():
        report = fit_table(
            model, table, plot, degree=degree, cost=cost, robust=robust, method=method, threshold=threshold, seed=seed
        )
    quality = f"noise {report['sigma']:.3g}" if report["sigma"] is not None else "no row to spare"
    if report["probability"] is not None:
        quality = "chi-square {chi_square:.8g} on {freedom} degrees of freedom, probability {probability:.3g}".format(
            **report
        )
    print_result(report, json, *_model_lines(report), f"{report['inliers']} of {report['rows']} rows fit; {quality}.")
