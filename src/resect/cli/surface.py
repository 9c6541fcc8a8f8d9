from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from resect.cli.console import print_result, showing_progress
from resect.cli.options import Json, Seed, Threads


def _summary(report: dict[str, Any]) -> list[str]:
    spacing = " × ".join(dict.fromkeys(f"{own:.6g}" for own in report["spacing"]))
    held_out = "" if report["held_out_error"] is None else f", {report['held_out_error']:.3g} on held-out points"
    lines = [
        f"{report['points']:,} points to {report['columns']} × {report['rows']} nodes, {spacing} apart"
        + (f", in {report['crs']}." if report["crs"] else ", in no stated coordinate system."),
        f"Smoothing {report['smoothing']:.3g}; RMS error {report['rms_error']:.3g}{held_out}.",
    ]
    if report["outliers"] or report["outside"]:
        lines.append(f"Left out {report['outliers']:,} outliers and {report['outside']:,} points beyond the bounds.")
    if report["unmeasured"]:
        lines.append(f"Left out {report['unmeasured']:,} points whose height marks no data.")
    if report["no_data"]:
        lines.append(f"{report['no_data']:,} nodes are over {report['max_distance']:.3g} from any point: no data.")
    if ortho := report["ortho"]:
        lines.append(f"Orthophoto of {ortho['columns']} × {ortho['rows']} pixels, {ortho['spacing']:g} apart.")
    return lines


def surface(
    points: Path,
    out: Path,
    /,
    *,
    bounds: tuple[float, float, float, float] | None = None,
    spacing: float | None = None,
    tension: float = 0.0,
    smoothing: float | None = None,
    robust: Annotated[bool | None, Parameter(negative="--no-robust")] = None,
    max_distance: float | None = None,
    crs: str | None = None,
    ortho: Path | None = None,
    photos: Path | None = None,
    ortho_spacing: float | None = None,
    threads: Threads = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Grid scattered points, or make a survey's elevation model and orthophoto.

    Args:
        points: A table of x, y and z, a PLY file, or the folder of a reconstruction.
        out: .npy (row 0 is YMIN), .tif (GeoTIFF), a mesh (.ply, .obj, .glb, .gltf) or a shaded picture (.png, .jpg).
        bounds: XMIN XMAX YMIN YMAX. The outer nodes lie on them. By default just around the points.
        spacing: Between nodes. By default a round number that suits the points.
        tension: From 0, a thin plate, to 1, a membrane.
        smoothing: The weight of smoothness beside the points' 1. Chosen by cross-validation by default.
        robust: Leave out gross errors. The default for a reconstruction.
        max_distance: Nodes farther from any point have no data; inf fills them all. For a GeoTIFF or a
            reconstruction, it follows from the points' density by default.
        crs: The coordinate system of a file's points, or the one to put a reconstruction in, such as EPSG:32616.
        ortho: A GeoTIFF to write, of the reconstruction's photos draped over the surface.
        photos: The folder of those photos, if they have moved.
        ortho_spacing: The size of its pixels. By default that of the photos' pixels on the ground.
    """
    from resect.workflows.surface import grid_surface

    with showing_progress():
        report = grid_surface(
            points,
            out,
            bounds=bounds,
            spacing=spacing,
            tension=tension,
            smoothing=smoothing,
            robust=robust,
            max_distance=max_distance,
            crs=crs,
            ortho=ortho,
            photos=photos,
            ortho_spacing=ortho_spacing,
            threads=threads,
            seed=seed,
        )
    print_result(report, json, *_summary(report))
