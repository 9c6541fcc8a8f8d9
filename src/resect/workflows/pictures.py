"""Finding one picture in another, aligning two, and calibrating a camera from several."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import cv2
import numpy as np

from resect.imaging.templates import Hits, match_template
from resect.io.atomic import check_output
from resect.io.photos import find_photos, read_photo
from resect.io.pictures import PICTURE_SUFFIXES, read_opacity, read_picture, write_picture
from resect.runtime.arrays import Array
from resect.runtime.choices import CalibratedModel, Measure, MotionModel, checked_choice
from resect.runtime.errors import InputError
from resect.runtime.progress import stage
from resect.runtime.threads import parallel_map, using_threads
from resect.workflows import PathName

if TYPE_CHECKING:  # they load the compiler, which finding a template does without
    from resect.imaging.alignment import Alignment
    from resect.imaging.chessboards import Calibration


def _pixels(picture: PathName | Array) -> Array:
    return picture if isinstance(picture, np.ndarray) else read_picture(Path(picture))


def _gray(picture: PathName | Array) -> Array:
    pixels = _pixels(picture)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,)) or pixels.ndim < 2 or not pixels.size:
        raise InputError(f"a photo is uint8, grey or RGB, not {pixels.dtype} of shape {pixels.shape}")
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def find(
    template: PathName | Array,
    image: PathName | Array,
    *,
    measure: Measure = "ccoeff-normed",
    mask: PathName | Array | None = None,
    count: int | None = 1,
    min_score: float | None = None,
    exhaustive: bool = False,
) -> Hits:
    """Where the template is, at its own size and angle. Pictures are files, or arrays with the same channels.

    Args:
        mask: Of the template's size, and zero where it is to be ignored. By default, a file's transparency.
        count: The most hits to return; None for all that reach `min_score`.
        min_score: The worst score of a hit. By default 0.5 for "ccoeff-normed", and none for the others.
    """
    pixels = _pixels(template)
    if mask is None and not isinstance(template, np.ndarray):
        if (alpha := read_opacity(Path(template))) is not None:
            mask = alpha > alpha.max() // 2
    elif mask is not None and not isinstance(mask, np.ndarray):
        mask = (gray := _gray(mask)) > gray.max() // 2
    if not isinstance(image, np.ndarray):  # a file takes the channels of an array
        image = _gray(image) if pixels.ndim == 2 else _pixels(image)
    elif image.ndim == 2 and not isinstance(template, np.ndarray):
        pixels = _gray(pixels)
    return match_template(pixels, image, measure, mask, count, min_score, exhaustive)


def align(
    first: PathName | Array,
    second: PathName | Array,
    out: PathName | None = None,
    *,
    model: MotionModel = "homography",
    refine: bool = True,
    seed: int = 0,
    threads: int | None = None,
) -> "Alignment":
    """The map from the first photo to the second. `out` gets a picture of one laid over the other."""
    from resect.imaging.alignment import align_photos, overlay

    if out is not None:
        check_output(
            Path(out),
            *(Path(own) for own in (first, second) if not isinstance(own, np.ndarray)),
            suffixes=PICTURE_SUFFIXES,
        )
    with using_threads(threads):
        a, b = parallel_map(_gray, [first, second])
        alignment = align_photos(a, b, model, refine, seed)
    if out is not None:
        write_picture(overlay(a, b, alignment.matrix), Path(out))
    return alignment


def calibrate(
    photos: PathName,
    out: PathName | None = None,
    *,
    board: tuple[int, int] | None = None,
    model: CalibratedModel = "opencv",
    threads: int | None = None,
) -> "Calibration":
    """A camera, from a folder of its photos of a chessboard.

    Args:
        out: A .json file, for `reconstruct`'s `camera`.
        board: The inner corners along each side. By default it is found in each photo.
    """
    from resect.imaging.chessboards import calibrate_from_corners, find_corners
    from resect.io.camera_file import write_camera

    checked_choice("model", model, get_args(CalibratedModel))
    if board and min(board) < 3:
        raise InputError("a board must have at least 3 inner corners a side")
    if out is not None:
        check_output(Path(out), suffixes=(".json",))
    names = find_photos(Path(photos))

    def corners(name: str, likely: tuple[int, int] | None) -> Any:
        try:
            gray = _gray(read_photo(Path(photos, name))[0])
        except InputError as error:
            return str(error)
        grid = find_corners(gray, board, likely)
        advance()
        return "no chessboard is found" if grid is None else (grid, gray.shape[::-1])

    with using_threads(threads), stage("Finding chessboards", len(names)) as advance:
        first = parallel_map(lambda name: corners(name, None), names[: 0 if board else 2])
        likely = max((own[0].shape[1::-1] for own in first if not isinstance(own, str)), key=math.prod, default=None)
        rest = parallel_map(lambda name: corners(name, likely), names[len(first) :])
        found = dict(zip(names, first + rest, strict=True))
        used = {name: own for name, own in found.items() if not isinstance(own, str)}
        if len(sizes := {size for _, size in used.values()}) > 1:
            raise InputError(f"the photos have different sizes, {sorted(sizes)}; one calibration is for one size")
        calibration = calibrate_from_corners(
            {name: own[0] for name, own in used.items()}, next(iter(sizes), (0, 0)), model
        )
    if out is not None:
        write_camera(Path(out), calibration.camera, calibration.deviations, calibration.rms_px)
    return replace(
        calibration, left_out=calibration.left_out | {name: own for name, own in found.items() if name not in used}
    )
