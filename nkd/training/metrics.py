"""Binary classification metrics: the confusion matrix, the ROC curve and binomial confidence intervals.

Attack is the positive class. Rates are in percent, and a rate whose denominator is zero is None.
"""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array

METRIC_NAMES = ("accuracy", "precision", "recall", "f1", "false_alarm_rate", "auc")
TAIL_PROBABILITY = 0.025  # on each side of a 95% interval
BISECTION_STEPS = 32  # resolves a proportion to within 1e-9


class ConfusionMatrix(NamedTuple):
    """Row counts by true class and predicted class."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @classmethod
    def from_predictions(cls, is_attack: Array, is_alarm: Array) -> "ConfusionMatrix":
        """Count the rows of the boolean arrays `is_attack` (the truth) and `is_alarm` (the prediction)."""
        tn, fp, fn, tp = np.bincount(2 * is_attack + is_alarm, minlength=4).tolist()
        return cls(tp, fp, fn, tn)

    def compute_rates(self) -> dict[str, float | None]:
        """Return accuracy, precision, recall, F1 and the false-alarm rate, in percent."""
        tp, fp, fn, tn = self
        return {
            "accuracy": to_percent(tp + tn, sum(self)),
            "precision": to_percent(tp, tp + fp),
            "recall": to_percent(tp, tp + fn),
            "f1": to_percent(2 * tp, 2 * tp + fp + fn) if tp + fn else None,
            "false_alarm_rate": to_percent(fp, fp + tn),
        }

    def compute_intervals(self) -> dict[str, tuple[float, float] | None]:
        """Return the 95% confidence interval of each rate of `compute_rates`, assuming independent rows."""
        tp, fp, fn, tn = self
        # F1 = 2J / (1 + J), where the Jaccard index J = TP / (TP + FP + FN) is a binomial proportion.
        jaccard = compute_binomial_interval(tp, tp + fp + fn) if tp + fn else None
        return {
            "accuracy": compute_binomial_interval(tp + tn, sum(self)),
            "precision": compute_binomial_interval(tp, tp + fp),
            "recall": compute_binomial_interval(tp, tp + fn),
            "f1": (200 * jaccard[0] / (100 + jaccard[0]), 200 * jaccard[1] / (100 + jaccard[1])) if jaccard else None,
            "false_alarm_rate": compute_binomial_interval(fp, fp + tn),
        }


class RocCurve(NamedTuple):
    """Cumulative counts at each distinct score threshold, in descending order of threshold."""

    thresholds: Array  # a score at or above the threshold raises an alarm
    true_positives: Array
    false_positives: Array

    @classmethod
    def from_scores(cls, is_attack: Array, scores: Array) -> "RocCurve":
        """Return the curve of `scores` against the boolean array `is_attack`."""
        negated_scores, inverse = np.unique(-np.asarray(scores, np.float64), return_inverse=True)
        indices = inverse + 1  # index 0 is the infinite threshold
        true_positives = np.bincount(indices[is_attack], minlength=len(negated_scores) + 1).cumsum()
        false_positives = np.bincount(indices[~is_attack], minlength=len(negated_scores) + 1).cumsum()
        return cls(np.append(np.inf, -negated_scores), true_positives, false_positives)

    @property
    def has_both_classes(self) -> bool:
        """Whether there are both attack and normal rows, which the rates require."""
        return bool(self.true_positives[-1] and self.false_positives[-1])

    @property
    def recall(self) -> Array:
        """The recall at each threshold, in percent."""
        return np.asarray(100 * self.true_positives / self.true_positives[-1])

    @property
    def false_alarm_rate(self) -> Array:
        """The false-alarm rate at each threshold, in percent."""
        return np.asarray(100 * self.false_positives / self.false_positives[-1])

    @property
    def precision(self) -> Array:
        """The precision at each threshold, in percent; 100 where there are no alarms."""
        return np.asarray(100 - 100 * self.false_positives / np.maximum(self.true_positives + self.false_positives, 1))

    def compute_auc(self) -> float | None:
        """Return the area under the ROC curve, in percent."""
        if not self.has_both_classes:
            return None
        heights = (self.recall[1:] + self.recall[:-1]) / 2
        return float((np.diff(self.false_alarm_rate) * heights).sum() / 100)

    def interpolate_recall(self, false_alarm_percent: Array | float) -> Array:
        """Return the recall in percent at `false_alarm_percent`, by linear interpolation."""
        return np.asarray(np.interp(false_alarm_percent, self.false_alarm_rate, self.recall))


def to_percent(numerator: float, denominator: float) -> float | None:
    """Return `numerator / denominator` in percent, or None if `denominator` is 0."""
    return float(100 * numerator / denominator) if denominator else None


def compute_metrics(is_attack: Array, scores: Array) -> dict[str, float | None]:
    """Return every metric of `METRIC_NAMES` for the prediction `scores > 0`."""
    return ConfusionMatrix.from_predictions(is_attack, scores > 0).compute_rates() | {
        "auc": RocCurve.from_scores(is_attack, scores).compute_auc()
    }


def count_successes_by_group(groups: Array, is_success: Array, group_count: int) -> list[tuple[int, int]]:
    """Return (success count, row count) for each value of `groups` from 0 to `group_count` - 1."""
    success_counts = np.bincount(groups[is_success], minlength=group_count).tolist()
    row_counts = np.bincount(groups, minlength=group_count).tolist()
    return list(zip(success_counts, row_counts, strict=True))


def compute_binomial_interval(success_count: int, trial_count: int) -> tuple[float, float] | None:
    """Return the 95% mid-p confidence interval of a proportion, in percent, or None if `trial_count` is 0.

    Mid-p is the exact binomial interval with half weight on the observed count. Its coverage stays near 95% with few
    successes or few failures, which is the typical case.
    """
    if not trial_count:
        return None
    if 2 * success_count > trial_count:
        low, high = compute_binomial_interval(trial_count - success_count, trial_count) or (0.0, 0.0)
        return 100 - high, 100 - low
    counts = np.arange(success_count + 1)
    log_coefficients = np.append(0, np.log((trial_count - counts[:-1]) / counts[1:]).cumsum())  # log C(n, k)

    def find_proportion(cumulative_probability: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(BISECTION_STEPS):
            proportion = (low + high) / 2
            probabilities = np.exp(
                log_coefficients + counts * np.log(proportion) + (trial_count - counts) * np.log1p(-proportion)
            )
            if probabilities.sum() - probabilities[-1] / 2 > cumulative_probability:
                low = proportion
            else:
                high = proportion
        return 100 * (low + high) / 2

    return find_proportion(1 - TAIL_PROBABILITY) if success_count else 0.0, find_proportion(TAIL_PROBABILITY)
