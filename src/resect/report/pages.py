"""Self-contained pages, from the Jinja templates in templates/.

A template extends page.html, which lets it load nothing from the network. Values are escaped; give a script its data
by `{{ data|tojson }}`, and bring in scripts and styles by `{% include "name.js" %}`.
"""

import base64
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from resect.io.atomic import replacing
from resect.runtime.arrays import Array

_TEMPLATES = Environment(loader=PackageLoader("resect.report"), autoescape=True, undefined=StrictUndefined)


def render_page(template: str, **values: Any) -> str:
    # A file's name may hold bytes that are not text.
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace").decode()


def write_page(template: str, path: Path, **values: Any) -> None:
    with replacing(path) as new:
        new.write_text(render_page(template, **values), "utf-8")


def picture_url(pixels: Array, longest_side: int = 4096, quality: int = 88) -> str:
    """A uint8 grey or RGB picture as a JPEG data URL, scaled down if it is larger."""
    picture = Image.fromarray(pixels)
    picture.thumbnail((longest_side, longest_side))
    picture.save(encoded := BytesIO(), "JPEG", quality=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
