"""The page that plays a tour."""

from pathlib import Path
from urllib.parse import quote

import numpy as np

from resect.geometry.rotations import quaternion_from_rotation
from resect.io.pictures import read_picture
from resect.report.pages import picture_url, write_page
from resect.route.tours import Tour, travel_headings


def write_tour_page(tour: Tour, folder: Path) -> None:
    """index.html, beside the files that the tour names."""
    walk, picture = tour.trajectory, read_picture(folder / tour.map) if tour.map else None
    data = {
        "video": quote(tour.video),
        "panoramic": tour.panoramic,
        "times": walk.times.tolist(),
        "places": [[float(f"{value:.7g}") for value in place] for place in walk.centers[:, :2].tolist()],
        "courses": travel_headings(walk).round(4).tolist(),
        "turns": np.round(quaternion_from_rotation.evaluate(walk.world_from_cam), 5).tolist(),
        "junctions": tour.junctions,
        "sounds": [vars(sound) | {"file": quote(sound.file)} for sound in tour.sounds],
        "map": None if picture is None else {"url": picture_url(picture, 2048), "size": picture.shape[1::-1]},
    }
    write_page("tour.html", folder / "index.html", tour=data)
