"""Folders as they come off phones, cards and drones, and what users know beforehand."""

import shutil
import struct
import zlib

import numpy as np
import pycolmap
import pytest
from helpers import cameras_of, errors_of
from PIL import Image, ImageDraw, ImageFont
from PIL.ExifTags import IFD, Base

import resect
from resect.geometry.alignment import pose_errors
from resect.io import photos as photo_files
from resect.io.camera_file import write_camera
from resect.io.masks import read_mask
from resect.io.pair_list import read_pairs
from resect.io.photos import read_photo, read_reduced
from resect.runtime.errors import InputError
from resect.synthetic.shoots import Shoot
from resect.workflows import matching, sources


def altered(photos, folder, change):
    """`change` gives each photo's new picture from its number and the old one, with a 35 mm focal length or not."""
    folder.mkdir(exist_ok=True)
    for number, path in enumerate(sorted(photos.iterdir())):
        picture, exif = change(number, Image.open(path)), Image.Exif()
        if isinstance(picture, tuple):
            picture, exif.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] = picture
        picture.save(folder / path.name, quality=95, exif=exif)
    return folder


def observed_pixels(model):
    return model.collection.features.keypoints[model.tracks.features, :2]


def test_clutter_and_copies_change_nothing(photos, model, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "card")
    for name in ("0001 copy.jpg", "backup/0002.jpg", ".thumbs/a.jpg", "@eaDir/0001.jpg/small.jpg", "._0001.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / ("0002.jpg" if "backup" in name else "0001.jpg"), folder / name)
    for name in ("0001.xmp", "Thumbs.db", "0001.DNG", "empty.jpg"):
        (folder / name).touch()
    (folder / "cut.jpg").write_bytes((photos / "0003.jpg").read_bytes()[:30_000])
    (folder / "gone.jpg").symlink_to("nowhere")
    found = resect.reconstruct(folder)
    np.testing.assert_array_equal(found.points, model.points)
    reasons = {photo["name"]: photo["reason"] for photo in found.report["left_out"]}
    assert reasons.keys() == {"0001 copy.jpg", "backup/0002.jpg", "0001.DNG", "empty.jpg", "cut.jpg", "gone.jpg"}
    assert reasons["backup/0002.jpg"] == "it is an exact copy of 0002.jpg"


def test_every_format_and_name_gives_the_clean_folders_model(photos, model, tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    names = ["a/IMG.JPG", "b/IMG.JPG", "c d.webp", "e é.png", "f.TIFF", "g.tif", "写真.HEIC", "😀=1+1.png"]
    for name, mode, path in zip(
        names, ["L", "CMYK", "RGB", "RGBA", "RGB", "I;16", "RGB", "LA"], sorted(photos.iterdir()), strict=True
    ):
        (target := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        picture = Image.open(path)
        if mode == "I;16":
            Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257).save(target)
        elif "HEIC" in name:
            pillow_heif.from_pillow(picture).save(target, quality=80, enc_params={"preset": "ultrafast"})
        else:
            picture.convert(mode).save(target, quality=95)
    found = resect.reconstruct(tmp_path / "in", tmp_path / "out")
    assert list(found.names) == names and len(found.collection.cameras) == 1
    assert pose_errors(found.poses, model.poses).rotations_deg.max() < 0.02
    assert {image.name for image in pycolmap.Reconstruction(tmp_path / "out/sparse/0").images.values()} == set(names)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_heic_keeps_its_stored_order(photos, tmp_path, orientation):
    pillow_heif, picture, exif = (
        pytest.importorskip("pillow_heif"),
        Image.open(photos / "0000.jpg").reduce(5),
        Image.Exif(),
    )
    exif[Base.Orientation] = orientation
    pillow_heif.from_pillow(picture).save(tmp_path / "a.heic", quality=90, exif=exif.tobytes())
    pixels, metadata = read_photo((tmp_path / "a.heic").rename(tmp_path / "misnamed.jpg"))
    assert metadata.orientation == orientation
    assert np.abs(pixels - np.asarray(picture, int)).mean() < 5


def test_heic_without_its_extra_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(photo_files, "find_spec", lambda _: None)
    for name in "ab":
        (tmp_path / f"{name}.heic").write_bytes(b"\0\0\0\x18ftypheic" + name.encode())
    with pytest.raises(InputError, match="pip install pillow-heif"):
        resect.reconstruct(tmp_path)


def test_real_files_load_with_the_tags_that_another_reader_finds(data):
    exifread, compared = pytest.importorskip("exifread"), 0
    for path in sorted((data / "photo-files").iterdir()):
        pixels, metadata = read_photo(path)
        with path.open("rb") as file:
            tags = exifread.process_file(file, details=False)
        assert pixels.std() > 1
        focal = tags.get("EXIF FocalLength")
        assert metadata.focal_mm == pytest.approx(float(focal.values[0]) or np.nan if focal else np.nan, nan_ok=True)
        place = exifread.utils.get_gps_coords(tags) if "GPS GPSLatitude" in tags else (np.nan, np.nan)
        assert metadata.geotag[1::-1] == pytest.approx(place, nan_ok=True)
        compared += bool(focal) + np.isfinite(place[0])
    assert compared >= 9


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_reduced_photo_covers_the_same_places(tmp_path, name):
    picture = Image.new("L", (803, 601))
    picture.paste(255, (400, 200, 440, 240))
    picture.save(tmp_path / name)
    photo = read_reduced(tmp_path / name, 20_000)
    assert (photo.size, photo.reduction) == ((803, 601), 4)
    assert (np.argwhere(photo.pixels[..., 0] > 127).mean(axis=0) + 0.5) * 4 == pytest.approx([220, 420])


def test_a_hundred_megapixels(photos, shoot, tmp_path):
    def enlarged(number, picture):
        return picture.convert("L").resize((11600, 8700), Image.Resampling.BILINEAR) if number == 3 else picture

    model = resect.reconstruct(altered(photos, tmp_path, enlarged))
    assert model.intrinsics[3, 0] == pytest.approx(720 * 14.5, rel=0.01)
    assert errors_of(model, shoot).positions.max() < 0.03


def test_limits_are_refused_without_reading(photos, tmp_path, monkeypatch):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIB4x", 20_000, 13_000, 8))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(InputError, match="250 megapixels"):
        read_photo(tmp_path / "a.png")
    monkeypatch.setattr(photo_files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="GB that a photo may be"):
        resect.reconstruct(photos)
    monkeypatch.setattr(sources, "MAX_PHOTOS", 7)
    with pytest.raises(InputError, match="8 photos are more than the 7"):
        resect.reconstruct(photos)


@pytest.mark.parametrize("known", [False, True])
def test_photos_turned_either_way_share_the_calibration(photos, shoot, tmp_path, known):
    turns = [0, 1, 0, -1, 0, 0, 1, 0]
    folder = altered(photos, tmp_path / "in", lambda k, picture: picture.rotate(-90 * turns[k], expand=True))
    write_camera(tmp_path / "camera.json", shoot.cameras, np.zeros(8), 0)
    model = resect.reconstruct(folder, tmp_path / "out", camera=tmp_path / "camera.json" if known else None)
    focal, aspect, cx, cy, k1 = model.intrinsics[0, :5]
    assert (focal, cx, cy) == pytest.approx((720, 404, 297), abs=1e-9 if known else 1.5)
    for photo, center in ((1, (600 - cy, cx)), (3, (cy, 800 - cx)), (6, (600 - cy, cx))):
        assert model.intrinsics[photo, [0, 2, 3, 4]] == pytest.approx([focal * (1 + aspect), *center, k1])
    assert errors_of(model, shoot).positions.max() < 0.005
    theirs = pycolmap.Reconstruction(tmp_path / "out/sparse/0")
    theirs.update_point_3d_errors()
    assert theirs.compute_mean_reprojection_error() < 0.2


def zoomed(picture, zoom):
    x, y = 400 / zoom, 300 / zoom
    return picture.resize((800, 600), Image.Resampling.BICUBIC, (400 - x, 300 - y, 400 + x, 300 + y))


@pytest.mark.parametrize(
    ("change", "focals"),
    [
        (lambda _, picture: (picture, 2), [720] * 8),
        (lambda _, picture: (picture, 300), [720] * 8),
        (lambda _, picture: (picture, 12), [720] * 8),
        (lambda _, picture: (picture.crop((160, 120, 640, 480)), 31), [720] * 8),
        (lambda k, picture: (picture.resize((600, 450)) if k % 2 else picture, 31), [720, 540] * 4),
        (lambda k, picture: (zoomed(picture, 1.3) if k in (2, 5) else picture, 31), [720, 720, 936] * 2 + [720] * 2),
        (lambda k, picture: (zoomed(picture, 1.4) if k > 3 else picture, 31), [720] * 4 + [1008] * 4),
        (lambda k, picture: (zoomed(picture, 1.03) if k > 3 else picture, 31), [720] * 4 + [741.6] * 4),
    ],
    ids=[
        "absurd",
        "far too long",
        "far too short",
        "cropped",
        "resized",
        "zoomed twice",
        "zoomed halfway",
        "zoomed slightly",
    ],
)
def test_exif_that_lies(photos, shoot, tmp_path, change, focals):
    model = resect.reconstruct(altered(photos, tmp_path, change))
    assert model.intrinsics[:, 0] == pytest.approx(focals, rel=0.005)
    assert errors_of(model, shoot).positions.max() < 0.01


def test_a_known_camera_is_held_scaled_or_refused(photos, shoot, tmp_path):
    write_camera(
        path := tmp_path / "camera.json", cameras_of([1460, 0, 808, 594, -0.08], size=(1600, 1200)), np.zeros(8), 0
    )
    model = resect.reconstruct(photos, camera=path)
    assert model.intrinsics.tolist() == [[730, 0, 404, 297, -0.08, 0, 0, 0]] * 8
    assert model.report["models"][0]["cameras"][0]["focal_source"] == "calibration"
    write_camera(path, cameras_of([1460, 0, 960, 540], size=(1920, 1080)), np.zeros(8), 0)
    with pytest.raises(InputError, match="is for 1920×1080 pixels"):
        resect.reconstruct(photos, camera=path)


def test_masks_and_transparency_are_honoured(photos, tmp_path):
    folder, mask = shutil.copytree(photos, tmp_path / "in"), Image.new("L", (400, 300), 255)
    mask.paste(0, (0, 0, 150, 300))
    (folder / "masks").mkdir()
    for name in ("0000.jpg.png", "0001.png", "0002_mask.jpg"):
        mask.save(folder / "masks" / name)
    picture = Image.open(photos / "0003.jpg")
    picture.putalpha(mask.resize((800, 600), Image.Resampling.NEAREST))
    picture.save(folder / "0003.png")
    (folder / "0003.jpg").unlink()
    model = resect.reconstruct(folder, masks=folder / "masks")
    assert model.report["photos"] == model.report["registered"] == 8
    left = [observed_pixels(model)[model.photo == photo, 0].min() for photo in range(8)]
    assert min(left[:4]) >= 300 and max(left[4:]) < 100
    assert observed_pixels(resect.reconstruct(photos, masks=folder / "masks/0001.png"))[:, 0].min() >= 300


def test_a_mask_may_be_upright_but_not_of_another_shape(tmp_path):
    Image.fromarray(np.array([[255, 0], [0, 0], [0, 0]], np.uint8)).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png", (300, 200), orientation=6).tolist() == [[0, 0, 0], [1, 0, 0]]
    with pytest.raises(InputError, match="not the shape of a 300×200 photo"):
        read_mask(tmp_path / "mask.png", (300, 200))


def test_only_listed_pairs_are_matched(photos, shoot, tmp_path, monkeypatch):
    tried, match = [], matching._match
    monkeypatch.setattr(matching, "_match", lambda seed, views: (tried.append(views), match(seed, views))[1])
    listed = [(k, k + 1) for k in range(6)]
    (tmp_path / "pairs.txt").write_text("".join(f"{shoot.names[b]} {shoot.names[a]}\n" for a, b in listed))
    model = resect.reconstruct(photos, pairs=tmp_path / "pairs.txt")
    assert sorted((a.photo, b.photo) for a, b in tried) == listed and list(model.names) == shoot.names[:7]


@pytest.mark.parametrize(
    "line", ["a b.jpg x/c,d.jpg", '"a b.jpg","x/c,d.jpg"', "A B.JPG\tx\\c,d.jpg\t0.9", "first;second\r\na b;c,d;\r\n"]
)
def test_names_in_a_list_of_pairs(tmp_path, line):
    (tmp_path / "pairs.txt").write_text(line)
    assert read_pairs(tmp_path / "pairs.txt", ["a b.jpg", "x/c,d.jpg", "e.jpg"]) == [("a b.jpg", "x/c,d.jpg")]


def stamped(number, picture):
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(30)
    style = {"font": font, "fill": "white", "stroke_width": 2, "stroke_fill": "black"}
    draw.text((20, 15), "Quick Brown Fox Aerial Survey & Mapping #47", **style)
    draw.text((430, 555), f"2024-05-17 14:{number * 7 % 60:02d}:{number * 37 % 60:02d}", **style)
    return picture


def test_burnt_in_text_joins_no_scenes_and_gives_no_points(photos, shoot, scene, tmp_path):
    other = Shoot(shoot.cameras, shoot.camera[:3], shoot.poses[:3])
    other.save(type(scene).random(np.random.default_rng(7)), tmp_path / "other")
    folder = altered(photos, tmp_path / "in", stamped)
    altered(tmp_path / "other", folder / "other", lambda number, picture: stamped(number + 8, picture))
    model = resect.reconstruct(folder)
    assert [len(own.names) for own in (model, *model.others)] == [8, 3]
    assert errors_of(model, shoot).positions.max() < 0.005
    x, y = observed_pixels(model).T
    assert np.mean((y > 22) & (y < 45) & (x > 20) & (x < 600)) < 0.002
