"""Jobs whose descriptors do not stay in memory, and jobs that cannot fit."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from aerial_sets import survey_photos
from helpers import errors_of
from test_kept_work import results

import resect
from resect.geometry.alignment import pose_errors
from resect.imaging import sift
from resect.runtime.errors import InputError
from resect.runtime.shelf import Shelf
from resect.sfm import shares
from resect.workflows import extraction, storage


def test_a_shelf_writes_only_what_exceeds_its_room(tmp_path):
    values = [{"a": np.arange(count), "b": (np.ones((count, 3), np.uint8), "text")} for count in (50, 0, 999, 7001)]
    shelf = Shelf(tmp_path / "shelf", 1000)
    shelved = [shelf.put(value) for value in values[:2]]
    assert not (tmp_path / "shelf").exists()
    shelved += [shelf.put(value) for value in values[2:]]
    assert (tmp_path / "shelf").stat().st_size >= 8000 * 11
    shelved[3]()["a"][:] = 0  # which stays out of the file
    np.testing.assert_equal([load() for load in shelved], values)


def test_the_model_is_the_same_from_disk(model, photos, out, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_RESIDENT_FEATURE_BYTES", 2e6)
    monkeypatch.setattr(storage, "_RESIDENT_MATCH_BYTES", 0)
    resect.reconstruct(photos, tmp_path)
    assert results(tmp_path) == results(out)
    assert [path.name for path in (tmp_path / ".resect").iterdir()] == ["work.db"]


@pytest.mark.parametrize("lacking", ["memory", "disk"])
def test_a_job_that_cannot_fit_is_refused_after_a_sample(tmp_path, monkeypatch, lacking):
    photos, described, describe = survey_photos(tmp_path, 80, (160, 120), False)[0], [], extraction.describe_photo
    monkeypatch.setattr(extraction, "describe_photo", lambda *given: (described.append(1), describe(*given))[1])
    if lacking == "memory":
        monkeypatch.setattr(storage, "_MEMORY_BYTES", 1e12)
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    with pytest.raises(InputError, match={"memory": "80 photos.*split", "disk": "80 photos.*make room"}[lacking]):
        resect.reconstruct(photos, tmp_path / "out")
    assert len(described) == 16


def test_photos_that_are_scaled_down_for_detection_are_refined_at_full_size(tmp_path, monkeypatch):
    photos, shoot = survey_photos(tmp_path, 6, (1000, 750), True)
    monkeypatch.setattr(sift, "WORKING_PIXELS", 0.3e6)
    plain = resect.reconstruct(photos)
    monkeypatch.setattr(extraction, "WORKING_PIXELS", 0.3e6)
    refined = resect.reconstruct(photos)
    errors = [np.mean(pose_errors(own.poses, shoot.poses).positions) for own in (plain, refined)]
    assert np.mean(refined.errors_px) < 0.5 * np.mean(plain.errors_px) and errors[1] < 0.7 * errors[0]
    assert len(refined.photo) >= len(plain.photo)


def test_a_model_that_is_adjusted_in_shares_is_nearly_as_good(model, photos, shoot, monkeypatch):
    monkeypatch.setattr(shares, "_OBSERVATIONS_AT_ONCE", len(model.photo) // 3)
    monkeypatch.setattr(shares, "_LEAST_PER_PHOTO", 300)
    shared = resect.reconstruct(photos)
    assert len(shared.photo) > 0.99 * len(model.photo) and shared.errors_px.mean() < 1.03 * model.errors_px.mean()
    assert errors_of(shared, shoot).positions.mean() < 2 * errors_of(model, shoot).positions.mean()
    assert 1.2 < np.median(shared.center_deviations) / np.median(model.center_deviations) < 4
    assert 0.9 < np.median(shared.point_deviations) / np.median(model.point_deviations) < 2
