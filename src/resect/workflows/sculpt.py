"""A photo and its constraints to a textured mesh."""

from pathlib import Path
from typing import Any

from resect.io.atomic import check_output
from resect.io.meshes import MESH_SUFFIXES, mesh_files, write_mesh
from resect.io.pictures import read_picture
from resect.io.sculpture import read_sculpture
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError, naming
from resect.splines.constraints import Sculpture
from resect.splines.relief import build_relief
from resect.workflows import PathName


def constraints_path(photo: Path, given: PathName | None) -> Path:
    return Path(given or f"{photo}.sculpt.json")


def sculpture_for(pixels: Array, path: Path) -> Sculpture:
    sculpture = read_sculpture(path)
    with naming(path):
        return sculpture.resized(pixels.shape[1], pixels.shape[0])


def write_relief(sculpture: Sculpture, pixels: Array, out: Path) -> dict[str, Any]:
    relief = build_relief(sculpture)
    write_mesh(relief.vertices, relief.triangles, out, texture=pixels, uv=relief.uv)
    return {
        "constraints": len(sculpture.constraints),
        "unknowns": relief.unknowns,
        "vertices": len(relief.vertices),
        "triangles": len(relief.triangles),
        "anchored": relief.anchored.tolist(),
        "files": [str(path) for path in mesh_files(out)],
    }


def sculpt(photo: PathName, out: PathName, *, constraints: PathName | None = None) -> dict[str, Any]:
    """Builds the mesh from saved constraints: by default those in `photo` with .sculpt.json added."""
    photo, out = Path(photo), Path(out)
    source = constraints_path(photo, constraints)
    check_output(out, suffixes=MESH_SUFFIXES)
    for path in mesh_files(out):
        check_output(path, photo, source)
    pixels = read_picture(photo)
    if not source.exists():
        raise InputError(f"{source} does not exist; draw and save it with `resect sculpt PHOTO`, or give --constraints")
    return write_relief(sculpture_for(pixels, source), pixels, out)
