"""The reports and result folders of route, tour, stabilize and stitch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from resect import __version__
from resect.io.json_files import read_json
from resect.io.output_folder import REPORT, OutputFolder
from resect.runtime.errors import InputError


def report_of(command: str, **fields: Any) -> dict[str, Any]:
    return {"generator": f"resect {__version__}", "command": command, "version": 1, **fields}


def folder_for(command: str, out: Path, entries: Sequence[str], inputs: Sequence[Path]) -> OutputFolder:
    """It may hold earlier results only of the same command, and none that is an input now."""
    folder = OutputFolder(out, entries, inputs)
    for path in inputs:
        if any(path.resolve().is_relative_to((out / entry).resolve()) for entry in entries):
            raise InputError(f"the results would replace the input {path}; give another folder")
    if (out / REPORT).exists() and read_json(out / REPORT).get("command") != command:
        raise InputError(f"{out} holds the results of another command; give a new or empty folder")
    return folder
