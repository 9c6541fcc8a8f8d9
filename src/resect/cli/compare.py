from pathlib import Path

from resect.cli.console import print_result
from resect.cli.options import Flag, Json


def compare(
    model: Path,
    reference: Path,
    /,
    *,
    plot: Path | None = None,
    keep_scale: Flag = False,
    json: Json = False,
) -> None:
    """Align a model's cameras to a reference, and measure their errors.

    Args:
        model: A folder of results, a COLMAP model, a table of poses, or a TUM or KITTI trajectory.
        reference: Any of the same. Errors are in its unit.
        plot: Draw the cameras and their errors in this .png, .svg or .pdf.
        keep_scale: Only turn and shift the model, so that an error of scale counts.
    """
    from resect.workflows.compare import compare

    report = compare(model, reference, plot=plot, keep_scale=keep_scale)
    lines = [
        f"{report['matched']:,} of the reference's {report['reference_poses']:,} poses matched by "
        f"{report['matched_by']}; the model is scaled by {report['scale']:.6g}."
    ]
    for title, key in (("Position error", "position"), ("Rotation error in degrees", "rotation_deg")):
        lines.append(f"{title}: {', '.join(f'{name} {value:.3g}' for name, value in report[key].items())}.")
    print_result(report, json, *lines)
