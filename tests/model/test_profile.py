import numpy as np
import pytest


@pytest.fixture
def drifted_features(traffic):
    features = traffic[0].assign(src_bytes=traffic[0]["src_bytes"] + 1e9, flag="new")
    features.loc[:2, "count"] = np.nan
    return features


def test_profile_counts_out_of_range_unseen_and_missing_values(detector, drifted_features):
    assert detector.model_.profile.count_unexpected_values(detector.student_.encoder, drifted_features) == {
        ("beyond the training range", "src_bytes"): 2000,
        ("unseen category", "flag"): 2000,
        ("missing", "count"): 3,
    }


def test_profile_finds_drifted_columns(detector, drifted_features):
    drift = detector.model_.profile.compute_drift(detector.student_.encoder, drifted_features)
    assert {name for name, distance in drift.items() if distance > 0.01} == {"src_bytes", "flag"}


def test_profile_estimates_overlap_with_training_rows(detector, traffic, drifted_features):
    profile, encoder = detector.model_.profile, detector.student_.encoder
    assert profile.estimate_training_overlap(encoder, traffic[0][::-1][:500]) == 1
    assert profile.estimate_training_overlap(encoder, drifted_features) == 0
