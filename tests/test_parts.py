"""Work that is cut into parts: on threads, and on a real scheduler's workers."""

import functools
import itertools
import json
import os
import pickle
import sys

import numpy as np
import pytest
from partitions import city_problem
from scipy.optimize import least_squares
from scipy.spatial import KDTree
from test_cli import assert_refused
from test_cli import resect as command
from test_optimize import dense_residuals, mixed_bundle, range_error

import resect
from resect import mrf
from resect.geometry.cameras import PERSPECTIVE
from resect.optimize import L1, Cauchy, Options, Problem, Vector2, Vector3, batched, partitioned, prior, residual
from resect.optimize.partition import Partition
from resect.optimize.problem import solve_stage
from resect.runtime import residents as residence
from resect.runtime.errors import ClusterError, InputError
from resect.runtime.residents import Traffic, residents
from resect.runtime.threads import using_threads
from resect.symbolic.function import Traced, kind_of
from resect.workflows.cluster import on_cluster


def kill_during(monkeypatch, scheduler, round_trip):
    """A worker dies just after it is sent its task of that round trip."""
    submit, tasks = scheduler.client.submit, itertools.count(1)

    def submit_and_kill(*arguments, **options):
        future = submit(*arguments, **options)
        if next(tasks) == 2 * round_trip:
            scheduler.kill_worker()
        return future

    monkeypatch.setattr(scheduler.client, "submit", submit_and_kill)


def lists(part):
    return functools.partial(list, [part])


def test_parts_keep_their_state_for_as_long_as_a_worker_is_left(scheduler, monkeypatch):
    monkeypatch.setattr(residence, "_NEW_WORKER_S", 0.2)
    with on_cluster(scheduler.client), residents(lists, 4, traffic := Traffic()) as parts:
        parts.step("extend", [("ab",), ("cd",), ("ef",), ("gh",)])
        addresses = {pid: address for address, pid in scheduler.client.run(os.getpid).items()}
        scheduler.client.retire_workers([addresses[scheduler.workers[-1].pid]])  # Dask moves what it held
        scheduler.kill_worker()
        assert parts.step("pop", [(0,)] * 4) == [0, 1, 2, 3] and traffic.rebuilt == 2
        with pytest.raises(IndexError):
            parts.step("pop", [(5,)] * 4)
        assert parts.read("copy") == [list(own) for own in ("ab", "cd", "ef", "gh")]
        scheduler.kill_worker()
        with pytest.raises(ClusterError, match="no workers"):
            parts.read("copy")


def test_parts_that_are_shed_after_every_step_stop_the_job(scheduler):
    def spill(dask_worker):  # as Dask does when memory runs short
        dask_worker.data.update(pickle.loads(pickle.dumps(dict(dask_worker.data))))

    with on_cluster(scheduler.client), residents(lists, 2, Traffic()) as parts:
        for _ in range(residence._REBUILDS + 1):
            assert parts.step("count", [(0,), (1,)]) == [1, 1]
            scheduler.client.run(spill)
        with pytest.raises(ClusterError, match="more memory"):
            parts.read("copy")


def field_of_rays(rng, count=600):
    """Loopy, in several components, and so full of ties that a label depends on those chosen before it."""
    places = rng.uniform(0, 100, (count, 2)) + 200 * (np.arange(count) % 10 == 0)[:, None]
    edges = KDTree(places).query_pairs(10, output_type="ndarray")
    corners, directions = np.rint(rng.normal(places, 2)), np.diff(places[edges], axis=1)[:, 0]
    return np.zeros((count, 64)), edges, mrf.ray_distance(8, corners[edges], directions, np.ones(len(edges)))


@pytest.mark.parametrize("parts", [2, 7, 60])
def test_labels_do_not_depend_on_the_cut(parts):
    field = field_of_rays(np.random.default_rng(0), 300)
    whole, cut = (mrf.minimize_energy(*field, max_iterations=3, parts=own) for own in (1, parts))
    np.testing.assert_array_equal(cut.labels, whole.labels)
    assert (cut.energy, cut.iterations) == (whole.energy, whole.iterations)


def test_belief_propagation_survives_a_killed_worker(scheduler, monkeypatch):
    unary, edges, _ = field = field_of_rays(np.random.default_rng(1))
    local = mrf.minimize_energy(*field, max_iterations=2)
    kill_during(monkeypatch, scheduler, 15)
    with on_cluster(scheduler.client):
        assert mrf.minimize_energy(*field, max_iterations=1).traffic.round_trips == 0  # too small to gain
        remote = mrf.minimize_energy(*field, max_iterations=2, parts=2)
    np.testing.assert_array_equal(remote.labels, local.labels)
    assert remote.energy == local.energy and remote.traffic.rebuilt == 1
    all_messages = 2 * 2 * len(edges) * unary[0].nbytes
    assert 0 < remote.traffic.messages < all_messages / 2


def street(stations=120, marks=6000, loss=None, **bounds):
    """Stations along a line measure their distances to marks, three of which are held at each end."""

    @residual
    def distance(station: Vector3, mark: Vector3, measured: float):  # local, so that it has to travel as code
        return (station - mark).norm() - measured

    rng, problem = np.random.default_rng(0), Problem()
    sites, points = (np.c_[np.linspace(0, 100, n), rng.uniform(-4, 4, (n, 2))] for n in (stations, marks))
    station = KDTree(sites[:, :1]).query(points[:, :1], 8)[1].ravel()
    mark = np.repeat(np.arange(marks), 8)
    ranges = rng.normal(np.linalg.norm(sites[station] - points[mark], axis=1), 0.01)
    held = (np.arange(marks) + 3) % marks < 6
    unknowns = (
        problem.variables(rng.normal(sites, 0.02), **bounds),
        problem.variables(np.where(held[:, None], points, rng.normal(points, 0.02)), held=held),
    )
    problem.add(distance, unknowns[0][station], unknowns[1][mark], ranges, sigma=0.01, loss=loss)
    problem.add(prior, unknowns[1], points, sigma=0.5)
    return problem, *unknowns


@pytest.mark.parametrize(("parts", "linear_solver"), [(2, "auto"), (3, "implicit"), (50, "cg")])
def test_parts_reach_scipys_optimum(parts, linear_solver):
    problem = mixed_bundle(np.random.default_rng(1))
    residuals, count = dense_residuals(problem)
    best = least_squares(residuals, np.zeros(count), x_scale="jac").cost
    solution = problem.solve(Options(200, 1e-10, linear_solver=linear_solver, parts=parts))
    assert len(solution._objective.partition) > 1 and solution.converged
    assert solution.cost == pytest.approx(best, rel=1e-5)
    assert solution.cost == pytest.approx(np.sum(dense_residuals(problem)[0](np.zeros(count)) ** 2) / 2)


def test_parts_agree_with_the_whole_in_values_scales_and_covariances():
    found = []
    for parts in (1, 4):
        problem, stations, marks = street(loss=Cauchy())
        solution = problem.solve(Options(tolerance=1e-9, parts=parts))
        found.append((solution.cost, solution[stations], solution.covariance(stations)))
    assert found[1][0] == pytest.approx(found[0][0], rel=1e-3)
    assert np.all(np.abs(found[1][1] - found[0][1]) < 0.1 * np.sqrt(np.einsum("nii->ni", found[0][2])))
    np.testing.assert_allclose(found[1][2], found[0][2], rtol=0.05, atol=1e-5)
    partition = solution._objective.partition
    sizes = [len(own[marks]) for own in partition.members]
    assert partition.shared.count < len(stations) / 4 and sum(sizes) == len(marks) and max(sizes) < 1.1 * min(sizes)


def test_parts_that_share_nothing_and_variables_that_nothing_uses():
    problem, pairs = Problem(), np.array([[0, 1], [1, 2], [0, 2], [3, 4], [4, 5], [3, 5]])
    sites = problem.variables(guess := np.random.default_rng(0).normal(size=(7, 3)))
    problem.add(range_error, sites[pairs[:, 0]], sites[pairs[:, 1]], 2.0)
    solution = problem.solve(Options(parts=2))
    assert solution._objective.partition.shared.count == 0 and np.array_equal(solution[sites][6], guess[6])
    np.testing.assert_allclose(np.linalg.norm(np.diff(solution[sites][pairs], axis=1), axis=2), 2)


def test_a_variable_with_nearly_all_rows_is_cut_around_quietly(capfd):
    problem, stations, marks = street(16, 200)
    problem.add(prior, stations[np.zeros(50_000, int)], stations.guess[0], sigma=100)
    assert len(Partition([stations, marks], problem._batches, "auto", 8)) > 1 and capfd.readouterr().out == ""


def test_a_constraint_holds_across_parts():
    problem, stations, _ = street(30, 600)
    problem.constrain(
        range_error,
        stations[[0]],
        stations[[29]],
        length := np.linalg.norm(np.diff(stations.guess[[0, 29]], axis=0)) + 0.5,
    )
    assert np.linalg.norm(np.diff(problem.solve(Options(parts=3))[stations][[0, 29]], axis=0)) == pytest.approx(
        length, abs=1e-6
    )


def test_callbacks_and_ctrl_c_get_the_best_values(monkeypatch):
    problem, _, marks = street(30, 600)
    seen, attempt = [], partitioned.Part.attempt

    def interrupted(part, length, number):
        found = attempt(part, length, number)
        if number == 3:
            raise KeyboardInterrupt
        return found

    problem.solve(Options(parts=2), callback=lambda now: seen.append(now) or len(seen) == 2)
    monkeypatch.setattr(partitioned.Part, "attempt", interrupted)
    problem, _, again = street(30, 600)
    solution = problem.solve(Options(parts=2))
    assert solution.reason == "interrupted" and solution.cost == seen[1].cost < seen[0].cost
    assert np.array_equal(solution[again], seen[1][marks]) and not np.array_equal(seen[0][marks], seen[1][marks])


def test_what_cannot_be_cut_is_refused(monkeypatch):
    with_numpy, stations, _ = street(30, 600)
    with_numpy.add(batched(lambda site: site), stations)
    for problem, options, why in (
        (street(30, 600, L1())[0], Options(parts=2), "L1"),
        (street(30, 600, lower=-50)[0], Options(parts=2), "bounds"),
        (street(30, 600)[0], Options(parts=2, strategy="wiberg"), "wiberg"),
        (with_numpy, Options(parts=2), "@batched"),
    ):
        with pytest.raises(InputError, match=f"{why}.* cannot be solved in parts"):
            problem.solve(options)
    with pytest.raises(InputError, match="parts must be"):
        Options(parts=0)
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(InputError, match="pip install distributed pymetis"):
        street(30, 600)[0].solve(Options(parts=2))


def test_residuals_pickle_and_equal_ones_share_their_kernels():
    import cloudpickle

    assert pickle.loads(pickle.dumps(prior)) is prior

    def scaled(factor):
        return Traced(lambda x: x * factor, {"x": kind_of(Vector2)}, "scaled")

    first, second, other = (pickle.loads(cloudpickle.dumps(scaled(own))) for own in (2, 2, 3))
    assert first.first_equal() is second.first_equal() is not other.first_equal()
    assert first.evaluate([1, 2]).tolist() == [[2, 4]] and other.evaluate([1, 2]).tolist() == [[3, 6]]


def test_a_large_stage_goes_to_the_workers_and_survives_a_killed_one(scheduler, monkeypatch):
    problem, stations, marks = street()
    with using_threads(3):
        local = solve_stage(problem, Options(4, parts=4))
    with on_cluster(scheduler.client):
        assert solve_stage(problem, Options(1)).traffic.round_trips == 0
        monkeypatch.setattr(partitioned, "_ROWS_PER_PART", 10_000)
        assert solve_stage(problem, Options(0, linear_solver="cholesky")).traffic.round_trips == 0
        kill_during(monkeypatch, scheduler, 25)
        remote = solve_stage(problem, Options(4))
    assert remote.traffic.rebuilt == 2
    assert [cost for _, cost in remote.history] == [cost for _, cost in local.history]
    assert np.array_equal(remote[marks], local[marks]) and np.array_equal(remote[stations], local[stations])
    assert remote.traffic.messages / remote.traffic.round_trips < local[marks].nbytes / 10


def test_the_main_jobs_residuals_reach_the_workers(scheduler):
    problem = city_problem(60)[0]
    assert PERSPECTIVE.project  # which refers back to its lens, as the residual does
    whole = solve_stage(problem, Options(4))
    with on_cluster(scheduler.client):
        remote = solve_stage(problem, Options(4, parts=2))
    assert remote.traffic.round_trips > 0 and remote.cost < remote.history[0][1] / 2
    assert remote.cost == pytest.approx(whole.cost, rel=1e-3)


def test_the_command_adjusts_on_a_scheduler(scheduler, data, tmp_path):
    source = data / "bal/problem-21-11315-pre.txt"
    finished = command("adjust", source, tmp_path / "a", "--scheduler", scheduler.address, "--json")
    assert json.loads(finished.stdout)["final_cost"] == pytest.approx(30378.6, rel=1e-3)
    resect.adjust(source, tmp_path / "b", parts=2)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert_refused(command("adjust", source, tmp_path / "c", "--parts", "2", "--loss", "l1"), "in parts")
