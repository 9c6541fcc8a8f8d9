"""Where a job puts what it finds in the photos, and whether there is room for it."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from resect.io.kept_work import KeptWork, content_key
from resect.runtime.errors import ClusterError, InputError
from resect.runtime.executors import cluster
from resect.runtime.memory import require_memory
from resect.runtime.shelf import Shelf

_RESIDENT_FEATURE_BYTES, _RESIDENT_MATCH_BYTES = 200e6, 50e6
# For each feature, beside its descriptor and patch: its index, matches and observations.
_DISK_BYTES = 200
_MEMORY_BYTES = 450  # at the job's peak, which is in the last adjustment


def require_same_file(path: Path, key: str, remedy: str) -> None:
    """For a worker to call."""
    try:
        same = content_key(path) == key
    except OSError as error:
        raise ClusterError(f"a worker cannot read {path} ({error.strerror}); {remedy}") from None
    if not same:
        raise ClusterError(f"a worker has another file at {path}; {remedy}")


@dataclass(frozen=True)
class Storage:
    work: KeptWork
    """For later runs. The shelves last only for this one."""
    features: Shelf
    matches: Shelf
    folder: Path
    keeps_work: bool

    def require_room(self, photos: int, features: float, unshelved: float = 0, unkept: float = 0) -> None:
        """For the rest of the job, given its features, and the bytes of descriptors and patches yet to be stored."""
        job = f"a job of {photos:,} photos with about {features:,.0f} features"
        require_memory(features * _MEMORY_BYTES, job, "split the photos into areas, or use a larger machine")
        needed = unshelved + unkept * self.keeps_work + features * _DISK_BYTES
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"{job} needs about {needed / 1e9:,.1f} GB more in {self.folder}, which has {free / 1e9:,.1f} GB free; "
                "make room, or give an output folder on a larger disk"
            )


@contextmanager
def storing(work: KeptWork, scratch: Path | None) -> Iterator[Storage]:
    """Without a scratch folder, in a temporary one."""
    with ExitStack() as cleanup:
        folder = (
            scratch
            or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="resect-", ignore_cleanup_errors=True)))
        ).absolute()
        client = cluster()
        if client:
            (token := folder / "token").write_text(secrets.token_hex())
            remedy = "give an output folder that all workers can read under the same path"
            client.run(require_same_file, token, content_key(token), remedy)
        features = Shelf(folder / "features", 0 if client else _RESIDENT_FEATURE_BYTES)
        yield Storage(work, features, Shelf(folder / "matches", _RESIDENT_MATCH_BYTES), folder, scratch is not None)
        for name in ("features", "matches"):
            with suppress(FileNotFoundError, PermissionError):  # Windows deletes no file that is still mapped
                (folder / name).unlink()
