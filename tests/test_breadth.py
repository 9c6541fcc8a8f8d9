import inspect

from breadth import all_cases

import resect
from resect.cli import app

# Values, settings and results, which do their work inside the functions that are timed.
PASSIVE = {
    "Reconstruction", "fit.Fit", "fit.Robust", "linear.Spectrum", "mrf.Labelling", "mrf.Potential",
    *(f"optimize.{name}" for name in (
        "Cauchy", "Grid", "Likelihood", "Matrix", "Matrix3", "Options", "Pose2", "Pose3", "Rotation3", "Scalar",
        "Similarity3", "Solution", "Truncated", "Tukey", "UnitVector3", "Vector", "Vector2", "Vector3",
    )),
    "splines.Constraint", "splines.Flow", "splines.Relief", "splines.Sculpture",
    "surface.Depth", "surface.Grid", "surface.Surface",
}  # fmt: skip


def public_names(package, prefix=""):
    for name in getattr(package, "__all__", ()):
        value = getattr(package, name)
        if inspect.ismodule(value):
            if not prefix:
                yield from public_names(value, f"{name}.")
        elif not (inspect.isclass(value) and issubclass(value, Exception)):
            yield prefix + name


def test_the_benchmark_has_a_case_for_every_public_function_and_command():
    public = set(public_names(resect)) | {f"resect {name}" for name in app if not name.startswith("-")}
    assert len(public) > 100 and public >= PASSIVE
    assert not public - PASSIVE - {name for case in all_cases() for name in case.covers}
