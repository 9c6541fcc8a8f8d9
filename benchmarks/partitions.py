"""Adjustment and belief propagation in parts: against the whole, on one and two workers, and on paper for 64."""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
from common import DATA, print_table
from local_cluster import LocalCluster
from scipy.spatial import KDTree

from resect import mrf
from resect.geometry.cameras import FOCAL, K1
from resect.geometry.rotations import rotation_from_vector
from resect.io.bal import read_bal
from resect.io.numbers import read_bytes
from resect.optimize import Cauchy, NotConverged, Options, Pose3, Problem, prior
from resect.optimize.losses import Loss
from resect.optimize.partitioned import parts_for
from resect.optimize.problem import solve_stage
from resect.runtime.threads import using_threads
from resect.sfm.bundle import add_observations
from resect.sfm.plain_adjustment import adjust_bal
from resect.synthetic.city import City
from resect.workflows.cluster import on_cluster

PHOTOS, MACHINES, BYTES_PER_S = 100_000, 64, 300e6


def timed(function, *arguments, **options):
    """The result, the seconds, and this process's processor seconds."""
    wall, processor = time.perf_counter(), time.process_time()
    return function(*arguments, **options), time.perf_counter() - wall, time.process_time() - processor


def real_problems():
    rows = []
    for path in sorted((DATA / "bal").glob("*.txt")):
        scene = read_bal(path, read_bytes(path))
        whole, *cut = (adjust_bal(scene, Loss(), Options(parts=parts))[1] for parts in (1, 2, 8))
        row = {"Problem": path.stem, "Undivided": f"{whole.cost:.1f} ({whole.reason}, {whole.iterations} steps)"}
        for parts, own in zip((2, 8), cut, strict=True):
            row[f"{parts} parts"] = f"{own.cost / whole.cost - 1:+.4%} ({own.iterations} steps)"
        rows.append(row)
    return rows


def city_problem(photos):
    """The main job's adjustment on the true tracks, from a start that is 20 cm and 0.2° off."""
    city = City.of(photos, rng := np.random.default_rng(0))
    features, intrinsics, poses = city.collection.features, city.collection.cameras.intrinsics, city.truth.poses.copy()
    used = np.flatnonzero(city.view % 2 == 0)
    used = used[np.bincount(city.point[used])[city.point[used]] >= 3]
    _, first, point = np.unique(city.point[used], return_index=True, return_inverse=True)
    points = city.sightlines[used[first]] + city.views[city.view[used[first]], :, 3]
    poses[:, :, 3] += rng.normal(0, 0.2, (photos, 3))
    poses[:, :, :3] = poses[:, :, :3] @ rotation_from_vector.evaluate(rng.normal(0, 0.003, (photos, 3)))
    seen, problem = features.keypoints[used], Problem()
    seen[:, 2] = 1 / (0.3 + 0.08 * seen[:, 2])
    unknowns = (
        problem.variables(poses, Pose3),
        problem.variables(intrinsics, held=~np.isin(range(8), [FOCAL, K1])[None]),
        problem.variables(rng.normal(points, 0.1)),
    )
    add_observations(problem, city.collection, unknowns, features.photo[used], point, seen, Cauchy(2.0))
    problem.add(prior, unknowns[1], intrinsics, sigma=np.where(np.arange(8) == FOCAL, 50, 0.1))
    return problem, len(used)


def adjusted(problem, parts, iterations=20):
    return timed(solve_stage, problem, Options(iterations, tolerance=1e-4, parts=parts))


def field(nodes):
    """25 edges at a node, and 400 labels: as many as there are directions for up."""
    rng = np.random.default_rng(0)
    places = rng.uniform(0, np.sqrt(nodes), (nodes, 2))
    edges = KDTree(places).query_pairs(np.sqrt(25 / np.pi), output_type="ndarray")
    return rng.random((nodes, 400), np.float32), edges, mrf.grid_distance((20, 20), np.ones(len(edges)), 4)


def labelled(graph, parts):
    return timed(mrf.minimize_energy, *graph, max_iterations=2, parts=parts)


def growth_of_belief_propagation(nodes):
    rows = []
    for count in (nodes // 10, nodes):
        graph = field(count)
        tracemalloc.start()
        with using_threads(1):
            seconds = labelled(graph, 1)[2]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append({"Nodes": count, "Edges": len(graph[1]), "Seconds": f"{seconds:.2f}", "MB": f"{peak / 1e6:.0f}"})
    return rows


def estimate(photos, one_worker, finer, trip_s):
    """Of one step: the work from the run on one worker, and the rest from the finer cut."""
    (first, seconds, serial), (solution, _, own_seconds) = one_worker, finer
    growth, parts = PHOTOS / photos / solution.iterations, len(solution._objective.partition)
    moved, trips = solution.traffic.messages * growth, solution.traffic.round_trips / solution.iterations
    work = (seconds - serial) / first.iterations * PHOTOS / photos / MACHINES
    link = f"{moved / 1e6:.0f} MB through one link of {BYTES_PER_S / 1e6:.0f} MB/s"
    terms = {
        "Work": (work, "one thread a machine, even parts, and a photo's time as measured"),
        "Round trips": (trips * trip_s, f"{trips:.0f} as measured, each as long as {MACHINES} empty tasks took"),
        "Network": (moved / BYTES_PER_S, f"{link}; a photo's bytes as in parts of {photos // parts} photos"),
        "The job's own process": (own_seconds * growth, "its processor time, cutting included, grows with the photos"),
    }
    terms["A step"] = sum(own for own, _ in terms.values()), "nothing overlaps"
    return [
        {f"{PHOTOS:,} photos on {MACHINES} machines": name, "Seconds": f"{own:.1f}", "Assumed": why}
        for name, (own, why) in terms.items()
    ]


def comparison(runs, quality):
    """A row for each run. A labelling counts only the iterations up to its best, but two are run."""
    rows = []
    for name, (found, seconds, _) in runs.items():
        traffic, steps = found.traffic, found.iterations if hasattr(found, "cost") else 2
        rows.append(
            {
                "Run": name,
                **quality(found, runs["undivided, one thread"][0]),
                "Seconds": f"{seconds:.1f}",
                "Against one worker": f"{runs['one worker'][1] / seconds:.2f}×",
                "MB dealt out": f"{traffic.seeds / 1e6:.0f}",
                "MB an iteration": f"{traffic.messages / steps / 1e6:.1f}",
                "Round trips an iteration": f"{traffic.round_trips / steps:.0f}",
            }
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=4000)
    parser.add_argument("--nodes", type=int, default=15_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", NotConverged)
    if rows := real_problems():
        print_table(rows)

    (problem, observations), graph = city_problem(arguments.photos), field(arguments.nodes)
    parts, rehearsal = max(parts_for(observations), 2), (city_problem(300)[0], field(300))
    adjustments, labellings = {}, {}

    def run(name, cut):
        adjusted(rehearsal[0], 2 if cut else 1, 1), labelled(rehearsal[1], 2 if cut else 1)  # loads the kernels
        adjustments[name], labellings[name] = adjusted(problem, parts if cut else 1), labelled(graph, 2 if cut else 1)

    with using_threads(1):
        run("undivided, one thread", False)
        with LocalCluster(1) as cluster, on_cluster(cluster.client):
            run("one worker", True)
            cluster.add_workers()
            run("two workers", True)
            finer = adjustments[f"two workers, {2 * parts} parts"] = adjusted(problem, 2 * parts)
            submit, gather = cluster.client.submit, cluster.client.gather
            trip_s = min(timed(lambda: gather([submit(int, pure=False) for _ in range(MACHINES)]))[1] for _ in range(5))

    print(f"\nA synthetic city: {arguments.photos} photos, {observations} observations, {parts} parts")
    print_table(
        comparison(
            adjustments, lambda own, whole: {"Cost": f"{own.cost / whole.cost - 1:+.4%}", "Steps": own.iterations}
        )
    )
    print_table(estimate(arguments.photos, adjustments["one worker"], finer, trip_s))
    print(f"\nBelief propagation: two iterations, {arguments.nodes} nodes")
    print_table(comparison(labellings, lambda own, whole: {"Other labels": np.sum(own.labels != whole.labels)}))
    print_table(growth_of_belief_propagation(arguments.nodes))


if __name__ == "__main__":
    main()
