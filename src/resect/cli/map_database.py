from pathlib import Path

from resect.cli.console import print_report, showing_progress
from resect.cli.options import DEFAULT_MAPPING, Json, MappingOptions, Scheduler, Seed, Threads


def map_database(
    database: Path,
    out: Path,
    /,
    *,
    photos: Path | None = None,
    camera: Path | None = None,
    mapping: MappingOptions = DEFAULT_MAPPING,
    threads: Threads = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Find cameras and 3D points from the matches in a COLMAP database.

    Args:
        database: With keypoints and verified matches. It is only read.
        out: A new folder for the results, or one that holds earlier results.
        photos: The folder that the database's image names refer to, for the points' colours.
        camera: A known calibration, which takes the place of the database's and is held fixed.
    """
    from resect.workflows.map_database import map_database

    with showing_progress():
        result = map_database(
            database, out, photos=photos, camera=camera, threads=threads, executor=scheduler, seed=seed, **vars(mapping)
        )
    print_report(result.report, out, json)
