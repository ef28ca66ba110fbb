import copy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nkd
from nkd.nn import softmax
from nkd.training.probability import fit_probability_offset


@given(seed=st.integers(0, 99), class_count=st.integers(2, 4), scale=st.sampled_from([0.1, 5, 500]))
def test_offset_matches_mean_probability_to_attack_fraction(seed, class_count, scale):
    rng = np.random.default_rng(seed)
    logits, is_attack = scale * rng.normal(size=(50, class_count)), np.arange(50) < rng.integers(1, 50)
    logits[:, 1:] += fit_probability_offset(logits, is_attack)
    assert 1 - softmax(logits)[:, 0].mean() == pytest.approx(is_attack.mean())


def test_offset_lies_midway_between_separated_classes():
    logits, is_attack = np.array([[0, -900.0], [0, 300.0]]), np.array([False, True])
    assert fit_probability_offset(logits, is_attack) == pytest.approx(300)
    assert fit_probability_offset(logits[:, ::-1], ~is_attack) == pytest.approx(-300)


def test_probabilities_do_not_depend_on_threshold(detector, traffic, tmp_path):
    features, labels = traffic
    copy.copy(detector).calibrate(features, 0.2, labels).save(tmp_path / "model.npz")
    calibrated = nkd.load(tmp_path / "model.npz")
    assert (calibrated.predict(features) != detector.predict(features)).any()
    np.testing.assert_allclose(calibrated.predict_proba(features), detector.predict_proba(features), atol=1e-4)


def test_released_and_label_free_probabilities_are_half_at_threshold(quick, traffic):
    features, labels = traffic
    released = nkd.load(Path(__file__).parents[1] / "model" / "version-1.npz")
    label_free = nkd.Detector(quick).fit(features[labels == "normal"])
    released_table = {"size": np.arange(0, 1000, 10), "proto": ["tcp", "udp"] * 50}
    for detector, table in ((released, released_table), (label_free, features)):
        scores = detector.score_rows(table).astype(float)
        probabilities = detector.predict_proba(table)[:, detector.classes_.tolist().index("attack")]
        np.testing.assert_allclose(probabilities, (1 + np.tanh(scores / 2)) / 2, atol=1e-9)
