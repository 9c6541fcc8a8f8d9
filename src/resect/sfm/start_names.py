"""The names of the starts, apart from their code so that the command line can list them at once."""

from typing import Literal, TypeAlias, get_args

from resect.runtime.errors import InputError

Start: TypeAlias = Literal["auto", "continuous", "discrete"]


def checked_start(start: Start) -> Start:
    if start not in get_args(Start):
        raise InputError(f"there is no start {start!r}; choose from {', '.join(get_args(Start))}")
    return start
