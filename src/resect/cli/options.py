"""The options that commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeAlias

from cyclopts import Parameter

from resect.runtime.choices import Start

Flag: TypeAlias = Annotated[bool, Parameter(show_default=False)]
NoBrowser: TypeAlias = Annotated[Flag, Parameter(help="Only print the page's address.")]
Port: TypeAlias = Annotated[int, Parameter(help="For the page, on this machine only. 0 takes a free one.")]
Json: TypeAlias = Annotated[bool, Parameter(help="Print one JSON object, and nothing else.", show_default=False)]
Threads: TypeAlias = Annotated[int | None, Parameter(help="How many threads to use. Every core by default.")]
Scheduler: TypeAlias = Annotated[
    str | None, Parameter(help="The address of a Dask scheduler, whose workers then share the work.")
]
Seed: TypeAlias = Annotated[int, Parameter(help="For random sampling. The same seed gives the same result.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class MappingOptions:
    start: Start = "auto"
    """auto starts continuously, and tries the discrete start too if that looks doubtful."""
    geotags: Path | None = None
    """A CSV table or OpenDroneMap geo.txt to use in place of the photos' own geotags."""
    ignore_geotags: Flag = False
    """Use no geotags."""
    gcp: Path | None = None
    """Ground control points, as OpenDroneMap's gcp_list.txt."""
    check: Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)] = ()
    """Control points to hold out and measure the error with, separated by commas."""
    crs: str | None = None
    """For cameras.csv and points-crs.ply. By default the control points' system, or the local UTM zone."""


DEFAULT_MAPPING = MappingOptions()
