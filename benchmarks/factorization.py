"""Factorisation: the best known optima, Wiberg beside its rivals, L1, Poisson, and the convergence plot."""

import sys
import time
from pathlib import Path

import numpy as np
from common import DATA, print_table
from scipy.io import loadmat
from scipy.optimize import least_squares
from scipy.sparse import csr_array

from resect import fit
from resect.fit.low_rank import Entries, balanced, relaxed_start, solved
from resect.optimize import L1, Huber, Options
from resect.optimize.losses import Loss
from resect.report.figures import plotting
from resect.runtime.threads import using_threads

BEST = {"dino_trimmed": (4, 1.084673), "dino": (4, 1.134558), "giraffe": (6, 0.322795), "face_trimmed": (4, 0.022461)}
PROJECTIVE = {
    "projective/corridor": 0.272462,
    "projective/house": 0.441660,
    "projective/wadham": 0.135711,
    "dino_trimmed": 1.114493,
}


def stored(name):
    found = loadmat(DATA / "factorization" / f"{name}.mat")
    return np.where(found["W"] > 0, found["M"], np.nan)


def entries_of(matrix):
    row, column = np.nonzero(~np.isnan(matrix))
    return Entries(row, column, matrix[row, column], np.ones(len(row)), matrix.shape)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def optima(seeds=5):
    """By default settings, after a rehearsal."""
    rows, cases = (
        [],
        [(name, best, lambda m, s, rank=rank: fit.factorize(m, rank, seed=s)) for name, (rank, best) in BEST.items()],
    )
    for name, best in PROJECTIVE.items():
        cases.append(
            (name, best, lambda m, s: fit.structure_from_tracks(m.reshape(-1, 2, m.shape[1]).swapaxes(1, 2), seed=s))
        )
    for name, best, solve in cases:
        runs = [timed(solve, stored(name), seed) for seed in range(seeds + 1)][1:]
        rows.append({
            "Data": name, "Best known": best, "Worst RMS": f"{max(own.rms for own, _ in runs):.6f}",
            "Starts": np.mean([own.starts for own, _ in runs]), "Seconds": f"{np.median([own for _, own in runs]):.2f}",
        })  # fmt: skip
    print_table(rows)


def by_scipy(entries, factors, deadline):
    row, column, (height, width), rank = entries.row, entries.column, entries.shape, factors[0].shape[1]
    columns = np.hstack(
        [row[:, None] * rank + np.arange(rank), (height + column[:, None]) * rank + np.arange(rank)]
    ).ravel()
    starts, least = np.arange(len(row) + 1) * 2 * rank, [np.inf]

    def errors(x):
        if time.perf_counter() > deadline:
            raise TimeoutError
        found = np.einsum("ij,ij->i", x.reshape(-1, rank)[row], x.reshape(-1, rank)[height + column]) - entries.value
        least[0] = min(least[0], found @ found / 2)
        return found

    def jacobian(x):
        values = np.hstack([x.reshape(-1, rank)[height + column], x.reshape(-1, rank)[row]]).ravel()
        return csr_array((values, columns, starts), (len(row), (height + width) * rank))

    try:
        least_squares(errors, np.vstack(factors).ravel(), jacobian, x_scale="jac", ftol=1e-9)
    except TimeoutError:
        return least[0]
    return least[0]


def rivals():
    """A rival gets new random starts until it has had 50 times the time of one of ours, ten times over."""
    matrix, best = stored("dino_trimmed"), BEST["dino_trimmed"][1]
    scale = np.sqrt(np.nanmean(matrix**2))
    entries, rows = entries_of(matrix / scale), []

    def plain(strategy, steps):
        options = Options(steps, 1e-9, 1.0, strategy=strategy)
        return lambda factors, deadline: solved(entries, factors, Loss(), options)[0].cost

    def record(name, errors, seconds):
        reached = np.sum(np.round(errors, 6) <= best)
        expected = f"{seconds / reached:.3f}" if reached else f"over {seconds:.0f}"
        rows.append(
            {
                "Method": name,
                "Reached": f"{reached} of {len(errors)}",
                "Least RMS": f"{min(errors):.6f}",
                "Expected seconds": expected,
            }
        )

    fit.factorize(matrix, 4, starts=1)
    errors, ours = timed(lambda: [fit.factorize(matrix, 4, starts=1, seed=seed).rms for seed in range(100)])
    record("factorize, one start", errors, ours)
    for name, solve, starts in (
        ("Wiberg, without the relaxed start", plain("wiberg", 600), 100),
        ("Levenberg–Marquardt", plain("simultaneous", 2000), None),
        ("Alternation", plain("alternating", 5000), None),
        ("SciPy's least_squares", lambda *own: by_scipy(entries, *own), None),
    ):
        rng, errors = np.random.default_rng(0), []
        solve([rng.normal(size=(count, 4)) for count in matrix.shape], 0)
        start = time.perf_counter()
        while len(errors) < starts if starts else time.perf_counter() < start + 5 * ours:
            cost = solve([rng.normal(size=(count, 4)) for count in matrix.shape], time.perf_counter() + ours / 2)
            errors.append(scale * np.sqrt(2 * cost / len(entries.value)))
        record(name, errors, time.perf_counter() - start)
    print_table(rows)


def spoiled_dinosaur(seed):
    """A tenth of the image points moved by up to 50 px on each axis. Also returns which entries are clean."""
    rng, matrix = np.random.default_rng(seed), stored("dino_trimmed")
    wrong = np.repeat(rng.random((36, 319)) < 0.1, 2, axis=0)
    return matrix + wrong * rng.uniform(-50, 50, matrix.shape), ~wrong & ~np.isnan(matrix)


def outliers():
    rows, truth = [], stored("dino_trimmed")
    fit.factorize(spoiled_dinosaur(9)[0], 4, loss="l1", starts=1)
    for seed in range(3):
        matrix, clean = spoiled_dinosaur(seed)
        for loss in ("l2", "l1"):
            found, seconds = timed(fit.factorize, matrix, 4, loss=loss)
            errors = np.abs(found.matrix - truth)[clean]
            rows.append({
                "Seed": seed, "Loss": loss, "Median error, px": f"{np.median(errors):.2f}",
                "RMS": f"{np.sqrt(np.mean(errors**2)):.2f}",
                "Within 3 px": f"{np.mean(errors < 3):.1%}",
                "Starts": found.starts, "Seconds": f"{seconds:.2f}",
            })  # fmt: skip
    print_table(rows)
    entries, rows = entries_of(matrix / 400), []
    start = balanced(
        solved(
            entries, relaxed_start(entries, 4, Loss(), np.random.default_rng(0)), Loss(), Options(strategy="wiberg")
        )[1],
        4,
    )
    for solver in ("cholesky", "highs"):
        (solution, _), seconds = timed(
            solved, entries, start, L1(), Options(10, strategy="wiberg", linear_solver=solver)
        )
        rows.append({"Ten steps by": solver, "Cost": f"{400 * solution.cost:.1f}", "Seconds": f"{seconds:.2f}"})
    print_table(rows)


def counts():
    rows = []
    for mean in (1, 5, 50):
        errors = []
        for seed in range(3):
            rng = np.random.default_rng(seed)
            rates = rng.gamma(1, 1, (100, 4)) @ rng.gamma(1, 1, (4, 150)) * mean / 4
            drawn = np.where(rng.random(rates.shape) < 0.7, rng.poisson(rates), np.nan)
            runs = [timed(fit.factorize, drawn, 4, loss=loss) for loss in ("poisson", "l2")]
            errors.append(
                [np.sqrt(np.mean((own.matrix - rates) ** 2)) / mean for own, _ in runs] + [own for _, own in runs]
            )
        rows.append(
            {"Mean count": mean}
            | dict(zip(["Poisson", "L2", "Poisson, s", "L2, s"], np.median(errors, axis=0).round(3), strict=True))
        )
    print_table(rows)


def curves():
    rng = np.random.default_rng(1)
    truth = [rng.normal(size=(count, 3)) for count in (50, 80)]
    matrix = np.where(rng.random((50, 80)) < 0.4, truth[0] @ truth[1].T, np.nan)
    wrong = (rng.random(matrix.shape) < 0.03) * rng.uniform(-5, 5, matrix.shape) + 0 * matrix
    with plotting(Path(__file__).parents[1] / "docs" / "figures" / "strategies.png", 2, 2, (4.5, 3)) as axes:
        for row, (name, loss, data, least) in enumerate(
            [("L2", Loss(), matrix, 0), ("L1", L1(), matrix + wrong, np.nansum(np.abs(wrong)))]
        ):
            for axis, (where, offset) in zip(axes[row], [("low", 0.1), ("high", 1.5)], strict=True):
                start, entries = [own + rng.normal(0, offset, own.shape) for own in truth], entries_of(data)
                for strategy in ("wiberg", "simultaneous", "alternating"):
                    history = solved(entries, start, loss, Options(25, 1e-13, strategy=strategy))[0].history
                    axis.semilogy([max(cost - least, 1e-12) for _, cost in history], ".-", label=strategy.capitalize())
                if row:
                    steps = [
                        solved(entries, start, Huber(0.01), Options(k, 1e-13, strategy="alternating"))[1]
                        for k in range(26)
                    ]
                    costs = [np.nansum(np.abs(left @ right.T - data)) - least for left, right in steps]
                    axis.semilogy(costs, ".-", label="Alternated quadratic programs")
                axis.set(
                    title=f"{name}, {where} initial residuals",
                    xlabel="step",
                    ylabel="cost above the least",
                    xlim=(0, 25),
                )
        axes[1, 0].legend(fontsize=8)


if __name__ == "__main__":
    with using_threads(None):
        for case in sys.argv[1:] or ["optima", "rivals", "outliers", "counts"]:
            globals()[case]()
