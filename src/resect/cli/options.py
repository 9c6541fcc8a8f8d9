"""The options that every command takes."""

from typing import Annotated, TypeAlias

from cyclopts import Parameter

Json: TypeAlias = Annotated[bool, Parameter(help="Print one JSON object, and nothing else.", show_default=False)]
Threads: TypeAlias = Annotated[int | None, Parameter(help="How many threads to use. Every core by default.")]
Seed: TypeAlias = Annotated[int, Parameter(help="For random sampling. The same seed gives the same result.")]
