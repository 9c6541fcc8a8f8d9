"""Camera error after each stage, by the share of geotagged photos, on a campus cut from the Arts Quad's overlap graph.

The graph has no geometry, so its spectral layout places each photo's subject along the walls of a quadrangle. A pair
has matches if it is an edge of the real graph and its photos share 20 points.
"""

import numpy as np
from common import DATA, print_table
from scipy.io import loadmat
from scipy.sparse import csgraph, csr_array

from resect.geometry.alignment import Similarity
from resect.geometry.cameras import Cameras
from resect.runtime.arrays import lengths, normalized
from resect.runtime.threads import using_threads
from resect.sfm import rough
from resect.sfm.mapper import map_collection
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, looking_at

PHOTOS, NOISE_M, HALF_SIDES = 1200, 15.0, np.array([110.0, 70.0])


def on_walls(angles):
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    return rays / np.abs(rays).max(axis=1, keepdims=True) * HALF_SIDES


def campus(rng):
    graph = csr_array(loadmat(DATA / "viewgraphs" / "quad-adjacency.mat")["A"]) != 0
    chosen = np.sort(csgraph.breadth_first_order(graph, graph.sum(axis=0).argmax(), return_predecessors=False)[:PHOTOS])
    graph = graph[chosen][:, chosen].toarray()
    layout = np.linalg.eigh(csgraph.laplacian(graph.astype(float), normed=True))[1][:, 1:3]
    subjects = on_walls(2 * np.pi * np.argsort(np.argsort(np.arctan2(*layout.T))) / PHOTOS)
    places = subjects - normalized(normalized(subjects) + rng.normal(0, 0.3, subjects.shape)) * rng.uniform(
        25, 60, (PHOTOS, 1)
    )
    poses = looking_at(np.c_[places, rng.uniform(1.4, 1.9, PHOTOS)], np.c_[subjects, rng.uniform(4, 12, PHOTOS)])
    shoot = Shoot(
        Cameras.centered("radial", np.tile([1600, 1200], (PHOTOS, 1)), rng.uniform(1200, 1900, PHOTOS)),
        np.arange(PHOTOS),
        poses,
    )
    points = np.c_[on_walls(rng.uniform(0, 2 * np.pi, 9000)) + rng.normal(0, 2, (9000, 2)), rng.uniform(0, 18, 9000)]
    seen, edges = Sightings.of(shoot, points, rng, noise_px=0.7, reach=90, limit=300), np.argwhere(np.triu(graph, 1))
    return shoot, seen, seen.matches(edges), len(edges)


def median_errors(centers, truth):
    """As they stand, and after a similarity alignment to the truth."""
    aligned = Similarity.between(centers, truth)(centers)
    return np.median(lengths(centers - truth)), np.median(lengths(aligned - truth))


def stage_errors(shoot, seen, matches, share, rng):
    truth, stages, original = shoot.poses[:, :, 3], [], rough.discrete_centers
    tags = truth + rng.normal(0, NOISE_M / 2**0.5, truth.shape)
    tags[rng.permutation(PHOTOS)[round(share * PHOTOS) :]] = np.nan

    def recording(collection, *arguments):
        stages.append((collection.ids - 1, found := original(collection, *arguments)))
        return found

    rough.discrete_centers = recording
    model = map_collection(seen.tagged(tags), matches, start="discrete", choose_lenses=False).models[0]
    rough.discrete_centers = original
    photos, found = max(stages, key=lambda stage: len(stage[0]))
    kept, truth = np.isin(photos, model.collection.ids - 1), truth[model.collection.ids - 1]
    flat = [np.c_[places[kept, :2], np.zeros(kept.sum())] for places in (found.ground, found.refined)]
    errors = [*(median_errors(places, truth * [1, 1, 0]) for places in flat), median_errors(model.centers, truth)]
    return [len(model.names), *np.ravel(errors)]


if __name__ == "__main__":
    shoot, seen, matches, edges = campus(np.random.default_rng(0))
    print(f"{PHOTOS} photos; {len(matches)} of the {edges} real overlaps have matches. Medians over 3 draws of tags.")
    table = []
    for share in (0.8, 0.4, 0.16, 0.08, 0.04):
        with using_threads(None):
            runs = [stage_errors(shoot, seen, matches, share, np.random.default_rng(seed)) for seed in range(3)]
        count, *errors = np.median(runs, axis=0)
        stages = {
            name: f"{errors[2 * k]:.2f} ({errors[2 * k + 1]:.2f})"
            for k, name in enumerate(("BP", "Least squares", "Adjustment"))
        }
        table.append({"Tagged": f"{share:.0%}", **stages, "Placed": int(count)})
    print_table(table)
