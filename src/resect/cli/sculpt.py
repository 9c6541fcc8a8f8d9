import sys
from pathlib import Path
from typing import Any

from resect.cli.console import print_result
from resect.cli.options import Json, NoBrowser, Port


def _summary(report: dict[str, Any]) -> list[str]:
    if "triangles" not in report:
        return [f"Saved {report['constraints']} constraints." if report["files"] else "Nothing was saved."]
    lines = [f"{report['triangles']:,} triangles from {report['constraints']} constraints."]
    if places := [f"({x:.0f}, {y:.0f})" for x, y in report["anchored"]]:
        listed = ", ".join(places[:5]) + (f" and {len(places) - 5} more" if len(places) > 5 else "")
        lines.append(f"Anchored, for want of a height constraint: the surface around {listed}.")
    return lines


def sculpt(
    photo: Path,
    out: Path | None = None,
    /,
    *,
    constraints: Path | None = None,
    port: Port = 0,
    no_browser: NoBrowser = False,
    json: Json = False,
) -> None:
    """Give one photo a 3D shape by drawing on it in the browser, or build a mesh from what was drawn.

    Args:
        photo: The picture, which is also the texture.
        out: Build this .glb, .gltf, .obj or .ply from the saved constraints, without the editor.
        constraints: The JSON file to read and to save to. By default PHOTO with .sculpt.json added.
    """
    from resect.workflows.sculpt import sculpt

    if out:
        report = sculpt(photo, out, constraints=constraints)
    else:
        from resect.workflows.sculpt_editor import editing

        with editing(photo, constraints=constraints, port=port, browser=not no_browser) as (server, editor):
            print(f"The editor is at {server.url}\nClose it with Done, or with Ctrl-C here.", file=sys.stderr)
            server.wait()
        report = editor.report()
    print_result(report, json, *_summary(report))
