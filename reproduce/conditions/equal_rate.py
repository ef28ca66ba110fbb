"""Compare two networks at the same false-alarm rate, so that a shifted operating point is not counted as a gain.

The rate is a point on each network's test ROC curve. It only reports: no network keeps the threshold.
"""

from typing import Any

import numpy as np

from nkd._utils.arrays import Logits
from nkd.model import logits_to_scores
from nkd.training.threshold import find_threshold_for_count
from reproduce.harness.evaluation import Evaluator
from reproduce.harness.stats import HEADLINE_METRICS

EQUAL_RATE_F1 = "equal_rate_f1"


def evaluate_against_baseline(evaluator: Evaluator, logits: Logits, baseline_logits: Logits) -> dict[str, Any]:
    """Return the `HEADLINE_METRICS` of `logits`, and its F1 with as many false alarms as `baseline_logits` has."""
    is_normal = ~evaluator.is_attack
    false_alarm_count = int((logits_to_scores(baseline_logits)[is_normal] > 0).sum())
    shifted_logits = logits.astype(np.float64)
    shifted_logits[:, 0] += find_threshold_for_count(logits_to_scores(shifted_logits)[is_normal], false_alarm_count)
    rates = evaluator.compute_rates(logits)
    equal_rate_f1 = evaluator.compute_rates(shifted_logits)["f1"]
    return {key: rates[key] for key in HEADLINE_METRICS} | {EQUAL_RATE_F1: equal_rate_f1}
