"""Work that is cut into parts: on threads, and on a real scheduler's workers."""

import functools
import itertools
import os

import numpy as np
import pytest
from scipy.spatial import KDTree

from resect import mrf
from resect.runtime import residents as residence
from resect.runtime.errors import ClusterError
from resect.runtime.residents import Traffic, residents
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
