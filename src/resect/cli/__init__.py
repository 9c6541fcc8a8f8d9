"""The `resect` command: a module for each subcommand, which parses, calls one library function and prints."""

import gc
import sys

from cyclopts import App, CycloptsError, Parameter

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
app.command(reconstruct.reconstruct)
app.command(map_database.map_database, name="map")
app.command(view.view)
app.command(export.export)
app.command(compare.compare)
app.command(adjust.adjust)
app.command(factor.factor)
app.command(fit.fit)
app.command(align.align)
app.command(find.find)
app.command(calibrate.calibrate)
app.command(surface.surface)
app.command(blend.blend)
app.command(sculpt.sculpt)
app.command(flow.flow)
app.command(route.route)
app.command(tour.tour)
app.command(stabilize.stabilize)
app.command(stitch.stitch)
app.command(demo.demo)


def main() -> None:
    # Imports make many lasting objects, and jobs few cycles: collecting often, or at exit, only costs time.
    gc.set_threshold(200_000)
    as_json = "--json" in sys.argv[1:]
    try:
        app(exit_on_error=False, print_error=False)
    except CycloptsError as error:
        error.verbose = False
        fail(f"{error} See `{' '.join(['resect', *(error.command_chain or ())])} --help`.", 2, as_json)
    except (ResectError, OSError) as error:
        fail(str(error), 1, as_json)
    except MemoryError:
        fail("out of memory; use fewer photos or fewer --threads", 1, as_json)
    except KeyboardInterrupt:
        fail("interrupted", 130, as_json)
    finally:
        gc.freeze()
