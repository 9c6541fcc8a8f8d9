"""A saved model in the form that another program takes. The world frame is kept."""

import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.cameras import ASPECT, CX, CY, D3, D4, FOCAL, K1, K2, MODELS, PERSPECTIVE
from resect.geometry.rotations import rotated
from resect.geometry.trajectory import Trajectory
from resect.io.atomic import check_output, replacing
from resect.io.bal import BundlerExtras, bal_lines, bundler_lines
from resect.io.colmap_cameras import FOREIGN_MODELS
from resect.io.colmap_model import Numbering, write_colmap_model
from resect.io.nerfstudio import write_transforms
from resect.io.numbers import write_lines
from resect.io.photos import read_photo
from resect.io.pictures import write_picture
from resect.io.ply import write_ply
from resect.io.saved_model import SavedModel, inside
from resect.io.trajectories import read_trajectory, write_trajectory
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.choices import ExportFormat, checked_choice
from resect.runtime.errors import InputError, naming
from resect.runtime.threads import parallel_map, using_threads
from resect.sfm.data import Reconstruction
from resect.sfm.plain_adjustment import BalScene
from resect.workflows import PathName
from resect.workflows.pinhole_views import PinholeViews, resampled


def _renamed(model: Reconstruction, spaces: bool = True) -> Reconstruction:
    """With distinct names of JPEG or PNG files, which every program reads."""
    names: dict[str, str] = {}
    for name in model.names:
        name = name if spaces else re.sub(r"\s", "_", name)
        name = name if name.lower().endswith((".jpg", ".jpeg", ".png")) else f"{name}.png"
        while name.lower() in names:
            name = "_.".join(name.rsplit(".", 1))
        names[name.lower()] = name
    return replace(model, collection=replace(model.collection, names=tuple(names.values())))


def _write_photos(saved: SavedModel, model: Reconstruction, folder: Path, views: PinholeViews | None = None) -> None:
    old = saved.model.collection
    photo = views.photo if views else np.arange(len(old))
    sources, targets = [saved.photo(old.names[k]) for k in photo], [inside(folder, name) for name in model.names]

    def write(lookup: Array | None, k: int) -> None:
        with naming(sources[k]):
            pixels, metadata = read_photo(sources[k])
        width, height = old.cameras.sizes[old.camera[photo[k]]]
        if pixels.shape[:2] != (height, width):
            raise InputError(f"{sources[k]} is not {width} × {height} pixels, as the model's photo was")
        # Programs disagree on the orientation tag, so a photo that has one is saved without it.
        if lookup is None and metadata.orientation == 1 and sources[k].suffix == targets[k].suffix:
            targets[k].parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sources[k], targets[k])
        else:
            write_picture(resampled(pixels, lookup), targets[k])
        advance()

    def write_camera(camera: int) -> None:
        own = np.flatnonzero(model.collection.camera == camera).tolist()
        parallel_map(partial(write, views.lookup(camera) if views else None), own)

    with progress.stage("photos", len(targets)) as advance:
        cameras, counts = np.unique(model.collection.camera, return_counts=True)
        parallel_map(write_camera, cameras[counts == 1].tolist())
        for camera in cameras[counts > 1]:
            write_camera(camera)


def _undistorted(saved: SavedModel, folder: Path, spaces: bool = True) -> Reconstruction:
    views = PinholeViews.of(saved.model)
    _write_photos(saved, model := _renamed(views.model, spaces), folder / "images", views)
    return model


def _splat(saved: SavedModel, folder: Path) -> Reconstruction:
    model = _undistorted(saved, folder)
    count = len(model.collection.cameras)
    numbering = Numbering(np.arange(count) + 1, [1] * count, np.arange(len(model.points)) + 1, False)
    write_colmap_model(model, folder / "sparse" / "0", numbering)
    return model


def _nerfstudio(saved: SavedModel, folder: Path) -> Reconstruction:
    kinds = set(saved.model.collection.cameras.models)
    if kinds == {"fisheye"} or kinds.isdisjoint({"fisheye", "equirectangular"}):
        _write_photos(saved, model := _renamed(saved.model), folder / "images")
    else:
        model = _undistorted(saved, folder)
    write_ply(model.points.astype("float32"), model.colors, folder / "points.ply")
    write_transforms(model, folder / "transforms.json", "points.ply")
    return model


def _colmap_text(saved: SavedModel, folder: Path) -> Reconstruction:
    model = saved.model
    if any(re.search(r"\s", name) for name in model.names):  # COLMAP would cut the name there
        model = _renamed(model, spaces=False)
    write_colmap_model(model, folder, replace(saved.numbering, is_text=True))
    if model is not saved.model:
        _write_photos(saved, model, folder / "images")
    return model


def _bal_scene(model: Reconstruction) -> BalScene:
    """The keypoints are moved to where a lens with only a focal length and two radial terms would put them."""
    cameras, camera = model.collection.cameras, model.collection.camera
    plain = replace(cameras, intrinsics=cameras.intrinsics.copy())
    plain.intrinsics[:, [ASPECT, CX, CY, D3, D4]] = 0
    pixels = plain.project(camera[model.photo], model.collection.bearings(model.tracks.features))
    rotations = model.rotations * np.array([[1], [-1], [-1]])
    lenses, translations = plain.intrinsics[camera][:, [FOCAL, K1, K2]], -rotated(rotations, model.centers)
    return BalScene(rotations, translations, lenses, model.points, model.photo, model.tracks.point, pixels * [1, -1])


def _bal(saved: SavedModel, path: Path) -> Reconstruction:
    model = saved.model
    if any(MODELS[kind][0] is not PERSPECTIVE for kind in model.collection.cameras.models):
        model = PinholeViews.of(model).model
    write_lines(path, bal_lines(_bal_scene(model)), False)
    return model


def _bundler(saved: SavedModel, folder: Path) -> Reconstruction:
    model = _undistorted(saved, folder, spaces=False)
    keys = model.tracks.features - model.collection.features.starts[model.photo]
    extras = BundlerExtras(model.colors, keys, np.ones(len(model.names), bool))
    write_lines(folder / "bundle.out", bundler_lines(_bal_scene(model), extras), False)
    (folder / "list.txt").write_text("".join(f"images/{name}\n" for name in model.names), "utf-8", "surrogateescape")
    return model


def _ply(saved: SavedModel, path: Path) -> Reconstruction:
    points = saved.model.points
    far = len(points) and np.abs(points).max() > 100 * np.ptp(points, axis=0).max()  # float32 would round the shape
    write_ply(points if far else points.astype("float32"), saved.model.colors, path)
    return saved.model


def _tum(saved: SavedModel, path: Path) -> Trajectory:
    if (frames := saved.root / "trajectory.txt").is_file() and saved.folder.resolve().name == "0":
        trajectory = read_trajectory(frames)
    else:
        poses = saved.model.poses[saved.name_order]
        trajectory = Trajectory(np.arange(len(poses), dtype=float), poses[:, :, :3], poses[:, :, 3])
    write_trajectory(trajectory, path)
    return trajectory


# Each format's writer, and the endings of its file; none for a folder.
_WRITERS: dict[ExportFormat, tuple[Callable[[SavedModel, Path], Reconstruction | Trajectory], tuple[str, ...]]] = {
    "splat": (_splat, ()),
    "nerfstudio": (_nerfstudio, ()),
    "colmap-text": (_colmap_text, ()),
    "ply": (_ply, (".ply",)),
    "bal": (_bal, (".txt", ".bal")),
    "bundler": (_bundler, ()),
    "tum": (_tum, (".txt", ".tum")),
}


def export(
    model: PathName, dest: PathName, format: ExportFormat, *, photos: PathName | None = None, threads: int | None = None
) -> dict[str, Any]:
    """Write a model for another program, and return the `format`, `path` and counts of `cameras` and `points`.

    Args:
        model: A folder of results, or a COLMAP model.
        dest: A new file for "ply", "bal" and "tum"; otherwise a new or empty folder.
        format: "splat", "nerfstudio", "colmap-text", "ply", "bal", "bundler" or "tum".
        photos: The folder of the photos, if it is not where the model was made from.
        threads: Every core by default.
    """
    checked_choice("format", format, _WRITERS)
    (write, suffixes), out = _WRITERS[format], Path(dest)
    check_output(out, suffixes=suffixes)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists; give a new {'file' if suffixes else 'or empty folder'}")
    if out.resolve() == Path.cwd():
        raise InputError("the export would replace the current folder; give a new one")
    saved = SavedModel.open(Path(model), None if photos is None else Path(photos))
    foreign = [FOREIGN_MODELS[k][0] for k in saved.numbering.camera_models if k in FOREIGN_MODELS]
    if foreign and format not in ("ply", "tum"):
        raise InputError(f"{model} has a {foreign[0]} camera, which can be exported only as ply or tum")
    if not len(saved.model.points) and format != "tum":
        raise InputError(f"{model} has no points, so it can be exported only as tum")
    with using_threads(threads), replacing(out.resolve()) as new:
        written = write(saved, new)
    cameras, points = (
        (len(written), 0) if isinstance(written, Trajectory) else map(len, (written.names, written.points))
    )
    return {"format": format, "path": str(out), "cameras": cameras, "points": points}
