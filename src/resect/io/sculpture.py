"""A photo's constraints as JSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from resect.io.atomic import replacing
from resect.runtime.errors import InputError, naming
from resect.splines.constraints import Constraint, Sculpture

FORMAT, VERSION = "resect-sculpture", 1
_MAX_BYTES = 64 << 20


def _check_keys(entry: Any, required: tuple[str, ...], optional: tuple[str, ...]) -> None:
    if not isinstance(entry, dict):
        raise InputError(f"expected an object with {' and '.join(required)}")
    if unknown := [key for key in entry if key not in (*required, *optional)]:
        raise InputError(f"{unknown[0]!r:.40} is not one of {', '.join((*required, *optional))}")
    if missing := [key for key in required if key not in entry]:
        raise InputError(f"{missing[0]!r} is missing")


def from_document(document: Any) -> Sculpture:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'these are not sculpting constraints, which have "format": "{FORMAT}"')
    if (version := document.get("version")) != VERSION:
        raise InputError(f"the format's version is {version!r:.40}, and this resect reads version {VERSION}")
    _check_keys(document, ("format", "version", "size", "constraints"), ("resolution",))
    if not isinstance(document["constraints"], list):
        raise InputError("the constraints must be a list")
    constraints = []
    for number, entry in enumerate(document["constraints"], 1):
        with naming(f"constraint {number}"):
            _check_keys(entry, ("kind", "points"), ("height", "normal"))
            constraints.append(Constraint(**entry))
    return Sculpture(document["size"], tuple(constraints), document.get("resolution", Sculpture.resolution))


def to_document(sculpture: Sculpture) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "size": list(sculpture.size),
        "resolution": sculpture.resolution,
        "constraints": [
            {name: np.asarray(value).tolist() for name, value in vars(constraint).items() if value is not None}
            for constraint in sculpture.constraints
        ],
    }


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"{key!r:.40} is given twice")
        entries[key] = value
    return entries


def read_sculpture(path: Path) -> Sculpture:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES >> 20} MB")
    try:
        return from_document(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None


def write_sculpture(sculpture: Sculpture, path: Path) -> None:
    """A constraint a line, so that versions compare well."""
    document = to_document(sculpture)
    lines = ",\n".join(json.dumps(constraint) for constraint in document.pop("constraints"))
    with replacing(path) as new:
        new.write_text(f'{json.dumps(document)[:-1]}, "constraints": [\n{lines}\n]}}\n', "utf-8")
