import numpy as np
import pytest

from reproduce.harness.stats import ConfidenceInterval, compute_t_quantile
from reproduce.table1 import STUDY
from reproduce.table1.claims import build_claims, classify_claim
from reproduce.table1.modes import split_by_mode


def test_confidence_interval_matches_student_t_tables():
    assert [compute_t_quantile(degrees_of_freedom) for degrees_of_freedom in (1, 4, 30)] == pytest.approx(
        [12.706, 2.776, 2.042], abs=1e-3
    )
    assert compute_t_quantile(7, confidence=0.995) == pytest.approx(4.029, abs=1e-3)
    assert ConfidenceInterval.from_pairs([3, 4, 5], [1, 1, 1]) == pytest.approx((3, 0.516, 5.484), abs=1e-3)


def test_confidence_interval_keeps_coverage_with_correlated_students():
    rng = np.random.default_rng(0)
    differences = rng.standard_normal((300, 8, 1)) + 0.3 * rng.standard_normal((300, 8, 5))

    def compute_type_one_error_rate(trials, comparison_count=1):
        return np.mean([ConfidenceInterval.from_differences(trial, comparison_count).excludes_zero for trial in trials])

    assert 0.02 < compute_type_one_error_rate(differences) < 0.08
    assert compute_type_one_error_rate(differences, comparison_count=10) < 0.02
    assert compute_type_one_error_rate(differences.reshape(300, 40)) > 0.25  # as if the students were independent


@pytest.mark.parametrize(
    ("low", "high", "claimed_gain", "expected"),
    [
        (1, 3, 2, "as large as claimed"),
        (0.1, 1, 2, "real but smaller"),
        (-1, 1, 2, "smaller than claimed, perhaps zero"),
        (-2, -1, 2, "reversed"),
        (-1, 3, 2, "undecided"),
        (-np.inf, np.inf, 2, "undecided"),
        (0.1, 1, None, "real"),
        (-1, 1, None, "undecided"),
    ],
)
def test_classify_claim_uses_sign_and_effect_size(low, high, claimed_gain, expected):
    assert classify_claim(ConfidenceInterval(0.5, low, high), claimed_gain) == expected


def test_build_claims_uses_published_gains_only_for_paper_task():
    results = STUDY.load_recorded_results()
    assert [claim.claimed_gain for claim in build_claims(results)[:2]] == pytest.approx([3.48, 1.80])
    assert [claim.claimed_gain for claim in build_claims(results | {"is_the_papers": False})] == [None] * 10


def test_split_by_mode_assigns_each_run_to_one_mode():
    runs = [{"false_alarm_rate": rate} for rate in (2.9, 7.4, 5.0, 4.9)]
    assert split_by_mode(runs) == {"low": [runs[0], runs[3]], "high": [runs[1], runs[2]]}


@pytest.mark.parametrize("is_paper_task", [True, False])
def test_build_tables_reports_false_alarm_modes_only_for_paper_task(is_paper_task):
    titles = STUDY.build_tables(STUDY.load_recorded_results() | {"is_the_papers": is_paper_task})
    assert any(title.startswith("False-alarm modes") for title in titles) == is_paper_task
