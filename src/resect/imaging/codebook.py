"""One small vocabulary for a collection. It limits the search for matches, and describes whole photos."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resect.imaging.descriptors import LENGTH
from resect.imaging.neighbors import Cells, nearest_three, one_cell, squared_norms, widened
from resect.imaging.sift import PhotoFeatures
from resect.runtime.arrays import Array, normalized
from resect.runtime.grouping import group_by
from resect.runtime.kernel import kernel

_WORDS = 64
SIGNATURE_LENGTH = _WORDS * LENGTH
_TRAINING_SIZE, _TRAINING_ROUNDS = 12_000, 8


@dataclass(frozen=True)
class IndexedPhoto:
    features: PhotoFeatures
    squared_norms: Array
    own_cells: Cells
    """Each feature under its nearest word."""
    near_cells: Cells
    """Each feature under its three nearest words."""
    signature: Array
    """VLAD (Jégou et al. 2010), normalised word by word: a unit vector that is similar for similar photos."""


@kernel
def _sum_by_word(descriptors: Array, words: Array, sums: Array) -> None:
    for row in range(len(descriptors)):
        total, descriptor = sums[words[row, 0]], descriptors[row]
        for k in range(LENGTH):
            total[k] += descriptor[k]


def _assign(descriptors: Array, norms: Array, words: Array) -> tuple[Array, Array, Array]:
    """The three nearest words of each descriptor; the sum and the number of each word's descriptors."""
    vocabulary = widened(words), squared_norms(words), one_cell(len(words))
    nearest = nearest_three(widened(descriptors), norms, one_cell(len(descriptors)), *vocabulary)[0]
    sums = np.zeros(words.shape, np.int32)
    _sum_by_word(descriptors, nearest, sums)
    return nearest, sums, np.bincount(nearest[:, 0], minlength=len(words))[:, None]


def train_codebook(photos: Sequence[PhotoFeatures], rng: np.random.Generator) -> Array:
    """(64, 128) uint8 words, by k-means on a sample. At least one photo must have a feature."""
    share = -(-_TRAINING_SIZE // len(photos))
    sample = np.concatenate(
        [p.descriptors[rng.integers(len(p.descriptors), size=share)] for p in photos if len(p.descriptors)]
    )
    words, norms = sample[rng.integers(len(sample), size=_WORDS)], squared_norms(sample)
    for _ in range(_TRAINING_ROUNDS):
        _, sums, counts = _assign(sample, norms, words)
        words = np.where(counts > 0, np.rint(sums / np.maximum(counts, 1)), words).astype(np.uint8)
    return words


def index_photo(features: PhotoFeatures, words: Array) -> IndexedPhoto:
    norms = squared_norms(features.descriptors)
    nearest, sums, counts = _assign(features.descriptors, norms, words)
    starts, places = group_by(nearest.ravel(), len(words))
    signature = normalized(normalized((sums - counts * words).astype(float)).ravel())
    return IndexedPhoto(
        features, norms, group_by(nearest[:, 0], len(words)), (starts, places // 3), signature.astype(np.float32)
    )
