import itertools

import numpy as np
import pytest

from resect import mrf
from resect.runtime.errors import InputError
from resect.runtime.kernel import kernel
from resect.runtime.threads import using_threads


def energy(labels, unary, edges, costs):
    return (
        unary[np.arange(len(labels)), labels].sum()
        + costs[np.arange(len(edges)), labels[edges[:, 0]], labels[edges[:, 1]]].sum()
    )


def assert_messages_equal_brute_force(potential, costs, rng):
    send = kernel(potential.send.py_func)
    for edge, backward in itertools.product(range(len(costs)), (False, True)):
        given = rng.exponential(20, potential.labels).astype(np.float32)
        given[rng.random(len(given)) < 0.3] = 1e30
        given[rng.integers(len(given))] = 0
        out = np.empty_like(given)
        send(potential.data, edge, backward, given, out, np.full(potential.scratch, np.nan, np.float32))
        expected = (given[:, None] + (costs[edge].T if backward else costs[edge])).min(axis=0)
        np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_exact_on_forests_even_with_ties(seed):
    rng = np.random.default_rng(seed)
    edges = np.array([rng.permutation([node, rng.integers(node)]) for node in range(1, 7)])[: 6 - seed % 2]
    unary, costs = rng.integers(3, size=(7, 3)).astype(float), rng.integers(3, size=(len(edges), 3, 3))
    found = mrf.minimize_energy(unary, edges, mrf.table(costs), root=seed % 7, max_iterations=1)
    best = min(energy(np.array(labels), unary, edges, costs) for labels in itertools.product(range(3), repeat=7))
    assert found.energy == energy(found.labels, unary, edges, costs) == best


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("cap", [3.5, 60.0], ids=["passes", "envelope"])
@pytest.mark.parametrize("shape", [(40,), (9, 13), (5, 7, 6)])
def test_grid_messages_equal_brute_force(shape, cap, power):
    rng, axes = np.random.default_rng(len(shape)), len(shape)
    points, weights = rng.uniform(0, np.array(shape) - 1, (50, axes)), rng.uniform(0.2, 3, 4)
    maps = np.eye(axes, axes + 1) + rng.normal(0, [0.1] * axes + [2], (4, axes, axes + 1))
    mapped = np.rint(np.einsum("eij,lj->eli", maps, np.c_[points, np.ones(50)]))
    distances = np.sum(np.abs(mapped[:, :, None] - np.rint(points)) ** power, axis=-1)
    distances[np.any((mapped < 0) | (mapped >= shape), axis=-1)] = np.inf
    potential = mrf.grid_distance(shape, weights, cap, power=power, points=points, maps=maps)
    assert_messages_equal_brute_force(potential, weights[:, None, None] * np.minimum(distances, cap), rng)


@pytest.mark.parametrize("radius", [1, 3, 7])
def test_ray_messages_equal_brute_force(radius):
    rng = np.random.default_rng(radius)
    corners, directions = rng.integers(-8, 8, (40, 2, 2)), rng.normal(size=(40, 2))
    weights = rng.uniform(0.5, 5, 40)
    gaps = rng.integers(3, size=40)
    cells = np.indices((9, 9)).reshape(2, -1).T
    costs = []
    for corner, direction, weight, gap in zip(corners, directions, weights, gaps, strict=True):
        u = np.argmax(np.abs(direction))
        first, second = cells + corner[0], cells + corner[1]
        v_first, v_second = (
            own[:, 1 - u] - np.rint(own[:, u] * direction[1 - u] / direction[u]) for own in (first, second)
        )
        ahead = (second[:, u] - first[:, None, u]) * np.sign(direction[u]) >= gap
        costs.append(weight * np.where(ahead, np.minimum((v_second - v_first[:, None]) ** 2, radius**2), radius**2))
    assert_messages_equal_brute_force(
        mrf.ray_distance(9, corners, directions, weights, gaps=gaps, radius=radius), costs, rng
    )


def test_a_loopy_grid_is_denoised_whatever_the_thread_count():
    rng = np.random.default_rng(0)
    truth = np.where(np.add.outer(np.arange(80), np.arange(80)) < 70, 100, 400).ravel()
    noisy = np.where(rng.random(6400) < 0.3, rng.integers(512, size=6400), truth)
    nodes = np.arange(6400).reshape(80, 80)
    edges = np.r_[np.c_[nodes[1:].ravel(), nodes[:-1].ravel()], np.c_[nodes[:, 1:].ravel(), nodes[:, :-1].ravel()]]
    unary = np.minimum(np.abs(np.arange(512) - noisy[:, None]), 10)
    potential = mrf.grid_distance((512,), np.ones(len(edges)), 8, power=1)
    results = []
    for threads in (1, 3):
        with using_threads(threads):
            results.append(mrf.minimize_energy(unary, edges, potential, root=3240, max_iterations=4).labels)
    np.testing.assert_array_equal(*results)
    assert np.mean(results[0] == truth) > 0.98


def test_bad_graphs_are_refused():
    potential = mrf.table(np.zeros((1, 2, 2)))
    with pytest.raises(InputError, match="pair 0"):
        mrf.minimize_energy(np.zeros((2, 2)), np.array([[0, 2]]), potential)
    with pytest.raises(InputError, match="2 labels"):
        mrf.minimize_energy(np.zeros((2, 3)), np.array([[0, 1]]), potential)
    with pytest.raises(InputError, match="must be numbers"):
        mrf.minimize_energy(np.full((2, 2), np.nan), np.array([[0, 1]]), potential)
