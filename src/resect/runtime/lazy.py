"""Public names that are imported on first use, so that `resect --help` does not wait for NumPy and Numba."""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_names(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for the names that its file imports under `if TYPE_CHECKING:`."""
    block = next(node for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.If))
    homes = {
        own.name: str(line.module) for line in block.body if isinstance(line, ast.ImportFrom) for own in line.names
    }

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return import_module(f"{package}.{name}")
        return getattr(import_module(homes[name]), name)

    return get, lambda: sorted(homes)
