"""PYTHONPATH=benchmarks python -m breadth [NAME ...]. A name selects the cases whose names contain it."""

import argparse
import contextlib
import cProfile
import os
import pstats
import sys
import tempfile
import time
import traceback
import zlib
from pathlib import Path

import cv2
import numpy as np
from common import print_table

from breadth import all_cases
from resect.runtime.threads import using_threads


def processor_time():
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def timed(call, clock):
    start = clock()
    result = call()
    return clock() - start, result


def measure(race, clock, warm, seconds):
    """The best seconds of each side, taking turns, and the errors. Unless `warm`, a first turn loads what they need."""
    calls = race.ours, race.peer
    if not warm:
        for call in calls:
            call()
    best, results = zip(*(timed(call, clock) for call in calls), strict=True)
    best = list(best)
    for turn in range(200):
        for side, call in enumerate(calls):
            if (turn + 2) * best[side] < seconds * (1 if turn else 3):
                best[side] = min(best[side], timed(call, clock)[0])
    scorers = race.error, race.peer_error or race.error
    return best, [score(result) if score else None for score, result in zip(scorers, results, strict=True)]


@contextlib.contextmanager
def prepared(case, size, seed):
    with tempfile.TemporaryDirectory() as folder:
        yield case.prepare(size, np.random.default_rng([seed, zlib.crc32(case.name.encode())]), Path(folder))


def row(case, options):
    times = []
    for size in (case.size, 10 * case.size) if case.size else (0,):
        with prepared(case, size, options.seed) as race:
            seconds, errors = measure(
                race, processor_time if options.cpu else time.perf_counter, bool(times), options.seconds
            )
        times.append(seconds)
    (small, peer_small), (large, peer_large) = times[0], times[-1]
    return min(peer_small / small, peer_large / large), {
        "Case": case.name,
        "Floor" if case.floor else "Peer": case.peer,
        "Small input": f"{case.size:,} {case.unit}" if case.size else "It has one size",
        "Small, ms": f"{figure(1e3 * small)} / {figure(1e3 * peer_small)}",
        "Tenfold, ms": f"{figure(1e3 * large)} / {figure(1e3 * peer_large)}",
        "Faster": f"{figure(peer_small / small, 2)}×, {figure(peer_large / large, 2)}×",
        "Growth": f"{large / small:.1f}×",
        "Error": " / ".join(f"{error:.3g}" for error in errors if error is not None),
    }


def figure(value, digits=3):
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def profile(case, options):
    with prepared(case, case.size * options.profile, options.seed) as race:
        race.ours()
        with cProfile.Profile(time.process_time) as profiler:
            start = time.process_time()
            while time.process_time() - start < options.seconds:
                race.ours()
    pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(40)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the inputs; a new one by default")
    parser.add_argument("--seconds", type=float, default=0.3, help="of repeats, for each side and size of a case")
    parser.add_argument("--cpu", action="store_true", help="processor time on one thread, for a busy machine")
    parser.add_argument("--profile", type=int, metavar="SCALE", help="profile resect at SCALE times the small size")
    options = parser.parse_args()
    cases = [case for case in all_cases() if any(name in case.name for name in options.names or [""])]
    if not cases:
        parser.error("no case has such a name")
    alone = options.cpu or options.profile
    if alone:
        cv2.setNumThreads(1)
    rows, failed = [], []
    with using_threads(1) if alone else contextlib.nullcontext():
        for case in cases:
            start = time.perf_counter()
            try:
                profile(case, options) if options.profile else rows.append(row(case, options))
            except Exception:
                traceback.print_exc(limit=-4)
                failed.append(case.name)
            latest = list(rows[-1][1].values())[3:] if rows and rows[-1][1]["Case"] == case.name else []
            print(f"{case.name}: {time.perf_counter() - start:.1f} s", *latest, sep=" | ", file=sys.stderr)
    rows.sort(key=lambda entry: entry[0])
    print(f"Seed {options.seed}. Pairs are resect / peer, worst first; errors are those of the tenfold input.")
    for kind in "Peer", "Floor":
        if table := [cells for _, cells in rows if kind in cells]:
            print_table(table)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


with tempfile.TemporaryDirectory() as bytecode:
    # pip compiles what it installs. Where nothing may, each process would be timed compiling NumPy and Numba.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ["PYTHONPYCACHEPREFIX"] = bytecode
    main()
