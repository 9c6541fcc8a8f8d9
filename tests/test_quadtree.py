import numpy as np
import pytest
from quadtrees import diligent_depth
from scipy.interpolate import RegularGridInterpolator

from resect.runtime.errors import InputError
from resect.splines import Quadtree, fit_quadtree, rasterize, refined_by_curvature
from resect.splines.bending import bending
from resect.splines.rasters import gather


@pytest.fixture(params=range(4))
def tree(request):
    rng = np.random.default_rng(request.param)
    tree = Quadtree.covering(48, 32, depth=4).refined_at(rng.uniform(0, (48, 32), (3, 2)))
    return tree.refined_along(rng.uniform(0, (48, 32), (2, 2)), size=2)


def random_spline(tree):
    return np.random.default_rng(0).normal(size=len(tree.free))


def test_a_spline_has_no_cracks(tree):
    spline = random_spline(tree)
    raster = rasterize(tree, spline, (33, 49))
    # It is the full grid's bilinear interpolant, which is continuous, only if neighbouring leaves agree on their sides.
    points = np.random.default_rng(1).uniform(0, (48, 32), (5000, 2))
    expected = RegularGridInterpolator((np.arange(33), np.arange(49)), raster)(points[:, ::-1])
    assert (tree.hanging >= 0).any() and np.allclose(tree.sampling(points) @ spline, expected)


def test_gather_is_the_transpose_of_rasterize(tree):
    spline, raster = random_spline(tree), np.random.default_rng(1).normal(size=(33, 41))
    assert np.isclose(gather(tree, raster) @ spline, np.vdot(raster, rasterize(tree, spline, raster.shape)))


def test_refining_keeps_a_spline(tree):
    spline, finer = random_spline(tree), tree.split(np.arange(0, len(tree.leaves), 7))
    carried = tree.sampling(finer.nodes[finer.free]) @ spline
    assert len(carried) > len(spline)
    assert np.allclose(rasterize(finer, carried, (33, 49)), rasterize(tree, spline, (33, 49)))


def test_hierarchical_functions_are_tents_of_their_own_level(tree):
    basis, (y, x) = tree.hierarchical_basis().toarray(), np.indices((33, 49))
    for function, (x0, y0) in zip(basis.T, tree.nodes[tree.free], strict=True):
        reach = np.gcd.reduce([x0, y0, 16])
        tent = np.maximum(1 - abs(x - x0) / reach, 0) * np.maximum(1 - abs(y - y0) / reach, 0)
        assert np.allclose(rasterize(tree, function, x.shape), tent)


def test_triangles_meet_edge_to_edge(tree):
    points, triangles = tree.triangles()
    edges, uses = np.unique(np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0, return_counts=True)
    middles = points[edges].mean(axis=1)
    assert np.array_equal(uses, 2 - np.any((middles == 0) | (middles == tree.extent), axis=1))


def test_bending_is_the_thin_plate_energy(tree):
    (x, y), rows = tree.nodes.T, bending(tree).rows
    assert np.allclose(rows @ (2 * x - 3 * y + 1), 0)
    assert np.isclose(np.sum((rows @ (x * y)) ** 2), 2 * 48 * 32)


def test_curvature_refines_only_where_it_is():
    tree = Quadtree.covering(128, 128, depth=3)
    bump = 10 * np.exp(-np.sum((tree.nodes - 32) ** 2, axis=1) / 200)
    finer = refined_by_curvature(tree, bump, tolerance=0.05)
    assert finer.sizes[finer.locate([(33, 33), (100, 100)])].tolist() == [2, 8]


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (20, 33), (40, 17)])
@pytest.mark.parametrize("error", [0.3, 1e-30])
def test_fitting_reaches_any_error(shape, error):
    rng = np.random.default_rng(0)
    heights = np.where(rng.random(shape) < 0.8, rng.normal(size=shape), np.nan)
    tree, spline = fit_quadtree(heights, error)
    assert np.sqrt(np.nanmean((rasterize(tree, spline, shape) - heights) ** 2)) <= max(error, 1e-11)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("name", ["bear", "cat", "harvest"])
def test_depth_maps_need_a_tenth_of_the_unknowns(name):
    depth = diligent_depth(name)
    allowed = 0.01 * (np.nanmax(depth) - np.nanmin(depth))
    tree, spline = fit_quadtree(depth, allowed)
    assert np.sqrt(np.nanmean((rasterize(tree, spline, depth.shape) - depth) ** 2)) <= allowed
    assert len(spline) <= np.isfinite(depth).sum() / 10


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match="at most"):
        Quadtree.covering(10**6, 10**6, 5)
    with pytest.raises(InputError, match="finite"):
        Quadtree.covering(8, 8, 2).refined_along([(0, 0), (np.nan, 1)])
    with pytest.raises(InputError, match="finite"):
        fit_quadtree(np.full((3, 3), np.nan), 1)
