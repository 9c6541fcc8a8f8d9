"""Check-point errors of a rendered straight-down survey, whose two flights' geotags are off by 15 and 30 m."""

import tempfile
from pathlib import Path

import numpy as np
from common import print_table

import resect
from resect.geometry.cameras import Cameras
from resect.geometry.map_frames import Origin
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import Shoot, survey

ORIGIN, HEIGHT_M = Origin(47.3, 8.6, 420.0), 40.0


def make_survey(folder, seed, lines=6, per_line=10, width=1200):
    """Writes photos/ and gcp_list.txt, with points c0 to c4 at the corners and centre and k0 to k11 between."""
    rng, focal = np.random.default_rng(seed), 0.8 * width
    intrinsics = np.array([[focal, 0, 0.506 * width, 0.371 * width, -0.12, 0.05, 4e-4, -3e-4]])
    cameras, count = Cameras(("opencv",), np.array([[width, width * 3 // 4]]), intrinsics), lines * per_line
    shoot = Shoot(cameras, np.zeros(count, int), survey(rng, lines, per_line, (15, 9), HEIGHT_M))
    offsets = np.where(np.arange(count)[:, None] < count // 2, [9, -6, 10.4], [-12, 10, -25.6])
    tags = ORIGIN.to_geodetic(shoot.poses[:, :, 3] + offsets + rng.normal(0, 1, (count, 3)))
    shoot.save(Scene.random(rng, blocks=10, radius=40, height=2), folder / "photos", tags)

    corner = np.abs(shoot.poses[:, :2, 3]).max(axis=0)
    places = np.vstack([[[-1, -1], [1, -1], [1, 1], [-1, 1], [0, 0]], rng.uniform(-1, 1, (12, 2))]) * corner
    points, system = np.c_[places, np.zeros(len(places))], ORIGIN.utm_zone
    surveyed = system.from_geodetic(ORIGIN.to_geodetic(points + rng.normal(0, 0.01, points.shape)))
    rows = ["WGS84 UTM 32N"]
    for k, (point, stated) in enumerate(zip(points, surveyed, strict=True)):
        local = np.einsum("nji,nj->ni", shoot.poses[:, :, :3], point - shoot.poses[:, :, 3])
        pixels = cameras.project(shoot.camera, local) + rng.normal(0, 0.5, (count, 2)) - 0.5
        for photo in np.flatnonzero(np.all(np.abs(local[:, :2] / local[:, 2:]) < [0.58, 0.43], axis=1)):
            name = f"c{k}" if k < 5 else f"k{k - 5}"
            rows.append(
                "{:.3f} {:.3f} {:.3f} {:.1f} {:.1f} {} {}".format(*stated, *pixels[photo], shoot.names[photo], name)
            )
    (folder / "gcp_list.txt").write_text("\n".join(rows) + "\n")
    return shoot, HEIGHT_M / focal


def check_errors(model):
    """(points, 3) in metres."""
    return np.array(
        [[p["east"], p["north"], p["height"]] for p in model.report["control_points"] if p["role"] == "check"]
    )


def dome_m(model):
    """How far the middle of the flat ground stands above its rim, from a paraboloid through the points."""
    x, y, z = model.points[np.abs(model.points[:, 2] - np.median(model.points[:, 2])) < 0.3].T
    curvature = np.linalg.lstsq(np.c_[x**2 + y**2, x, y, np.ones(len(x))], z)[0][0]
    return -curvature * np.max(np.sum(model.centers[:, :2] ** 2, axis=1))


if __name__ == "__main__":
    table = []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as scratch:
            _, pixel = make_survey(Path(scratch), seed)
            model = resect.reconstruct(
                f"{scratch}/photos", gcp=f"{scratch}/gcp_list.txt", check=[f"k{k}" for k in range(12)]
            )
        squares = np.mean(check_errors(model) ** 2, axis=0) / pixel**2
        figures = {
            "Horizontal RMS": squares[:2].sum() ** 0.5,
            "Vertical RMS": squares[2] ** 0.5,
            "Dome": dome_m(model) / pixel,
        }
        table.append(
            {"Seed": seed, "Flights found": len(model.report["flight_offsets"])}
            | {k: f"{v:.2f}" for k, v in figures.items()}
        )
    print_table(table)
