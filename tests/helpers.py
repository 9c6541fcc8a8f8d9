import numpy as np
import pycolmap

from resect.geometry.cameras import Cameras
from resect.io.colmap_cameras import to_colmap
from resect.synthetic.scoring import pose_errors


def cameras_of(*intrinsics, model="radial", size=(800, 600)):
    padded = np.array([[*own, *[0] * (8 - len(own))] for own in intrinsics], float)
    return Cameras((model,) * len(padded), np.array([size] * len(padded)), padded)


def truth_of(model, shoot):
    return shoot.poses[[shoot.names.index(name) for name in model.names]]


def errors_of(model, shoot):
    return pose_errors(model.poses, truth_of(model, shoot))


def write_database(path, collection, matches, first_id=1):
    """Written by pycolmap, so that our reader meets the real format."""
    starts = collection.features.starts
    with pycolmap.Database.open(path) as database:
        for camera, (name, size) in enumerate(zip(collection.cameras.models, collection.cameras.sizes, strict=True)):
            model_id, params = to_colmap(name, collection.cameras.intrinsics[camera])
            own = pycolmap.Camera(model=pycolmap.CameraModelId(model_id), width=size[0], height=size[1], params=params)
            own.camera_id, own.has_prior_focal_length = camera + 1, True
            database.write_camera(own, use_camera_id=True)
        for photo, name in enumerate(collection.names):
            image = pycolmap.Image(name=name, camera_id=collection.camera[photo] + 1, image_id=photo + first_id)
            database.write_image(image, use_image_id=True)
            keypoints = collection.features.keypoints[starts[photo] : starts[photo + 1], :2]
            database.write_keypoints(photo + first_id, keypoints.astype(np.float32))
        for pair, first, last in zip(matches.pairs, matches.starts[:-1], matches.starts[1:], strict=True):
            geometry = pycolmap.TwoViewGeometry(config=2)
            geometry.inlier_matches = (matches.features[first:last] - starts[pair]).astype(np.uint32)
            database.write_two_view_geometry(*(pair + first_id).tolist(), geometry)
