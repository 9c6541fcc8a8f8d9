"""The main job on real scenes, beside COLMAP. Usage: scenes.py [SCENE...]

Uses the COLMAP baseline and the scorer in the `tools` folder beside the data. COLMAP's runs take most of the time, and
are kept in benchmarks/work (or RESECT_WORK); delete a scene's folder there to time it again.
"""

import filecmp
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pycolmap
from common import DATA, WORK, print_table
from metering import METER

from resect.io.photos import read_photo

sys.dont_write_bytecode = True
sys.path.append(str(DATA.parent / "tools"))
from score import read_geotags, score  # noqa: E402

SCENES = ["fountain", "herzjesu-8", "castle-19", "sceaux", "brighton", "lund", "reichstag", "seneca"]


def resect(*arguments):
    """The report, the whole process's seconds and its peak memory in MB."""
    shutil.rmtree(Path(arguments[2]) / ".resect", ignore_errors=True)  # or the run would reuse the last one's work
    report, measured = subprocess.check_output([sys.executable, "-c", METER, *map(str, arguments)]).splitlines()
    return json.loads(report), *map(float, measured.split())


def colmap(scene):
    if not (record := WORK / f"{scene.name}.json").exists() or not (WORK / scene.name).exists():
        command = [sys.executable, "-B", DATA.parent / "tools" / "colmap_baseline.py", scene, WORK / scene.name]
        record.write_bytes(subprocess.check_output(command))
    return json.loads(record.read_text())


def withheld_distance(scene, out, given):
    """The median distance, with no alignment, of every other photo from the geotag that the job was not given."""
    names = sorted(path.name for path in (scene / "images").iterdir())
    rows = [",".join([name, *map(str, read_photo(scene / "images" / name)[1].geotag)]) for name in names[given::2]]
    (WORK / "half.csv").write_text("\n".join(["image,longitude,latitude,altitude", *rows]))
    origin = resect("reconstruct", scene / "images", out, "--geotags", WORK / "half.csv")[0]["origin"]
    tags = read_geotags(scene)
    images = [
        image
        for image in pycolmap.Reconstruction(out / "sparse" / "0").images.values()
        if image.name not in names[given::2]
    ]
    centers = np.array([image.projection_center() for image in images])
    placed = pycolmap.GPSTransform().enu_to_ecef(centers, origin["latitude"], origin["longitude"], origin["altitude"])
    return np.median(np.linalg.norm(np.array(placed) - [tags[image.name] for image in images], axis=1))


def measure(scene):
    peer, out = colmap(scene), [WORK / "resect" / f"{scene.name}-{k}" for k in range(4)]
    most = max(peer[name]["registered"] for name in ("global", "incremental"))
    working = [name for name in ("global", "incremental") if peer[name]["registered"] >= 0.8 * most]
    mappers, reference = [peer[name] for name in working], WORK / scene.name / peer["global"]["model"]
    runs = [resect("reconstruct", scene / "images", folder) for folder in out[:3]]
    seconds, ours = np.median([run[1] for run in runs]), score(out[0] / "sparse" / "0", scene, reference)
    mapping = np.median(
        [resect("map", WORK / scene.name / "database.db", out[3])[0]["seconds"]["total"] for _ in range(3)]
    )
    peer_mapping = min(peer["times"][name] for name in working)
    peer_seconds = peer["times"]["extract"] + peer["times"]["match"] + peer_mapping
    resect("reconstruct", scene / "images", out[2], "--start", "discrete")
    discrete, models = score(out[2] / "sparse" / "0", scene), [folder / "sparse" / "0" for folder in out[:2]]
    speed = {
        "Whole job, s": f"{seconds:.1f} / {peer_seconds:.1f}",
        "Faster": f"{peer_seconds / seconds:.1f}×",
        "Mapping, s": f"{mapping:.2f} / {peer_mapping}",
        "Mapping faster": f"{peer_mapping / mapping:.1f}×",
        "Peak MB": round(max(run[2] for run in runs)),
        "Same twice": not any(filecmp.cmpfiles(*models, os.listdir(models[0]), shallow=False)[1:]),  # noqa: PTH208
    }
    content = {
        "Placed": f"{ours['registered']} / {max(own['registered'] for own in mappers)}",
        "Observations": f"{ours['observations'] / max(own['observations'] for own in mappers):.2f}×",
        "Reprojection, px": f"{ours['reprojection_px']:.2f} / {min(own['reprojection_px'] for own in mappers):.2f}",
        "Rotations differ, °": f"{ours['other_model_deg']:.2f}",
        "Discrete start: placed, px": f"{discrete['registered']}, {discrete['reprojection_px']:.2f}",
    }
    truth, tags = {}, {}
    if "refined" in peer:
        for key, title, unit, digits in (
            ("position_error", "Position, mm", 1000, 1),
            ("pair_error_deg", "Pair, °", 1, 3),
        ):
            figures = ours[key], discrete[key], min(own[key] for own in mappers), peer["refined"][key]
            truth[title] = " / ".join(f"{unit * figure:.{digits}f}" for figure in figures)
    if "placed_distance" in ours:
        figures = (
            min(own["geotag_distance"] for own in mappers),
            ours["placed_distance"],
            discrete["placed_distance"],
            *(withheld_distance(scene, out[3], given) for given in (0, 1)),
        )
        titles = (
            "COLMAP, best fit",
            "resect, unaligned",
            "Discrete start",
            "Even photos withheld",
            "Odd photos withheld",
        )
        tags = {title: f"{figure:.2f}" for title, figure in zip(titles, figures, strict=True)}
    return speed, content, truth, tags


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    subprocess.run([sys.executable, "-m", "resect", "demo"], check=True, capture_output=True)  # compiles
    results = {name: measure(DATA / "scenes" / name) for name in sys.argv[1:] or SCENES}
    for k in range(4):
        if rows := [{"Scene": name} | tables[k] for name, tables in results.items() if tables[k]]:
            print_table(rows)
