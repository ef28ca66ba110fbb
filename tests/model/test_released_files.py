"""Model files that released versions of nkd wrote must stay usable. Never regenerate them with newer code."""

import json
from pathlib import Path

import numpy as np
import pytest

import nkd
from nkd.data import generate

DIRECTORY = Path(__file__).parent
# Trained with no labels on five columns of `generate(1500)`'s normal rows, then updated once with three labels.
VERSION_2_PATH = DIRECTORY / "version-2.npz"


def read_expected(name):
    return json.loads((DIRECTORY / f"{name}.json").read_text())


def read_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


@pytest.fixture(scope="module")
def normal_rows():
    table = generate(1000, seed=1)
    return table[table["label"] == "normal"]


def test_version_2_file_gives_recorded_scores():
    detector, expected = nkd.load(VERSION_2_PATH), read_expected("version-2")
    np.testing.assert_allclose(detector.score_rows(expected["table"]), expected["scores"], rtol=1e-4, atol=1e-4)
    assert detector.predict(expected["table"]).tolist() == expected["verdicts"]
    assert detector.model_.fingerprint == expected["fingerprint"]


def test_version_2_file_is_saved_with_same_metadata_and_arrays(tmp_path):
    nkd.load(VERSION_2_PATH).save(tmp_path / "model.npz")
    actual, expected = read_arrays(tmp_path / "model.npz"), read_arrays(VERSION_2_PATH)
    actual_metadata, expected_metadata = (json.loads(arrays.pop("meta").tobytes()) for arrays in (actual, expected))
    for metadata in (actual_metadata, expected_metadata):  # these sentences are derived, and may be reworded
        metadata["held_out"]["not_measured"] = len(metadata["held_out"]["not_measured"])
    for key in ("settings", "threshold"):  # later releases add optional keys to these
        assert actual_metadata.pop(key).items() >= expected_metadata.pop(key).items()
    assert actual_metadata == expected_metadata
    np.testing.assert_equal(actual, expected)


def test_version_2_model_can_be_updated(quick_updates, normal_rows, tmp_path):
    detector, table = nkd.load(VERSION_2_PATH), read_expected("version-2")["table"]
    false_alarm = normal_rows[:1].assign(flag="backup")
    assert detector.score_rows(false_alarm) > 0
    detector.update(false_alarm, ["normal"], normal_rows).save(tmp_path / "model.npz")
    updated = nkd.load(tmp_path / "model.npz")
    assert updated.score_rows(false_alarm) < 0
    assert (updated.score_rows(table)[[1, 2, 4, 5]] > 0).tolist() == [False, True, True, True]  # labelled; out of range
    assert [(record.normal, record.attacks) for record in updated.model_.updates] == [(2, 1), (1, 0)]


def test_version_2_model_can_be_calibrated(normal_rows, tmp_path):
    nkd.load(VERSION_2_PATH).calibrate(normal_rows, 0.2).save(tmp_path / "model.npz")
    assert 0.15 < np.mean(nkd.load(tmp_path / "model.npz").score_rows(normal_rows) > 0) <= 0.2
