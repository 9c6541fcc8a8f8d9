"""The contents of report.json."""

from dataclasses import asdict
from typing import Any

import numpy as np

from resect import __version__
from resect.io.survey_files import MapFrame
from resect.runtime.arrays import Array
from resect.sfm.anchors import Anchors
from resect.sfm.component import Component
from resect.sfm.data import Reconstruction

FORMAT_VERSION = 1
_UNPLACED: dict[str, Any] = {"geotags": [], "rejected_geotags": [], "flight_offsets": [], "control_points": []}


def _cameras(model: Reconstruction) -> list[dict[str, Any]]:
    collection, cameras = model.collection, model.collection.cameras
    readouts = collection.cues.readouts[np.unique(collection.camera, return_index=True)[1]]
    return [
        {
            "id": camera + 1,
            "model": cameras.models[camera],
            "width": int(cameras.sizes[camera, 0]),
            "height": int(cameras.sizes[camera, 1]),
            "photos": int(photos),
            "focal_px": float(cameras.focals[camera]),
            "initial_focal_px": float(collection.expected_intrinsics[camera, 0]),
            "focal_source": collection.focal_sources[camera],
            "readout_s": round(float(readouts[camera]), 5) or None,
        }
        for camera, photos in enumerate(np.bincount(collection.camera))
    ]


def _photos(model: Reconstruction, deviations: Array) -> list[dict[str, Any]]:
    counts = model.observation_counts
    errors = np.bincount(model.photo, model.errors_px) / counts
    return [
        {
            "name": name,
            "camera": int(camera) + 1,
            "observations": int(count),
            "reprojection_px": round(float(error), 4),
            "position_deviation": float(f"{deviation:.3g}"),
        }
        for name, camera, count, error, deviation in zip(
            model.names, model.collection.camera, counts, errors, deviations, strict=True
        )
    ]


def _metres(vector: Array) -> dict[str, float | None]:
    return {
        axis: round(float(x), 4) if np.isfinite(x) else None
        for axis, x in zip(("east", "north", "height"), vector, strict=True)
    }


def _geotags(model: Reconstruction, anchors: Anchors) -> dict[str, Any]:
    """Residuals are a tag less its camera's centre, and so include its flight's offset."""
    cues = model.collection.cues
    tagged, residuals = np.flatnonzero(cues.tagged).tolist(), cues.geotags - model.centers
    rejected = (anchors.tag_weights[:, 0] == 0) & anchors.tag_weights.any()
    flights = np.unique(anchors.flights[anchors.tag_weights[:, 0] > 0]).tolist()
    return {
        "geotags": [
            {
                "name": model.names[k],
                **_metres(residuals[k]),
                "flight": int(anchors.flights[k]),
                "rejected": bool(rejected[k]),
            }
            for k in tagged
        ],
        "rejected_geotags": [model.names[k] for k in tagged if rejected[k]],
        "flight_offsets": [{"flight": flight, **_metres(anchors.offsets[flight])} for flight in flights],
    }


def _control_points(model: Reconstruction, anchors: Anchors) -> dict[str, Any]:
    """Errors are where the cameras see a point, less where it was surveyed."""
    control, errors = model.collection.control, anchors.control.points - model.collection.control.positions
    offered, agreeing = (
        np.bincount(own, minlength=len(errors))
        for own in (control.mark_points, control.mark_points[anchors.control.marks])
    )
    roles = np.select(
        [agreeing < 2, control.is_check, anchors.control_weights[:, 0] > 0], ["unseen", "check", "control"], "rejected"
    )
    return {
        "control_points": [
            {
                "name": name,
                "role": str(roles[k]),
                **_metres(errors[k]),
                "marks": int(offered[k]),
                "marks_used": int(agreeing[k]),
            }
            for k, name in enumerate(control.names)
        ]
    }


def _component(component: Component) -> dict[str, Any]:
    model, anchors = component.model, component.placement.anchors
    report = {
        "registered": len(model.names),
        "points": len(model.points),
        "observations": len(model.photo),
        "reprojection_px": round(float(model.point_errors_px.mean()), 4),
        "start": {"method": component.start, "reason": component.why_that_start},
        "vetoed_pairs": component.vetoed_pairs,
        "assumed_scales": component.assumed_scales,
        "scale": "metres" if anchors else "unknown",
        "placement": f"from {component.placement.note}"
        if anchors
        else f"the scale is unknown: {component.placement.note}",
    }
    return report | _geotags(model, anchors) | _control_points(model, anchors) if anchors else report | _UNPLACED


def describe(
    components: list[Component], deviations: list[Array], left_out: dict[str, str], frame: MapFrame | None
) -> dict[str, Any]:
    """`frame` is None unless some model is on the map. The figures at the top are those of the largest model."""
    reports = [_component(component) for component in components]
    origins = [asdict(frame.origin) if frame and component.placement.anchors else None for component in components]
    return {
        "generator": f"resect {__version__}",
        "format_version": FORMAT_VERSION,
        "photos": sum(report["registered"] for report in reports) + len(left_out),
        **reports[0],
        "origin": origins[0],
        "coordinates": frame.description if frame else None,
        "left_out": [{"name": name, "reason": left_out[name]} for name in sorted(left_out)],
        "models": [
            {
                "path": f"sparse/{k}",
                **reports[k],
                "origin": origins[k],
                "cameras": _cameras(own.model),
                "photos": _photos(own.model, deviations[k]),
            }
            for k, own in enumerate(components)
        ],
    }
