"""What a careful user of other libraries would write. `python -m breadth._peers NAME ARGUMENT...` runs one alone.

Each imports only what it needs, so that as a process it starts as soon as it can.
"""

import json
import sys
from pathlib import Path

import numpy as np


def dis_flow(first, second, finest=False):
    """OpenCV's most accurate preset; with `finest`, carried on to full resolution."""
    import cv2

    method = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    if finest:
        method.setFinestScale(0)
    return method.calc(*(cv2.cvtColor(own, cv2.COLOR_RGB2GRAY) for own in (first, second)), None)


def flow(first, second, out):
    import cv2

    cv2.writeOpticalFlow(out, found := dis_flow(cv2.imread(first), cv2.imread(second), True))
    speed, angle = cv2.cartToPolar(found[..., 0], found[..., 1], angleInDegrees=True)
    colors = cv2.merge([angle, np.minimum(speed / np.quantile(speed, 0.99), 1), np.ones_like(speed)])
    cv2.imwrite(out + ".png", np.uint8(255 * cv2.cvtColor(colors, cv2.COLOR_HSV2BGR)))


def best_place(template, image):
    import cv2

    return cv2.minMaxLoc(cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED))[3]


def find(template, image):
    import cv2

    return best_place(cv2.imread(template), cv2.imread(image))


def align(first, second):
    import cv2

    sift = cv2.SIFT_create(4000)
    (a, own), (b, other) = (sift.detectAndCompute(cv2.imread(path, 0), None) for path in (first, second))
    matches = [m for m, n in cv2.BFMatcher().knnMatch(own, other, 2) if m.distance < 0.8 * n.distance]
    pixels = np.array([(a[m.queryIdx].pt, b[m.trainIdx].pt) for m in matches])
    return {"matrix": cv2.findHomography(pixels[:, 0], pixels[:, 1], cv2.USAC_MAGSAC, 2)[0].tolist()}


def calibrate(folder):
    import cv2

    corners = []
    for path in Path(folder).iterdir():
        seen, rough = cv2.findChessboardCorners(gray := cv2.imread(str(path), 0), (9, 6))
        if seen:
            corners.append(cv2.cornerSubPix(gray, rough, (7, 7), (-1, -1), (3, 30, 0.001)))
    board = np.insert(np.indices((6, 9))[::-1].reshape(2, -1).T, 2, 0, axis=1).astype(np.float32)
    found = cv2.calibrateCamera([board] * len(corners), corners, gray.shape[::-1], None, None, flags=cv2.CALIB_FIX_K3)
    return {"fx": found[1][0, 0]}


def cloned(source, target, mask):
    import cv2

    x, y, width, height = cv2.boundingRect(mask)
    return cv2.seamlessClone(source, target, mask.copy(), (x + width // 2, y + height // 2), cv2.NORMAL_CLONE)


def blend(source, target, out, mask):
    import cv2

    cv2.imwrite(out, cloned(cv2.imread(source), cv2.imread(target), cv2.imread(mask, 0)))


def fit(table):
    from sklearn.linear_model import RANSACRegressor

    rows = np.loadtxt(table, delimiter=",")
    found = RANSACRegressor(residual_threshold=0.4, random_state=0).fit(rows[:, :1], rows[:, 1]).estimator_
    return {"coefficients": [found.intercept_, *found.coef_]}


def alternated(matrix, rank, offset=False):
    """Alternating least squares from the SVD of the filled matrix, until the cost settles."""
    seen = np.isfinite(matrix).astype(float)
    given, cost = np.nan_to_num(matrix), np.inf
    right = np.linalg.svd(np.where(seen, given, np.nanmean(matrix, 1, keepdims=True)), full_matrices=False)[2][:rank].T

    def solved(other, given, seen):
        squares = (other[:, :, None] * other[:, None]).reshape(len(other), -1)
        return np.linalg.solve((seen @ squares).reshape(-1, *other.shape[1:] * 2), (given @ other)[..., None])[..., 0]

    for _ in range(5000):
        if offset:  # the points' last coordinate is one
            left = solved(np.c_[right, np.ones(len(right))], given, seen)
            right = solved(left[:, :-1], ((given - left[:, -1:]) * seen).T, seen.T)
            product = left[:, :-1] @ right.T + left[:, -1:]
        else:
            right = solved(left := solved(right, given, seen), given.T, seen.T)
            product = left @ right.T
        previous, cost = cost, np.sum((product * seen - given) ** 2)
        if previous - cost < 1e-7 * cost:
            break
    return product


def factor(matrix, out):
    np.save(out, alternated(np.load(matrix), 3))


def radial_basis(points, side):
    """A thin plate through each node's 30 nearest points, over the unit square."""
    from scipy.interpolate import RBFInterpolator

    nodes = np.indices((side, side))[::-1].reshape(2, -1).T / (side - 1)
    return RBFInterpolator(points[:, :2], points[:, 2], neighbors=30, smoothing=1e-4)(nodes).reshape(side, side)


def surface(table, out, side):
    np.save(out, radial_basis(np.loadtxt(table), int(side)))


def plate_through(points, heights, shape):
    """A thin plate on every node of a grid, by SuperLU."""
    from grid_problems import smoothness
    from scipy import sparse
    from scipy.sparse.linalg import splu

    held = sparse.eye_array(shape[0] * shape[1], format="csr")[np.rint(points).astype(int) @ [1, shape[1]]]
    matrix = (smoothness(shape, True) + 1e4 * held.T @ held).tocsc()
    factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve(1e4 * held.T @ heights).reshape(shape)


def sculpt(marks, out):
    content = json.loads(Path(marks).read_text())
    points, heights = zip(*((own["points"][0], own["height"]) for own in content["constraints"]), strict=True)
    np.save(out, plate_through(np.array(points) * 256 / content["size"][0], np.array(heights), (193, 257)))


def colmap():
    import pycolmap

    pycolmap.logging.minloglevel = 2
    return pycolmap


def map_database(database, out):
    Path(out).mkdir(exist_ok=True)
    colmap().global_mapping(database, Path(out), out)


def reconstruct(photos, out):
    pycolmap, database = colmap(), Path(out, "database.db")
    Path(out).mkdir()
    pycolmap.extract_features(database, photos, camera_mode=pycolmap.CameraMode.SINGLE)
    pycolmap.match_exhaustive(database)
    pycolmap.calibrate_view_graph(database)
    pycolmap.global_mapping(database, photos, out)


def adjust(source, out):
    pycolmap = colmap()
    model, options = pycolmap.Reconstruction(source), pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.ceres.solver_options.function_tolerance = 1e-6  # resect's
    pycolmap.bundle_adjustment(model, options)
    Path(out).mkdir()
    model.write(out)


def undistort(model, photos, out):
    colmap().undistort_images(out, model, photos)


def compare(first, second):
    pycolmap = colmap()
    pycolmap.compare_reconstructions(*map(pycolmap.Reconstruction, (first, second)), alignment_error="proj_center")


def read_model(model):
    return colmap().Reconstruction(model).num_points3D()


def frames_of(video):
    import av

    with av.open(video) as file:
        file.streams.video[0].thread_type = "AUTO"
        yield from (frame.to_ndarray(format="rgb24") for frame in file.decode(video=0))


def encode(frames, out):
    """With resect's settings of the encoder."""
    import av

    with av.open(out, "w") as file:
        stream = file.add_stream("libx264", 30, options={"crf": "20", "preset": "veryfast", "mbtree": "0"})
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


def transcode(video, out):
    encode(frames_of(video), out)


def stabilize(video, out):
    """Corners, Lucas–Kanade and a smoothed path of similarities; it does not level the horizon."""
    import cv2

    path, last = [np.zeros(3)], None
    for gray in (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames_of(video)):
        if last is not None:
            corners = cv2.goodFeaturesToTrack(last, 300, 0.01, 10)
            moved, found, _ = cv2.calcOpticalFlowPyrLK(last, gray, corners, None)
            step = cv2.estimateAffinePartial2D(corners[found.ravel() > 0], moved[found.ravel() > 0])[0]
            path.append(path[-1] + [*step[:, 2], np.arctan2(step[1, 0], step[0, 0])])
        last = gray
    changes = cv2.GaussianBlur(np.array(path), (1, 61), 0) - path
    maps = (np.array([[np.cos(a), -np.sin(a), x], [np.sin(a), np.cos(a), y]]) for x, y, a in changes)
    frames = zip(frames_of(video), maps, strict=True)
    encode((cv2.warpAffine(frame, own, last.shape[::-1], flags=cv2.INTER_CUBIC) for frame, own in frames), out)


def stitch(rig, out, width):
    """Fixed maps for things at infinity, feathered; exposures stay as they are."""
    import cv2

    down, around = np.indices((int(width) // 2, int(width))) * 2 * np.pi / int(width) - [[[np.pi / 2]], [[np.pi]]]
    rays = np.dstack([np.cos(down) * np.sin(around), np.sin(down), np.cos(down) * np.cos(around)]).astype(np.float32)
    views, weights = [], []
    for camera in json.loads(Path(rig).read_text())[0]["cameras"]:
        (w, *axis), (focal, cx, cy, k1, k2) = camera["cam_from_rig_rotation"], camera["camera_params"]
        turn = 2 * np.arctan2(np.linalg.norm(axis), w) * np.array(axis) / (np.linalg.norm(axis) or 1)
        x, y, z = cv2.split(cv2.transform(rays, cv2.Rodrigues(turn)[0]))
        x, y = x / z.clip(0.1), y / z.clip(0.1)
        gain = focal * (1 + (square := np.minimum(x * x + y * y, 4)) * (k1 + k2 * square))
        weights.append((z > 0.1) * np.minimum(cx - np.abs(gain * x), cy - np.abs(gain * y)).clip(0))
        files = sorted(Path(rig).parent.glob(camera["image_prefix"] + "*"), key=lambda path: int(path.stem))
        views.append((files, cv2.convertMaps(gain * x + (cx - 0.5), gain * y + (cy - 0.5), cv2.CV_16SC2)))
    weights = [cv2.merge([own] * 3) for own in weights / (np.sum(weights, axis=0) + np.float32(1e-9))]

    def panorama(number):
        total = np.zeros(rays.shape, np.float32)
        for (files, maps), weight in zip(views, weights, strict=True):
            total += weight * cv2.remap(cv2.imread(str(files[number]), cv2.IMREAD_COLOR_RGB), *maps, cv2.INTER_LINEAR)
        return cv2.convertScaleAbs(total)

    encode(map(panorama, range(len(views[0][0]))), out)


def revisits(folder):
    """ORB features, and every pair of frames that are ten or more apart."""
    import cv2

    orb, matcher = cv2.ORB_create(300), cv2.BFMatcher(cv2.NORM_HAMMING)
    features = [orb.detectAndCompute(cv2.imread(str(path), 0), None)[1] for path in sorted(Path(folder).iterdir())]
    return [
        (later, earlier)
        for later in range(len(features))
        for earlier in range(later - 9)
        if sum(m.distance < 0.7 * n.distance for m, n in matcher.knnMatch(features[later], features[earlier], 2)) > 30
    ]


def draw_trajectory(trajectory, out):
    from matplotlib.figure import Figure

    rows, figure = np.loadtxt(trajectory), Figure((10, 8))
    np.savetxt(out + ".txt", rows)
    figure.subplots().plot(rows[:, 1], rows[:, 2])
    figure.savefig(out + ".png")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
