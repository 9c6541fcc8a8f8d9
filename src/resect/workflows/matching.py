"""Matching a collection, less the pairs that an earlier run has matched."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from resect.geometry.cameras import Cameras
from resect.imaging.codebook import SIGNATURE_LENGTH, IndexedPhoto, index_photo, train_codebook
from resect.imaging.neighbors import Cells
from resect.imaging.retrieval import most_similar
from resect.imaging.sift import PhotoFeatures
from resect.io.kept_work import key_of
from resect.runtime import progress
from resect.runtime.arrays import Array, starts_from_sizes
from resect.runtime.seeds import generator
from resect.runtime.shelf import Shelved
from resect.runtime.tasks import distribute
from resect.runtime.threads import parallel_map
from resect.sfm.data import Collection, Matches
from resect.sfm.pairs import MOST_SIMILAR, Pair, distinct_pairs, explore_pairs
from resect.sfm.verification import View, verified_matches
from resect.sfm.view_graph import pixel_units
from resect.workflows.storage import Storage

_TRAINING_PHOTOS = 192  # each holds a file open while it is mapped
_PAIRS_PER_TASK = 32


@dataclass(frozen=True)
class _ShelvedView:
    photo: int
    features: Shelved[PhotoFeatures]
    index: Shelved[tuple[Array, Cells, Cells]]
    camera: Cameras
    unit: float

    def __call__(self) -> View:
        return View(IndexedPhoto(self.features(), *self.index(), np.empty(0)), self.camera, self.unit)


def _match(seed: int, views: tuple[_ShelvedView, _ShelvedView]) -> Array:
    return verified_matches(views[0](), views[1](), seed)


def _indexed(
    collection: Collection, features: Sequence[Shelved[PhotoFeatures]], storage: Storage, seed: int
) -> tuple[list[_ShelvedView], Array]:
    """Each photo ready for matching, and the photos' signatures."""
    stride, units = -(-len(features) // _TRAINING_PHOTOS), pixel_units(collection).tolist()
    words = train_codebook([load() for load in features[::stride]], generator(seed))
    signatures = np.empty((len(features), SIGNATURE_LENGTH), np.float32)

    def index(photo: int) -> _ShelvedView:
        own = index_photo(features[photo](), words)
        signatures[photo], cells = (
            own.signature,
            storage.features.put((own.squared_norms, own.own_cells, own.near_cells)),
        )
        return _ShelvedView(photo, features[photo], cells, collection.cameras[collection.camera[[photo]]], units[photo])

    return parallel_map(index, range(len(features))), signatures


class _Matcher:
    """A pair's key leaves out the vocabulary, which changes with every photo but only guides the search."""

    def __init__(
        self, collection: Collection, views: list[_ShelvedView], keys: dict[str, str], storage: Storage, seed: int
    ) -> None:
        self._views, self._storage, self._seed, self._starts = views, storage, seed, collection.features.starts
        self._causes = [
            key_of(keys[name], view.camera.models[0], view.camera.intrinsics[0].tolist(), seed)
            for name, view in zip(collection.names, views, strict=True)
        ]
        self._counts = np.diff(self._starts)
        self._found: dict[Pair, tuple[int, Shelved[Array]]] = {}

    def _key(self, pair: Pair) -> str:
        return self._causes[pair[0]] + self._causes[pair[1]]

    def _kept(self, pair: Pair) -> Array | None:
        local = self._storage.work.get(self._key(pair))
        if not (isinstance(local, np.ndarray) and local.dtype == np.int32 and local.shape[1:] == (2,)):
            return None
        return local if np.all((local >= 0) & (local < self._counts[list(pair)])) else None

    def __call__(self, pairs: list[Pair]) -> list[int]:
        """How many matches each has."""

        def note(pair: Pair, local: Array) -> None:
            if len(local):
                self._found[pair] = len(local), self._storage.matches.put(local)
            advance()

        def keep(k: int, local: Array) -> None:
            pair = new[k][0].photo, new[k][1].photo
            self._storage.work.put(self._key(pair), local)
            note(pair, local)

        with progress.stage("matching", len(pairs)) as advance:
            new: list[tuple[_ShelvedView, _ShelvedView]] = []
            for pair in pairs:
                if (local := self._kept(pair)) is None:
                    new.append((self._views[pair[0]], self._views[pair[1]]))
                else:
                    note(pair, local)
            try:
                distribute(partial(_match, self._seed), new, keep, _PAIRS_PER_TASK)
            finally:
                self._storage.work.commit()
        return [self._found[pair][0] if pair in self._found else 0 for pair in pairs]

    def matches(self) -> Matches:
        """Filled pair by pair, so that they are never in memory twice."""
        pairs = sorted(self._found)
        starts = starts_from_sizes([self._found[pair][0] for pair in pairs])
        features = np.empty((starts[-1], 2), np.int32)
        for k, pair in enumerate(pairs):
            features[starts[k] : starts[k + 1]] = self._found[pair][1]() + self._starts[list(pair)]
        return Matches(np.array(pairs, np.int32).reshape(-1, 2), starts, features)


def match_collection(
    collection: Collection,
    features: Sequence[Shelved[PhotoFeatures]],
    keys: dict[str, str],
    listed: list[tuple[str, str]] | None,
    storage: Storage,
    seed: int,
) -> Matches:
    """With `listed`, those pairs are matched and no others."""
    with progress.stage("retrieval"):
        views, signatures = _indexed(collection, features, storage, seed)
        similar = most_similar(signatures, MOST_SIMILAR) if listed is None else None
        del signatures
    matcher = _Matcher(collection, views, keys, storage, seed)
    if similar is not None:
        explore_pairs(collection.cues, similar, matcher)
    elif listed:
        number = {name: photo for photo, name in enumerate(collection.names)}
        matcher(distinct_pairs((number[a], number[b]) for a, b in listed if a in number and b in number))
    return matcher.matches()
