"""The part of a job that only clips need: keyframes before the mapping, and trajectories after it."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resect.geometry.trajectory import Trajectory
from resect.io.kept_work import KeptWork, key_of
from resect.io.masks import read_mask
from resect.io.trajectories import write_trajectory
from resect.runtime import progress
from resect.runtime.choices import ModelName
from resect.runtime.threads import parallel_map
from resect.sfm.joining import join_along_clips
from resect.sfm.mapper import Mapping
from resect.sfm.odometry import Odometry
from resect.workflows.clips import Tracked, extract_keyframes, keep_tracks, kept_tracks, track, with_keyframes
from resect.workflows.contents import Contents
from resect.workflows.extraction import Extracted
from resect.workflows.storage import Storage

_ONLY_TRACKED = "it shows no depth of its own, so its pose is only in the trajectory"


class Filming:
    """Tracks the clips at once. Keyframes are saved only if there is a `scratch` folder."""

    def __init__(
        self,
        contents: Contents,
        model: ModelName | None,
        count: int | None,
        work: KeptWork,
        scratch: Path | None,
        cleanup: ExitStack,
    ) -> None:
        self._stills, self._images, clips = contents.stills, scratch and scratch / "images", contents.clips
        logs = {name: cleanup.enter_context(tempfile.TemporaryFile(dir=scratch)) for name in clips}  # noqa: SIM115

        def follow(name: str) -> Tracked:
            clip, key = clips[name], key_of("tracks", contents.keys[name], model)
            mask = read_mask(contents.masks[name], clip.size) if name in contents.masks else None
            if (tracked := kept_tracks(clip, mask, logs[name], work, key)) is None:
                tracked = track(clip, model, mask, logs[name], advance)
                if scratch:
                    keep_tracks(tracked, work, key)
            return tracked

        with progress.stage("tracking", sum(clip.count for clip in clips.values()) or None) as advance:
            tracked = parallel_map(follow, list(clips))
        self.clips = with_keyframes(dict(zip(clips, tracked, strict=True)), count, len(clips) + len(self._stills) > 1)
        self.keys = {
            keyframe: key_of("keyframe", contents.keys[name], frame)
            for name, own in self.clips.items()
            for keyframe, frame in own.footage.keyframes.items()
        }
        """Of each keyframe's features, by its name."""
        self.trajectories: list[dict[str, Trajectory]] = []
        """For each model, of each clip that it has a part of."""

    def extract(self, storage: Storage) -> dict[str, Extracted | str]:
        clips = enumerate(self.clips.values())
        found = [extract_keyframes(own, number, self._images, storage, self.keys) for number, own in clips]
        return {name: photo for own in found for name, photo in own.items()}

    def follow(self, mapping: Mapping, seed: int) -> Mapping:
        """Poses every frame, and joins the models that the tracks lead between."""
        with progress.stage("trajectory"):
            components = join_along_clips(mapping.components, [own.footage for own in self.clips.values()], seed)
            left_out = dict(mapping.left_out)
            for component in components:
                self.trajectories.append({})
                for name, own in self.clips.items():
                    if own.footage.keyframes.keys().isdisjoint(component.model.names):
                        continue
                    poses = Odometry(own.footage, component.model, seed).poses()
                    posed = np.isfinite(poses[:, 0, 0])
                    whole = Trajectory(own.footage.seconds, poses[:, :, :3], poses[:, :, 3])
                    self.trajectories[-1][name] = whole.take(posed)
                    for keyframe in left_out.keys() & own.footage.keyframes.keys():
                        if posed[own.footage.keyframes[keyframe]]:
                            left_out[keyframe] = _ONLY_TRACKED
        return replace(mapping, components=components, left_out=left_out)

    def _files(self) -> dict[tuple[int, str], str]:
        """The name of each model's trajectory of each clip. The first model's longest is trajectory.txt."""
        keys = [(k, name) for k, own in enumerate(self.trajectories) for name in own]
        main = min(keys, key=lambda key: (key[0], -len(self.trajectories[key[0]][key[1]])), default=None)
        return {key: "trajectory.txt" if key == main else f"trajectories/{key[0]}/{key[1]}.txt" for key in keys}

    def report(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "frames": len(own.steps),
                "keyframes": len(own.footage.keyframes),
                "damage": own.clip.damage,
                "trajectories": [
                    {"path": path, "model": k, "frames": len(self.trajectories[k][name])}
                    for (k, clip), path in self._files().items()
                    if clip == name
                ],
            }
            for name, own in self.clips.items()
        ]

    def write(self, folder: Path, placed: Sequence[str]) -> None:
        """The placed stills are copied beside the keyframes, so that the models' names all lead to a file."""
        for (k, name), path in self._files().items():
            write_trajectory(self.trajectories[k][name], folder / path)
        if self._images:
            self._images.replace(folder / "images")
        for name in self._stills.keys() & placed:
            (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._stills[name], folder / "images" / name)
