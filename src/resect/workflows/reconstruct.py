"""The main job: photos and clips to a model."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import get_args

import numpy as np

from resect.io.camera_file import read_camera
from resect.io.frame_folder import FrameFolder, checked_rate
from resect.io.kept_work import content_key, key_of
from resect.io.pair_list import read_pairs
from resect.io.photos import reads_heic
from resect.runtime import progress
from resect.runtime.choices import ModelName, Start, checked_choice
from resect.runtime.errors import InputError
from resect.runtime.executors import Executor
from resect.runtime.threads import using_threads
from resect.sfm.mapper import map_collection
from resect.sfm.observations import refined
from resect.workflows import PathName
from resect.workflows.cluster import on_cluster
from resect.workflows.contents import Contents
from resect.workflows.extraction import collect, extract_photos, needs_of, serial_opencv
from resect.workflows.filming import Filming
from resect.workflows.georeference import Georeference, Survey
from resect.workflows.known_camera import with_known_camera
from resect.workflows.mapping import Job, Result
from resect.workflows.matching import match_collection
from resect.workflows.sources import Sources
from resect.workflows.storage import storing
from resect.workflows.timed_geotags import TimedTrack

_USUAL_RATE = 30.0
_QUICKLY_REDONE = 50  # photos: a job that is refused leaves no folder for the sake of so few


def _require_two(count: int, paths: list[Path], unusable: dict[str, str], filmed: bool = False) -> None:
    if count < 2:
        found = "only one usable photo" if count else "no usable photos (JPEG, HEIC, PNG, TIFF, WebP, BMP or PPM)"
        found = "fewer than two usable frames" if filmed else found
        example = "".join(f" ({name}: {reason})" for name, reason in list(unusable.items())[:1])
        where = paths[0] if len(paths) == 1 else "the input"
        raise InputError(
            f"{where} holds {found}{example}; a model needs two or more of one scene, from different places"
        )


def _frame_rate(ordered: bool, fps: float | None) -> float | None:
    if fps is not None:
        return checked_rate(fps)
    return _USUAL_RATE if ordered else None


def _check_sources(sources: Sources, paths: list[Path], frames: int | None, out: PathName | None) -> None:
    if not sources.clips:
        _require_two(len(sources.stills), paths, sources.unusable)
        if frames is not None:
            raise InputError("--frames chooses among the frames of a clip; give a video, or --ordered")
    elif frames is not None and frames < 2:
        raise InputError(f"--frames must be at least 2, not {frames}")
    elif out is not None and any(path.resolve().is_relative_to(Path(out, "images").resolve()) for path in paths):
        raise InputError(f"the keyframes would replace the input in {Path(out, 'images')}; give another folder")


def _track(gpx: PathName | None, offset: float | None, survey: Survey, sources: Sources) -> TimedTrack | None:
    """Starts the clocks of clips that have no date, and refuses a track of another time before any long stage."""
    if gpx is None:
        if offset is not None:
            raise InputError("--gpx-offset needs --gpx")
        return None
    if survey.geotags or survey.ignore_geotags:
        raise InputError("give only one of --gpx, --geotags and --ignore-geotags")
    track, clips = TimedTrack(Path(gpx), offset), list(sources.clips.values())
    if len(clips) == 1 and np.isnan(clips[0].started):
        clips[0].started = track.start
    if not sources.stills and all(not isinstance(clip, FrameFolder) and clip.count for clip in clips):
        track.check(np.ravel([(clip.started, clip.started + clip.count / clip.rate) for clip in clips]))
    return track


def _photo_folder(paths: list[Path]) -> Path | None:
    """Where the names of the photos start from."""
    if len(paths) == 1 and paths[0].is_dir():
        return paths[0]
    parents = {path.resolve().parent for path in paths}
    return parents.pop() if len(parents) == 1 else None


def reconstruct(
    photos: PathName | Sequence[PathName],
    out: PathName | None = None,
    *,
    camera_model: ModelName | None = None,
    camera: PathName | None = None,
    masks: PathName | None = None,
    pairs: PathName | None = None,
    frames: int | None = None,
    ordered: bool = False,
    fps: float | None = None,
    gpx: PathName | None = None,
    gpx_offset: float | None = None,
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
    """Find the cameras and 3D points of photos and video.

    Args:
        photos: A video, a folder of photos and videos with its subfolders, or several of these.
        out: A folder for sparse/0, points.ply, report.json and report.html; for video also images and
            trajectory.txt. Without it nothing is written. Work is kept there, for a later run to go on from.
        camera_model: For every camera. By default "opencv", unless the photos show a fisheye or a panorama.
        camera: A known calibration, which is held fixed: resect's JSON, COLMAP's cameras.txt, or OpenCV's YAML or XML.
        masks: A folder of masks named after the photos, or one mask for all. Black parts are ignored.
        pairs: A text file with two photos' names on each line. Only those pairs are matched.
        frames: How many keyframes to take from the clips, in all. By default as many as their motion needs.
        ordered: A folder's photos are the frames of one clip, in the order of the numbers in their names.
        fps: Their rate, 30 by default. It implies `ordered`.
        gpx: A GPS track, which gives geotags by time.
        gpx_offset: Seconds to add to the camera's clock. For a clip without a date, its start within the track.
        start: "continuous", "discrete", or "auto", which adds the second only if the first looks doubtful.
        geotags: A CSV table or OpenDroneMap geo.txt to use in place of the photos' own geotags.
        ignore_geotags: Use none.
        gcp: An OpenDroneMap gcp_list.txt of ground control points.
        check: The names of control points to hold out and measure the error with.
        crs: The coordinate system of the camera table and its point cloud. By default the control points', or UTM.
        threads: Every core by default. The result does not depend on it.
        executor: A Dask scheduler's address or a `distributed.Client`, whose workers then share the work.
        seed: For random sampling. The same seed gives the same model.

    Raises:
        ResectError: With the cause and the remedy, if the input gives no model.
    """
    paths = [Path(path) for path in ([photos] if isinstance(photos, str | PathLike) else photos)]
    model = camera_model and checked_choice("camera model", camera_model, get_args(ModelName))
    checked_choice("start", start, get_args(Start))
    if camera is not None and model:
        raise InputError("give --camera or --camera-model, not both: a calibration names its model")
    known, mask_path = None if camera is None else read_camera(Path(camera)), None if masks is None else Path(masks)
    sources = Sources.find(paths, _frame_rate(ordered, fps), None if out is None else Path(out), mask_path)
    if pairs is not None and sources.clips:
        raise InputError("--pairs is for photos; the keyframes of a clip are paired in their order")
    _check_sources(sources, paths, frames, out)
    survey = Survey.of(geotags, ignore_geotags, gcp, check, crs)
    track = _track(gpx, gpx_offset, survey, sources)
    listed = None if pairs is None else read_pairs(Path(pairs), list(sources.stills))
    files = [None if path is None else Path(path) for path in (camera, pairs, gpx, geotags, gcp)]
    job = Job(out, [*paths, *filter(None, [*files, mask_path])], saves_images=bool(sources.clips))
    with on_cluster(executor), job, using_threads(threads), progress.timing() as timings, ExitStack() as cleanup:
        contents, folder = Contents.of(sources, mask_path), None if sources.clips else _photo_folder(paths)
        options = model, frames, gpx_offset, start, ignore_geotags, survey.check, survey.crs, seed
        tables = [content_key(path) if path and path.is_file() else path for path in files]
        key = key_of("result", contents.keys, contents.unusable, reads_heic(), options, tables, job.from_output(folder))
        if earlier := job.earlier_result(key):
            return earlier
        cleanup.enter_context(serial_opencv())
        lens = known.models[0] if known else model
        filming = Filming(contents, lens, frames, job.work, job.scratch, cleanup) if sources.clips else None
        keys = contents.keys | (filming.keys if filming else {})
        georeference = Georeference(survey, [*contents.stills, *(filming.keys if filming else ())])
        with storing(job.work, job.scratch) as storage:
            found = extract_photos(contents, storage) | (filming.extract(storage) if filming else {})
            usable = {name: photo for name, photo in found.items() if not isinstance(photo, str)}
            unusable = {name: reason for name, reason in found.items() if isinstance(reason, str)} | contents.unusable
            _require_two(len(usable), paths, unusable, filming is not None)
            job.promising = len(usable) > _QUICKLY_REDONE
            storage.require_room(len(usable), needs_of(usable.values())[0])
            collection, tags = collect({name: photo.outline for name, photo in usable.items()}, model)
            features = [photo.features for photo in usable.values()]
            patches = {k: photo.patches for k, photo in enumerate(usable.values()) if photo.patches}
            del usable, found
            collection = with_known_camera(collection, known) if known else collection
            if track:
                tags = track.tagging(tags, collection.cues.seconds)
            collection, frame = georeference.attach(collection, tags)
            listed = listed and [(contents.copies.get(a, a), contents.copies.get(b, b)) for a, b in listed]
            matches = match_collection(collection, features, keys, listed, storage, seed)
            if len(patches) > 1:
                with progress.stage("refinement"):
                    collection = replace(collection, features=refined(collection.features, matches, features, patches))
            del features, patches
        mapping = map_collection(collection, matches, start=start, choose_lenses=camera_model is None, seed=seed)
        mapping = filming.follow(mapping, seed) if filming else mapping
        result = job.finish(mapping, unusable, frame, timings, sources.stills, folder, filming)
        job.work.forget_unused()
        job.work.put(key, result)
        job.work.commit()
        return result
