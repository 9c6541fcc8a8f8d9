import numpy as np
import pytest

from resect.splines import Constraint, Sculpture, build_relief

SIZE = (800, 600)
PIXELS = np.random.default_rng(0).uniform(0, SIZE, (3000, 2))
X, Y = PIXELS.T


def relief_of(*constraints, size=SIZE, resolution=256):
    return build_relief(Sculpture(size, constraints, resolution))


def height(x, y, value):
    return Constraint("height", [(x, y)], height=value)


def circle(x, y, radius):
    angles = np.radians(np.arange(0, 361, 4) % 360)
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])


def open_edges(relief):
    """The pixels at the middles of the edges with a triangle on one side only, away from the photo's border."""
    pairs = np.sort(relief.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))
    edges, uses = np.unique(pairs, axis=0, return_counts=True)
    uv = relief.uv[edges[uses == 1]].mean(axis=1)
    return uv[np.all((uv > 1e-9) & (uv < 1 - 1e-9), axis=1)] * SIZE


@pytest.mark.parametrize("resolution", [64, 512])
def test_a_height_and_a_normal_give_a_plane(resolution):
    normal = Constraint("normal", [(500, 100)], normal=(1, 2, 4))
    relief = relief_of(height(200, 300, 7), normal, resolution=resolution)
    right, up, heights = relief.vertices.T
    assert np.allclose(heights, 7 - (right - 200) / 4 - (up - 300) / 2, atol=0.5) and not len(relief.anchored)


def test_a_disc_bends_as_a_plate_under_a_point_load():
    rim = Constraint("height", circle(400, 300, 250), height=0)
    relief = relief_of(Constraint("tear", circle(400, 300, 253)), rim, height(400, 300, 100))
    r = np.hypot(X - 400, Y - 300) / 250
    exact = 100 * (1 - r**2 + 2 / 3 * r**2 * np.log(r))  # simply supported, with a Poisson's ratio of zero
    assert np.abs(relief.heights_at(PIXELS) - exact)[r < 1].max() < 1


def test_a_tear_parts_the_surface_exactly_where_it_was_drawn():
    relief = relief_of(Constraint("tear", [(300, 0), (500, 600)]), height(100, 100, 0), height(700, 100, 50))
    assert np.allclose(relief.heights_at(PIXELS), 50 * (X > 300 + Y / 3), atol=1e-3)
    x, y = open_edges(relief).T
    assert len(x) > 300 and np.allclose(x, 300 + y / 3, atol=0.01)
    assert np.ptp(relief.vertices[relief.triangles, 2], axis=1).max() < 1e-3


@pytest.mark.parametrize("lean", [0, 0.37, 1])
def test_a_crease_at_any_angle_is_a_free_hinge(lean):
    def roof(x, y):
        return 100 - 0.4 * abs(x - 400 - lean * (y - 300))

    crease = Constraint("crease", [(400 - 300 * lean, 0), (400 + 300 * lean, 600)])
    relief = relief_of(
        crease, *(height(x, y, roof(x, y)) for x, y in [(20, 50), (60, 550), (780, 90), (790, 500), (400, 300)])
    )
    assert np.allclose(relief.heights_at(PIXELS), roof(X, Y), atol=0.3) and not len(open_edges(relief))
    assert np.allclose(relief.vertices[:, 2], roof(*(relief.uv * SIZE).T), atol=0.3)


BUMPY = [height(50, 50, 0), height(750, 50, 0), height(400, 120, 90), height(400, 560, -40), height(50, 550, 30)]


def test_a_plane_flattens_its_region():
    within = PIXELS[(abs(X - 400) < 195) & (abs(Y - 350) < 145)]
    design = np.column_stack([within, np.ones(len(within))])

    def unevenness(*more):
        heights = relief_of(*BUMPY, *more).heights_at(within)
        return np.ptp(heights - design @ np.linalg.lstsq(design, heights)[0])

    assert unevenness(Constraint("plane", [(200, 200), (600, 200), (600, 500), (200, 500)])) < 0.1 < 10 < unevenness()


def test_a_curve_makes_the_height_change_evenly():
    line = np.linspace((100, 150), (700, 260), 50)

    def sag(*more):
        heights = relief_of(*BUMPY, *more).heights_at(line)
        return np.abs(heights - np.linspace(heights[0], heights[-1], 50)).max()

    assert sag(Constraint("curve", line[[0, -1]])) < 1 < 30 < sag()


def test_detail_adds_vertices_only_in_its_region():
    x, y = (relief_of(Constraint("detail", [(0, 0), (200, 0), (200, 200), (0, 200)])).uv * SIZE).T
    assert np.sum((x < 200) & (y < 200)) > 8 * np.sum((x > 600) & (y > 400))


def test_a_piece_without_a_height_is_anchored_and_reported():
    relief = relief_of(height(50, 50, 30), Constraint("tear", circle(500, 300, 80)))
    assert np.allclose(relief.anchored, [(500, 300)], atol=25) and np.allclose(relief.vertices[:, 2], 30, atol=1e-3)
    assert len(relief_of().anchored) == 1 and not relief_of().vertices[:, 2].any()


def test_duplicate_and_conflicting_heights_are_averaged():
    relief = relief_of(height(99, 99, 10), height(99, 99, 10), height(99, 99, 40))
    assert np.allclose(relief.vertices[:, 2], 20, atol=1e-3)


def scribbles(rng, size):
    for kind in rng.choice(["tear", "crease", "plane", "curve", "detail", "height", "normal"], 14):
        points = rng.uniform(0, size, (1 if kind == "normal" else rng.integers(3, 6), 2))
        points = np.round(points / size * 8) / 8 * size if rng.random() < 0.4 else points  # on nodes and borders
        value = {"height": rng.normal(0, 30), "normal": (*rng.normal(0, 0.5, 2), 1)}
        yield Constraint(str(kind), points, **({kind: value[kind]} if kind in value else {}))


@pytest.mark.parametrize("seed", range(8))
def test_any_scribble_gives_a_finite_mesh_that_covers_the_photo_once(seed):
    size = [SIZE, (3, 2), (1000, 7), (333, 777)][seed % 4]
    relief = relief_of(*scribbles(np.random.default_rng(seed), size), size=size, resolution=64)
    a, b, c = relief.vertices[relief.triangles].swapaxes(0, 1)
    areas = np.cross(b - a, c - a)[:, 2] / 2
    assert np.isfinite(relief.vertices).all() and areas.min() > -1e-9 and np.isclose(areas.sum(), np.prod(size))
    assert len(np.unique(relief.triangles)) == len(relief.vertices)
