"""A model on disk, as a folder of results or a COLMAP model, and the way from its names to its photos."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from resect.io.colmap_model import Numbering
from resect.io.colmap_reader import read_colmap_model
from resect.io.frame_folder import natural_order
from resect.io.output_folder import REPORT
from resect.runtime.errors import InputError
from resect.sfm.data import Reconstruction


def inside(folder: Path, name: str) -> Path:
    """The place of a name that came from a model, which must not lead out of the folder on any system."""
    parsed = PureWindowsPath(name)  # which splits at both kinds of slash
    if parsed.anchor or not parsed.parts or ".." in parsed.parts or "\0" in name:
        raise InputError(f"the model names a photo {name!r}, which is not inside the folder of photos")
    return folder / name


@dataclass(frozen=True)
class SavedModel:
    model: Reconstruction
    numbering: Numbering
    folder: Path
    """Of the COLMAP files."""
    root: Path
    """The folder that holds sparse/, if there is one."""
    given_photos: Path | None

    @classmethod
    def open(cls, path: Path, photos: Path | None = None) -> "SavedModel":
        places = (path, path / "sparse" / "0", path / "sparse", path / "0")
        folder = next((own for own in places for end in ("bin", "txt") if (own / f"cameras.{end}").is_file()), None)
        if folder is None:
            raise InputError(f"{path} holds no model; give a folder of results, or a COLMAP model")
        if photos and not photos.is_dir():
            raise InputError(f"{photos} is not a folder; give the folder that holds the photos")
        real = folder.resolve()
        root = next((own.parent for own in (real, real.parent) if own.name == "sparse"), real)
        return cls(*read_colmap_model(folder, to_adjust=False), folder, root, photos)

    @cached_property
    def report(self) -> dict[str, Any]:
        """Empty for a model that resect did not make."""
        try:
            return dict(json.loads((self.root / REPORT).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def photo(self, name: str) -> Path:
        """In the folder given; or else in the folder that the model was made from, or images/ beside sparse/."""
        usual = [self.root / str(own) for own in (self.report.get("photo_folder"), "images") if own]
        for folder in [self.given_photos] if self.given_photos else usual:
            if (path := inside(folder, name)).is_file():
                return path
        raise InputError(f"the photo {name} was not found; give the folder of the model's photos with --photos")

    @property
    def name_order(self) -> list[int]:
        """The photos by name, with 2.jpg before 10.jpg."""
        return sorted(range(len(self.model.names)), key=lambda k: natural_order(self.model.names[k]))
