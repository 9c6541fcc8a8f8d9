"""The main job: a folder of photos to a model."""

from collections.abc import Sequence
from pathlib import Path

from resect.geometry.cameras import checked_model
from resect.geometry.model_names import ModelName
from resect.io.photos import find_photos
from resect.runtime import progress
from resect.runtime.errors import InputError
from resect.runtime.threads import using_threads
from resect.sfm.mapper import map_collection
from resect.sfm.pairs import match_collection
from resect.sfm.start_names import Start, checked_start
from resect.workflows import PathName
from resect.workflows.extraction import collect, extract_photos
from resect.workflows.georeference import Georeference, Survey
from resect.workflows.mapping import Job, Result


def _require_two(count: int, folder: Path, unusable: dict[str, str]) -> None:
    if count < 2:
        found = "only one usable photo" if count else "no usable photos (JPEG, PNG, TIFF, WebP, BMP or PPM)"
        example = "".join(f" ({name}: {reason})" for name, reason in list(unusable.items())[:1])
        raise InputError(
            f"{folder} holds {found}{example}; a model needs two or more of one scene, from different places"
        )


def reconstruct(
    photos: PathName,
    out: PathName | None = None,
    *,
    camera_model: ModelName | None = None,
    start: Start = "auto",
    geotags: PathName | None = None,
    ignore_geotags: bool = False,
    gcp: PathName | None = None,
    check: str | Sequence[str] = (),
    crs: str | int | None = None,
    threads: int | None = None,
    seed: int = 0,
) -> Result:
    """Find the cameras and 3D points of the photos in a folder and its subfolders.

    Args:
        photos: The folder.
        out: A folder for sparse/0, points.ply and report.json. Without it nothing is written.
        camera_model: For every camera. By default "opencv", unless the photos show a fisheye or a panorama.
        start: "continuous", "discrete", or "auto", which adds the second only if the first looks doubtful.
        geotags: A CSV table or OpenDroneMap geo.txt to use in place of the photos' own geotags.
        ignore_geotags: Use none.
        gcp: An OpenDroneMap gcp_list.txt of ground control points.
        check: The names of control points to hold out and measure the error with.
        crs: The coordinate system of the camera table and its point cloud. By default the control points', or UTM.
        threads: Every core by default. The result does not depend on it.
        seed: For random sampling. The same seed gives the same model.

    Raises:
        ResectError: With the cause and the remedy, if the input gives no model.
    """
    folder, model, start = Path(photos), camera_model and checked_model(camera_model), checked_start(start)
    names = find_photos(folder)
    _require_two(len(names), folder, {})
    survey = Survey.of(geotags, ignore_geotags, gcp, check, crs)
    job, georeference = Job(out, [folder, *survey.files]), Georeference(survey, names)
    with using_threads(threads), progress.timing() as timings:
        usable, unusable = extract_photos(folder, names)
        _require_two(len(usable), folder, unusable)
        collection, frame = georeference.attach(*collect(usable, model))
        matches = match_collection(collection, [photo.features for photo in usable.values()], seed)
        del usable  # the descriptors are the largest thing in memory
        mapping = map_collection(collection, matches, start=start, choose_lenses=camera_model is None, seed=seed)
        return job.finish(mapping, unusable, frame, timings)
