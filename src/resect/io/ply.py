"""PLY: writing a coloured point cloud or mesh as binary, and reading the vertices of any."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_TYPES |= {"double": "f8"} | {np.dtype(code).name: code for code in (*_TYPES.values(), "f2", "f8", "i8", "u8")}


def write_ply(
    points: Array,
    colors: Array,
    path: Path,
    comments: Sequence[str] = (),
    deviations: Array | None = None,
    triangles: Array | None = None,
) -> None:
    """Points (n, 3), float32 or float64, with uint8 colours (n, 3)."""
    vertices = np.empty(
        len(points),
        [
            ("position", points.dtype.newbyteorder("<"), 3),
            ("color", "u1", 3),
            ("deviation", "<f4", (int(deviations is not None),)),
        ],
    )
    vertices["position"], vertices["color"] = points, colors
    header = ["ply", "format binary_little_endian 1.0", *(f"comment {' '.join(text.split())}" for text in comments)]
    header += [f"element vertex {len(points)}"]
    header += [f"property {'float' if points.itemsize == 4 else 'double'} {axis}" for axis in "xyz"]
    header += [f"property uchar {name}" for name in ("red", "green", "blue")]
    if deviations is not None:
        vertices["deviation"][:, 0] = deviations
        header.append("property float deviation")
    body = vertices.tobytes()
    if triangles is not None:
        faces = np.empty(len(triangles), [("count", "u1"), ("corners", "<i4", 3)])
        faces["count"], faces["corners"] = 3, triangles
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += faces.tobytes()
    path.write_bytes("\n".join([*header, "end_header\n"]).encode("ascii", "replace") + body)


def _read_header(file: BinaryIO) -> list[list[str]]:
    if file.readline(20).decode("utf-8-sig", "replace").strip() != "ply":
        raise ValueError("its first line is not `ply`")
    lines = []
    while (line := file.readline(1 << 16)).strip() != b"end_header":
        if not line:
            raise ValueError("its header has no end")
        lines.append(line.decode("utf-8", "replace").split() or [""])
    return lines


def _text_vertices(text: bytes, first: int, count: int, names: list[str]) -> Array:
    from resect.io.words import Words  # writing needs no kernel

    words = Words(text)
    lines = np.flatnonzero(sizes := np.diff(words.starts))[first : first + count]
    if len(lines) < count or sizes[lines].min() < len(names):
        raise ValueError("it is cut short")
    places = words.starts[lines, None] + [names.index(axis) for axis in "xyz"]
    if np.isnan(points := words.values[places]).any():
        for word in np.unique(words.odd_words(30)[np.isin(words.odd, places)]):
            float(word.decode(errors="replace"))  # which refuses all but NaN and infinity
    return points


def _read_vertices(file: BinaryIO, header: list[list[str]], size: int) -> Array:
    form = next((words[1] for words in header if words[0] == "format"), "")
    if form not in _BYTE_ORDERS:
        raise ValueError(f"its format is not one of {', '.join(_BYTE_ORDERS)}")
    elements: dict[str, tuple[int, list[tuple[str, str]]]] = {}
    for words in header:
        if words[0] == "element" and "vertex" in elements:
            break
        if words[0] == "element":
            elements[words[1]] = (int(words[2]), fields := [])
            if not 0 <= elements[words[1]][0] <= size:
                raise ValueError("it is cut short, or a count in its header is wrong")
        elif words[0] == "property" and elements:
            if words[1] == "list":
                raise ValueError("it has lists before or among its vertices")
            if words[1] not in _TYPES:
                raise ValueError(f"a property has the unknown type {words[1][:30]}")
            fields.append((words[2].lower(), _BYTE_ORDERS[form] + _TYPES[words[1]]))
    count, fields = elements.pop("vertex", (0, []))
    names = [name for name, _ in fields]
    if count <= 0 or not set("xyz") <= set(names):
        raise ValueError("it has no vertices with x, y and z")
    if form == "ascii":
        return _text_vertices(file.read(), sum(rows for rows, _ in elements.values()), count, names)
    file.seek(sum(rows * np.dtype(own).itemsize for rows, own in elements.values()), io.SEEK_CUR)
    if size - file.tell() < count * np.dtype(fields).itemsize:
        raise ValueError("it is cut short")
    vertices = np.memmap(file, fields, "r", file.tell(), count)
    with np.errstate(invalid="ignore"):  # of signalling NaN
        return np.stack([np.asarray(vertices[axis]) for axis in "xyz"], axis=1, dtype=float)


def read_ply(path: Path) -> tuple[Array, list[str]]:
    """The vertices (n, 3) of a cloud or a mesh, as text or binary, and the header's comments."""
    try:
        with path.open("rb") as file:
            header = _read_header(file)
            points = _read_vertices(file, header, path.stat().st_size)
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{path} cannot be read as PLY: {error}") from None
    return points, [" ".join(words[1:]) for words in header if words[0] == "comment"]
