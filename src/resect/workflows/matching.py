"""Matching a collection, less the pairs that an earlier run has matched."""

from collections.abc import Callable, Sequence

import numpy as np

from resect.imaging.sift import PhotoFeatures
from resect.io.kept_work import KeptWork, key_of
from resect.runtime.arrays import Array
from resect.sfm.data import Collection, Matches
from resect.sfm.pairs import Pair, match_collection


def match_with_kept_work(
    collection: Collection,
    features: Sequence[PhotoFeatures],
    keys: dict[str, str],
    listed: list[tuple[str, str]] | None,
    work: KeptWork,
    seed: int,
) -> Matches:
    """A pair's key leaves out the vocabulary, which changes with every photo but only guides the search."""
    cameras, counts = collection.cameras, np.diff(collection.features.starts)
    causes = [
        key_of(keys[name], cameras.models[camera], cameras.intrinsics[camera].tolist(), seed)
        for name, camera in zip(collection.names, collection.camera, strict=True)
    ]

    def recall(pair: Pair, find: Callable[[], Array]) -> Array:
        def is_sound(local: object) -> bool:
            if not (isinstance(local, np.ndarray) and local.dtype == np.int32 and local.shape[1:] == (2,)):
                return False
            return bool(np.all((local >= 0) & (local < counts[list(pair)])))

        return work.recall(causes[pair[0]] + causes[pair[1]], find, (), is_sound)

    number = {name: photo for photo, name in enumerate(collection.names)}
    pairs = None if listed is None else [(number[a], number[b]) for a, b in listed if a in number and b in number]
    matches = match_collection(collection, features, seed, pairs, recall)
    work.commit()
    return matches
