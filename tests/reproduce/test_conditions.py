import numpy as np
import pytest

from reproduce.conditions.equal_rate import EQUAL_RATE_F1, evaluate_against_baseline
from reproduce.conditions.gains import count_significant_gains
from reproduce.conditions.measure import build_losses
from reproduce.harness.evaluation import Evaluator
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.stats import ConfidenceInterval
from reproduce.harness.task import Task

GROUPS = np.array(["normal"] * 4 + ["DoS"] * 4)
EVALUATOR = Evaluator(features=None, groups=GROUPS, is_unseen=np.zeros(8, bool), training_groups=GROUPS)
BASELINE_SCORES = np.array([-9, -7, -5, 1, -6, -6, 3, 4])  # one false alarm and two true positives


def evaluate_scores(scores):
    logits = (np.column_stack([np.zeros(8), values]) for values in (scores, BASELINE_SCORES))
    return evaluate_against_baseline(EVALUATOR, *logits)


def test_equal_rate_f1_ignores_shifted_operating_point():
    baseline, shifted = evaluate_scores(BASELINE_SCORES), evaluate_scores(BASELINE_SCORES + 6.5)
    assert (baseline["f1"], shifted["f1"]) == pytest.approx((400 / 7, 80))
    assert baseline[EQUAL_RATE_F1] == shifted[EQUAL_RATE_F1] == baseline["f1"]


def test_equal_rate_f1_rewards_better_ranking():
    rates = evaluate_scores(np.array([-9, -8, -7, -1, -4, -4, -3, -2]))
    assert (rates["f1"], rates[EQUAL_RATE_F1]) == pytest.approx((0, 800 / 9))


def test_count_significant_gains_skips_intervals_that_include_zero():
    bounds = [(1, 3), (0.1, 1), (-1, 5), (0, 0), (-3, -1)]
    assert count_significant_gains([ConfidenceInterval((low + high) / 2, low, high) for low, high in bounds]) == (2, 1)


def test_same_weight_baselines_have_hard_term_of_corrected_loss(tmp_path):
    experiment = PairedExperiment(Task(multiclass=True, max_training_rows=2000), PaperSettings(), 0, tmp_path)
    class_count = len(experiment.dataset.classes)
    batch = (*np.random.default_rng(0).normal(size=(2, class_count, class_count)), np.arange(class_count))
    losses = build_losses(experiment)
    expected = losses["corrected"](*batch).hard
    assert losses["kd+√w"](*batch).hard == pytest.approx(expected)
    assert losses["student+√w"](*batch).hard == pytest.approx(expected)
    assert losses["kd"](*batch).hard != pytest.approx(expected)
