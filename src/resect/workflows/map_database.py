"""A COLMAP database of matches to a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from resect.io.camera_file import read_camera
from resect.io.colmap_database import read_colmap_database
from resect.io.photos import colors_at, find_photos, read_photo
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.choices import Start, checked_choice
from resect.runtime.errors import InputError, naming
from resect.runtime.executors import Executor
from resect.runtime.threads import parallel_map, using_threads
from resect.sfm.data import Collection
from resect.sfm.mapper import map_collection
from resect.workflows import PathName
from resect.workflows.cluster import on_cluster
from resect.workflows.georeference import Georeference, Survey
from resect.workflows.known_camera import with_known_camera
from resect.workflows.mapping import Job, Result


def _colored(collection: Collection, folder: Path) -> Collection:
    features = collection.features
    # Names are looked up, not joined to the folder, so that none can lead out of it.
    if missing := set(collection.names) - set(find_photos(folder)):
        raise InputError(f"{folder} does not hold {min(missing)}, which the database names")

    def colors(photo: int) -> Array:
        with naming(collection.names[photo]):
            pixels = read_photo(folder / collection.names[photo])[0]
        return colors_at(pixels, features.keypoints[features.starts[photo] : features.starts[photo + 1]])

    with progress.stage("colors"):
        return replace(
            collection, features=replace(features, colors=np.concatenate(parallel_map(colors, range(len(collection)))))
        )


def map_database(
    database: PathName,
    out: PathName | None = None,
    *,
    photos: PathName | None = None,
    camera: PathName | None = None,
    start: Start = "auto",
    geotags: PathName | None = None,
    ignore_geotags: bool = False,
    gcp: PathName | None = None,
    check: str | Sequence[str] = (),
    crs: str | int | None = None,
    threads: int | None = None,
    executor: Executor = None,
    seed: int = 0,
) -> Result:
    """Find cameras and 3D points from the keypoints and verified matches of a COLMAP database.

    Image ids and keypoint numbers are kept, as are the cameras' models and which photos share them. With `photos`,
    the folder that the database's names refer to, points are coloured; otherwise grey. The rest is as for
    `reconstruct`.
    """
    survey = Survey.of(geotags, ignore_geotags, gcp, check, crs)
    checked_choice("start", start, get_args(Start))
    known = None if camera is None else read_camera(Path(camera))
    job = Job(out, [Path(path) for path in (database, photos, camera, *survey.files) if path is not None])
    with on_cluster(executor), job, using_threads(threads), progress.timing() as timings:
        with progress.stage("reading"):
            collection, matches, priors = read_colmap_database(Path(database))
            collection, frame = Georeference(survey, collection.names).attach(collection, priors)
        collection = with_known_camera(collection, known) if known else collection
        folder, files = None if photos is None else Path(photos), {}
        if folder:
            collection, files = _colored(collection, folder), {name: folder / name for name in collection.names}
        mapping = map_collection(collection, matches, start=start, choose_lenses=False, seed=seed)
        return job.finish(mapping, {}, frame, timings, files, folder)
