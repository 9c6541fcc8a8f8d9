"""What a job's files hold: a key for each that changes with its bytes and its mask, and which are copies."""

from dataclasses import dataclass
from pathlib import Path

from resect.io.frame_folder import FrameFolder
from resect.io.kept_work import content_key, key_of
from resect.io.masks import find_masks
from resect.io.photos import check_photo_file
from resect.runtime import progress
from resect.runtime.errors import InputError
from resect.runtime.threads import parallel_map
from resect.workflows.sources import Clip, Sources


def _photo_key(path: Path) -> str | InputError:
    try:
        check_photo_file(path)
        return content_key(path)
    except InputError as error:
        return error
    except OSError as error:
        return InputError(f"it cannot be read: {error.strerror}")


def _clip_key(clip: Clip) -> str:
    files = clip.files if isinstance(clip, FrameFolder) else [clip.path]
    return key_of(parallel_map(content_key, files), clip.rate, clip.started)


@dataclass(frozen=True)
class Contents:
    """By the names that they have in the model."""

    stills: dict[str, Path]
    """Without copies, and without those that cannot be read."""
    clips: dict[str, Clip]
    masks: dict[str, Path]
    keys: dict[str, str]
    copies: dict[str, str]
    """The original of each."""
    unusable: dict[str, str]
    file_keys: dict[Path, str]
    """Of the bytes of each still and mask that can be read."""

    @classmethod
    def of(cls, sources: Sources, mask_path: Path | None) -> "Contents":
        masks = find_masks(mask_path, [*sources.stills, *sources.clips]) if mask_path else {}
        with progress.stage("reading"):
            files = list({*sources.stills.values(), *masks.values()})
            of_files = dict(zip(files, parallel_map(_photo_key, files), strict=True))
            found = {name: _clip_key(clip) for name, clip in sources.clips.items()}
        originals: dict[str, str] = {}
        copies, unusable = {}, dict(sources.unusable)
        # A copy tends to have the longer name, or to lie deeper.
        for name in sorted(sources.stills, key=lambda name: (name.count("/"), len(name), name)):
            if isinstance(key := of_files[sources.stills[name]], InputError):
                unusable[name] = str(key)
            elif (original := originals.setdefault(key, name)) != name:
                copies[name], unusable[name] = original, f"it is an exact copy of {original}"
            else:
                found[name] = key
        stills = {name: path for name, path in sources.stills.items() if name in found}
        keys = {
            name: key_of(found[name], name in masks and of_files[masks[name]]) for name in (*stills, *sources.clips)
        }
        file_keys = {path: key for path, key in of_files.items() if isinstance(key, str)}
        return cls(stills, sources.clips, masks, keys, copies, unusable, file_keys)
