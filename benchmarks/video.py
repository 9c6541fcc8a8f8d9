"""Video to a model and a trajectory, beside COLMAP. Usage: video.py [CASE...]

kitti-00  the whole job against COLMAP's on every second frame (minutes; kept as `scenes.py` keeps it)
orbit     a rendered handheld orbit with blur, exposure drift and a rolling shutter; COLMAP gets our keyframes
loop      a rendered drive around a ring, whole and stopped short of closing
wide      gopro-walk and flat-360
memory    the peak for a clip, and for the same with each frame shown eight times
"""

import shutil
import sys

import numpy as np
import pycolmap
from common import DATA, print_table
from peers import poses_of
from scenes import WORK, colmap, resect, score

from resect.geometry.alignment import pose_errors
from resect.geometry.cameras import Cameras
from resect.geometry.rotations import pose_matrices
from resect.io.trajectories import read_trajectory
from resect.io.video import Video, write_video
from resect.synthetic.films import Film, circling, handheld
from resect.synthetic.rendering import Scene
from resect.synthetic.shoots import looking_at

CAMERA = Cameras(("radial",), np.array([[640, 360]]), np.array([[540.0, 0, 322, 178, -0.06, 0.01, 0, 0]]))
OUT = WORK / "video"


def rendered(name, film, scene):
    if not (path := OUT / f"{name}.mp4").exists():
        write_video(film.frames(scene), path, 1 / film.seconds[1])
    return path


def posed(report):
    clip = report["clips"][0]
    return f"{clip['trajectories'][0]['frames']} / {clip['frames']}"


def trajectory_errors(out, film):
    found = read_trajectory(out / "trajectory.txt")
    return pose_errors(pose_matrices(found.world_from_cam, found.centers), film.motion(found.times))


def loop_points(model):
    """Those that both the first and the last keyframe see."""
    images = sorted(model.images.values(), key=lambda image: image.name)
    first, last = (
        {point.point3D_id for point in image.get_observation_points2D()} for image in images[:: len(images) - 1]
    )
    return len(first & last)


def model_row(label, folder, film):
    names, poses = poses_of(model := pycolmap.Reconstruction(folder))
    errors = pose_errors(poses, film.poses[[int(name[:6]) for name in names]])
    return {
        "Model": label,
        "Placed": len(names),
        "Points": model.num_points3D(),
        "Position, mm": f"{1000 * np.median(errors.positions):.1f}",
        "Rotation, °": f"{np.median(errors.rotations_deg):.3f}",
        "Points that close the loop": loop_points(model),
    }


def kitti():
    scene, out = DATA / "scenes" / "kitti-00", OUT / "kitti-00"
    peer, runs = colmap(scene), [resect("reconstruct", scene / "video.mp4", out) for _ in range(3)]
    seconds, ours = np.median([run[1] for run in runs]), score(out / "sparse" / "0", scene)
    theirs = " / ".join(f"{1000 * peer[name]['position_error']:.0f}" for name in ("global", "incremental"))
    return [
        {
            "Whole job, s": f"{seconds:.1f} / {peer['seconds']}",
            "Faster": f"{peer['seconds'] / seconds:.1f}×",
            "Posed": posed(runs[0][0]),
            "Trajectory error, mm": f"{1000 * ours['trajectory_error']:.0f}",
            "COLMAP's position error, mm: global / incremental": theirs,
            "Peak MB": round(max(run[2] for run in runs)),
        }
    ]


def orbit():
    rng, out, peer_scene = np.random.default_rng(0), OUT / "orbit", OUT / "orbit-keyframes"
    scene = Scene.random(rng)
    film = Film(CAMERA, handheld(circling(8), rng), np.arange(246) / 30, 0.025, 0.012, 1.0)
    report, seconds, _ = resect("reconstruct", rendered("orbit", film, scene), out)
    errors, readout = trajectory_errors(out, film), report["models"][0]["cameras"][0]["readout_s"]
    print(f"Posed {posed(report)} in {seconds:.1f} s, median error {1000 * np.median(errors.positions):.1f} mm")
    print(f"Readout time {readout} s; truly {film.readout_s} s")
    if not peer_scene.exists():
        shutil.copytree(out / "images", peer_scene / "images")
    peer = colmap(peer_scene)
    print(f"COLMAP took {peer['seconds']} s")
    return [model_row("resect", out / "sparse" / "0", film)] + [
        model_row(f"COLMAP, {name}", WORK / peer_scene.name / peer[name]["model"], film)
        for name in ("global", "incremental")
    ]


def loop():
    def drive(seconds):
        way = np.exp(2j * np.pi * seconds / 24)
        centers = np.c_[40 * way.real, 40 * way.imag, np.full(len(way), 2.0)]
        return looking_at(centers, centers + np.c_[-way.imag, way.real, np.full(len(way), -0.15)])

    rng, rows = np.random.default_rng(1), []
    town = Scene.random(rng, 150, 60, 7)
    clear = np.abs(np.hypot(*town.blocks.mean(axis=1)[:, :2].T) - 40) > 5
    # A wall in the middle hides the far side, so only the return ties the ends together.
    blocks = np.concatenate([town.blocks[clear], [[[-22, -22, 0], [22, 22, 12]]]])
    town = Scene(blocks, np.vstack([town.colors[clear], [150, 150, 150]]), town.lattice)
    film = Film(CAMERA, handheld(drive, rng, 0.2), np.arange(372) / 15)
    frames = Video(whole := rendered("loop", film, town))
    write_video((frame.rgb() for frame in frames if frame.number < 290), OUT / "open.mp4", 15)
    for label, path in (("Closed", whole), ("Stopped short", OUT / "open.mp4")):
        report = resect("reconstruct", path, out := OUT / path.stem)[0]
        rows.append(model_row(label, out / "sparse" / "0", film) | {"Posed": posed(report)})
    return rows


def wide():
    rows = []
    for source in (DATA / "scenes" / "gopro-walk" / "video.mp4", DATA / "scenes" / "flat-360" / "images"):
        report, seconds, _ = resect("reconstruct", source, OUT / source.parent.name)
        rows.append(
            {
                "Scene": source.parent.name,
                "Seconds": f"{seconds:.1f}",
                "Placed": f"{report['registered']} / {report['photos']}",
                "Posed": posed(report) if report["clips"] else "",
                "Reprojection, px": f"{report['reprojection_px']:.2f}",
            }
        )
    return rows


def memory():
    source, rows = DATA / "scenes" / "gopro-walk" / "video.mp4", []
    for repeats in (1, 8):
        frames = (pixels for frame in Video(source) for pixels in [frame.rgb()] * repeats)
        write_video(frames, path := OUT / "slow.mp4", 30 * repeats)
        report, _, peak = resect("reconstruct", path, OUT / "slow")
        rows.append({"Posed": posed(report), "Keyframes": report["photos"], "Peak MB": round(peak)})
    return rows


CASES = {"kitti-00": kitti, "orbit": orbit, "loop": loop, "wide": wide, "memory": memory}

if __name__ == "__main__":
    resect("reconstruct", DATA / "scenes" / "gopro-walk" / "video.mp4", OUT / "gopro-walk")  # compiles
    for name in sys.argv[1:] or CASES:
        print_table(CASES[name]())
