"""What commands show: progress on standard error, and the result on standard output."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from resect.runtime.progress import Listener, listening

_LISTED = 5  # photos named in a summary
_DOUBTFUL_FOCAL = 0.1  # twice the deviation that EXIF is trusted to


def _printable(text: str) -> str:
    """On one line, and with nothing in a file name that a terminal would act on."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def fail(message: str, status: int, as_json: bool) -> NoReturn:
    print(f"resect: {_printable(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    sys.exit(status)


class _Notices(Listener):
    def __init__(self) -> None:
        self._said = threading.Lock()

    def compiling(self) -> None:
        if self._said.acquire(blocking=False):
            print("resect: compiling for this machine. Later runs reuse the result.", file=sys.stderr)


class _Bars(_Notices):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        super().__init__()
        self.bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._tasks: dict[str, Any] = {}

    def started(self, stage: str, total: int | None) -> None:
        self._tasks[stage] = self.bars.add_task(stage, total=total)

    def advanced(self, stage: str) -> None:
        self.bars.advance(self._tasks[stage])

    def finished(self, stage: str) -> None:
        self.bars.remove_task(self._tasks.pop(stage))


@contextmanager
def showing_progress() -> Iterator[None]:
    with ExitStack() as stack:
        listener = _Bars() if sys.stderr.isatty() else _Notices()
        if isinstance(listener, _Bars):
            stack.enter_context(listener.bars)
        stack.enter_context(listening(listener))
        yield


def print_result(report: dict[str, Any], as_json: bool, *lines: str) -> None:
    """Empty lines are left out, and damage to the input is added."""
    damage = report.get("damage") and f"{report['damage']}."
    print(json.dumps(report) if as_json else "\n".join(_printable(line) for line in (*lines, damage) if line))


def _placement_lines(report: dict[str, Any]) -> list[str]:
    if not (origin := report["origin"]):
        return [f"Upright, but {report['placement']}."]
    lines = [
        f"In metres, {report['placement']}, at latitude {origin['latitude']:.5f}, longitude {origin['longitude']:.5f}."
    ]
    if rejected := report["rejected_geotags"]:
        lines.append(f"{len(rejected)} of {len(report['geotags'])} geotags were rejected as wrong.")
    changes = [
        camera["focal_px"] / camera["initial_focal_px"] - 1
        for camera in report["models"][0]["cameras"]
        if camera["focal_source"] == "exif"
    ]
    controlled = any(point["role"] == "control" for point in report["control_points"])
    if abs(change := max(changes, key=abs, default=0)) > _DOUBTFUL_FOCAL and not controlled:
        lines.append(
            f"The focal length came out {change:+.0%} from EXIF's. If the photos look straight down, the ground's "
            "depth below them may be as far off: give --gcp or --camera."
        )
    for point in report["control_points"]:
        errors = ", ".join(
            f"{axis} {point[axis]:+.3f} m" for axis in ("east", "north", "height") if point[axis] is not None
        )
        if point["role"] != "control":
            lines.append(
                f"{point['role'].capitalize()} point {point['name']}: {errors or 'fewer than two of its marks agree'}."
            )
    return lines


def _clip_lines(report: dict[str, Any]) -> list[str]:
    lines = []
    for clip in report["clips"]:
        posed = " and ".join(f"{own['frames']:,} in {own['path']}" for own in clip["trajectories"]) or "none"
        lines.append(f"{clip['name']}: {clip['keyframes']:,} keyframes of {clip['frames']:,} frames. Posed: {posed}.")
        lines += [f"{clip['damage']}."] * bool(clip["damage"])
    if turns := report["assumed_scales"]:
        lines.append(f"At {turns} of its turns no point carries the scale across; the speed is taken to be unchanged.")
    return lines


def print_report(report: dict[str, Any], out: Path | None, as_json: bool, *more: str) -> None:
    lines = [
        f"{report['registered']} of {report['photos']} photos placed, {report['points']:,} points, "
        f"mean reprojection error {report['reprojection_px']:.2f} px, in {report['seconds']['total']:.1f} s."
    ]
    lines += _placement_lines(report) + _clip_lines(report)
    if others := report["models"][1:]:
        lines.append(f"Not connected to those: {sum(m['registered'] for m in others)} photos, in sparse/1 and up.")
    lines += [f"Left out {photo['name']}: {photo['reason']}." for photo in report["left_out"][:_LISTED]]
    if len(report["left_out"]) > _LISTED:
        lines.append(f"{len(report['left_out']) - _LISTED} more are left out; report.json gives each reason.")
    if out:
        written = dict.fromkeys("/".join(name.split("/")[: 1 + name.startswith("sparse/")]) for name in report["files"])
        lines.append(f"Wrote {out}: {', '.join(written)}, report.json.")
    print_result(report, as_json, *lines, *more)
