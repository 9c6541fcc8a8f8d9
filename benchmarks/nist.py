"""NIST's 27 nonlinear regression problems from both starts, with default options."""

import re
import warnings

import numpy as np
from common import DATA, print_table

from resect.optimize import NotConverged, Problem, Scalar, Vector, math, residual


def read(path):
    """The residual, the two starts, certified values and deviations, and rows of y and x."""
    text = path.read_text()
    left, right = re.search(r"^\s*(y|log\[y\])\s*=(.*?)\+\s+e\s*$", text, re.MULTILINE | re.DOTALL).groups()
    formula = " ".join(f"{left} - ({right})".split()).replace("[", "(").replace("]", ")")
    formula = formula.replace("arctan(b3/", "atan2(b3, ")  # the branch that Roszman1's certified b1 is on
    table = np.array([row.split() for row in re.findall(r"^\s*b\d+ =(.*)", text, re.MULTILINE)], float)
    functions = {name: getattr(math, name) for name in ("exp", "log", "sin", "cos")} | {
        "pi": np.pi,
        "atan2": math.atan2,
    }

    @residual
    def misfit(b: Vector, y: Scalar, x: Vector):
        return eval(
            formula,
            functions | {f"b{k}": value for k, value in enumerate(b, 1)} | {"y": y, "x": x[0], "x1": x[0], "x2": x[-1]},
        )

    return misfit, table[:, :2].T, table[:, 2], table[:, 3], np.loadtxt(text.rsplit("Data:", 1)[1].splitlines()[1:])


def digits(found, certified):
    return float(np.min(-np.log10(np.maximum(np.abs(found / certified - 1), 1e-12))))


def results():
    for path in sorted((DATA / "nist" / "nonlinear").glob("*.dat")):
        misfit, starts, certified, deviations, rows = read(path)
        for number, start in enumerate(starts, 1):
            problem = Problem()
            b = problem.variables(start[None])
            problem.add(misfit, b[0], rows[:, 0], rows[:, 1:])
            with warnings.catch_warnings(action="ignore", category=NotConverged):
                solution = problem.solve()
            variances = np.diag(solution.covariance(b[0])) * 2 * solution.cost / (len(rows) - len(start))
            yield (
                path.stem,
                number,
                digits(solution[b[0]], certified),
                digits(np.sqrt(np.abs(variances)), deviations),
                solution,
            )


if __name__ == "__main__":
    found = list(results())
    print(f"{sum(row[2] >= 6 for row in found)} of {len(found)} to six digits. Below six, or deviations below four:")
    titles = "Problem", "Start", "Digits", "Deviations' digits", "Solution"
    print_table([dict(zip(titles, row, strict=True)) for row in found if row[2] < 6 or row[3] < 4])
