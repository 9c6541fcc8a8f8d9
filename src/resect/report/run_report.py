"""report.html: what a run found, for a reader who will not open the model. It has no script, and is cheap to draw."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from resect.report.drawings import overlap, views
from resect.report.pages import write_page
from resect.report.thumbnails import cheap_thumbnails
from resect.runtime.arrays import lengths
from resect.sfm.data import Reconstruction

PAGE = "report.html"
_MOST_THUMBNAILS = 12
_MOST_DRAWN = 4  # models; the others have only their tables
_FEW_POINTS = 30
_LOOSE_FIT = 1e-3  # of the focal length: a milliradian
_UNSURE = 0.02  # of the cameras' spread


def _doubts(model: Reconstruction, photos: list[dict[str, Any]]) -> list[str]:
    """For each photo, why it is weakly placed; or nothing."""
    spread = np.sqrt(np.mean(lengths(model.centers - model.centers.mean(axis=0)) ** 2))
    errors, deviations = (np.array([own[key] for own in photos]) for key in ("reprojection_px", "position_deviation"))
    tests = {
        "few points": model.observation_counts < _FEW_POINTS,
        "loose fit": errors > np.maximum(1.5, _LOOSE_FIT * model.collection.focals),
        # Geotags leave the whole model uncertain by their own error, which is no fault of one photo.
        "uncertain position": deviations > max(_UNSURE * spread, 3 * np.median(deviations)),
    }
    return [", ".join(word for word, failed in tests.items() if failed[k]) for k in range(len(photos))]


def _verdict(report: dict[str, Any], weak: int) -> dict[str, Any]:
    """It judges how well the photos agree with each other, which is all that a run can know."""
    lost = [photo for photo in report["left_out"] if "exact copy" not in photo["reason"]]
    placed, given, others = (
        report["registered"],
        report["photos"] - len(report["left_out"]) + len(lost),
        len(report["models"]) - 1,
    )
    rejected = sum(point["role"] == "rejected" for point in report["control_points"])
    notes = {
        f"The photos fall into {others + 1} separate models. Take photos that link them.": others,
        f"Left out: {len(lost)}. The reasons are below.": lost,
        f"Weakly placed: {weak}. Take more photos near those marked below, from other positions.": weak,
        f"Geotags that contradict the photos and were not used: {len(report['rejected_geotags'])}.": report[
            "rejected_geotags"
        ],
        f"Control points that contradict the photos and were not used: {rejected}. Check their marks.": rejected,
        "Two photos cannot check each other. Take a third.": placed < 3,
        "The scale is assumed across a turn on the spot. Keep moving as you turn.": report["assumed_scales"],
    }
    found = [note for note, applies in notes.items() if applies]
    if placed - weak < 0.7 * given:
        return {
            "grade": "poor",
            "headline": "Much of this shoot is missing from the model, or weakly placed",
            "notes": found,
        }
    if found:
        return {"grade": "fair", "headline": "The model is usable, with some things to check", "notes": found}
    return {"grade": "good", "headline": "Every photo is placed, and they agree well", "notes": found}


def write_report_page(
    report: dict[str, Any], models: Sequence[Reconstruction], photos: Mapping[str, Path], folder: Path
) -> None:
    """`report` is as in report.json, with its `seconds`; `photos` leads from names to files, for thumbnails."""
    sections = []
    for k, (model, own) in enumerate(zip(models, report["models"], strict=True)):
        doubts = _doubts(model, own["photos"])
        drawings = {"views": views(model, doubts), "overlap": overlap(model)} if k < _MOST_DRAWN else {"views": []}
        sections.append(
            own | drawings | {"photos": [a | {"doubt": b} for a, b in zip(own["photos"], doubts, strict=True)]}
        )
    weak = [photo["name"] for photo in sections[0]["photos"] if photo["doubt"]]
    names = models[0].names
    sample = [names[k] for k in np.unique(np.linspace(0, len(names) - 1, 4).astype(int))]
    wanted = dict.fromkeys([*(photo["name"] for photo in report["left_out"]), *weak, *sample])
    thumbnails = cheap_thumbnails({name: photos[name] for name in wanted if name in photos}, _MOST_THUMBNAILS)
    verdict = _verdict(report, len(weak))
    write_page(
        PAGE, folder / PAGE, report=report, models=sections, verdict=verdict, thumbnails=thumbnails, sample=sample
    )
