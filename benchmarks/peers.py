"""Handing our synthetic problems to COLMAP, and reading its answers."""

import numpy as np
import pycolmap

from resect.io.colmap_cameras import to_colmap


def write_database(path, collection, matches, first_id=1):
    """By pycolmap, so that it is the real format."""
    starts = collection.features.starts
    with pycolmap.Database.open(path) as database:
        for camera, (name, size) in enumerate(zip(collection.cameras.models, collection.cameras.sizes, strict=True)):
            model_id, params = to_colmap(name, collection.cameras.intrinsics[camera])
            own = pycolmap.Camera(model=pycolmap.CameraModelId(model_id), width=size[0], height=size[1], params=params)
            own.camera_id, own.has_prior_focal_length = camera + 1, True
            database.write_camera(own, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera + 1)
            rig.add_ref_sensor(own.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for photo, name in enumerate(collection.names):
            frame = pycolmap.Frame(rig_id=collection.camera[photo] + 1, frame_id=photo + first_id)
            image = pycolmap.Image(name=name, camera_id=collection.camera[photo] + 1, image_id=photo + first_id)
            database.write_image(image, use_image_id=True)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            keypoints = collection.features.keypoints[starts[photo] : starts[photo + 1], :2]
            database.write_keypoints(photo + first_id, keypoints.astype(np.float32))
        for pair, first, last in zip(matches.pairs, matches.starts[:-1], matches.starts[1:], strict=True):
            geometry = pycolmap.TwoViewGeometry(config=2)
            geometry.inlier_matches = (matches.features[first:last] - starts[pair]).astype(np.uint32)
            database.write_two_view_geometry(*(pair + first_id).tolist(), geometry)


def poses_of(model):
    """The names and world_from_cam poses of a COLMAP model."""
    images = [image for image in model.images.values() if image.has_pose]
    return [image.name for image in images], np.array([image.cam_from_world().inverse().matrix() for image in images])


def global_mapper_poses(collection, matches, folder):
    """The names and world_from_cam poses of the largest model that COLMAP's global mapper finds."""
    write_database(folder / "matches.db", collection, matches)
    with pycolmap.Database.open(folder / "matches.db") as database:  # its own two-view geometry, from our matches
        for pair_id, geometry in zip(*database.read_two_view_geometries(), strict=True):
            database.write_matches(*pycolmap.pair_id_to_image_pair(pair_id), geometry.inlier_matches)
        database.clear_two_view_geometries()
    pycolmap.geometric_verification(folder / "matches.db")
    models = pycolmap.global_mapping(folder / "matches.db", folder, folder).values()
    return poses_of(max(models, key=lambda model: model.num_reg_images(), default=pycolmap.Reconstruction()))
