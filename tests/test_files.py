import shutil
import sqlite3
import struct
from contextlib import closing

import cv2
import numpy as np
import pycolmap
import pytest
from helpers import cameras_of, errors_of
from peers import write_database
from PIL import Image
from PIL.ExifTags import IFD, Base

import resect
from resect.io.output_folder import OutputFolder
from resect.io.photos import find_photos, read_photo
from resect.runtime.errors import InputError
from resect.synthetic.matches import Sightings
from resect.synthetic.shoots import Shoot, orbit

FOCAL_PLANE = {Base.FocalLength: 5.0, Base.FocalPlaneXResolution: 1600.0, Base.FocalPlaneResolutionUnit: 3}


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({}, None),
        ({Base.FocalLengthIn35mmFilm: 35}, 35 / 43.27 * 500),
        (FOCAL_PLANE, 800),
        (FOCAL_PLANE | {Base.ExifImageWidth: 800, Base.ExifImageHeight: 600}, 400),
        ({Base.FocalLengthIn35mmFilm: 0, Base.FocalLength: 5.0}, None),
        ({Base.FocalLengthIn35mmFilm: 65535}, None),
    ],
)
def test_focal_length_from_exif(tmp_path, tags, focal):
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif).update(tags)
    Image.new("RGB", (400, 300)).save(tmp_path / "a.jpg", exif=exif)
    assert read_photo(tmp_path / "a.jpg")[1].focal_px == pytest.approx(focal or np.nan, nan_ok=True)


def test_deep_gray_and_alpha_photos_become_rgb(tmp_path):
    ramp = np.tile(np.linspace(0, 1, 64), (8, 1))
    Image.fromarray((ramp * 4095).astype(np.uint16)).save(tmp_path / "deep.png")
    Image.fromarray((ramp * 255).astype(np.uint8)).convert("RGBA").save(tmp_path / "alpha.png")
    for name in ("deep.png", "alpha.png"):
        np.testing.assert_allclose(read_photo(tmp_path / name)[0], np.dstack([ramp * 255] * 3), atol=1.1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "white"), [("<u2", 4095), ("<u2", 65535), ("<f4", 1.0)])
def test_deep_colour_tiffs_keep_their_brightness_order_and_tags(tmp_path, kind, white, orientation):
    pixels = np.random.default_rng(0).integers(256, size=(8, 12, 3))
    data, tags = (pixels / 255 * white).astype(kind), Image.Exif()
    tags.endian = "<"
    tags.update({Base.ImageWidth: 12, Base.ImageLength: 8, Base.BitsPerSample: (8 * data.itemsize,) * 3})
    tags.update({Base.PhotometricInterpretation: 2, Base.SamplesPerPixel: 3, Base.Orientation: orientation})
    tags.update({Base.SampleFormat: (3 if white == 1 else 1,) * 3, Base.StripByteCounts: data.nbytes})
    tags.update({Base.StripOffsets: 100, IFD.Exif: {Base.FocalLengthIn35mmFilm: 35}})
    header = tags.tobytes()[6:]
    [offset] = struct.unpack_from("<I", header, header.index(struct.pack("<HHI", Base.StripOffsets, 4, 1)) + 8)
    (tmp_path / "é.tif").write_bytes(header.ljust(offset, b"\0") + data.tobytes())
    found, metadata = read_photo(tmp_path / "é.tif")
    np.testing.assert_allclose(found, pixels, atol=1.1)
    assert metadata.orientation == orientation and metadata.focal_px == pytest.approx(35 / 3, rel=0.01)


def test_twelve_bits_in_a_colour_png_with_alpha(tmp_path):
    ramp = np.linspace(0, 1, 96).reshape(4, 8, 3)
    cv2.imwrite(tmp_path / "a.png", np.dstack([ramp[..., ::-1] * 4095, np.full((4, 8), 65535)]).astype(np.uint16))
    np.testing.assert_allclose(read_photo(tmp_path / "a.png")[0], ramp * 255, atol=1.1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_pixels_stay_in_stored_order(tmp_path, name, orientation):
    pixels, exif = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8), Image.Exif()
    exif[Base.Orientation] = orientation
    Image.fromarray(pixels).save(tmp_path / name, exif=exif, compression="tiff_lzw")
    np.testing.assert_array_equal(read_photo(tmp_path / name)[0], pixels)


def test_damaged_exif_loses_no_photo_and_an_empty_file_gets_a_reason(tmp_path):
    Image.new("RGB", (6, 4)).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert read_photo(tmp_path / "a.png")[0].shape == (4, 6, 3)
    (tmp_path / "a.png").unlink()
    for name in ("b.HEIC", "c.heic"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"b\.HEIC: it is not an image"):
        resect.reconstruct(tmp_path)


def test_finding_photos(tmp_path):
    for name in ("b.JPG", "a/b.jpeg", "._b.JPG", ".thumbs/c.jpg", "b.xmp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "back").symlink_to(tmp_path)
    assert find_photos(tmp_path) == ["a/b.jpeg", "b.JPG"]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    rng = np.random.default_rng(0)
    shoot = Shoot(cameras_of([700, 0, 400, 300, -0.05], [900, 0, 400, 300]), np.arange(8) % 2, orbit(rng, 8))
    seen = Sightings.of(shoot, rng.uniform(-6, 6, (800, 3)), rng)
    path = tmp_path_factory.mktemp("data base #1") / "matches.db"
    write_database(path, seen.collection, seen.matches(), first_id=40)
    return path, shoot, seen.collection


def test_a_database_is_mapped_unchanged_and_keeps_its_numbering(database, tmp_path, photos):
    path, shoot, collection = database
    before = {file.name: file.read_bytes() for file in path.parent.iterdir()}
    model = resect.map_database(path, tmp_path, photos=photos)
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == before
    assert errors_of(model, shoot).positions.max() < 0.03
    assert model.colors.std() > 10
    image = pycolmap.Reconstruction(tmp_path / "sparse" / "0").images[41]
    assert image.name == "0001.jpg"
    keypoints = collection.features.keypoints[collection.features.photo == 1, :2]
    np.testing.assert_allclose([point.xy for point in image.points2D], keypoints, atol=1e-4)


def test_a_known_camera_replaces_those_of_a_database(database, tmp_path):
    path, shoot, _ = database
    (tmp_path / "cameras.txt").write_text("1 SIMPLE_RADIAL 800 600 700 400 300 -0.05")
    with closing(sqlite3.connect(path := shutil.copy(path, tmp_path))) as connection, connection:
        connection.execute("DELETE FROM images WHERE image_id % 2")
    model = resect.map_database(path, camera=tmp_path / "cameras.txt")
    assert model.intrinsics.tolist() == [shoot.cameras.intrinsics[0].tolist()] * 4


@pytest.mark.parametrize("absolute", [False, True])
def test_a_name_in_a_database_cannot_lead_out_of_the_photos(database, photos, tmp_path, absolute):
    folder, outside = shutil.copytree(photos, tmp_path / "photos"), shutil.copy(photos / "0001.jpg", tmp_path)
    with closing(sqlite3.connect(path := shutil.copy(database[0], tmp_path))) as connection, connection:
        connection.execute("UPDATE images SET name = ? WHERE image_id = 41", [outside if absolute else "../0001.jpg"])
    with pytest.raises(InputError, match="does not hold"):
        resect.map_database(path, photos=folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("DELETE FROM two_view_geometries", "no verified matches"),
        ("DELETE FROM images", "no images"),
        ("DELETE FROM keypoints WHERE image_id = 41", "keypoint that does not exist"),
        ("UPDATE keypoints SET rows = 1000000000", "not a sound COLMAP database"),
        ("UPDATE cameras SET model = 99", "camera model 99"),
        ("DELETE FROM cameras", "not in the cameras table"),
        ("DROP TABLE keypoints", "not a sound COLMAP database"),
    ],
)
def test_a_damaged_database_is_refused(database, tmp_path, damage, message):
    path = shutil.copy(database[0], tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(damage)
    with pytest.raises(InputError, match=message):
        resect.map_database(path)


def write(folder, *names, inputs=()):
    def fill(new):
        for name in names:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_text(name)
        return {"generator": "resect test"}

    OutputFolder(folder, ["sparse", "points.ply"], inputs).write(fill)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_earlier_results_are_replaced_whole_and_notes_kept(tmp_path):
    write(tmp_path, "sparse/0/a", "sparse/1/a")
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, "sparse/0/b")
    assert contents(tmp_path).keys() == {"sparse/0/b", "notes.txt", "report.json"}


@pytest.mark.parametrize(
    ("earlier", "name"),
    [(False, "thesis.tex"), (False, "report.json"), (False, "sparse/0/a"), (True, "sparse/0/a"), (True, "sparse/mine")],
)
def test_other_peoples_files_are_never_replaced(tmp_path, earlier, name):
    if earlier:
        write(tmp_path, "sparse/0/a")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="did not write"):
        write(tmp_path, "sparse/0/a")
    assert contents(tmp_path) == before


def test_results_may_stand_beside_their_input(tmp_path):
    (tmp_path / "images").mkdir()
    write(tmp_path, "points.ply", inputs=[tmp_path / "images"])
    assert (tmp_path / "points.ply").exists()


def test_a_failed_write_leaves_the_earlier_results(tmp_path):
    write(tmp_path, "sparse/0/a")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError):
        write(tmp_path, "sparse/b", "sparse/b/c")
    assert contents(tmp_path) == before
