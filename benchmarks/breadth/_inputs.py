"""Pictures and scenes that several topics use."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from resect.geometry.cameras import Cameras
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import orbit


def sides(pixels):
    """Width and height, as 4 to 3."""
    return 8 * round((pixels / 48) ** 0.5), 6 * round((pixels / 48) ** 0.5)


def pinhole(pixels):
    return Cameras.centered("pinhole", np.array([sides(pixels)]), np.array([0.9 * sides(pixels)[0]]))


def photo(rng, pixels):
    return Scene.random(rng).render(pinhole(pixels), 0, orbit(rng, 1)[0])


def noisy(rng, picture, levels=2):
    return (picture + levels * rng.standard_normal(picture.shape, np.float32) + 0.5).clip(0, 255).astype(np.uint8)


def moving_pair(rng, pixels):
    """Two pictures and the flow between them: a background and three discs, each under an affine map."""
    (width, height), scene = sides(pixels), photo(rng, pixels)
    places = np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0).copy()
    first, second, flow = scene.copy(), scene.copy(), np.zeros_like(places)
    for layer in range(4):
        center = rng.uniform(0.2, 0.8, 2) * (width, height)
        motion = cv2.getRotationMatrix2D(center, rng.normal(0, 1), rng.normal(1, 0.01))
        motion[:, 2] += rng.normal(0, 0.008 * width, 2)
        inside = np.linalg.norm(places - center, axis=2) < (0.15 * height if layer else np.inf)
        texture = np.roll(scene[:, ::-1], layer * width // 5, 1) if layer else scene
        moved, covered = (
            cv2.warpAffine(own, motion, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for own in (texture, inside.astype(np.float32))
        )
        first[inside], second[covered > 0.5] = texture[inside], moved[covered > 0.5]
        flow[inside] = (cv2.transform(places, motion) - places)[inside]
    return noisy(rng, first), noisy(rng, second), flow


def warped_pair(rng, pixels):
    """Two grey photos, and the mean error in pixels of a homography between them."""
    first, (width, height) = cv2.cvtColor(photo(rng, pixels), cv2.COLOR_RGB2GRAY), sides(pixels)
    corners = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
    moved = np.float32(rng.normal(corners, 0.05 * width))
    second = cv2.warpPerspective(first, cv2.getPerspectiveTransform(corners, moved), (width, height))

    def error(matrix):
        return np.linalg.norm(cv2.perspectiveTransform(corners[None], np.array(matrix))[0] - moved, axis=1).mean()

    return noisy(rng, first), noisy(rng, second), error


def save_boards(rng, count, folder):
    """Photos of 9 × 6 inner corners, by a camera whose focal length is 600."""
    y, x = np.indices((900, 1200)) // 100
    board = np.uint8(220 - 180 * ((x + y) % 2 * (x % 11 > 0) * (y % 8 > 0)))
    camera, centered = (
        np.array([[1200, 0, 639.5], [0, 1200, 479.5], [0, 0, 1]]),
        [[1, 0, -600], [0, 1, -450], [0, 0, 1]],
    )
    folder.mkdir()
    for k in range(count):
        tilt = 0.45 * np.cos(2.4 * k), 0.45 * np.sin(2.4 * k), rng.normal(0, 0.2)
        pose = np.c_[Rotation.from_rotvec(tilt).as_matrix()[:, :2], rng.uniform((-150, -90, 1600), (150, 90, 1900))]
        fine = cv2.warpPerspective(board, camera @ pose @ centered, (1280, 960), borderValue=220)
        picture = cv2.GaussianBlur(cv2.resize(fine, (640, 480), interpolation=cv2.INTER_AREA), (0, 0), 0.7)
        cv2.imwrite(str(folder / f"{k}.png"), noisy(rng, picture))
    return folder


def hills(rng):
    """A smooth function of places (..., 2) in the unit square."""
    waves, phases = rng.normal(0, 8, (2, 12)), rng.uniform(0, 2 * np.pi, 12)
    return lambda places: np.sin(places @ waves + phases).sum(axis=-1)


def ellipse(shape):
    height, width = shape[:2]
    axes = round(0.4 * width), round(0.4 * height)
    return cv2.ellipse(np.zeros((height, width), np.uint8), (width // 2, height // 2), axes, 0, 0, 360, 255, -1)
