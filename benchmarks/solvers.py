"""The multilevel solver beside PyAMG and SuperLU, its growth, and the classic methods' convergence.

python benchmarks/solvers.py [speed] [growth] [methods] [--small] [--figures FOLDER]
"""

import argparse
import time
import tracemalloc
from itertools import islice
from pathlib import Path

import numpy as np
from common import print_table
from grid_problems import interpolation_problem, smoothness
from scipy import sparse
from scipy.sparse.linalg import cg, splu

from resect import linear
from resect.report.figures import plotting

ACCURACY = 1e-5  # of the direct solution's range


def least_seconds(function, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def error_of(x, exact):
    return np.abs(x - exact).max() / np.ptp(exact)


def direct(matrix, side):
    return splu(matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve(side)


def pyamg_seconds(build, matrix, side, exact, limit):
    """Set-up and conjugate gradients, which are stopped the moment that the true error is small enough."""
    setup, hierarchy = least_seconds(build, 2)
    start, checking = time.perf_counter(), 0.0

    def check(x):
        nonlocal checking
        now = time.perf_counter()
        if (done := error_of(x, exact) < ACCURACY) or now - start > limit:
            raise StopIteration(setup + now - start - checking if done else np.inf)
        checking += time.perf_counter() - now

    try:
        cg(matrix, side, rtol=0, M=hierarchy.aspreconditioner(), callback=check)
    except StopIteration as stop:
        return stop.value
    return np.inf


def speed(options):
    import pyamg

    def row(name, size, plate):
        matrix, side = interpolation_problem((size, size), plate)
        linear.solve(matrix, side)  # loads the kernels
        superlu, exact = least_seconds(lambda: direct(matrix, side), 1)
        own, found = least_seconds(lambda: linear.solve(matrix, side, tolerance=ACCURACY), 5)
        planes = np.column_stack([np.ones(size**2), *np.divmod(np.arange(size**2), size)])[:, : 3 if plate else 1]
        builds = {
            "Ruge–Stüben": lambda: pyamg.ruge_stuben_solver(matrix),
            "aggregation": lambda: pyamg.smoothed_aggregation_solver(matrix, planes),
        }
        peers = {
            f"PyAMG, {key}": pyamg_seconds(build, matrix, side, exact, 2 * superlu) for key, build in builds.items()
        }
        peers["SuperLU"] = superlu
        return {
            "Problem": f"{name} {size}²",
            "Error": f"{error_of(found, exact):.0e}",
            **{f"s, {key}": f"{seconds:.3f}" for key, seconds in ({"resect": own} | peers).items()},
            "Faster by": f"{min(peers.values()) / own:.1f}×",
        }

    return [row("Membrane", 1024 // options.divisor, False), row("Thin plate", 512 // options.divisor, True)]


def growth(options):
    """Memory is the peak of NumPy's allocations, without the caller's matrix and SuperLU's small factors."""

    def row(plate, torn, share):
        cells = {"Model": "thin plate" if plate else "membrane", "Tears": "yes" if torn else "no"}
        cells["Data"] = f"{share:.1%}" if share else "60 points"
        for size in np.array([256, 512, 1024, 2048]) // options.divisor:
            matrix, side = interpolation_problem((size, size), plate, share or 60 / size**2, torn)
            tracemalloc.start()
            solver = linear.Solver(matrix)
            solver.solve(side, tolerance=ACCURACY)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            cells[f"{size}²"] = solver.iterations
        return cells | {"Bytes a node": round(peak / size**2)}

    return [row(plate, torn, share) for plate in (False, True) for torn in (False, True) for share in (0, 0.001, 0.1)]


SHAPE = (65, 65)


def sample_problem(plate, torn):
    """Heights of a smooth function at 40 nodes, with weight 1."""
    y, x = np.mgrid[: SHAPE[0], : SHAPE[1]].reshape(2, -1) / SHAPE[0]
    weights = np.zeros(len(x))
    weights[np.random.default_rng(0).choice(len(x), 40, replace=False)] = 1
    heights = np.sin(4 * x) * np.cos(3 * y) + torn * (np.hypot(x - 0.4, y - 0.45) < 0.23)
    return (smoothness(SHAPE, plate, torn) + sparse.diags_array(weights)).tocsr(), weights * heights


def curves(matrix, side, solvers, limit=3000):
    """For each (method, preconditioner): the RMS error after every iteration, as a share of the range."""
    exact, found = direct(matrix, side), {}
    for name, how in solvers.items():
        found[name] = errors = []
        for x in islice(linear.iterates(matrix, side, *how), limit):
            errors.append(np.sqrt(np.mean((x - exact) ** 2)) / np.ptp(exact))
            if errors[-1] < ACCURACY:
                break
    return found


def methods(options):
    (plate, side), (torn, torn_side), conjugate = (
        sample_problem(True, False),
        sample_problem(True, True),
        "conjugate gradients",
    )

    def basis(matrix, levels=4, **how):
        return conjugate, linear.hierarchical_basis(matrix, SHAPE, levels=levels, **how)

    by_method = {
        "Gauss–Seidel": ("gauss-seidel",),
        "steepest descent": ("steepest descent",),
        conjugate: (conjugate,),
        "diagonal": (conjugate, linear.diagonal(plate)),
        "incomplete Cholesky": (conjugate, linear.incomplete_cholesky(plate)),
        "hierarchical, bilinear": basis(plate),
        "hierarchical, cubic": basis(plate, interpolation="cubic"),
        "multigrid": (conjugate, linear.multigrid(plate, SHAPE)),
        "multilevel": (conjugate, linear.multilevel(plate)),
    }
    at_tears = {
        "nodal": basis(torn, 1),
        "hierarchical": basis(torn),
        "hierarchical, weighted": basis(torn, weighted=True),
        "cubic": basis(torn, interpolation="cubic"),
        "cubic, weighted": basis(torn, interpolation="cubic", weighted=True),
        "multigrid": (conjugate, linear.multigrid(torn, SHAPE)),
        "multilevel": (conjugate, linear.multilevel(torn)),
    }
    panels = {
        "By method": curves(plate, side, by_method),
        "By number of levels": curves(plate, side, {f"L = {levels}": basis(plate, levels) for levels in range(1, 7)}),
        "With tears": curves(torn, torn_side, at_tears, 10_000),
    }
    spectra = {
        name: linear.spectrum(plate, *by_method[name][1:])
        for name in (conjugate, "hierarchical, bilinear", "multilevel")
    }
    if options.figures:
        draw_convergence(panels, options.figures / "convergence.png")
        draw_spectra(spectra, options.figures / "eigenvectors.png")
        draw_iterates(plate, side, by_method, options.figures / "iterates.png")
    print_table(
        [
            {
                "Method": name,
                "Least": f"{own.smallest:.3g}",
                "Greatest": f"{own.largest:.3g}",
                "κ": f"{own.condition_number:.3g}",
            }
            for name, own in spectra.items()
        ]
    )
    return [
        {"Thin plate 65²": title, "Method": name, "Iterations": f"{'> ' * int(errors[-1] > ACCURACY)}{len(errors)}"}
        for title, panel in panels.items()
        for name, errors in panel.items()
    ]


def draw_convergence(panels, path):
    with plotting(path, 1, 3, (4.2, 4.6), xscale="log", yscale="log", xlabel="iterations", ylim=(ACCURACY, 1)) as axes:
        for own, (title, panel) in zip(axes, panels.items(), strict=True):
            for name, errors in panel.items():
                own.plot(np.arange(1, len(errors) + 1), errors, label=name)
            own.set(title=title, xlim=(1, max(map(len, panel.values()))))
            own.xaxis.set_major_formatter("{x:g}")
            own.yaxis.set_major_formatter("{x:.0e}")
            own.legend(fontsize=8, frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16))
        axes[0].set_ylabel("RMS error / range")


def draw_spectra(spectra, path):
    with plotting(path, 2, 3, (2.6, 2.6), xticks=[], yticks=[]) as axes:
        for column, (name, own) in zip(axes.T, spectra.items(), strict=True):
            for panel, end in zip(column, ("smallest", "largest"), strict=True):
                vector = getattr(own, f"{end}_vector").reshape(SHAPE)
                panel.imshow(vector / np.abs(vector).max(), "RdBu", vmin=-1, vmax=1, origin="lower")
                panel.set_title(f"{name}\n{end}: {getattr(own, end):.3g}", fontsize=9)


def draw_iterates(matrix, side, solvers, path):
    with plotting(path, 3, 4, (2, 2), xticks=[], yticks=[]) as axes:
        for column, name in zip(
            axes.T, ("Gauss–Seidel", "conjugate gradients", "hierarchical, bilinear", "multilevel"), strict=True
        ):
            found = list(islice(linear.iterates(matrix, side, *solvers[name]), 100))
            for panel, count in zip(column, (1, 10, 100), strict=True):
                panel.imshow(found[:count][-1].reshape(SHAPE), "RdBu", vmin=-1, vmax=1, origin="lower")
                panel.set_title(f"{name}: {count}", fontsize=8)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (speed, growth, methods)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--small", action="store_const", dest="divisor", const=4, default=1)
    parser.add_argument("--figures", type=Path)
    options = parser.parse_args()
    for name in options.cases:
        print_table(cases[name](options))
