"""A whole `resect` process, with its time, memory and disk."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from peers import poses_of
from pycolmap import Reconstruction

from resect.geometry.alignment import pose_errors

# A child inherits its parent's peak memory, so a small process stands between.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "resect", *sys.argv[1:], "--json"], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def bytes_in(path):
    total = 0
    for file in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # of a running job
            total += file.stat().st_size
    return total


@dataclass
class Run:
    report: dict
    seconds: float
    peak_mb: float
    peak_disk: int
    """Bytes in the output folder, which is looked at every second."""

    def stages(self, *names):
        return sum(self.report["seconds"].get(name, 0) for name in names)


def reconstruct(source, out, *options):
    """Into an empty folder."""
    shutil.rmtree(out, ignore_errors=True)
    command, disk = [sys.executable, "-c", METER, *map(str, ("reconstruct", source, out, *options))], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=1)[0]
            with suppress(FileNotFoundError):
                disk = max(disk, bytes_in(Path(out)))
    if process.returncode:
        sys.exit(f"resect failed on {source}")
    report, measured = output.splitlines()
    return Run(json.loads(report), *map(float, measured.split()), disk)


def position_error_mm(out, shoot):
    """The median, after a similarity."""
    names, poses = poses_of(Reconstruction(out / "sparse" / "0"))
    truth = dict(zip(shoot.names, shoot.poses, strict=True))
    return 1000 * np.median(pose_errors(poses, np.array([truth[name] for name in names])).positions)
