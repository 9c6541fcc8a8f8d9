"""What `reconstruct` and `map_database` share: matches to models, and models to files."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from resect.geometry.cameras import Cameras
from resect.geometry.map_frames import Origin
from resect.geometry.trajectory import Trajectory
from resect.io import survey_files
from resect.io.colmap_model import write_colmap_model
from resect.io.kept_work import KeptWork
from resect.io.output_folder import OutputFolder, wrote_into
from resect.io.ply import write_ply
from resect.report.run_report import PAGE, write_report_page
from resect.runtime import progress
from resect.runtime.arrays import Array
from resect.runtime.errors import ClusterError, InputError, ReconstructionError, ResectError
from resect.sfm.cues import Control, Cues
from resect.sfm.data import Collection, Features, Reconstruction, Tracks
from resect.sfm.mapper import Mapping
from resect.sfm.rare_paths import compile_rare_paths
from resect.sfm.shares import deviations_in_shares
from resect.workflows import PathName
from resect.workflows.report import describe

if TYPE_CHECKING:
    from resect.workflows.filming import Filming

_ENTRIES = ("sparse", "points.ply", "trajectory.txt", "trajectories", PAGE, *survey_files.NAMES)
WORK = ".resect"


@dataclass(frozen=True)
class Result(Reconstruction):
    """The largest model, with what else the job found."""

    origin: Origin | None
    """Where on Earth (0, 0, 0) is, with x east, y north and z up in metres. None if the model is only upright."""
    others: tuple[Reconstruction, ...]
    """Models of photos that are not connected to it."""
    report: dict[str, Any]
    """As in report.json."""
    center_deviations: Array
    """(photos,) standard deviations of position, in the model's unit."""
    point_deviations: Array
    trajectories: dict[str, Trajectory]
    """For each clip in this model, by its name: the pose of every frame that could be followed."""
    unchanged: bool = False
    """Whether the output folder already held this result, so that nothing was done."""

    @property
    def trajectory(self) -> Trajectory | None:
        """The longest."""
        return max(self.trajectories.values(), key=len, default=None)


_RESULT_TYPES = Result, Reconstruction, Collection, Cameras, Features, Cues, Control, Tracks, Origin, Trajectory


class Job:
    """Refuses an unfit output folder before any work is done. While it is entered, no other run can use the folder."""

    def __init__(self, out: PathName | None, inputs: Sequence[Path], saves_images: bool = False) -> None:
        self._start = time.perf_counter()
        if out is not None and wrote_into(Path(out), "sparse") and wrote_into(Path(out), "images"):
            # An earlier clip's keyframes go with its model, unless they are input now.
            images = Path(out, "images").resolve()
            used = (own.is_relative_to(images) or images.is_relative_to(own) for own in map(Path.resolve, inputs))
            saves_images = saves_images or not any(used)
        self._output = None if out is None else OutputFolder(Path(out), _ENTRIES + ("images",) * saves_images, inputs)
        self.work = KeptWork(None)
        self.scratch: Path | None = None
        """A folder whose files can be moved into the results, if any are written."""
        self.promising = False
        """Whether the work is worth keeping even if the job is refused, as it is when only a survey file is wrong."""
        self._made: list[Path] = []

    def __enter__(self) -> Self:
        if self._output:
            folder = self._output.folder / WORK
            if folder.is_symlink() or any(path.is_symlink() for path in folder.glob("*")):
                raise InputError(f"{folder} is or holds a link, which resect did not make; remove it")
            self._made = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            self.work, self.scratch = KeptWork(folder / "work.db"), folder / "scratch"
            self._output.recover()
            shutil.rmtree(self.scratch, ignore_errors=True)  # a killed run's
            self.scratch.mkdir()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.work.close()
        if self._made and isinstance(error, ResectError) and not (self.promising or isinstance(error, ClusterError)):
            with suppress(OSError):
                (self._made[0] / "work.db").unlink()
                for folder in self._made:
                    folder.rmdir()

    def earlier_result(self, key: str) -> Result | None:
        """If the output folder still holds all of it."""
        result = self.work.get(key, _RESULT_TYPES)
        if self._output and isinstance(result, Result) and self._output.holds(result.report):
            return replace(result, unchanged=True)
        return None

    def from_output(self, folder: Path | None) -> str | None:
        """Relative, so that it survives moving both and tells little about the machine."""
        if folder is None or self._output is None:
            return None
        folder, out = folder.resolve(), self._output.folder.resolve()
        return Path(os.path.relpath(folder, out) if folder.anchor == out.anchor else folder).as_posix()

    def finish(
        self,
        mapping: Mapping,
        unusable: dict[str, str],
        frame: survey_files.MapFrame | None,
        timings: progress.Timings,
        photos: dict[str, Path],
        photo_folder: Path | None,
        filming: "Filming | None" = None,
    ) -> Result:
        """`photos` are the stills' files, and `photo_folder` is where their names start from, if anywhere."""
        models = mapping.models
        self.promising |= bool(models)
        if not models:
            raise ReconstructionError(f"no model from these {len(mapping.left_out)} photos: {mapping.why_no_model()}")
        placed = [component.model for component in mapping.components if component.placement.anchors]
        if not placed and models[0].collection.control.names:
            raise ReconstructionError(
                "the control points do not place the model: it takes three, each marked in two or more placed photos"
            )
        frame = frame if placed else None
        with progress.stage("uncertainty"):
            deviations = [deviations_in_shares(own.model, own.placement.anchors) for own in mapping.components]
        if timings.compiled:
            with progress.stage("compiling"):
                compile_rare_paths(models[0])

        def write(folder: Path | None) -> dict[str, Any]:
            with progress.stage("writing"):
                report = describe(
                    mapping.components, [own[0] for own in deviations], unusable | mapping.left_out, frame
                )
                report["clips"] = filming.report() if filming else []
                report["photo_folder"] = self.from_output(photo_folder)
                if folder and filming:
                    filming.write(folder, [name for model in models for name in model.names])
                if folder:
                    for index, model in enumerate(models):
                        write_colmap_model(model, folder / "sparse" / str(index))
                    write_ply(
                        models[0].points.astype("float32"),
                        models[0].colors,
                        folder / "points.ply",
                        deviations=deviations[0][1],
                    )
                    if frame:
                        survey_files.write_survey_files(placed, frame, folder)
            seconds = timings.seconds | {"total": time.perf_counter() - self._start}
            report["seconds"] = {stage: round(value, 3) for stage, value in seconds.items()}
            if folder:
                keyframes = {name: folder / "images" / name for name in (filming.keys if filming else ())}
                write_report_page(report, models, photos | keyframes, folder)
                report["seconds"]["total"] = round(time.perf_counter() - self._start, 3)
            return report

        report = self._output.write(write, self.scratch) if self._output else write(None)
        largest = {field.name: getattr(models[0], field.name) for field in fields(Reconstruction)}
        origin = frame.origin if frame and report["origin"] else None
        return Result(
            **largest,
            center_deviations=deviations[0][0],
            point_deviations=deviations[0][1],
            trajectories=filming.trajectories[0] if filming else {},
            origin=origin,
            others=tuple(models[1:]),
            report=report,
        )
