"""Readers and writers. Where nothing else knows a format, the floor is the bare parse or dump of the same bytes."""

import csv
import json
import shutil
import zlib
from xml.etree import ElementTree

import cv2
import numpy as np
import pycolmap
import scipy.io
from scipy.spatial.transform import Rotation

from breadth import Race, case
from resect.geometry.cameras import Cameras
from resect.geometry.map_frames import Origin
from resect.geometry.rotations import quaternion_from_rotation, rotation_from_vector
from resect.geometry.trajectory import Trajectory
from resect.io import bal, flo, g2o, gpx, matrices, meshes, numbers, paths, pictures, ply, trajectories
from resect.io.colmap_model import Numbering, write_colmap_model
from resect.io.colmap_reader import read_colmap_model
from resect.io.geotiff import write_geotiff
from resect.io.number_tables import read_columns, read_matrix
from resect.io.pair_list import read_pairs
from resect.io.pose_files import read_poses
from resect.io.positions import read_control, read_geotags
from resect.io.tours import read_tour, write_tour
from resect.io.video import Video, write_video
from resect.route.tours import Tour
from resect.sfm.data import Collection, Features, Reconstruction, Tracks
from resect.sfm.plain_adjustment import BalScene
from resect.surface.grid import Grid
from resect.synthetic.shoots import orbit

ORIGIN = Origin(47.3, 8.6, 400)


def random_model(observations, rng):
    """2,000 observations a photo, and from two to seven of a point. Half of the keypoints are observed."""
    photos, starts = observations // 2000, np.cumsum([0, *rng.integers(2, 8, observations // 2)])
    starts = starts[starts <= observations]
    view = np.arange(starts[-1])
    tracks = Tracks(starts, (view % photos * 4000 + rng.permutation(4000)[view // photos]).astype(np.int32))
    keypoints = rng.random((4000 * photos, 3), np.float32).astype(float) * 1000
    features = Features(4000 * np.arange(photos + 1), keypoints, rng.integers(0, 256, keypoints.shape, np.uint8))
    cameras = Cameras.centered("radial", np.array([[1000, 1000]]), np.array([900.0]))
    collection = Collection.of(photo_names(photos), np.zeros(photos, int), cameras, ["exif"], features)
    return Reconstruction(collection, orbit(rng, photos), rng.normal(size=(len(tracks), 3)), tracks)


def photo_names(count):
    return [f"flight/{k:06d}.jpg" for k in range(count)]


def colmap_races(size, rng, folder, is_text):
    model = random_model(size, rng)
    numbering = Numbering(np.array([1]), [None], np.arange(len(model.points)) + 1, is_text)
    write_colmap_model(model, folder / "model", numbering)
    theirs = pycolmap.Reconstruction(folder / "model")

    def ours():
        shutil.rmtree(folder / "ours", ignore_errors=True)
        write_colmap_model(model, folder / "ours", numbering)

    def peer():
        shutil.rmtree(folder / "peer", ignore_errors=True)
        (folder / "peer").mkdir()
        (theirs.write_text if is_text else theirs.write_binary)(folder / "peer")

    return Race(lambda: read_colmap_model(folder / "model"), lambda: pycolmap.Reconstruction(folder / "model")), Race(
        ours, peer
    )


@case(peer="pycolmap", size=100_000, unit="observations")
def read_colmap_binary(size, rng, folder):
    return colmap_races(size, rng, folder, False)[0]


@case(peer="pycolmap", size=100_000, unit="observations")
def write_colmap_binary(size, rng, folder):
    return colmap_races(size, rng, folder, False)[1]


@case(peer="pycolmap", size=10_000, unit="observations")
def read_colmap_text(size, rng, folder):
    return colmap_races(size, rng, folder, True)[0]


@case(peer="pycolmap", size=10_000, unit="observations")
def write_colmap_text(size, rng, folder):
    return colmap_races(size, rng, folder, True)[1]


def bal_scene(size, rng):
    model = random_model(size, rng)
    cameras = model.rotations, model.centers, model.intrinsics[:, [0, 4, 5]]
    scene = BalScene(*cameras, model.points, model.photo, model.tracks.point, rng.normal(0, 300, (len(model.photo), 2)))
    return scene, bal.BundlerExtras(model.colors, model.tracks.features % 4000, np.ones(len(model.names), bool))


@case(peer="GTSAM", size=14_000, unit="observations")
def read_bal(size, rng, folder):
    import gtsam

    numbers.write_lines(path := folder / "bal.txt", bal.bal_lines(bal_scene(size, rng)[0]), False)
    return Race(lambda: bal.read_bal(path, numbers.read_bytes(path)), lambda: gtsam.readBal(str(path)))


@case(peer="GTSAM", size=14_000, unit="observations")
def write_bal(size, rng, folder):
    import gtsam

    scene, path = bal_scene(size, rng)[0], folder / "bal.txt"
    (ours := lambda: numbers.write_lines(path, bal.bal_lines(scene), False))()
    theirs = gtsam.readBal(str(path))
    return Race(ours, lambda: gtsam.writeBAL(str(path), theirs))


@case(peer="GTSAM", size=14_000, unit="observations")
def read_bundler(size, rng, folder):
    import gtsam

    numbers.write_lines(path := folder / "bundle.out", bal.bundler_lines(*bal_scene(size, rng)), False)
    return Race(
        lambda: bal.read_bundler(path, numbers.read_bytes(path)), lambda: gtsam.SfmData.FromBundlerFile(str(path))
    )


@case(peer="numpy.savetxt of the observations", size=14_000, unit="observations")
def write_bundler(size, rng, folder):
    (scene, extras), path = bal_scene(size, rng), folder / "bundle.out"
    table = np.column_stack([scene.camera, extras.keys, scene.pixels])
    return Race(
        lambda: numbers.write_lines(path, bal.bundler_lines(scene, extras), False),
        lambda: np.savetxt(path, table, "%d %d %.17g %.17g"),
    )


def random_walk(size, rng):
    turns = rotation_from_vector.evaluate(rng.normal(size=(size, 3)))
    return Trajectory(np.arange(size) / 30, turns, rng.normal(size=(size, 3)).cumsum(axis=0))


def pose_rows(walk):
    return np.column_stack([walk.centers, np.roll(quaternion_from_rotation.evaluate(walk.world_from_cam), -1, axis=1)])


def pose_graph(size, rng, path):
    rows, ids, information = pose_rows(random_walk(size, rng)), np.arange(size), np.eye(6)[np.triu_indices(6)] * 100
    edges = np.column_stack([ids, np.roll(ids, 1), rows, np.tile(information, (size, 1))])
    vertices = numbers.lines_of(np.column_stack([ids, rows]), "VERTEX_SE3:QUAT %d" + " %g" * 7)
    numbers.write_lines(path, [*vertices, *numbers.lines_of(edges, "EDGE_SE3:QUAT %d %d" + " %g" * 28)], False)
    return path


@case(peer="GTSAM", size=1000, unit="poses")
def read_g2o(size, rng, folder):
    import gtsam

    path = pose_graph(size, rng, folder / "graph.g2o")
    return Race(lambda: g2o.read_g2o(path, numbers.read_bytes(path)), lambda: gtsam.readG2o(str(path), True))


@case(peer="GTSAM", size=1000, unit="poses")
def write_g2o(size, rng, folder):
    import gtsam

    path = pose_graph(size, rng, folder / "graph.g2o")
    (graph, text), theirs = g2o.read_g2o(path, path.read_bytes()), gtsam.readG2o(str(path), True)
    return Race(
        lambda: numbers.write_lines(path, g2o.g2o_lines(graph.poses, text), False),
        lambda: gtsam.writeG2o(*theirs, str(path)),
    )


@case(peer="pandas", size=30_000)
def read_table(size, rng, folder):
    import pandas

    numbers.write_lines(
        path := folder / "a.csv", ["x,y,z", *numbers.lines_of(rng.random((size, 3)) * 1e4, "%.3f,%.3f,%.3f")], False
    )
    return Race(lambda: read_columns(path, {axis: [axis] for axis in "xyz"}, "xyz"), lambda: pandas.read_csv(path))


def gapped(size, rng):
    return np.where(rng.random((size, 100)) < 0.3, np.nan, rng.normal(size=(size, 100)))


@case(peer="pandas", size=1000, unit="rows of 100")
def read_text_matrix(size, rng, folder):
    import pandas

    matrices.write_matrix(path := folder / "a.csv", gapped(size, rng))
    return Race(lambda: read_matrix(path), lambda: pandas.read_csv(path, header=None).to_numpy())


@case(peer="pandas", size=200, unit="rows of 100")
def write_text_matrix(size, rng, folder):
    import pandas

    matrix, path = gapped(size, rng), folder / "a.csv"
    return Race(
        lambda: matrices.write_matrix(path, matrix),
        lambda: pandas.DataFrame(matrix).to_csv(path, header=False, index=False),
    )


@case(peer="SciPy", size=1000, unit="rows of 100")
def read_matlab(size, rng, folder):
    scipy.io.savemat(path := folder / "a.mat", {"M": gapped(size, rng)}, do_compression=True)
    return Race(lambda: matrices.read_weighted_matrix(path), lambda: scipy.io.loadmat(path))


@case(peer="numpy.loadtxt and SciPy's Rotation", size=10_000, unit="poses")
def read_trajectory(size, rng, folder):
    trajectories.write_trajectory(random_walk(size, rng), path := folder / "walk.txt")
    return Race(
        lambda: trajectories.read_trajectory(path), lambda: Rotation.from_quat(np.loadtxt(path)[:, 4:]).as_matrix()
    )


@case(peer="numpy.savetxt", size=3000, unit="poses")
def write_trajectory(size, rng, folder):
    walk, path = random_walk(size, rng), folder / "walk.txt"
    return Race(
        lambda: trajectories.write_trajectory(walk, path),
        lambda: np.savetxt(path, np.c_[walk.times, pose_rows(walk)], "%.12g"),
    )


def named_table(path, header, rows):
    """Returns the floor: the same cells as Python strings."""
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return lambda: list(csv.reader(path.read_text().splitlines()))


@case(peer="csv.reader", size=1000, unit="photos", floor=True)
def geotags(size, rng, folder):
    names, places = photo_names(size), ORIGIN.to_geodetic(rng.normal(0, 100, (size, 3))).round(7).tolist()
    rows = [(name, *place) for name, place in zip(names, places, strict=True)]
    return Race(
        lambda: read_geotags(folder / "a.csv", names),
        named_table(folder / "a.csv", ["image", "lon", "lat", "alt"], rows),
    )


@case(peer="csv.reader", size=300, unit="marks", floor=True)
def control_points(size, rng, folder):
    names, places = photo_names(size), ORIGIN.to_geodetic(rng.normal(0, 100, (size, 3))).round(7).tolist()
    rows = [(*places[k // 5], 10.5, 20.5, name, f"p{k // 5}") for k, name in enumerate(names)]
    return Race(lambda: read_control(folder / "a.csv", names), named_table(folder / "a.csv", ["EPSG:4326"], rows))


@case(peer="csv.reader", size=3000, unit="pairs", floor=True)
def pairs(size, rng, folder):
    names = photo_names(size // 20)
    return Race(
        lambda: read_pairs(folder / "a.csv", names),
        named_table(folder / "a.csv", [], rng.choice(names, (size, 2)).tolist()),
    )


@case(peer="csv.reader", size=1000, unit="photos", floor=True)
def pose_table(size, rng, folder):
    rows = [
        (name, *row) for name, row in zip(photo_names(size), pose_rows(random_walk(size, rng)).tolist(), strict=True)
    ]
    header = ["name", "x", "y", "z", "qx", "qy", "qz", "qw"]
    return Race(lambda: read_poses(folder / "a.csv"), named_table(folder / "a.csv", header, rows))


@case(peer="ElementTree", size=2000, unit="points", floor=True)
def read_gpx(size, rng, folder):
    fix = '<trkpt lon="%.7f" lat="%.7f"><ele>%.1f</ele><time>2024-05-01T10:00:00Z</time></trkpt>'
    fixes = numbers.lines_of(ORIGIN.to_geodetic(random_walk(size, rng).centers), fix)
    numbers.write_lines(path := folder / "a.gpx", ["<gpx><trk><trkseg>", *fixes, "</trkseg></trk></gpx>"], False)
    return Race(lambda: gpx.read_gpx(path), lambda: ElementTree.parse(path))


@case(peer="json.loads", size=5000, unit="points", floor=True)
def read_geojson(size, rng, folder):
    paths.write_geojson(random_walk(size, rng).centers[:, :2], ORIGIN, path := folder / "a.geojson")
    return Race(lambda: paths.read_path(path), lambda: json.loads(path.read_bytes()))


@case(peer="svgelements", size=500, unit="points", floor=True)
def read_svg(size, rng, folder):
    import svgelements

    paths.write_svg(paths.DrawnPath(rng.random((size, 2)) * 900, size=(900, 900)), path := folder / "a.svg")
    return Race(lambda: paths.read_path(path), lambda: svgelements.SVG.parse(str(path)))


@case(peer="ElementTree", size=1000, unit="poses", floor=True)
def write_and_read_tour(size, rng, folder):
    tour, path = Tour("a.mp4", False, random_walk(size, rng), [], [], None), folder / "tour.xml"
    (folder / "a.mp4").touch()
    return Race(lambda: (write_tour(tour, path), read_tour(path)), lambda: ElementTree.parse(path).write(path))


def cloud(size, rng):
    return rng.random((size, 3), np.float32), rng.integers(0, 256, (size, 3), np.uint8)


@case(peer="trimesh", size=200_000, unit="points")
def write_ply(size, rng, folder):
    import trimesh

    (points, colors), path = cloud(size, rng), folder / "a.ply"
    theirs = trimesh.PointCloud(points, colors)
    return Race(lambda: ply.write_ply(points, colors, path), lambda: theirs.export(path))


def ply_race(size, rng, path, encoding):
    import trimesh

    trimesh.PointCloud(*cloud(size, rng)).export(path, encoding=encoding)
    return Race(lambda: ply.read_ply(path), lambda: trimesh.load(path, process=False))


@case(peer="trimesh", size=200_000, unit="points")
def read_binary_ply(size, rng, folder):
    return ply_race(size, rng, folder / "a.ply", "binary")


@case(peer="trimesh", size=5000, unit="points")
def read_text_ply(size, rng, folder):
    return ply_race(size, rng, folder / "a.ply", "ascii")


def mesh_race(size, rng, path):
    import trimesh

    vertices, triangles = rng.random((size, 3)), rng.integers(0, size, (2 * size, 3))
    theirs = trimesh.Trimesh(vertices, triangles, process=False)
    return Race(lambda: meshes.write_mesh(vertices, triangles, path), lambda: theirs.export(path))


@case(peer="trimesh", size=50_000, unit="vertices")
def write_glb(size, rng, folder):
    return mesh_race(size, rng, folder / "a.glb")


@case(peer="trimesh", size=10_000, unit="vertices")
def write_obj(size, rng, folder):
    return mesh_race(size, rng, folder / "a.obj")


def picture(size, rng):
    side = round(size**0.5 / 16) * 16
    return cv2.resize(
        rng.integers(0, 256, (side // 8, side // 8, 3), np.uint8), (side, side), interpolation=cv2.INTER_CUBIC
    )


@case(peer="OpenCV, which leaves the unknown unmarked", size=300_000, unit="pixels")
def write_and_read_flo(size, rng, folder):
    flow, path = picture(size, rng)[..., :2].astype(np.float32), folder / "a.flo"
    return Race(
        lambda: (flo.write_flo(flow, path), flo.read_flo(path)),
        lambda: (cv2.writeOpticalFlow(str(path), flow), cv2.readOpticalFlow(str(path))),
    )


@case(peer="OpenCV", size=500_000, unit="pixels")
def read_jpeg(size, rng, folder):
    pictures.write_picture(picture(size, rng), path := folder / "a.jpg")
    return Race(lambda: pictures.read_picture(path), lambda: cv2.imread(str(path)))


@case(peer="OpenCV", size=500_000, unit="pixels")
def write_jpeg(size, rng, folder):
    pixels, path = picture(size, rng), folder / "a.jpg"
    return Race(lambda: pictures.write_picture(pixels, path), lambda: cv2.imwrite(str(path), pixels))


@case(peer="OpenCV", size=200_000, unit="pixels")
def write_png(size, rng, folder):
    pixels, path = picture(size, rng), folder / "a.png"
    return Race(lambda: pictures.write_picture(pixels, path), lambda: cv2.imwrite(str(path), pixels))


@case(peer="zlib", size=200_000, unit="pixels", floor=True)
def geotiff(size, rng, folder):
    heights, path = picture(size, rng).mean(axis=2, dtype=np.float32), folder / "a.tif"
    grid = Grid.around(np.array([[0, 0, 0], [len(heights) - 1] * 3], float), 1.0, None)
    return Race(
        lambda: write_geotiff(heights, grid, ORIGIN.utm_zone, path), lambda: path.write_bytes(zlib.compress(heights, 1))
    )


@case(peer="OpenCV", size=10, unit="frames")
def read_video(size, rng, folder):
    still, path = picture(300_000, rng), folder / "a.mp4"
    write_video((np.roll(still, k, axis=1) for k in range(size)), path, 30)

    def peer():
        capture = cv2.VideoCapture(str(path))
        return sum(capture.read()[0] for _ in range(size))

    return Race(lambda: sum(frame.rgb().size > 0 for frame in Video(path)), peer)
