"""The optimiser, averaging and belief propagation."""

import numpy as np
from scipy import optimize, sparse
from scipy.spatial.transform import Rotation

from breadth import Race, case
from breadth._peers import colmap
from resect import mrf, sfm
from resect.geometry.alignment import Similarity
from resect.optimize import (
    L1,
    Huber,
    Options,
    Poisson,
    Pose3,
    Problem,
    Scalar,
    Vector2,
    Vector3,
    batched,
    between,
    math,
    object_centered_projection,
    prior,
    residual,
    where,
)


def solved(function, guess, *data, **how):
    problem = Problem()
    unknown = problem.variables([guess])
    problem.add(function, unknown[np.zeros(len(data[0]), int)], *data, **how)
    return problem.solve()[unknown][0]


@residual
def off_decay(model: Vector3, t: Scalar, y: Scalar):
    return model[0] * math.exp(-model[1] * where(t > 0, t, 0)) + model[2] - y


def decay_race(rng, size, ours, **how):
    t, truth = rng.uniform(0, 5, size), rng.uniform((3, 0.5, 0), (6, 1.5, 1))
    y = rng.normal(truth[0] * np.exp(-truth[1] * t) + truth[2], 0.05)
    y[:: size if "loss" not in how else 10] += 0.5

    def peer():
        def jacobian(p):
            return np.c_[(fall := np.exp(-p[1] * t)), -p[0] * t * fall, np.ones(size)]

        return optimize.least_squares(lambda p: p[0] * np.exp(-p[1] * t) + p[2] - y, [1, 1, 0], jacobian, **how).x

    return Race(lambda: ours([1.0, 1, 0], t, y), peer, lambda found: np.abs(found - truth).max())


@case("optimize.residual", "optimize.where", peer="MINPACK, given the Jacobian", size=500)
def curve(size, rng, folder):
    return decay_race(rng, size, lambda *given: solved(off_decay, *given), method="lm")


@case("optimize.Huber", peer="SciPy `least_squares`, given the Jacobian", size=500)
def robust_curve(size, rng, folder):
    return decay_race(rng, size, lambda *given: solved(off_decay, *given, loss=Huber(0.1)), loss="huber", f_scale=0.1)


@batched
def off_decay_in_numpy(model, t, y):
    return model[:, 0] * np.exp(-model[:, 1] * t) + model[:, 2] - y


@case("optimize.batched", peer="SciPy `least_squares`, given the Jacobian", size=500)
def numpy_curve(size, rng, folder):
    return decay_race(rng, size, lambda *given: solved(off_decay_in_numpy, *given))


@residual
def off_plane(plane: Vector3, row: Vector3, y: Scalar):
    return plane.dot(row) - y


@case("optimize.L1", peer="HiGHS on the dual program", size=500)
def least_absolute(size, rng, folder):
    rows = rng.normal(size=(size, 3))
    y = rows @ rng.normal(size=3) + rng.laplace(0, 0.1, size)
    return Race(
        lambda: solved(off_plane, np.zeros(3), rows, y, loss=L1()),
        lambda: -optimize.linprog(-y, A_eq=rows.T, b_eq=np.zeros(3), bounds=(-1, 1)).eqlin.marginals,
        lambda found: np.abs(rows @ found - y).mean(),
    )


@residual
def rate(plane: Vector3, row: Vector3):
    return math.exp(plane.dot(row))


@case("optimize.Poisson", peer="scikit-learn `PoissonRegressor`", size=1000)
def counts(size, rng, folder):
    from sklearn.linear_model import PoissonRegressor

    rows, truth = rng.normal(size=(size, 3)), rng.uniform(-0.5, 0.5, 3)
    seen = rng.poisson(np.exp(rows @ truth))
    return Race(
        lambda: solved(rate, np.zeros(3), rows, loss=Poisson(seen)),
        lambda: PoissonRegressor(alpha=0, fit_intercept=False, solver="newton-cholesky").fit(rows, seen).coef_,
        lambda found: np.abs(found - truth).max(),
    )


@residual
def off_pixel(point: Vector3, pose: Pose3, pixel: Vector2):
    return object_centered_projection(pose @ point, 100, 0.1) - pixel


@case("optimize.object_centered_projection", peer="SciPy `least_squares`, told the sparsity", size=200, unit="points")
def triangulation(size, rng, folder):
    truth, turns = rng.normal(size=(size, 3)), Rotation.from_rotvec(rng.normal(0, 0.4, (4, 3))).as_matrix()
    point, view = np.indices((size, 4)).reshape(2, -1)

    def projected(points):
        local = np.einsum("vij,pj->pvi", turns, points.reshape(-1, 3)).reshape(-1, 3)
        return 100 * local[:, :2] / (1 + 0.1 * local[:, 2:])

    pixels, poses = rng.normal(projected(truth), 0.5), np.pad(turns, ((0, 0), (0, 0), (0, 1)))[view]
    pattern = sparse.kron(sparse.eye_array(size), np.ones((8, 3)))

    def ours():
        points = (problem := Problem()).variables(np.zeros((size, 3)))
        problem.add(off_pixel, points[point], poses, pixels)
        return problem.solve()[points]

    def peer():
        found = optimize.least_squares(lambda x: (projected(x) - pixels).ravel(), [0] * 3 * size, jac_sparsity=pattern)
        return found.x.reshape(-1, 3)

    return Race(ours, peer, lambda found: np.std(found - truth))


def poses_of(turns, places):
    return np.concatenate([turns.as_matrix(), places[..., None]], axis=2)


@case("optimize.Problem", "optimize.between", "optimize.prior", peer="GTSAM's solve alone", size=80, unit="poses")
def pose_graph(size, rng, folder):
    import gtsam

    turns, places = Rotation.from_rotvec(rng.normal(0, 0.1, (size, 3)).cumsum(0)), rng.normal(size=(size, 3)).cumsum(0)
    a, b = np.array([(k, k + step) for step in (1, 2, 20) for k in range(size - step)]).T
    shake = rng.normal(0, 0.01, (2, len(a), 3))
    measured = poses_of(
        turns[a].inv() * turns[b] * Rotation.from_rotvec(shake[0]),
        turns[a].inv().apply(places[b] - places[a]) + shake[1],
    )
    guess = poses_of(turns * Rotation.from_rotvec(rng.normal(0, 0.05, (size, 3))), rng.normal(places, 0.2))
    graph, values, noise = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.noiseModel.Isotropic.Sigma(6, 0.01)
    for first, second, pose in zip(a.tolist(), b.tolist(), measured, strict=True):
        graph.add(gtsam.BetweenFactorPose3(first, second, gtsam.Pose3(gtsam.Rot3(pose[:, :3]), pose[:, 3]), noise))
    for k, pose in enumerate(guess):
        values.insert(k, gtsam.Pose3(gtsam.Rot3(pose[:, :3]), pose[:, 3]))
    graph.add(gtsam.PriorFactorPose3(0, values.atPose3(0), noise))

    def ours():
        poses = (problem := Problem()).variables(guess, Pose3)
        problem.add(between, poses[a], poses[b], measured, sigma=0.01)
        problem.add(prior, poses[0], guess[0], sigma=0.01)
        return problem.solve(Options(tolerance=1e-5, damping=1e-10)).cost

    return Race(ours, lambda: gtsam.LevenbergMarquardtOptimizer(graph, values).optimize(), float, graph.error)


def neighbors(rng, size):
    """Places, and pairs of near ones."""
    from scipy.spatial import KDTree

    places = rng.uniform(0, (size**0.5, size**0.5, 2), (size, 3))
    pairs = np.c_[np.repeat(np.arange(size), 12), KDTree(places).query(places, 13)[1][:, 1:].ravel()]
    return places, np.unique(np.sort(pairs), axis=0)


@case("sfm.average_rotations", peer="pycolmap, with filling its graph", size=100, unit="cameras")
def average_rotations(size, rng, folder):
    from rotations import colmap_rotations, median_error_deg

    colmap()
    truth, pairs = Rotation.random(size, rng=rng), neighbors(rng, size)[1]
    noise = Rotation.from_rotvec(rng.normal(0, 0.01, (len(pairs), 3)))
    relative = (noise * truth[pairs[:, 1]] * truth[pairs[:, 0]].inv()).as_matrix()
    relative[::10] = Rotation.random(len(relative[::10]), rng=rng).as_matrix()
    return Race(
        lambda: sfm.average_rotations(pairs, relative),
        lambda: colmap_rotations(pairs, relative)[0],
        lambda found: median_error_deg(found, dict(enumerate(truth.as_matrix()))),
    )


def directions_race(rng, places, pairs, cameras, ours):
    import gtsam

    directions = places[pairs[:, 1]] - places[pairs[:, 0]]
    directions = rng.normal(directions / np.linalg.norm(directions, axis=1, keepdims=True), 0.003)
    noise = gtsam.noiseModel.Isotropic.Sigma(2, 0.003)
    measured = [
        gtsam.BinaryMeasurementUnit3(a, b, gtsam.Unit3(direction), noise)
        for (a, b), direction in zip(pairs.tolist(), directions, strict=True)
    ]

    def peer():
        found = gtsam.TranslationRecovery().run(measured)
        return np.array([found.atPoint3(k) for k in range(cameras)])

    def error(found):
        return np.median(np.linalg.norm(Similarity.between(found, places[:cameras])(found) - places[:cameras], axis=1))

    return Race(lambda: ours(directions), peer, error)


@case("sfm.average_positions", peer="GTSAM `TranslationRecovery`", size=40, unit="cameras")
def average_positions(size, rng, folder):
    places, pairs = neighbors(rng, size)
    return directions_race(rng, places, pairs, size, lambda directions: sfm.average_positions(pairs, directions))


@case("sfm.position_cameras", peer="GTSAM `TranslationRecovery`", size=60, unit="points")
def position_cameras(size, rng, folder):
    places = np.vstack([rng.normal((0, 0, 6), 2, (12, 3)), rng.normal(0, 2, (size, 3))])
    sightings = np.c_[rng.random((size, 12)).argsort()[:, :5].ravel(), np.repeat(np.arange(size), 5)]
    pairs = sightings + np.array([0, 12])
    return directions_race(rng, places, pairs, 12, lambda rays: sfm.position_cameras(sightings, rays))


def chain_race(unary, costs, potential):
    """Exact on a chain, beside Viterbi's algorithm over the table of costs. The error is the energy."""
    edges = np.c_[np.arange(len(unary) - 1), np.arange(1, len(unary))]

    def viterbi():
        best, origins = unary[0], []
        for own in unary[1:]:
            origins.append((totals := costs.T + best).argmin(axis=1))
            best = totals[np.arange(len(own)), origins[-1]] + own
        labels = [best.argmin()]
        for origin in reversed(origins):
            labels.append(origin[labels[-1]])
        return np.array(labels[::-1])

    return Race(
        lambda: mrf.minimize_energy(unary, edges, potential()).labels,
        viterbi,
        lambda labels: unary[np.arange(len(unary)), labels].sum() + costs[labels[:-1], labels[1:]].sum(),
    )


@case("mrf.minimize_energy", "mrf.table", peer="Viterbi in NumPy", size=200, unit="nodes")
def label_table(size, rng, folder):
    costs = rng.random((40, 40), np.float32)
    tables = np.tile(costs, (size - 1, 1, 1))
    return chain_race(rng.random((size, 40), np.float32), costs, lambda: mrf.table(tables))


@case("mrf.grid_distance", peer="Viterbi in NumPy", size=200, unit="nodes")
def label_grid(size, rng, folder):
    costs = np.minimum(np.subtract.outer(*[np.arange(150, dtype=np.float32)] * 2) ** 2, 20)
    return chain_race(
        30 * rng.random((size, 150), np.float32), costs, lambda: mrf.grid_distance((150,), np.ones(size - 1), 20)
    )


@case("mrf.ray_distance", peer="Viterbi in NumPy", size=200, unit="nodes")
def label_rays(size, rng, folder):
    x, y = np.divmod(np.arange(144, dtype=np.float32), 12)
    costs = np.where(x >= x[:, None], np.minimum((y - y[:, None]) ** 2, 9), 9)
    rays = np.zeros((size - 1, 2, 2)), np.tile([1.0, 0], (size - 1, 1)), np.ones(size - 1)
    return chain_race(30 * rng.random((size, 144), np.float32), costs, lambda: mrf.ray_distance(12, *rays))
