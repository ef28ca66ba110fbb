import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from nkd.training.metrics import ConfusionMatrix, compute_binomial_interval, compute_metrics


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3))))
def test_metrics_match_scikit_learn_with_tied_scores(rows):
    is_attack, scores = map(np.array, zip((True, 1), (False, 0), *rows, strict=True))
    actual = compute_metrics(is_attack, scores)
    for key in ("accuracy", "precision", "recall", "f1"):
        assert actual[key] == pytest.approx(100 * getattr(metrics, f"{key}_score")(is_attack, scores > 0))
    assert actual["auc"] == pytest.approx(100 * metrics.roc_auc_score(is_attack, scores))


def test_undefined_metric_is_none():
    rates = compute_metrics(np.zeros(4, bool), np.array([-1, -1, -1, 1]))
    assert rates == {"accuracy": 75, "precision": 0, "recall": None, "f1": None, "false_alarm_rate": 25, "auc": None}
    assert ConfusionMatrix(0, 0, 3, 0).compute_rates()["precision"] is None


@pytest.mark.parametrize(("proportion", "trial_count"), [(0.5, 20), (0.01, 100), (0.01, 1000), (0.97, 300)])
def test_binomial_interval_coverage_is_near_95_percent(proportion, trial_count):
    covering_counts = [
        successes
        for successes in range(min(trial_count, 300) + 1)
        if compute_binomial_interval(successes, trial_count)[0]
        <= 100 * proportion
        <= compute_binomial_interval(successes, trial_count)[1]
    ]
    coverage = sum(
        math.comb(trial_count, successes) * proportion**successes * (1 - proportion) ** (trial_count - successes)
        for successes in covering_counts
    )
    assert 0.935 < coverage < 0.99


def test_binomial_interval_without_successes_follows_rule_of_three():
    assert compute_binomial_interval(0, 1000) == pytest.approx((0, 0.3), abs=0.001)
    assert compute_binomial_interval(0, 0) is None
