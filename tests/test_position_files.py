import sqlite3
from contextlib import closing

import numpy as np
import pycolmap
import pytest
from helpers import cameras_of
from peers import write_database

import resect
from resect.io.colmap_database import read_colmap_database
from resect.io.positions import read_control, read_geotags
from resect.runtime.errors import InputError
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, orbit

NAMES = ["day 1/a.jpg", "b.JPG", "c.jpg"]
EXPECTED = [[-122.5, 47.25, 10.5], [-122.25, 47.5, np.nan], [np.nan] * 3]


def written(tmp_path, text):
    (tmp_path / "file.txt").write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / "file.txt"


@pytest.mark.parametrize(
    "text",
    [
        "image,latitude,longitude,altitude\nday 1/a.jpg,47.25,-122.5,10.5\nb.JPG,47.5,-122.25,\n",
        "\ufeffFlight 3\r\n\r\nLon (deg);Lat (deg);Alt [m];File Name\r\n"
        "-122,5;47,25;10,5;A.JPG\r\n;;;\r\n-122,25;47,5;;b\r\n",
        'label\tlat\tlng\tz\n"C:\\photos\\day 1\\a.jpg"\t47.25\t-122.5\t10.5\n'
        "b.jpg\t47.5\t-122.25\tNaN\nc.jpg\t0\t0\t0\nd.jpg\t1\t1\t1",
        'name,lat,lon,alt\na.jpg,"47,25","-122,5","10,5"\nb.jpg,"47,5","-122,25",\n',
        "EPSG:4326\n# a comment\na.jpg  -122.5 47.25\t10.5 0 0 0\n\nb.jpg -122.25 47.5\n",
        "+proj=longlat +datum=WGS84,,,\na.jpg,-122.5,47.25,10.5\nb.jpg,-122.25,47.5,\n",
    ],
)
def test_geotag_files_as_people_save_them(tmp_path, text):
    np.testing.assert_allclose(read_geotags(written(tmp_path, text), NAMES).geodetic, EXPECTED)


def test_projected_geotags_with_accuracies(tmp_path):
    tags = read_geotags(written(tmp_path, "WGS84 UTM 10N\nc.jpg 500000 0.001 5 0 0 0 0.02 0.04\n"), NAMES)
    np.testing.assert_allclose([*tags.geodetic[2], *tags.accuracies[2]], [-123, 0, 5, 0.02, 0.04], atol=1e-7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,lat,lon\na.jpg,-122.5,47.25\n", "line 2.*swapped"),
        ("a.jpg,47.25,-122.5\n", "needs a header"),
        ("image,lat,lon\n", "none of the photos"),
        ("image,lat,lon\nz.jpg,47,-122\n", "none of the photos"),
        ("image,lat,lon\na.jpg,47°15',-122\n", "line 2.*latitude"),
        ("image,lat,lon\na.jpg,47,25,-122,5\n", "line 2.*more cells"),
        ("image,lat,lon\na.jpg,47,-122\na.jpg,48,-122\n", "line 3.*already"),
        ("EPSG:4326\na.jpg 1O 2\nb.jpg 1 2\n", "line 2.*longitude"),
        ("image,lat,lon,alt\na.jpg,47,-122,1e300\n", "line 2.*altitude"),
        ("EPSG:99999\na.jpg 1 2\n", "line 1.*not a coordinate system"),
        (b"\xff\xfe\x00\x01", "UTF-8"),
    ],
)
def test_bad_geotag_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_geotags(written(tmp_path, text), NAMES)


def test_control_points_without_names_or_heights_and_in_feet(tmp_path):
    rows = ["EPSG:2286", "1640416.667 0 100 10 20 c.jpg", "1640500 0 NaN 1 2 c.jpg", "1640416.667 0 100 30 40 b.jpg"]
    control = read_control(written(tmp_path, "\n".join(rows)), NAMES)
    assert control.names == ("1", "2")
    np.testing.assert_allclose(control.geodetic[:, 2], [30.48006, np.nan], rtol=1e-6)
    assert control.geodetic[0, 0] == pytest.approx(-120.5, abs=1e-4)
    assert (control.mark_points.tolist(), control.mark_photos.tolist()) == ([0, 0, 1], [1, 2, 2])
    assert control.mark_pixels[0].tolist() == [30.5, 40.5]


@pytest.fixture
def database(tmp_path):
    rng = np.random.default_rng(0)
    shoot = Shoot(cameras_of([700, 0, 400, 300]), np.zeros(10, int), orbit(rng, 10))
    seen = Sightings.of(shoot, rng.uniform(-6, 6, (500, 3)), rng)
    write_database(tmp_path / "a.db", seen.collection, seen.matches())
    tags = np.array(pycolmap.GPSTransform().enu_to_ellipsoid(shoot.poses[:, :, 3], 47.3, 8.6, 400))
    with pycolmap.Database.open(tmp_path / "a.db") as opened:
        for image, tag in zip(opened.read_all_images(), tags, strict=True):
            prior = pycolmap.PosePrior(
                position=tag, position_covariance=np.diag([0.04, 0.04, 0.09]), coordinate_system="WGS84"
            )
            prior.corr_data_id = image.data_id
            opened.write_pose_prior(prior)
    return tmp_path / "a.db", tags


def test_a_databases_priors_place_the_model(database):
    path, tags = database
    np.testing.assert_allclose(read_colmap_database(path)[2].accuracies, [[0.2, 0.3]] * 10)
    model = resect.map_database(path)
    np.testing.assert_allclose(model.origin.to_geodetic(model.centers)[:, :2], tags[:, [1, 0]], atol=1e-6)


def test_priors_of_colmap_3(database):
    path, tags = database
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("ALTER TABLE pose_priors RENAME COLUMN corr_data_id TO image_id")
    np.testing.assert_array_equal(read_colmap_database(path)[2].geodetic, tags[:, [1, 0, 2]])
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DROP TABLE pose_priors")
        for column, value in (("qw", "NULL"), ("tx", 47.5), ("ty", 8.5), ("tz", "NULL")):
            connection.execute(f"ALTER TABLE images ADD COLUMN prior_{column} REAL DEFAULT {value}")
    np.testing.assert_array_equal(read_colmap_database(path)[2].geodetic[0], [8.5, 47.5, np.nan])


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ({"geotags": True}, "image,lat,lon\n0000.jpg,8.6,47.3\n", "swapped"),
        ({"gcp": True}, "EPSG:4326\n47.3 8.6 400 1 1 0000.jpg a\n", "swapped"),
        ({"gcp": True}, "WGS84 UTM 33N\n469760 5238600 400 1 1 0000.jpg a\n", "check its coordinate system"),
        ({"gcp": True, "check": "b"}, "EPSG:4326\n8.6 47.3 400 1 1 0000.jpg a\n", "check point b"),
        ({"gcp": True, "ignore_geotags": True}, "EPSG:4326\n8.6 47.3 400 1 1 0000.jpg a\n", "takes three"),
        ({"crs": "EPSG:32632+5773"}, "", "heights are not converted"),
        ({"crs": "EPSG:32755"}, "", "does not cover"),
        ({"crs": "EPSG:4978"}, "", "neither a map projection"),
        ({"crs": 32632, "ignore_geotags": True}, "", "needs geotags"),
    ],
)
def test_contradictory_positions_are_refused(database, tmp_path, options, text, message):
    options = {key: written(tmp_path, text) if key in ("geotags", "gcp") else value for key, value in options.items()}
    with pytest.raises(resect.ResectError, match=message):
        resect.map_database(database[0], **options)


@pytest.mark.parametrize("missing", [[2, 5], range(10)])
def test_geotags_without_heights_still_place_the_model(database, tmp_path, missing):
    path, tags = database
    rows = [
        f"{k:04d}.jpg,{lat},{lon},{('', 'NaN')[k % 2] if k in missing else z}" for k, (lat, lon, z) in enumerate(tags)
    ]
    model = resect.map_database(
        path, tmp_path / "out", geotags=written(tmp_path, "\n".join(["image,lat,lon,z", *rows]))
    )
    found = model.origin.to_geodetic(model.centers)
    np.testing.assert_allclose(found[:, :2], tags[:, [1, 0]], atol=1e-5)
    np.testing.assert_allclose(found[:, 2] - found[0, 2], tags[:, 2] - tags[0, 2], atol=0.5)
    assert "nan" not in (tmp_path / "out" / "cameras.csv").read_text().lower()
