import json as json_text
import sys
from pathlib import Path

from resect.cli.options import Json, NoBrowser, Port


def view(
    out: Path,
    /,
    *,
    photos: Path | None = None,
    port: Port = 0,
    no_browser: NoBrowser = False,
    json: Json = False,
) -> None:
    """Show a model's points and cameras in the browser. Click a camera to see its photo.

    Args:
        out: A folder of results, or a COLMAP model.
        photos: The folder of the photos, if it is not where the model was made from.
    """
    from resect.workflows.view import viewing

    with viewing(out, photos=photos, port=port, browser=not no_browser) as server:
        if json:
            print(json_text.dumps({"url": server.url}), flush=True)
        else:
            print(f"The model is at {server.url}\nStop with Ctrl-C.", file=sys.stderr)
        server.wait()
