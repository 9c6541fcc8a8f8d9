"""The contents of report.json."""

from typing import Any

import numpy as np

from resect import __version__
from resect.sfm.data import Reconstruction

FORMAT_VERSION = 1


def _cameras(model: Reconstruction) -> list[dict[str, Any]]:
    collection, cameras = model.collection, model.collection.cameras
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
        }
        for camera, photos in enumerate(np.bincount(collection.camera))
    ]


def _photos(model: Reconstruction) -> list[dict[str, Any]]:
    counts = model.observation_counts
    errors = np.bincount(model.photo, model.errors_px) / counts
    return [
        {"name": name, "camera": int(camera) + 1, "observations": int(count), "reprojection_px": round(float(error), 4)}
        for name, camera, count, error in zip(model.names, model.collection.camera, counts, errors, strict=True)
    ]


def _summary(model: Reconstruction) -> dict[str, Any]:
    return {
        "registered": len(model.names),
        "points": len(model.points),
        "observations": len(model.photo),
        "reprojection_px": round(float(model.point_errors_px.mean()), 4),
    }


def describe(models: list[Reconstruction], left_out: dict[str, str]) -> dict[str, Any]:
    """The figures at the top are those of the largest model."""
    return {
        "generator": f"resect {__version__}",
        "format_version": FORMAT_VERSION,
        "photos": sum(len(model.names) for model in models) + len(left_out),
        **_summary(models[0]),
        "left_out": [{"name": name, "reason": left_out[name]} for name in sorted(left_out)],
        "models": [
            {"path": f"sparse/{index}", **_summary(model), "cameras": _cameras(model), "photos": _photos(model)}
            for index, model in enumerate(models)
        ],
    }
