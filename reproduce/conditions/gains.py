"""Compute the paired differences between methods under one condition, and count wins and losses over all of them."""

from typing import Any

from reproduce.conditions.measure import BASELINE
from reproduce.harness.stats import ConfidenceInterval, compute_grouped_difference

Condition = dict[str, Any]


def get_runs(condition: Condition, method: str) -> list[list[dict[str, Any]]]:
    """Return the test rates of `method`, indexed by seed and student."""
    return [seed["runs"][method] for seed in condition["seeds"]]


def compute_gain(
    condition: Condition, method: str, key: str = "f1", baseline: str = BASELINE, comparison_count: int = 1
) -> ConfidenceInterval:
    """Return the interval of the paired difference in metric `key` between `method` and `baseline`."""
    return compute_grouped_difference(get_runs(condition, method), get_runs(condition, baseline), key, comparison_count)


def count_significant_gains(gains: list[ConfidenceInterval]) -> tuple[int, int]:
    """Return the number of `gains` whose interval is above 0, and the number whose interval is below 0."""
    return sum(gain.low > 0 for gain in gains), sum(gain.high < 0 for gain in gains)
