"""The names of the export formats, apart from their writers so that the command line can list them at once."""

from typing import Literal, TypeAlias

ExportFormat: TypeAlias = Literal["splat", "nerfstudio", "colmap-text", "ply", "bal", "bundler", "tum"]
