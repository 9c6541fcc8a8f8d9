"""Reruns, changed folders and killed runs. Usage: resuming.py [rerun] [change] [kill] [SCENE...]"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from common import DATA, print_table

import resect


def command(photos, out):
    return [sys.executable, "-m", "resect", "reconstruct", photos, out, "--json"]


def seconds_of(photos, out):
    start = time.perf_counter()
    subprocess.run(command(photos, out), check=True, capture_output=True)
    return time.perf_counter() - start


def results(out):
    return {
        name: (out / name).read_bytes()
        for name in json.loads((out / "report.json").read_text())["files"]
        if name != "report.html"
    }


def kept(out):
    with closing(sqlite3.connect(out / ".resect" / "work.db")) as database:
        return {row[0] for row in database.execute("SELECT key FROM work")}


def rerun(photos, scratch):
    """Keeping work is timed inside one process, against a run that writes nothing at all."""
    first, again = (seconds_of(photos, scratch / "out") for _ in range(2))
    totals = [
        [resect.reconstruct(photos, out).report["seconds"]["total"] for out in (None, scratch / str(k))]
        for k in range(3)
    ]
    return {
        "First, s": f"{first:.2f}",
        "Unchanged, s": f"{again:.2f}",
        "Without / with OUT, s": "{:.2f} / {:.2f}".format(*np.min(totals, axis=0)),
        "Kept, MB": round((scratch / "out" / ".resect" / "work.db").stat().st_size / 1e6),
    }


def change(photos, scratch):
    """One photo is added. A pair's key is twice as long as a photo's, and the result has one too."""
    folder = shutil.copytree(photos, scratch / "photos", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    middle = (names := sorted(folder.iterdir()))[len(names) // 2]
    middle.rename(scratch / middle.name)
    resect.reconstruct(folder, scratch / "out")
    before = kept(scratch / "out")
    (scratch / middle.name).rename(middle)
    model = resect.reconstruct(folder, scratch / "out")
    after = kept(scratch / "out")
    pairs = [sum(len(key) == 64 for key in keys) for keys in (after - before, after)]
    return {
        "Photos described": f"{len(after - before) - pairs[0] - 1} of {len(names)}",
        "Pairs matched": "{} of {}".format(*pairs),
        "Placed": len(model.names),
    }


def kill(photos, scratch):
    whole, rng, same, killed = seconds_of(photos, scratch / "whole"), np.random.default_rng(0), 0, 0
    while killed < 20:
        process = subprocess.Popen(command(photos, out := scratch / "out"), stdout=subprocess.DEVNULL)
        time.sleep(rng.uniform(0.2, 1) * whole)
        process.kill()
        if process.wait():
            seconds_of(photos, out)
            killed, same = killed + 1, same + (results(out) == results(scratch / "whole"))
        shutil.rmtree(out)
    return {"Killed": killed, "Same files after resuming": same}


if __name__ == "__main__":
    cases = {case.__name__: case for case in (rerun, change, kill)}
    scenes = [name for name in sys.argv[1:] if name not in cases] or ["herzjesu-8"]
    for case in [cases[name] for name in sys.argv[1:] if name in cases] or cases.values():
        rows = []
        for scene in scenes:
            with tempfile.TemporaryDirectory() as scratch:
                rows.append({"Scene": scene} | case(DATA / "scenes" / scene / "images", Path(scratch)))
        print_table(rows)
