"""What the sculpting page asks of Python: solving, saving and exporting."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from resect.io.atomic import check_output
from resect.io.pictures import read_picture
from resect.io.sculpture import from_document, to_document, write_sculpture
from resect.report.pages import picture_url, render_page
from resect.runtime.arrays import Array
from resect.splines.constraints import RESOLUTIONS, Sculpture
from resect.splines.relief import build_relief
from resect.workflows import PathName
from resect.workflows.sculpt import constraints_path, sculpture_for, write_relief
from resect.workflows.serving import PageServer, serving


def _packed(array: Array, dtype: str) -> str:
    return base64.b64encode(np.ascontiguousarray(array, dtype).data).decode()


class Editor:
    def __init__(self, photo: Path, path: Path) -> None:
        check_output(path, photo, suffixes=(".json",))
        self._name, self._path, self._pixels = photo.name, path, read_picture(photo)
        height, width = self._pixels.shape[:2]
        self._saved = sculpture_for(self._pixels, path) if path.exists() else Sculpture((width, height))
        self._latest, self._picture = self._saved, picture_url(self._pixels)
        self._written: set[str] = set()

    def page(self) -> str:
        """With the latest edits, so that a reload loses none."""
        start = {"saved": to_document(self._saved), "latest": to_document(self._latest), "file": self._path.name}
        return render_page("sculpt.html", name=self._name, picture=self._picture, resolutions=RESOLUTIONS, start=start)

    def solve(self, document: Any, draft: bool = False) -> dict[str, Any]:
        self._latest = from_document(document)
        relief = build_relief(self._latest, draft=draft)
        return {
            "vertices": _packed(relief.vertices, "<f4"),
            "triangles": _packed(relief.triangles, "<u4"),
            "anchored": relief.anchored.tolist(),
        }

    def save(self, document: Any) -> str:
        write_sculpture(sculpture := from_document(document), self._path)
        self._saved = self._latest = sculpture
        self._written.add(str(self._path))
        return self._path.name

    def export(self, document: Any) -> str:
        """Saves too, so that the mesh can always be built again."""
        self.save(document)
        write_relief(self._saved, self._pixels, out := self._path.with_suffix(".glb"))
        self._written.add(str(out))
        return out.name

    def report(self) -> dict[str, Any]:
        return {"constraints": len(self._saved.constraints), "files": sorted(self._written)}


@contextmanager
def editing(
    photo: PathName, *, constraints: PathName | None = None, port: int = 0, browser: bool = True
) -> Iterator[tuple[PageServer, Editor]]:
    """Serves the editor, starting from the constraints' file if there is one."""
    editor = Editor(Path(photo), constraints_path(Path(photo), constraints))
    handlers: dict[str, Any] = {
        "draft": lambda document: editor.solve(document, draft=True),
        "solve": editor.solve,
        "save": editor.save,
        "export": editor.export,
    }
    with serving(editor.page, handlers, port=port, browser=browser) as server:
        handlers["done"] = lambda _: server.finish()
        yield server, editor
