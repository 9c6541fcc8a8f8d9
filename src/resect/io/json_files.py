"""JSON files, with errors that name the file."""

import json
from pathlib import Path
from typing import Any

from resect.io.numbers import read_bytes
from resect.runtime.errors import InputError


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
