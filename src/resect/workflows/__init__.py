"""Whole jobs, from paths to paths."""

from os import PathLike
from typing import TypeAlias

PathName: TypeAlias = str | PathLike[str]
