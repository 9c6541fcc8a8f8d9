"""Optimise a problem in a file, and write it back in the same format."""

import re
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resect.io import bal, g2o
from resect.io.atomic import check_output, replacing
from resect.io.colmap_cameras import free_intrinsics
from resect.io.colmap_model import write_colmap_model
from resect.io.colmap_reader import read_colmap_model
from resect.io.numbers import read_bytes, write_lines
from resect.optimize import L1, Cauchy, Huber, NotConverged, Options, Solution, Truncated, Tukey
from resect.optimize.losses import Loss
from resect.optimize.partitioned import parts_for
from resect.runtime.choices import Strategy, checked_choice
from resect.runtime.errors import InputError
from resect.runtime.executors import Executor
from resect.runtime.threads import using_threads
from resect.sfm.plain_adjustment import adjust_bal, adjust_model, adjust_pose_graph
from resect.workflows import PathName
from resect.workflows.cluster import on_cluster

_LOSSES = {"l2": Loss, "l1": L1, "huber": Huber, "cauchy": Cauchy, "tukey": Tukey, "truncated": Truncated}
_Solver = Callable[[Loss, Options], tuple[Any, Solution]]
_Writer = Callable[[Any, Path], None]


def _loaded(source: Path, compressed: bool) -> tuple[str, int, _Solver, _Writer]:
    """The format's name, the number of measurements, and how to solve the problem and to write the result."""
    if source.is_dir():
        model, numbering = read_colmap_model(source)
        free = np.array([np.isin(range(8), free_intrinsics(kind or 0)) for kind in numbering.camera_models])
        return (
            "colmap",
            len(model.tracks.features),
            lambda *how: adjust_model(model, free, *how),
            lambda new, path: write_colmap_model(new, path, numbering),
        )
    text = read_bytes(source)
    if re.match(rb"\s*# *Bundle", text, re.IGNORECASE):
        bundle, extras = bal.read_bundler(source, text)
        return (
            "bundler",
            len(bundle.pixels),
            lambda *how: adjust_bal(bundle, *how),
            lambda new, path: write_lines(path, bal.bundler_lines(new, extras), compressed),
        )
    if re.match(rb"\s*\d", text):
        scene = bal.read_bal(source, text)
        return (
            "bal",
            len(scene.pixels),
            lambda *how: adjust_bal(scene, *how),
            lambda new, path: write_lines(path, bal.bal_lines(new), compressed),
        )
    if re.search(rb"^\s*(VERTEX|EDGE)", text[:1_000_000], re.MULTILINE | re.IGNORECASE):
        graph, lines = g2o.read_g2o(source, text)
        return (
            "g2o",
            len(graph.pairs),
            lambda *how: adjust_pose_graph(graph, *how),
            lambda new, path: write_lines(path, g2o.g2o_lines(new, lines), compressed),
        )
    raise InputError(f"{source} is not a BAL, Bundler or g2o file, nor the folder of a COLMAP model")


def adjust(
    source: PathName,
    out: PathName,
    *,
    loss: str = "l2",
    loss_scale: float | None = None,
    strategy: Strategy | None = None,
    max_iterations: int = 100,
    threads: int | None = None,
    parts: int | None = None,
    executor: Executor = None,
) -> dict[str, Any]:
    """Optimise a BAL, Bundler or g2o file, or a COLMAP model's folder. Returns what `resect adjust --json` prints.

    Args:
        out: A file, which is compressed if it ends in .bz2; for a COLMAP model, a new or empty folder.
        loss: "l2", "l1", or "huber", "cauchy", "tukey" or "truncated", whose `loss_scale` is estimated if not given.
        strategy: By default "wiberg" for cameras and points under L1, where it needs far fewer steps.
        parts: Into how many the problem is cut. By default one; with an executor, at least two.
        executor: A Dask scheduler's address or a `distributed.Client`, whose workers then keep the parts.
    """
    source, out = Path(source), Path(out)
    checked_choice("loss", loss, _LOSSES)
    if max_iterations < 0:
        raise InputError(f"the iterations must not be negative, as {max_iterations} is")
    check_output(out, source)
    if out.exists() and (out.is_dir() != source.is_dir() or (out.is_dir() and any(out.iterdir()))):
        raise InputError(f"{out} is in the way; give a {'new or empty folder' if source.is_dir() else 'file name'}")
    with on_cluster(executor), using_threads(threads):
        name, rows, solve, write = _loaded(source, out.suffix.lower() == ".bz2")
        strategy = strategy or ("wiberg" if loss == "l1" and name != "g2o" else "simultaneous")
        if name == "g2o" and strategy != "simultaneous":
            raise InputError(f"a pose graph has one set of unknowns, and the {strategy} strategy needs two")
        if executor is not None and parts is None:
            parts = max(parts_for(rows), 2)
        options = Options(max_iterations, strategy=strategy, parts=parts)
        robust = L1() if loss == "l1" else _LOSSES[loss](loss_scale)
        with replacing(out) as new, warnings.catch_warnings(action="ignore", category=NotConverged):
            # A rehearsal loads the kernels, which the history leaves out.
            if solve(robust, replace(options, max_iterations=1))[1].reason == "interrupted":
                raise KeyboardInterrupt
            start, (result, solution) = time.perf_counter(), solve(robust, options)
            write(result, new)
    history = [[round(solution.started + seconds - start, 6), cost] for seconds, cost in solution.history]
    costs = {"initial_cost": history[0][1] if history else solution.cost, "final_cost": solution.cost}
    return {
        "format": name,
        **costs,
        "converged": solution.converged,
        "reason": solution.reason,
        "iterations": solution.iterations,
        "history": history,
    }
