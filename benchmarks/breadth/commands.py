"""Each command as a whole process, beside a Python process that does its job with other libraries."""

import json
import shutil
import subprocess
import sys
import urllib.request

import cv2
import numpy as np

import resect
from breadth import Race, _peers, case, python
from breadth._inputs import ellipse, moving_pair, noisy, photo, pinhole, save_boards, sides, warped_pair
from breadth.fits import farthest_from, gappy_matrix, rms_from, sloping_points
from breadth.pictures import marks, soundings
from resect.geometry.alignment import pose_errors
from resect.imaging.panoramas import panorama_camera
from resect.io.sculpture import write_sculpture
from resect.io.trajectories import read_trajectory, write_trajectory
from resect.io.video import write_video
from resect.synthetic import walks
from resect.synthetic.matches import Sightings
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import Shoot, demo_shoot, orbit


def processes(ours, peer, error=None, peer_error=None, *, fresh=()):
    """The results are what they print, as JSON. The folders in `fresh`, ours and the peer's, are removed first."""

    def run(side, *arguments):
        if fresh:
            shutil.rmtree(fresh[side], ignore_errors=True)
        return json.loads(python("-m", *arguments).splitlines()[-1])

    return Race(lambda: run(0, "resect", *ours, "--json"), lambda: run(1, "breadth._peers", *peer), error, peer_error)


def saved(folder, *pictures):
    for k, picture in enumerate(pictures):
        cv2.imwrite(str(folder / f"{k}.png"), picture)
    return [folder / f"{k}.png" for k in range(len(pictures))]


@case("resect fit", peer="scikit-learn RANSAC", size=100)
def fit(size, rng, folder):
    points, truth = sloping_points(rng, size, 2)
    np.savetxt(table := folder / "points.csv", points, delimiter=",")
    return processes(["fit", "line", table], ["fit", table], lambda found: farthest_from(truth)(found["coefficients"]))


@case("resect factor", peer="Alternating least squares in NumPy", size=4000, unit="entries")
def factor(size, rng, folder):
    matrix, truth = gappy_matrix(rng, size)
    np.save(source := folder / "matrix.npy", matrix)
    outs = folder / "ours.npy", folder / "peer.npy"
    errors = (lambda _, out=out: rms_from(truth)(np.load(out)) for out in outs)
    return processes(["factor", source, "--rank", 3, "--out", outs[0]], ["factor", source, outs[1]], *errors)


@case("resect find", peer="OpenCV `matchTemplate`", size=400_000, unit="pixels")
def find(size, rng, folder):
    image, (x, y) = photo(rng, size), np.array(sides(size)) // 2
    paths = saved(folder, noisy(rng, image[y : y + 80, x : x + 80]), image)
    return processes(["find", *paths], ["find", *paths])


@case("resect align", peer="OpenCV SIFT and USAC_MAGSAC", size=200_000, unit="pixels")
def align(size, rng, folder):
    *pictures, error = warped_pair(rng, size)
    paths = saved(folder, *pictures)
    return processes(["align", *paths], ["align", *paths], lambda found: error(found["matrix"]))


@case("resect calibrate", peer="OpenCV, told the board", size=4, unit="photos")
def calibrate(size, rng, folder):
    boards = save_boards(rng, size, folder / "boards")
    return processes(["calibrate", boards], ["calibrate", boards], lambda found: abs(found["fx"] - 600))


@case("resect flow", "flow", peer="OpenCV DIS medium, at full resolution", size=200_000, unit="pixels")
def flow(size, rng, folder):
    *pictures, truth = moving_pair(rng, size)
    paths, outs = saved(folder, *pictures), (folder / "ours.flo", folder / "peer.flo")
    errors = (lambda _, out=out: np.linalg.norm(cv2.readOpticalFlow(str(out)) - truth, axis=2).mean() for out in outs)
    return processes(["flow", *paths, outs[0]], ["flow", *paths, outs[1]], *errors)


@case("resect blend", "blend_files", peer="OpenCV `seamlessClone`", size=200_000, unit="pixels")
def blend(size, rng, folder):
    *paths, mask = saved(folder, source := photo(rng, size), source[::-1], ellipse(source.shape))
    return processes(["blend", *paths, folder / "a.jpg", "--mask", mask], ["blend", *paths, folder / "b.jpg", mask])


@case("resect surface", "grid_surface", peer="SciPy `RBFInterpolator` on 30 neighbours", size=800, unit="points")
def surface(size, rng, folder):
    points, side, error = soundings(rng, size)
    np.savetxt(table := folder / "points.xyz", points)
    outs = folder / "ours.npy", folder / "peer.npy"
    return processes(
        ["surface", table, outs[0], "--bounds", 0, 1, 0, 1, "--spacing", 1 / (side - 1)],
        ["surface", table, outs[1], side],
        *(lambda _, out=out: error(np.load(out)) for out in outs),
    )


@case("resect sculpt", "sculpt", peer="The full grid by SuperLU, with no mesh", size=10, unit="marks")
def sculpt(size, rng, folder):
    [picture] = saved(folder, photo(rng, 1024 * 768))
    write_sculpture(marks(rng, size)[0], file := folder / "marks.json")
    return processes(
        ["sculpt", picture, folder / "mesh.glb", "--constraints", file], ["sculpt", file, folder / "z.npy"]
    )


def camera_error(shoot, model):
    """The median, in metres, as a function that reads the model when it is called."""

    def error(_):
        from peers import poses_of

        names, poses = poses_of(_peers.colmap().Reconstruction(model))
        return np.median(pose_errors(poses, shoot.poses[[shoot.names.index(name) for name in names]]).positions)

    return error


def mapping_race(shoot, folder, ours, peer):
    outs = folder / "ours", folder / "peer"
    errors = camera_error(shoot, outs[0] / "sparse" / "0"), camera_error(shoot, outs[1] / "0")
    return processes([*ours, outs[0]], [*peer, outs[1]], *errors, fresh=outs)


def small_shoot(rng, count, pixels):
    return Shoot(pinhole(pixels), np.zeros(count, int), orbit(rng, count, 9))


@case("resect reconstruct", "reconstruct", peer="COLMAP with its global mapper", size=3, unit="photos")
def reconstruct(size, rng, folder):
    (shoot := small_shoot(rng, size, 150_000)).save(Scene.random(rng), photos := folder / "photos")
    return mapping_race(shoot, folder, ["reconstruct", photos], ["reconstruct", photos])


@case("resect demo", peer="`resect reconstruct` on its photos", size=0, floor=True)
def demo(size, rng, folder):
    demo_shoot(rng).save(Scene.random(rng), photos := folder / "photos")

    def rendered_already():
        shutil.rmtree(folder / "out", ignore_errors=True)
        return python("-m", "resect", "reconstruct", photos, folder / "out")

    return Race(lambda: python("-m", "resect", "demo"), rendered_already)


def matched(rng, size, folder):
    """A COLMAP database of synthetic matches between neighbours on an orbit, and its truth."""
    from peers import write_database

    shoot, pycolmap = small_shoot(rng, size, 500_000), _peers.colmap()
    seen = Sightings.of(shoot, rng.uniform((-9, -9, 0), (9, 9, 4), (1200, 3)), rng)
    pairs = np.array([(a, b) for a in range(size) for b in range(a + 1, min(a + 5, size))])
    write_database(path := folder / "matches.db", seen.collection, seen.matches(pairs))
    with pycolmap.Database.open(path) as database:  # COLMAP's mapper needs its own two-view geometry
        for pair_id, geometry in zip(*database.read_two_view_geometries(), strict=True):
            database.write_matches(*pycolmap.pair_id_to_image_pair(pair_id), geometry.inlier_matches)
        database.clear_two_view_geometries()
    pycolmap.geometric_verification(path)
    return shoot, path


@case("resect map", "map_database", peer="COLMAP's global mapper", size=4, unit="photos")
def map_database(size, rng, folder):
    shoot, database = matched(rng, size, folder)
    return mapping_race(shoot, folder, ["map", database], ["map_database", database])


def colmap_model(rng, size, folder):
    """By pycolmap, with noise on everything, and 2,000 points that every photo sees."""
    pycolmap = _peers.colmap()
    pycolmap.set_random_seed(int(rng.integers(2**31)))
    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=size, num_points3D=2000)
    model = pycolmap.synthesize_dataset(options)
    pycolmap.synthesize_noise(pycolmap.SyntheticNoiseOptions(point2D_stddev=0.5, point3D_stddev=0.01), model)
    folder.mkdir()
    model.write(folder)
    return model


@case("resect adjust", "adjust", peer="pycolmap `bundle_adjustment`", size=4, unit="photos")
def adjust(size, rng, folder):
    colmap_model(rng, size, model := folder / "model")
    outs = folder / "ours", folder / "peer"

    def error(out):
        (found := _peers.colmap().Reconstruction(out)).update_point_3d_errors()
        return found.compute_mean_reprojection_error()

    errors = (lambda _, out=out: error(out) for out in outs)
    return processes(["adjust", model, outs[0]], ["adjust", model, outs[1]], *errors, fresh=outs)


@case("resect export", "export", peer="pycolmap `undistort_images`", size=5, unit="photos")
def export(size, rng, folder):
    (photos := folder / "photos").mkdir()
    picture, outs = photo(rng, 1024 * 768), (folder / "ours", folder / "peer")
    found = colmap_model(rng, size, model := folder / "model")
    for image in found.images.values():
        image.name = f"{image.image_id}.jpg"
        cv2.imwrite(str(photos / image.name), picture)
    found.write(model)
    ours = ["export", model, outs[0], "--format", "splat", "--photos", photos]
    return processes(ours, ["undistort", model, photos, outs[1]], fresh=outs)


@case("resect compare", "compare", peer="pycolmap `compare_reconstructions`", size=10, unit="photos")
def compare(size, rng, folder):
    colmap_model(rng, size, model := folder / "model")
    return processes(["compare", model, model], ["compare", model, model])


@case("resect view", peer="pycolmap reads the model", size=10, unit="photos", floor=True)
def view(size, rng, folder):
    """Until its page has been served."""
    colmap_model(rng, size, model := folder / "model")

    def ours():
        command = [sys.executable, "-m", "resect", "view", model, "--no-browser", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return direct.open(json.loads(server.stdout.readline())["url"]).read()
            finally:
                server.terminate()

    return Race(ours, lambda: python("-m", "breadth._peers", "read_model", model))


@case("plot", peer="pycolmap reads the model", size=10, unit="photos", floor=True)
def plot(size, rng, folder):
    """Within this process, as in a notebook."""
    colmap_model(rng, size, model := folder / "model")
    return Race(lambda: resect.plot(model)._repr_html_(), lambda: _peers.read_model(model))


@case("resect route", "fit_route", peer="Read, write and plot the poses", size=1000, unit="poses", floor=True)
def route(size, rng, folder):
    truth = walks.random_walk(rng, size, 8 + size // 500)
    write_trajectory(walks.drifted(rng, truth, np.array([0, 0, 1.0])), walk := folder / "walk.txt")
    points = " ".join(f"{x},{-y}" for x, y in walks.rough_drawing(rng, truth.centers[:, :2]))
    (path := folder / "path.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="1000"><polyline points="{points}"/></svg>'
    )

    def ours():
        python("-m", "resect", "route", walk, path, folder / "out")
        return read_trajectory(folder / "out" / "trajectory.txt")

    return Race(ours, lambda: python("-m", "breadth._peers", "draw_trajectory", walk, folder / "peer"))


def walk_and_scene(rng, frames):
    """A shaky walk at 1.5 m/s and 30 frames a second."""
    walk = walks.shaken(rng, walks.figure_of_eight(2400).take(slice(300, 300 + frames)), 1.0)
    return walk, walks.scene_around(rng, walks.figure_of_eight(100), 40)


@case("resect stabilize", "stabilize", peer="OpenCV's corners, flow and warp", size=15, unit="frames")
def stabilize(size, rng, folder):
    walk, scene = walk_and_scene(rng, size)
    write_video(walks.filmed(scene, pinhole(150_000), walk), video := folder / "shaky.mp4", 30)
    return processes(["stabilize", video, folder / "ours.mp4"], ["stabilize", video, folder / "peer.mp4"])


@case("resect stitch", "stitch", peer="OpenCV `remap` and feathering", size=10, unit="frames")
def stitch(size, rng, folder):
    from walks import save_head

    walk, scene = walk_and_scene(rng, 1)
    rig = save_head(walks.six_camera_head(384), scene, walk, head := folder / "head")
    for first in head.glob("*/0.jpg"):
        for number in range(1, size):
            shutil.copy(first, first.with_stem(str(number)))
    return processes(
        ["stitch", rig, head, folder / "ours.mp4", "--width", 1024], ["stitch", rig, folder / "peer.mp4", 1024]
    )


def filmed_eight(rng, frames, width):
    walk = walks.shaken(rng, walks.figure_of_eight(frames), 3.0)
    return walk, walks.filmed(walks.scene_around(rng, walk, 40), panorama_camera(width), walk)


@case("resect tour", "tour", peer="PyAV encodes the video anew", size=15, unit="frames", floor=True)
def tour(size, rng, folder):
    walk, frames = filmed_eight(rng, size, 512)
    write_video(frames, video := folder / "walk.mp4", 10)
    write_trajectory(walk, poses := folder / "walk.txt")
    return processes(["tour", video, folder / "site", "--trajectory", poses], ["transcode", video, folder / "peer.mp4"])


@case("revisits", peer="OpenCV ORB on every pair", size=15, unit="frames")
def revisits(size, rng, folder):
    """Within this process; it has no command."""
    for number, frame in enumerate(filmed_eight(rng, size, 512)[1]):
        cv2.imwrite(str(folder / f"{number:04d}.jpg"), frame)
    return Race(lambda: resect.revisits(folder), lambda: _peers.revisits(folder))
