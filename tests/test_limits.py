"""Input past each limit of docs/reconstructing.md is refused in less memory than reading it would take."""

import os
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image
from test_cli import assert_refused

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

# The cap is counted from what the libraries reserve as they load, which differs between machines.
CAPPED = """
import re, resource, pathlib, resect.cli, resect.workflows.reconstruct
loaded = 1024 * int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_DATA, (loaded + 150_000_000,) * 2)
resect.cli.main()
"""


def huge_png(path):
    """Whole and black, of 260 megapixels."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header, rows = b"IHDR" + struct.pack(">IIB4x", 20_000, 13_000, 1), b"IDAT" + zlib.compress(bytes(2501 * 13_000), 1)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND"))


def of_size(size):
    def make(path):
        path.touch()
        os.truncate(path, size)

    return make


def many(path):
    for number in range(20_000):
        path.with_name(f"{number}.jpg").touch()


@pytest.mark.parametrize(
    ("make", "name", "option", "cause"),
    [
        (huge_png, "photos/b.png", None, "250 megapixels"),
        (huge_png, "mask.png", "--masks", "250 megapixels"),
        (of_size(2_000_000_001), "photos/b.png", None, "2 GB"),
        (of_size(2_000_000_001), "mask.png", "--masks", "2 GB"),
        (many, "photos/b.png", None, "more than the 20,000"),
        (of_size(200_000_001), "pairs.txt", "--pairs", "200 MB"),
        (of_size(200_000_001), "tags.csv", "--geotags", "200 MB"),
        (of_size(200_000_001), "gcp.txt", "--gcp", "200 MB"),
        (of_size(10_000_001), "camera.json", "--camera", "10 MB"),
    ],
)
def test_a_limit_is_kept_under_a_memory_cap(tmp_path, make, name, option, cause):
    (tmp_path / "photos").mkdir()
    for number, photo in enumerate(("b.png", "c.png")):
        Image.effect_noise((200, 130), 60 + number).save(tmp_path / "photos" / photo)
    make(tmp_path / name)
    arguments = ["reconstruct", "photos", "out", "--threads", "1", *([option, name] if option else [])]
    result = subprocess.run([sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert_refused(result, cause)
