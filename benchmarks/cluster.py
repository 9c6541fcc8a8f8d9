"""The main job on a real scheduler with one-thread workers on loopback. Usage: cluster.py [PHOTOS]

By default on the real photos of castle-19; with a number, on so many rendered ones. The stages that stay with the
job have as many threads as there are workers. A killed worker's successor still has to load its kernels.
"""

import shutil
import sys
import time

from aerial_sets import SMALL, WORK, survey_photos
from common import DATA, print_table
from local_cluster import LocalCluster

import resect
from resect.runtime import progress


class Killer(progress.Listener):
    """Of one worker, a third of the way through a stage."""

    def __init__(self, cluster, stage):
        self.cluster, self.stage, self.remaining = cluster, stage, None

    def started(self, stage, total):
        if stage == self.stage and self.remaining is None:
            self.remaining = total // 3 + 1

    def advanced(self, stage):
        if stage == self.stage:
            self.remaining -= 1
            if self.remaining == 0:
                self.cluster.kill_worker()


def run(photos, **options):
    """The whole job's seconds, those of its stages, and the hashes of the model's files."""
    start, out = time.perf_counter(), WORK / "cluster-out"
    shutil.rmtree(out, ignore_errors=True)
    report = resect.reconstruct(photos, out, **options).report
    seconds = time.perf_counter() - start
    shutil.rmtree(out)
    return seconds, report["seconds"], {name: key for name, key in report["files"].items() if "sparse" in name}


def warm(photos, **options):
    """The faster of two runs, after one that loads the kernels."""
    run(photos, **options)
    return min((run(photos, **options) for _ in range(2)), key=lambda found: found[0])


if __name__ == "__main__":
    photos = DATA / "scenes" / "castle-19" / "images"
    photos = survey_photos(WORK, int(sys.argv[1]), SMALL, False)[0] if sys.argv[1:] else photos
    runs = {"Two threads": warm(photos, threads=2)}
    with LocalCluster(1) as cluster:
        runs["One worker"] = warm(photos, executor=cluster.address, threads=1)
        cluster.add_workers(1)
        runs["Two workers"] = warm(photos, executor=cluster.address, threads=2)
        for stage in ("features", "matching"):
            with progress.listening(Killer(cluster, stage)):
                runs[f"Two, one killed in {stage}"] = run(photos, executor=cluster.address, threads=2)
            assert len(cluster.workers) == 1
            cluster.add_workers(1)
    one, one_stages, _ = runs["One worker"]
    print_table(
        [
            {
                "On": name,
                "Features, s": f"{stages['features']:.2f}",
                "Matching, s": f"{stages['matching']:.2f}",
                "Both, against one worker": "{:.2f}×".format(
                    (one_stages["features"] + one_stages["matching"]) / (stages["features"] + stages["matching"])
                ),
                "Whole job, s": f"{seconds:.2f}",
                "Against one worker": f"{one / seconds:.2f}×",
                "Same model files": files == runs["Two threads"][2],
            }
            for name, (seconds, stages, files) in runs.items()
        ]
    )
