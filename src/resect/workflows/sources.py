"""What a job is given: stills, and clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from resect.io.frame_folder import FrameFolder
from resect.io.photos import PHOTO_SUFFIXES, VIDEO_SUFFIXES, find_photos
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

MAX_PHOTOS = 20_000


class ClipFrame(Protocol):
    """See `io.video.Frame`."""

    @property
    def number(self) -> int: ...
    @property
    def seconds(self) -> float: ...
    @property
    def turns(self) -> int: ...
    def gray(self, max_side: int) -> Array: ...
    def rgb(self) -> Array: ...


class Clip(Protocol):
    """See `io.video.Video`."""

    path: Path
    size: tuple[int, int]
    rate: float
    count: int
    started: float
    damage: str | None

    def __iter__(self) -> Iterator[ClipFrame]: ...


def _video(path: Path) -> Clip:
    from resect.io.video import Video  # its libraries load slowly, and photos do not need them

    return Video(path)


@dataclass
class Sources:
    """By the names that they have in the model."""

    stills: dict[str, Path] = field(default_factory=dict)
    clips: dict[str, Clip] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)

    @classmethod
    def find(
        cls, paths: Sequence[Path], rate: float | None, results: Path | None, masks: Path | None = None
    ) -> "Sources":
        """With a rate, each folder's photos are the frames of one clip. Masks and earlier keyframes are no input."""
        sources = cls()
        for path in paths:
            if path.is_dir():
                sources._add_folder(path, f"{path.resolve().name}/" if len(paths) > 1 else "", rate, results, masks)
            elif not path.exists():
                raise InputError(f"{path} is not a folder or a video; give the folder that holds the photos, or a clip")
            elif path.suffix.lower() in PHOTO_SUFFIXES:
                sources._add(path.name, path)
            else:
                sources._add(path.name, _video(path))
        if len(sources.stills) > MAX_PHOTOS:
            raise InputError(f"{len(sources.stills):,} photos are more than the {MAX_PHOTOS:,} that a job may have")
        return sources

    def _add(self, name: str, source: Path | Clip) -> None:
        if name in self.stills or name in self.clips:
            raise InputError(
                f"two inputs are both named {name}; put them in folders of different names, and give those"
            )
        if isinstance(source, Path):
            self.stills[name] = source
        else:
            self.clips[name] = source

    def _add_folder(
        self, folder: Path, prefix: str, rate: float | None, results: Path | None, masks: Path | None
    ) -> None:
        names = find_photos(folder, PHOTO_SUFFIXES + VIDEO_SUFFIXES)
        if masks and masks.resolve() == folder.resolve():
            names = [name for name in names if not name.lower().rpartition(".")[0].endswith(("_mask", *PHOTO_SUFFIXES))]
        elif masks and masks.resolve().is_relative_to(folder.resolve()):
            inner = masks.resolve().relative_to(folder.resolve())
            names = [name for name in names if not Path(name).is_relative_to(inner)]
        videos = [name for name in names if name.lower().endswith(VIDEO_SUFFIXES)]
        photos = sorted(set(names) - set(videos))
        # A phone saves a moment of video beside a still of the same name.
        videos = sorted(set(videos) - _companions(videos, photos))
        if results and (videos or rate) and folder.resolve() in (keyframes := (results / "images").resolve()).parents:
            photos = [name for name in photos if keyframes not in (folder / name).resolve().parents]
        if rate and photos:
            self._add(folder.resolve().name, FrameFolder(folder, photos, rate))
        for name in [] if rate else photos:
            self._add(prefix + name, folder / name)
        for name in videos:
            try:
                self._add(prefix + name, _video(folder / name))
            except InputError as error:
                self.unusable[prefix + name] = str(error)


def _companions(videos: list[str], photos: list[str]) -> set[str]:
    stems = {name.rpartition(".")[0] for name in photos}
    return {name for name in videos if name.rpartition(".")[0] in stems and name.lower().endswith(".mov")}
