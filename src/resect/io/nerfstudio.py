"""nerfstudio's transforms.json: camera-to-world matrices for a camera with y up and z backward."""

import json
from pathlib import Path

import numpy as np

from resect.io.colmap_cameras import to_colmap
from resect.sfm.data import Reconstruction


def write_transforms(model: Reconstruction, path: Path, cloud: str) -> None:
    """The cameras are all fisheyes or all perspective, as the file has one model. The photos are in images/."""
    cameras = model.collection.cameras
    fisheye = cameras.models[0] == "fisheye"
    keys = ("fl_x", "fl_y", "cx", "cy", "k1", "k2", *(("k3", "k4") if fisheye else ("p1", "p2")))
    lenses = [
        {"w": width, "h": height, **dict(zip(keys, to_colmap("opencv", own, 4)[1].tolist(), strict=True))}
        for (width, height), own in zip(cameras.sizes.tolist(), cameras.intrinsics, strict=True)
    ]
    shared = len(lenses) == 1  # intrinsics at the top override those of frames
    frames = [
        {
            "file_path": f"images/{name}",
            "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]],
            **({} if shared else lenses[camera]),
        }
        for name, pose, camera in zip(model.names, model.poses * [1, -1, -1, 1], model.collection.camera, strict=True)
    ]
    document = {
        "camera_model": "OPENCV_FISHEYE" if fisheye else "OPENCV",
        **(lenses[0] if shared else {}),
        "applied_transform": np.eye(3, 4).tolist(),
        "ply_file_path": cloud,
        "frames": frames,
    }
    path.write_text(json.dumps(document, indent=1) + "\n")
