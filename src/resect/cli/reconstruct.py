from pathlib import Path

from resect.cli.console import print_report, showing_progress
from resect.cli.options import DEFAULT_MAPPING, Json, MappingOptions, Seed, Threads
from resect.geometry.model_names import ModelName


def reconstruct(
    photos: Path,
    out: Path,
    /,
    *,
    camera_model: ModelName | None = None,
    mapping: MappingOptions = DEFAULT_MAPPING,
    threads: Threads = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Find the cameras and 3D points of a folder of photos.

    Args:
        photos: The folder of photos. Subfolders are read too.
        out: A new folder for the results, or one that holds earlier results.
        camera_model: By default opencv, unless the photos show a fisheye or a panorama.
    """
    from resect.workflows.reconstruct import reconstruct

    with showing_progress():
        result = reconstruct(photos, out, camera_model=camera_model, threads=threads, seed=seed, **vars(mapping))
    print_report(result.report, out, json)
