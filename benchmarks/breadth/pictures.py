"""Templates, flow, blending, surfaces and splines, on arrays."""

import cv2
import numpy as np
from optical_flow import at_half_resolution
from scipy import ndimage, sparse, special

import resect
from breadth import Race, _peers, case
from breadth._inputs import ellipse, hills, moving_pair, noisy, photo, save_boards, sides, warped_pair
from resect import splines, surface


@case("find", peer="OpenCV `matchTemplate`", size=200_000, unit="pixels")
def find(size, rng, folder):
    """Six templates from anywhere. The error is the share that is not found where it was cut."""
    image = cv2.cvtColor(photo(rng, size), cv2.COLOR_RGB2GRAY)
    places = rng.integers(0, np.array(sides(size)) - 64, (6, 2))
    templates = [noisy(rng, image[y : y + 64, x : x + 64], 5) for x, y in places]
    return Race(
        lambda: [resect.find(own, image, min_score=-1).peaks[0] for own in templates],
        lambda: [_peers.best_place(own, image) for own in templates],
        lambda found: np.any(found != places, axis=1).mean(),
    )


@case("align", peer="OpenCV SIFT and USAC_MAGSAC", size=100_000, unit="pixels")
def align(size, rng, folder):
    *pictures, error = warped_pair(rng, size)
    for path, own in zip(paths := (str(folder / "a.png"), str(folder / "b.png")), pictures, strict=True):
        cv2.imwrite(path, own)
    return Race(lambda: resect.align(*paths).matrix, lambda: _peers.align(*paths)["matrix"], error)


@case("calibrate", peer="OpenCV `findChessboardCorners` and `calibrateCamera`", size=4, unit="photos")
def calibrate(size, rng, folder):
    boards = save_boards(rng, size, folder / "boards")
    return Race(
        lambda: resect.calibrate(boards, board=(9, 6)).camera.focals[0],
        lambda: _peers.calibrate(boards)["fx"],
        lambda focal: abs(focal - 600),
    )


def flow_race(rng, size, ours, peer):
    first, second, truth = moving_pair(rng, size)
    return Race(
        lambda: ours(first, second),
        lambda: peer(first, second),
        lambda found: np.linalg.norm(found - truth, axis=2).mean(),
    )


@case("splines.optical_flow", peer="OpenCV DIS medium, carried on to full resolution", size=100_000, unit="pixels")
def optical_flow(size, rng, folder):
    return flow_race(
        rng, size, lambda *pair: splines.optical_flow(*pair).vectors, lambda *pair: _peers.dis_flow(*pair, True)
    )


@case("splines.optical_flow", peer="OpenCV DIS medium; both stop at half resolution", size=100_000, unit="pixels")
def coarse_optical_flow(size, rng, folder):
    return flow_race(rng, size, at_half_resolution, _peers.dis_flow)


@case("surface.blend", peer="OpenCV `seamlessClone`", size=100_000, unit="pixels")
def blend(size, rng, folder):
    """The error is the largest miss of the source's Laplacian, which rounding alone makes up to four levels."""
    source, target = (photo(rng, size) // 2 + 64 for _ in range(2))
    mask = ellipse(source.shape)
    inside = ndimage.binary_erosion(mask, iterations=6)
    return Race(
        lambda: surface.blend(source, target, mask),
        lambda: _peers.cloned(source, target, mask),
        lambda found: np.abs(cv2.Laplacian(found - source.astype(float), -1))[inside].max(),
    )


def soundings(rng, size):
    """Noisy heights in the unit square, the side of a grid with eight nodes for each, and a grid's RMS error."""
    height, places, side = hills(rng), rng.random((size, 2)), round((8 * size) ** 0.5)
    truth = height(np.indices((side, side))[::-1].transpose(1, 2, 0) / (side - 1))
    return np.c_[places, rng.normal(height(places), 0.05)], side, lambda found: np.sqrt(np.mean((found - truth) ** 2))


@case("surface.interpolate", peer="SciPy `RBFInterpolator` on 30 neighbours", size=600, unit="points")
def interpolate(size, rng, folder):
    points, side, error = soundings(rng, size)
    grid = surface.Grid((side, side), spacing=(1 / (side - 1),) * 2)
    return Race(lambda: surface.interpolate(grid, points).heights, lambda: _peers.radial_basis(points, side), error)


def ball_on_slope(rng, size):
    """Normals, their equations for a step to each side, and a depth's RMS error. On its left the ball has an edge."""
    side = round(size**0.5)
    y, x = np.indices((side, side)) - rng.normal(side / 2, 2, (2, 1, 1))
    ball, slope = np.sqrt(np.maximum((0.35 * side) ** 2 - x * x - y * y, 0)), 0.2 * x + 0.07 * side
    on_ball = ball > np.maximum(slope, 1)
    normals = np.where(on_ball[..., None], np.dstack([x, -y, ball]), [-0.2, 0, 1])
    normals = rng.normal(normals / np.linalg.norm(normals, axis=2, keepdims=True), 0.003)
    ahead = sparse.diags_array([np.r_[-np.ones(side - 1), 0], np.ones(side - 1)], offsets=[0, 1]).tocsr()
    same, behind = sparse.eye_array(side), -ahead[::-1, ::-1]
    steps = [sparse.kron(*pair) for pair in ((same, ahead), (same, behind), (ahead, same), (behind, same))]
    nx, ny, nz = normals.reshape(-1, 3).T
    equations = sparse.diags_array(np.tile(nz, 4)) @ sparse.vstack(steps, "csr"), np.r_[-nx, -nx, ny, ny]
    return normals, equations, lambda found: np.std(found.ravel() - np.where(on_ball, ball, slope).ravel())


@case("surface.integrate_normals", peer="Bilateral integration (Cao et al. 2022) in SciPy", size=6000, unit="pixels")
def integrate_normals(size, rng, folder):
    normals, (rows, wanted), error = ball_on_slope(rng, size)

    def bilateral():
        z, weights, energy = np.zeros(rows.shape[1]), np.full(len(wanted), 0.5), np.inf
        for _ in range(150):
            matrix = (weighted := rows.T @ sparse.diags_array(weights)) @ rows
            jacobi = sparse.diags_array(1 / matrix.diagonal().clip(1e-5))
            z = sparse.linalg.cg(matrix, weighted @ wanted, z, rtol=1e-3, maxiter=5000, M=jacobi)[0]
            squares = (rows @ z).reshape(2, 2, -1) ** 2
            weights = special.expit(2 * (squares[:, ::-1] - squares)).ravel()
            earlier, energy = energy, weights @ (rows @ z - wanted) ** 2
            if abs(energy - earlier) < 1e-4 * energy:
                break
        return z

    return Race(lambda: -surface.integrate_normals(normals).depth, bilateral, error)


@case("surface.integrate_normals", peer="SuperLU", size=6000, unit="pixels")
def integrate_smooth_normals(size, rng, folder):
    normals, (rows, wanted), error = ball_on_slope(rng, size)

    def poisson():
        matrix = (rows.T @ rows + 1e-10 * sparse.eye_array(rows.shape[1])).tocsc()
        return sparse.linalg.splu(matrix, "MMD_AT_PLUS_A").solve(rows.T @ wanted)

    return Race(lambda: -surface.integrate_normals(normals, discontinuities=False).depth, poisson, error)


def cliff(rng, size):
    y, x = np.indices(sides(size)[::-1]) / size**0.5
    return np.tanh(40 * (np.hypot(x - rng.normal(0.55, 0.02), y - 0.4) - 0.3))


@case("splines.fit_quadtree", peer="FITPACK's smoothing spline, to the same error", size=60_000, unit="pixels")
def fit_quadtree(size, rng, folder):
    from scipy.interpolate import RectBivariateSpline

    heights = cliff(rng, size)
    axes = [np.arange(side) for side in heights.shape]
    return Race(
        lambda: splines.fit_quadtree(heights, 0.01),
        lambda: RectBivariateSpline(*axes, heights, s=heights.size * 0.01**2),
        lambda found: np.std(splines.rasterize(*found, heights.shape) - heights),
        lambda found: np.std(found(*axes) - heights),
    )


@case("splines.rasterize", peer="SciPy `zoom` of a regular grid", size=60_000, unit="pixels")
def rasterize(size, rng, folder):
    heights = cliff(rng, size)
    (tree, spline), coarse = splines.fit_quadtree(heights, 0.01), heights[::2, ::2].copy()
    return Race(lambda: splines.rasterize(tree, spline, heights.shape), lambda: ndimage.zoom(coarse, 2, order=1))


@case("splines.Quadtree", "splines.refined_by_curvature", peer="Qhull on the same nodes", size=300, unit="points")
def refine_and_triangulate(size, rng, folder):
    from scipy.spatial import Delaunay

    points, height = rng.uniform(0, 2048, (size, 2)), hills(rng)

    def ours():
        tree = splines.Quadtree.covering(2048, 2048, 7).refined_at(points, 4)
        return splines.refined_by_curvature(tree, height(tree.nodes[tree.free] / 2048), 0.05).triangles()[0]

    nodes = ours()
    return Race(ours, lambda: Delaunay(nodes))


def marks(rng, count):
    """Heights on a photo of 1024 × 768, at the nodes of its finest cells."""
    points = 4.0 * rng.integers(4, (252, 188), (count, 2))
    heights = 20 * hills(rng)(points / 1024)
    constraints = [splines.Constraint("height", [at], height=z) for at, z in zip(points, heights, strict=True)]
    return splines.Sculpture((1024, 768), tuple(constraints)), points, heights


@case("splines.build_relief", peer="The thin plate on the full grid, by SuperLU", size=10, unit="marks")
def build_relief(size, rng, folder):
    sculpture, points, heights = marks(rng, size)
    return Race(lambda: splines.build_relief(sculpture), lambda: _peers.plate_through(points / 4, heights, (193, 257)))
