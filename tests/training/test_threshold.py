import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nkd.training.threshold import ValidationScores, find_threshold


@given(st.lists(st.integers(-3, 3) | st.floats(-50, 50), min_size=20, max_size=200), st.floats(0.05, 0.9))
def test_threshold_with_tied_scores_does_not_exceed_rate(scores, rate):
    assert (np.array(scores) > find_threshold(np.array(scores), rate)).mean() <= rate + 1e-9


def test_threshold_without_ties_reaches_rate():
    assert find_threshold(np.arange(200.0), 0.01) == 197.5


@pytest.mark.parametrize("row_count", [100, 150, 1000])
def test_validation_threshold_meets_expected_rate_on_new_rows(row_count):
    rng = np.random.default_rng(0)
    thresholds = [ValidationScores(1000 * rng.random(row_count), np.zeros(0)).find_threshold(0.01) for _ in range(2000)]
    assert 0.005 < 1 - np.mean(thresholds) / 1000 <= 0.01


def test_validation_threshold_ignores_one_costly_outlier_but_not_two():
    normal, attacks = np.linspace(-9, -5, 100), np.linspace(1, 9, 100)
    assert ValidationScores(np.append(normal, 8), attacks).find_threshold(0.01) < 0
    assert ValidationScores(np.append(normal, 1.5), attacks).find_threshold(0.01) > 1.5
    assert ValidationScores(np.append(normal, [8, 8]), attacks).find_threshold(0.01) > 8
