"""One camera's calibration: resect's JSON, COLMAP's cameras.txt, or OpenCV's YAML and XML."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import ASPECT, CX, CY, FOCAL, K1, MODELS, Cameras
from resect.io.atomic import replacing
from resect.io.colmap_cameras import MODEL_IDS, from_colmap
from resect.runtime.arrays import Array
from resect.runtime.choices import ModelName, checked_choice
from resect.runtime.errors import InputError

FORMAT, FORMAT_VERSION = "resect camera", 1
MAX_BYTES = 10_000_000
_CONVENTION = "x is right and y down; the centre of the top-left pixel is (0.5, 0.5), so OpenCV's cx, cy are 0.5 less"
_MAX_REFIT_PX, _LARGEST = 0.5, 1e12


def _terms(model: ModelName) -> list[str]:
    names = ["k1", "k2", "k3", "k4"] if model == "fisheye" else ["k1", "k2", "p1", "p2"]
    return [name for place, name in enumerate(names, K1) if place in MODELS[model][1]]


def _named(model: ModelName, values: Array, fy: float) -> dict[str, Any]:
    distortion = dict(zip(_terms(model), values[K1:].tolist(), strict=False))
    return {"fx": values[FOCAL], "fy": fy, "cx": values[CX], "cy": values[CY], "distortion": distortion}


def camera_contents(cameras: Cameras, deviations: Array, rms_px: float) -> dict[str, Any]:
    """`cameras` holds one; `deviations` (8,) are those of its intrinsics. fy's takes them to be independent."""
    model, intrinsics, (width, height) = cameras.models[0], cameras.intrinsics[0], cameras.sizes[0]
    focal, stretch = intrinsics[FOCAL], 1 + intrinsics[ASPECT]
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "pixel_convention": _CONVENTION,
        "model": model,
        "width": int(width),
        "height": int(height),
        **_named(model, intrinsics, focal * stretch),
        "deviations": _named(model, deviations, np.hypot(deviations[FOCAL] * stretch, deviations[ASPECT] * focal)),
        "rms_px": float(rms_px),
    }


def write_camera(path: Path, cameras: Cameras, deviations: Array, rms_px: float) -> None:
    contents = camera_contents(cameras, deviations, rms_px)
    with replacing(path) as new:
        new.write_text(json.dumps(contents, indent=2, allow_nan=False, default=float) + "\n")


def _camera(model: ModelName, size: Any, pinhole: Any, distortion: Any) -> Cameras:
    """`pinhole` is fx, fy, cx and cy."""
    values, size = np.array([*pinhole, *distortion, *[0] * (4 - len(distortion))], float), np.array(size, float)
    if not (
        np.all(np.abs(values) < _LARGEST) and min(values[:2]) > 1 / _LARGEST and np.all((size >= 1) & (size < 1e6))
    ):
        raise InputError("its size and focal lengths must be positive, and all its numbers finite")
    if np.any(size % 1):
        raise InputError("its size must be whole numbers")
    if np.any(np.abs(values[CX:K1] / size - 0.5) > 0.5):
        raise InputError("its principal point lies outside the image")
    values[ASPECT] = values[ASPECT] / values[FOCAL] - 1
    return Cameras((model,), size.astype(int)[None], values[None])


def _from_json(text: str) -> Cameras:
    contents = json.loads(text)
    if contents.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"its format version is {contents['format_version']!r}, and not {FORMAT_VERSION}; update resect"
        )
    model = checked_choice("camera model", contents["model"].lower(), MODELS)
    distortion = dict(contents.get("distortion", {}))
    terms = [distortion.pop(name, 0) for name in _terms(model)]
    if any(distortion.values()):
        raise InputError(f"the {model} model has no {' or '.join(distortion)}")
    pinhole = [contents[key] for key in ("fx", "fy", "cx", "cy")]
    return _camera(model, (contents["width"], contents["height"]), pinhole, terms)


def _from_colmap(text: str) -> Cameras:
    rows = [words for line in text.splitlines() if (words := line.partition("#")[0].split())]
    if not rows or len(rows[0]) < 6 or not rows[0][0].isdigit():
        raise InputError("it is not resect's camera JSON, COLMAP's cameras.txt, or OpenCV's YAML or XML")
    if len(distinct := {tuple(row[1:]) for row in rows}) > 1:
        raise InputError(f"it holds {len(distinct)} cameras; keep the line of one")
    name, size, values = rows[0][1].upper(), np.array(rows[0][2:4], float), np.array(rows[0][4:], float)
    if name == "FULL_OPENCV" and len(values) == 12:
        return _with_two_radial_terms(size, values[:4], values[4:])
    if name not in MODEL_IDS:
        raise InputError(f"its camera model must be FULL_OPENCV or one of {', '.join(MODEL_IDS)}")
    model, own = from_colmap(MODEL_IDS[name], values)
    return _camera(model, size, (own[FOCAL], own[FOCAL] * (1 + own[ASPECT]), own[CX], own[CY]), own[K1:])


@np.errstate(all="ignore")  # a wild lens leaves too few radii, or a misfit that is no number
def _with_two_radial_terms(size: Any, pinhole: Array, terms: Array) -> Cameras:
    """OpenCV's k3 to k6 are folded into the focal length, k1 and k2, by a fit out to the corners."""
    given = _camera("opencv", size, pinhole, terms[:4])
    if not terms[4:].any():
        return given
    k1, k2, p1, p2, k3, k4, k5, k6, *tilt = np.pad(terms, (0, 8))
    radii = np.linspace(0, 3, 3000)
    bent = radii * np.polyval([k3, k2, k1, 1], radii**2) / np.polyval([k6, k5, k4, 1], radii**2)
    seen = np.logical_and.accumulate((bent <= np.hypot(*size) / 2 / pinhole[0]) & (np.gradient(bent) > 0))
    powers = radii[seen, None] ** [1, 3, 5]
    zoom, *radial = fitted = np.linalg.lstsq(powers, bent[seen])[0]
    misfit = np.std(powers @ fitted - bent[seen]) * pinhole[0] if len(powers) > 10 else np.inf
    if any(tilt) or not misfit <= _MAX_REFIT_PX * max(1, max(size) / 1600):
        raise InputError("its distortion needs more than k1, k2, p1 and p2; calibrate with those, or as a fisheye")
    return _camera("opencv", size, pinhole * [zoom, zoom, 1, 1], np.array([*radial, p1, p2]) / zoom)


def _from_opencv(text: str) -> Cameras:
    import cv2

    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        nodes = {key.lower().replace("_", ""): storage.getNode(key) for key in storage.root().keys()}  # noqa: SIM118

        def node(*names: str) -> Any:
            return nodes[next((key for name in names if (key := name.replace("_", "")) in nodes), names[0])]

        def entries(matrix: Any) -> Array:
            """Not by OpenCV's `mat`, which writes out of bounds if the rows or columns are wrong."""
            data = matrix if matrix.isSeq() else matrix.getNode("data")
            items = [data.at(k) for k in range(min(data.size(), 20))] if data.isSeq() else []
            if not (items and all(item.isReal() or item.isInt() for item in items)):
                raise InputError("its camera matrix and distortion coefficients must be lists of numbers")
            return np.array([item.real() for item in items])

        matrix = entries(node("camera_matrix", "k", "mtx")).reshape(3, 3)
        terms = entries(node("distortion_coefficients", "dist_coeffs", "dist_coeff", "d", "dist"))
        size = node("image_width", "width").real(), node("image_height", "height").real()
    except (cv2.error, SystemError):
        raise InputError("OpenCV cannot read it") from None
    pinhole = matrix[[0, 1, 0, 1], [0, 1, 2, 2]] + [0, 0, 0.5, 0.5]
    if "fisheyemodel" in nodes and nodes["fisheyemodel"].real():
        return _camera("fisheye", size, pinhole, terms[:4])
    if len(terms) == 4 and "fisheyemodel" not in nodes:
        raise InputError("four distortion terms may be a fisheye's or not; add fisheye_model as 1 or 0")
    return _with_two_radial_terms(size, pinhole, terms)


def read_camera(path: Path) -> Cameras:
    """One camera. The format is told by the contents."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the {MAX_BYTES // 10**6} MB that a calibration may be")
        text = path.read_text("utf-8-sig").lstrip()
        return {"{": _from_json, "%": _from_opencv, "<": _from_opencv}.get(text[:1], _from_colmap)(text)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; give a calibration as JSON, cameras.txt, YAML or XML") from None
    except KeyError as error:
        raise InputError(f"{path} gives no calibration: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} gives no calibration: {str(error)[:300]}") from None
