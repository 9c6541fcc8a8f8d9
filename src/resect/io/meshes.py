"""Writing triangle meshes as glTF, OBJ or PLY."""

import base64
import json
import re
import struct
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resect.io.atomic import check_output, replacing_together
from resect.io.pictures import write_picture
from resect.io.ply import write_ply
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

MESH_SUFFIXES = (".glb", ".gltf", ".obj", ".ply")
_LINES_AT_ONCE = 50_000


def write_mesh(
    vertices: Array,
    triangles: Array,
    path: Path,
    *,
    texture: Array | None = None,
    uv: Array | None = None,
    colors: Array | None = None,
    z_up: bool = False,
) -> None:
    """Vertices (n, 3) and anticlockwise triangles (m, 3), in the format that the name's ending says.

    `texture` is a uint8 RGB picture, and `uv` (n, 2) runs from (0, 0) at its top left to (1, 1). Or give uint8 `colors`
    (n, 3). PLY takes its colours from the texture. OBJ keeps it beside itself, in NAME.obj.mtl and NAME.obj.jpg.
    `z_up` stands the mesh upright in glTF, where y is up; its coordinates stay as they are.
    """
    check_output(path, suffixes=MESH_SUFFIXES)
    if not len(triangles):
        raise InputError(f"there is no triangle to write to {path.name}")
    if (texture is None) != (uv is None):
        raise InputError("a texture and its uv coordinates go together")
    suffix = path.suffix.lower()
    with replacing_together(*([path] if texture is None else mesh_files(path))) as (new, *companions):
        if suffix == ".ply":
            if texture is not None and uv is not None:
                size = np.array(texture.shape[1::-1])
                columns, rows = np.clip(uv * size, 0, size - 1).astype(int).T
                colors = texture[rows, columns]
            grey = np.full((len(vertices), 3), 200, np.uint8)
            write_ply(np.asarray(vertices, float), grey if colors is None else colors, new, triangles=triangles)
        elif suffix == ".obj":
            _write_obj(
                vertices, triangles, new, uv, colors, None if texture is None else _write_material(texture, *companions)
            )
        else:
            document, data = _gltf(vertices, triangles, texture, uv, colors, z_up)
            new.write_bytes((_binary_gltf if suffix == ".glb" else _text_gltf)(document, data))


def mesh_files(path: Path) -> list[Path]:
    """All that is written for a textured mesh."""
    name = re.sub(r"[\s#]", "_", path.name)  # OBJ has no way to quote a name
    return [path, *(path.with_name(name + ending) for ending in (".mtl", ".jpg") if path.suffix.lower() == ".obj")]


def _write_material(texture: Array, material: Path, picture: Path) -> str:
    write_picture(texture, picture)
    material.write_text(f"newmtl photo\nKd 1 1 1\nKs 0 0 0\nmap_Kd {picture.name}\n", "utf-8", "surrogateescape")
    return material.name


def _write_obj(
    vertices: Array, triangles: Array, path: Path, uv: Array | None, colors: Array | None, material: str | None
) -> None:
    def write_rows(line: str, rows: Array) -> None:
        for start in range(0, len(rows), _LINES_AT_ONCE):
            piece = rows[start : start + _LINES_AT_ONCE]
            file.write(line * len(piece) % tuple(piece.ravel().tolist()))

    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        if material:
            file.write(f"mtllib {material}\nusemtl photo\n")
        if colors is None:
            write_rows("v %.11g %.11g %.11g\n", vertices)
        else:
            write_rows("v %.11g %.11g %.11g %.4f %.4f %.4f\n", np.column_stack([vertices, colors / 255]))
        if uv is None:
            write_rows("f %d %d %d\n", triangles + 1)
        else:
            write_rows("vt %.7g %.7g\n", uv * (1, -1) + (0, 1))
            write_rows("f %d/%d %d/%d %d/%d\n", np.repeat(triangles + 1, 2, axis=1))


def _bounds(rows: Array) -> Array:
    """(2, columns). NumPy reduces a long column much faster than many short rows."""
    return np.array([(column.min(), column.max()) for column in rows.T]).T


def _gltf(
    vertices: Array, triangles: Array, texture: Array | None, uv: Array | None, colors: Array | None, z_up: bool
) -> tuple[dict[str, Any], bytes]:
    data = bytearray()
    views: list[dict[str, Any]] = []
    accessors: list[dict[str, Any]] = []

    def view(content: bytes) -> int:
        views.append({"buffer": 0, "byteOffset": len(data), "byteLength": len(content)})
        data.extend(content + bytes(-len(content) % 4))
        return len(views) - 1

    def floats(rows: Array) -> int:
        rows = rows.astype("<f4")
        layout = {"componentType": 5126, "count": len(rows), "type": f"VEC{rows.shape[1]}"}
        bounds = dict(zip(("min", "max"), _bounds(rows).tolist(), strict=True))
        accessors.append({"bufferView": view(rows.tobytes()), **layout, **bounds})
        return len(accessors) - 1

    # Single precision would round map coordinates to half a metre, so the node carries their bulk.
    center = _bounds(vertices).mean(axis=0)
    attributes = {"POSITION": floats(vertices - center)}
    surface: dict[str, Any] = {"metallicFactor": 0}
    document: dict[str, Any] = {}
    if colors is not None:
        shown = colors / 255  # glTF's vertex colours are linear, not sRGB
        attributes["COLOR_0"] = floats(np.where(shown < 0.04045, shown / 12.92, ((shown + 0.055) / 1.055) ** 2.4))
    if texture is not None and uv is not None:
        attributes["TEXCOORD_0"] = floats(uv)
        Image.fromarray(texture).save(picture := BytesIO(), "JPEG", quality=95)
        document["images"] = [{"bufferView": view(picture.getvalue()), "mimeType": "image/jpeg"}]
        document["samplers"] = [{"wrapS": 33071, "wrapT": 33071}]  # clamped
        document["textures"] = [{"source": 0, "sampler": 0}]
        surface["baseColorTexture"] = {"index": 0}
    indices = view(triangles.astype("<u4").tobytes())
    accessors.append({"bufferView": indices, "componentType": 5125, "count": triangles.size, "type": "SCALAR"})
    turn = [-(0.5**0.5), 0, 0, 0.5**0.5] if z_up else [0, 0, 0, 1]
    document |= {
        "asset": {"version": "2.0", "generator": "resect"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"rotation": turn, "children": [1]}, {"mesh": 0, "translation": center.tolist()}],
        "meshes": [{"primitives": [{"attributes": attributes, "indices": len(accessors) - 1, "material": 0}]}],
        "materials": [{"pbrMetallicRoughness": surface, "doubleSided": True}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(data)}],
    }
    return document, bytes(data)


def _text_gltf(document: dict[str, Any], data: bytes) -> bytes:
    document["buffers"][0]["uri"] = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    return json.dumps(document).encode()


def _binary_gltf(document: dict[str, Any], data: bytes) -> bytes:
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(data), b"BIN") + data
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
