"""Find the score threshold for a false-alarm rate, from the order statistics of normal rows' scores."""

import math
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.model import OperatingPoint
from nkd.training.metrics import ConfusionMatrix

MIN_FALSE_ALARM_RATE = 1e-9
ROUNDING_TOLERANCE = 1e-9  # so that 0.07 × 100 rounds to 7 rows, both up and down
MAX_MARGIN = 0.5  # between the threshold and the highest score that must not raise an alarm
MIN_MARGIN = 1e-4  # relative for scores above 1; the tolerance of the float exports
MAX_RECALL_LOSS_PER_ROW = 0.25  # the fraction of attacks that may be missed to avoid one false alarm
MIN_SUSPECT_RATE = 0.01  # a lower false-alarm rate takes priority over attacks hidden in training
OPERATING_POINT_RATES = (0.001, 0.01, 0.05)  # the false-alarm rates at which recall is reported


def validate_false_alarm_rate(false_alarm_rate: float) -> None:
    """Raise `InputError` unless `false_alarm_rate` is a number in [MIN_FALSE_ALARM_RATE, 1)."""
    if not (isinstance(false_alarm_rate, Real) and MIN_FALSE_ALARM_RATE <= false_alarm_rate < 1):
        raise InputError(f"`false_alarm_rate` is a fraction above 0 and below 1 (0.01 is 1%), not {false_alarm_rate!r}")


def compute_min_normal_rows(false_alarm_rate: float) -> int:
    """Return the minimum number of normal rows for which one false alarm is within `false_alarm_rate`."""
    validate_false_alarm_rate(false_alarm_rate)
    return math.ceil(1 / false_alarm_rate - ROUNDING_TOLERANCE)


def find_threshold(normal_scores: Array, false_alarm_rate: float) -> float:
    """Return a threshold that at most `false_alarm_rate` of `normal_scores` exceed.

    Examples
    --------
    >>> find_threshold(np.arange(100.0), 0.05)
    94.5
    """
    return find_threshold_for_count(
        normal_scores, math.floor(false_alarm_rate * len(normal_scores) + ROUNDING_TOLERANCE)
    )


class ValidationScores(NamedTuple):
    """Scores of held-out normal and attack rows, from which training sets the threshold."""

    normal: Array
    attacks: Array
    max_threshold: float = math.inf  # higher scores raise an alarm at any false-alarm rate
    suspect_threshold: float = math.inf  # the same from MIN_SUSPECT_RATE up, for attacks hidden among `normal`

    def find_threshold(self, false_alarm_rate: float) -> float:
        """Return a threshold that at most `false_alarm_rate` of new normal rows exceed, in expectation.

        This is the conformal quantile. A new row is equally likely to have any of n + 1 ranks among n rows, so a
        threshold that k rows exceed has an expected rate of (k + 1) / (n + 1). With too few rows for the rate, the
        threshold is above all of them.

        One extra false alarm is accepted if a single outlier or mislabelled row would otherwise cost more than
        MAX_RECALL_LOSS_PER_ROW.
        """
        rank = math.floor(false_alarm_rate * (len(self.normal) + 1) + ROUNDING_TOLERANCE)
        alarm_count = max(rank - 1, 0)
        forced_count = int(np.count_nonzero(self.normal > self.max_threshold))
        if forced_count > alarm_count:  # keep half of the budget for the rows below max_threshold
            alarm_count = forced_count + alarm_count // 2
        threshold, lower_threshold = (
            find_threshold_for_count(self.normal, alarm_count),
            find_threshold_for_count(self.normal, alarm_count + 1),
        )
        missed_count = np.count_nonzero((lower_threshold < self.attacks) & (self.attacks <= threshold))
        return min(
            lower_threshold if missed_count > MAX_RECALL_LOSS_PER_ROW * len(self.attacks) else threshold,
            self.max_threshold,
            self.suspect_threshold if false_alarm_rate >= MIN_SUSPECT_RATE else math.inf,
        )


def find_threshold_for_count(scores: Array, alarm_count: int) -> float:
    """Return a threshold that at most `alarm_count` of `scores` exceed, even with ties.

    The threshold has a margin above the highest score that must not raise an alarm, of up to half the distance to the
    next score, so that rounding in an export cannot move many tied rows across it.
    """
    descending = np.sort(np.asarray(scores, np.float64))[::-1]
    boundary_score = descending[min(alarm_count, len(descending) - 1)]
    higher_scores = descending[descending > boundary_score]
    margin = min((higher_scores[-1] - boundary_score) / 2, MAX_MARGIN) if higher_scores.size else MAX_MARGIN
    return float(boundary_score + max(margin, MIN_MARGIN * max(1.0, abs(boundary_score))))


def compute_operating_points(
    rate_to_threshold: Callable[[float], float], normal_count: int, is_attack: Array, scores: Array
) -> tuple[OperatingPoint, ...]:
    """Return the recall and false-alarm rate of `scores` at each of OPERATING_POINT_RATES.

    `rate_to_threshold` gives the threshold for a rate, based on `normal_count` normal rows.
    """
    points = []
    for rate in OPERATING_POINT_RATES if normal_count else ():
        rates = ConfusionMatrix.from_predictions(is_attack, scores > rate_to_threshold(rate)).compute_rates()
        is_supported = normal_count >= compute_min_normal_rows(rate)
        points.append(OperatingPoint(100 * rate, rates["recall"], rates["false_alarm_rate"], is_supported))
    return tuple(points)
