"""Errors that the user can act on. The command line prints them as one line."""

from collections.abc import Iterator
from contextlib import contextmanager


class ResectError(Exception):
    """A job cannot be done; the message names the cause and the remedy."""


class InputError(ResectError, ValueError):
    """A file or an argument is not what it has to be."""


class ClusterError(ResectError):
    """A Dask cluster cannot be reached, or cannot do the job."""


class InfeasibleError(ResectError):
    """An optimiser's constraints contradict each other."""


class NoModelError(ResectError):
    """The data do not determine the model that was asked for."""


class ReconstructionError(ResectError):
    """The input is readable, but does not determine a 3D model."""


@contextmanager
def naming(what: object) -> Iterator[None]:
    """Puts the file, or the part of one, before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
