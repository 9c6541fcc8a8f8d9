import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from resect.imaging import scale_space
from resect.imaging.codebook import index_photo, train_codebook
from resect.imaging.matching import match_photos
from resect.imaging.neighbors import nearest_three, squared_norms, widened
from resect.imaging.patches import aligned, cut_patches
from resect.imaging.retrieval import most_similar
from resect.imaging.sift import Sift
from resect.runtime.arrays import normalized
from resect.runtime.grouping import group_by


def texture(seed, shape=(400, 500)):
    rng = np.random.default_rng(seed)
    image = sum(sigma * gaussian_filter(rng.normal(size=shape), sigma) for sigma in (1.5, 3, 6))
    return np.clip(128 + 70 * image, 0, 255).astype(np.uint8)


def indexed(*images):
    features = [Sift()(image) for image in images]
    words = train_codebook(features, np.random.default_rng(0))
    return [index_photo(own, words) for own in features]


def test_layers_are_gaussian_blurs():
    image = texture(0, (150, 131)).astype(np.float32)
    buffer = np.zeros(scale_space.buffer_shape(*image.shape), np.float32)
    padded = np.zeros((150, buffer.shape[1]), np.float32)
    padded[:, :131] = image
    scale_space.scan_octave(padded, 131, *scale_space.blur_weights(0), 1.0, buffer, np.empty((0, 4), np.float32))
    for layer, found in enumerate(buffer[scale_space.KEPT_FROM : -1].reshape(3, 150, -1), 1):
        expected = gaussian_filter(image, 1.6 * 2 ** (layer / 3))
        np.testing.assert_allclose(found[12:-12, 12:119], expected[12:-12, 12:-12], atol=0.2)


@pytest.mark.parametrize("shape", [(300, 400), (1300, 1500), (3000, 3700)])
def test_a_blob_is_found_at_its_place_and_size(shape):
    """At each size the photo is resampled differently. Pixel centres are at halves."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    blob = 40 + 200 * np.exp(-((x + 0.5 - 201.3) ** 2 + (y + 0.5 - 140.8) ** 2) / (2 * 5**2))
    keypoints = Sift()(np.rint(blob).astype(np.uint8)).keypoints
    found = keypoints[np.argmin(np.hypot(*(keypoints[:, :2] - [201.3, 140.8]).T))]
    np.testing.assert_allclose(found[:2], [201.3, 140.8], atol=0.08)
    assert found[2] == pytest.approx(5 / 2 ** (1 / 6), rel=0.05)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 3), (40, 40)])
def test_tiny_and_blank_images_have_no_features(shape):
    assert len(Sift()(np.full(shape, 90, np.uint8)).keypoints) == 0


@pytest.mark.parametrize(("degrees", "zoom"), [(0, 1.0), (37, 1.0), (200, 0.6)])
def test_matches_survive_rotation_and_zoom(degrees, zoom):
    image, warp = texture(1), cv2.getRotationMatrix2D((250, 200), degrees, zoom)
    first, second = indexed(image, cv2.warpAffine(image, warp, (500, 400), flags=cv2.INTER_CUBIC, borderValue=128))
    matches = match_photos(first, second)
    mapped = (first.features.keypoints[matches[:, 0], :2] - 0.5) @ warp[:, :2].T + warp[:, 2] + 0.5
    errors = np.linalg.norm(mapped - second.features.keypoints[matches[:, 1], :2], axis=1)
    assert len(matches) > 0.45 * len(second.features.keypoints)
    assert np.mean(errors < 1) > 0.97
    assert np.median(errors) < 0.15


def test_unrelated_images_neither_match_nor_look_alike():
    wide = [texture(seed, (300, 500)) for seed in range(3)]
    photos = indexed(*(image[:, first : first + 400].copy() for image in wide for first in (0, 100)))
    assert most_similar(np.stack([photo.signature for photo in photos]), 1).ravel().tolist() == [1, 0, 3, 2, 5, 4]
    assert len(match_photos(photos[0], photos[2])) < 5


def test_the_search_equals_brute_force_within_cells():
    rng = np.random.default_rng(2)
    queries, candidates = (rng.integers(0, 70, (count, 128)).astype(np.uint8) for count in (301, 203))
    query_cell, cell = rng.integers(5, size=301), rng.integers(4, size=203)  # the last cell has no candidate
    sides = [
        (widened(own), squared_norms(own), group_by(cells, 5))
        for own, cells in ((queries, query_cell), (candidates, cell))
    ]
    nearest, distances = nearest_three(*sides[0], *sides[1])
    exact = np.where(query_cell[:, None] == cell, cdist(queries, candidates, "sqeuclidean"), np.inf)
    served = query_cell < 4
    np.testing.assert_allclose(distances[served], np.sort(exact[served])[:, :3], atol=3)
    np.testing.assert_allclose(np.take_along_axis(exact, nearest, 1)[served], distances[served], atol=3)
    assert np.all(nearest[~served] == -1)


def test_retrieval_among_many_finds_most_of_the_exact_neighbours():
    """Photos of a plane, in no order, look alike only if they overlap."""
    rng = np.random.default_rng(3)
    field = gaussian_filter(rng.standard_normal((60, 60, 512), np.float32), (1, 1, 0), mode="wrap").reshape(3600, -1)
    signatures = normalized(rng.permutation(field)).astype(np.float32)
    exact = np.argsort(-signatures @ signatures.T, axis=1)[:, 1:7]
    found = most_similar(signatures, 6)
    assert (found[:, :, None] == exact[:, None]).any(axis=1).mean() > 0.97
    assert np.all(np.diff(np.sort(found), axis=1) > 0) and not (found == np.arange(3600)[:, None]).any()


def test_retrieval_among_few_is_exact_and_padded():
    signatures = normalized(np.array([[1, 0], [1, 0.2], [-1, 0.1]])).astype(np.float32)
    assert most_similar(signatures, 3).tolist() == [[1, 2, -1], [0, 2, -1], [1, 0, -1]]


def test_aligned_patches_beat_the_detector_under_a_slant_and_another_exposure():
    image, warp = texture(1), np.array([[0.8, 0.35, -20], [-0.25, 1.0, 60]])
    other = cv2.warpAffine(cv2.convertScaleAbs(image, None, 0.6, 30), warp, (500, 400), flags=cv2.INTER_CUBIC)
    photos = indexed(image, other)
    first, second = (own.features.keypoints[rows] for own, rows in zip(photos, match_photos(*photos).T, strict=True))
    templates, patches = cut_patches(image, first), cut_patches(other, second)
    truth = (first[:, :2] - 0.5) @ warp[:, :2].T + warp[:, 2] + 0.5
    before, after = (np.hypot(*(own[:, :2] - truth).T) for own in (second, aligned(templates, patches, second)))
    assert np.isfinite(after).mean() > 0.9 and np.nanmedian(after) < np.median(before) / 3
    noise = np.random.default_rng(0).integers(0, 256, patches.shape, np.uint8)
    assert np.isnan(aligned(templates, noise, second)).all() and np.isnan(aligned(0 * noise, patches, second)).all()
