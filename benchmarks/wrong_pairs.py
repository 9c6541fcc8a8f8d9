"""How often each start, and COLMAP's global mapper, survives wrong pairs. Usage: wrong_pairs.py [SEEDS] [--no-colmap]

Sixty cameras look outward in a round courtyard. A wrong pair's matches fit a two-view geometry perfectly: a random
one, or that of the opposite wall, on which half of the points have a twin. Success is 90% of the cameras within
1 m of the truth, after alignment.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap
from common import print_table
from peers import global_mapper_poses

from resect.geometry.alignment import pose_errors
from resect.geometry.cameras import Cameras
from resect.runtime.threads import using_threads
from resect.sfm.data import Features, Matches
from resect.sfm.mapper import map_collection
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, looking_at, orbit

PHOTOS, TWINS = 60, 700
CAMERA = Cameras.centered("radial", np.array([[800, 600]]), np.array([700.0]))


def ring(angles, radii, heights):
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])


def courtyard(rng):
    """Points k and k + TWINS look alike, for k < TWINS."""
    angles, count = np.linspace(0, 2 * np.pi, PHOTOS, endpoint=False), 3 * TWINS
    centers = ring(angles, rng.uniform(20, 24, PHOTOS), rng.uniform(1.4, 1.9, PHOTOS))
    shoot = Shoot(
        CAMERA,
        np.zeros(PHOTOS, int),
        looking_at(centers, ring(angles + rng.normal(0, 0.05, PHOTOS), 40, rng.uniform(4, 7, PHOTOS))),
    )
    points = ring(rng.uniform(0, 2 * np.pi, count), rng.uniform(37, 43, count), rng.uniform(0, 12, count))
    return shoot, Sightings.of(shoot, np.vstack([points[:TWINS] * [-1, -1, 1], points]), rng, reach=30)


def twin_pairs(seen):
    for a, b in np.transpose(np.triu_indices(PHOTOS, 1)).tolist():
        twins = np.where(seen.points[a] < 2 * TWINS, (seen.points[a] + TWINS) % (2 * TWINS), -1)
        if len(local := np.stack(np.intersect1d(twins, seen.points[b], return_indices=True)[1:], axis=1)) >= 20:
            yield (a, b), local


def problem(seed, kind, share):
    """The truth, the collection with 5 m geotags, and matches of which a share of the pairs is wrong."""
    rng = np.random.default_rng(seed)
    shoot, seen = courtyard(rng)
    right = {tuple(pair): seen.shared(*pair) for pair in seen.matches().pairs.tolist()}
    features, wanted = seen.collection.features, round(len(right) * share / (1 - share))
    keypoints = np.split(features.keypoints, features.starts[1:-1])
    if kind == "coherent":
        found = list(twin_pairs(seen))
        wrong = dict(found[k] for k in rng.permutation(len(found))[:wanted])
    else:
        wrong = {}
        while len(wrong) < wanted:
            if (pair := tuple(sorted(rng.choice(PHOTOS, 2, replace=False).tolist()))) not in right | wrong:
                other = Sightings.of(
                    Shoot(CAMERA, np.zeros(2, int), orbit(rng, 2, rng.uniform(-40, 40))),
                    rng.uniform(-6, 6, (rng.integers(30, 200), 3)),
                    rng,
                )
                wrong[pair] = other.shared(0, 1) + [len(keypoints[photo]) for photo in pair]
                for photo, added in zip(
                    pair, np.split(other.collection.features.keypoints, [len(other.points[0])]), strict=True
                ):
                    keypoints[photo] = np.vstack([keypoints[photo], added])
    features = Features.joined(keypoints, [np.zeros((len(own), 3), np.uint8) for own in keypoints])
    collection = replace(seen.tagged(shoot.poses[:, :, 3] + rng.normal(0, 5, (PHOTOS, 3))), features=features)
    return shoot, collection, Matches.joined(list(right | wrong), list((right | wrong).values()), features)


def succeeded(shoot, names, poses):
    if len(names) < 0.9 * PHOTOS:
        return False
    return (
        np.sum(pose_errors(poses, shoot.poses[[shoot.names.index(name) for name in names]]).positions < 1)
        >= 0.9 * PHOTOS
    )


def trial(seed, kind, share, with_colmap):
    shoot, tagged, matches = problem(seed, kind, share)
    plain, results = replace(tagged, cues=replace(tagged.cues, geotags=tagged.cues.geotags * np.nan)), {}
    for suffix, collection in (("", plain), (", geotags", tagged)):
        for start in ("continuous", "discrete", "auto"):
            with using_threads(None):
                models = map_collection(collection, matches, start=start, choose_lenses=False).models
            results[start + suffix] = bool(models) and succeeded(shoot, models[0].names, models[0].poses)
    if with_colmap:
        with tempfile.TemporaryDirectory() as folder:
            results["COLMAP global"] = succeeded(shoot, *global_mapper_poses(plain, matches, Path(folder)))
    return results


if __name__ == "__main__":
    pycolmap.logging.minloglevel = 3
    seeds, table = int(sys.argv[1]) if len(sys.argv) > 1 else 20, []
    for kind, shares in (("random", (0, 0.3, 0.6)), ("coherent", (0.3, 0.45, 0.6))):
        for share in shares:
            trials = [trial(seed, kind, share, "--no-colmap" not in sys.argv) for seed in range(seeds)]
            table.append(
                {f"Successes of {seeds}": f"{share:.0%} {kind}"}
                | {key: sum(own[key] for own in trials) for key in trials[0]}
            )
    print_table(table)
