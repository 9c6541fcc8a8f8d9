"""The `resect` command: a module for each subcommand, which parses, calls one library function and prints."""

import gc
import io
import sys
from collections.abc import Callable

from cyclopts import App, CycloptsError, Group, Parameter

from resect import __version__
from resect.cli import (
    adjust,
    align,
    blend,
    calibrate,
    compare,
    demo,
    export,
    factor,
    find,
    fit,
    flow,
    map_database,
    reconstruct,
    route,
    sculpt,
    stabilize,
    stitch,
    surface,
    tour,
    view,
)
from resect.cli.console import fail
from resect.runtime.errors import ResectError

app = App(
    name="resect",
    help="Photos and video to cameras, 3D points and surfaces.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Models": [
        reconstruct.reconstruct, map_database.map_database, view.view, export.export, compare.compare, demo.demo,
    ],
    "Surfaces": [surface.surface, sculpt.sculpt],
    "Video": [route.route, tour.tour, stabilize.stabilize, stitch.stitch],
    "Pictures": [align.align, find.find, calibrate.calibrate, blend.blend, flow.flow],
    "Numbers": [adjust.adjust, fit.fit, factor.factor],
}  # fmt: skip
for title, commands in _COMMANDS.items():
    group = Group.create_ordered(title)
    for place, command in enumerate(commands):
        app.command(command, name="map" if command is map_database.map_database else None, group=group, sort_key=place)
app["--help"].group = app["--version"].group = Group.create_ordered("Options")


def main() -> None:
    # Imports make many lasting objects, and jobs few cycles: collecting often, or at exit, only costs time.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows, for one, cannot encode every name and sign
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = "--json" in sys.argv[1:]
    try:
        app(exit_on_error=False, print_error=False)
    except CycloptsError as error:
        error.verbose = False
        fail(f"{error} See `{' '.join(['resect', *(error.command_chain or ())])} --help`.", 2, as_json)
    except (ResectError, OSError) as error:
        fail(str(error), 1, as_json)
    except MemoryError:
        fail("out of memory; give a smaller input, or fewer --threads", 1, as_json)
    except KeyboardInterrupt:
        fail("interrupted", 130, as_json)
    finally:
        gc.freeze()
