"""Small pictures of photos, without decoding them at full size."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from resect.report.pages import picture_url
from resect.runtime.threads import parallel_map

_SIDE = 160
_BUDGET_BYTES = 24_000_000  # even at an eighth of its size, a JPEG takes time in proportion to its file
_MOST_PIXELS = 2_000_000


def _thumbnail(path: Path) -> str | None:
    try:
        with Image.open(path, formats=["JPEG", "PNG", "WEBP", "BMP", "TIFF"]) as image:
            image.draft("RGB", (_SIDE, _SIDE))
            if image.width * image.height > _MOST_PIXELS or image.mode.startswith(("I", "F")):
                return None
            return picture_url(np.asarray(ImageOps.exif_transpose(image).convert("RGB")), _SIDE, 70)
    except Exception:  # a photo may be here because it is damaged, in any way, and must not cost the run its model
        return None


def cheap_thumbnails(photos: Mapping[str, Path], most: int) -> dict[str, str]:
    """Data URLs of the first photos, as far as they come cheaply."""
    names = [name for name in list(photos)[:most] if photos[name].is_file()]
    names = names[: np.searchsorted(np.cumsum([photos[name].stat().st_size for name in names]), _BUDGET_BYTES)]
    urls = parallel_map(_thumbnail, [photos[name] for name in names])
    return {name: url for name, url in zip(names, urls, strict=True) if url}
