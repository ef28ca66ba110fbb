"""Compute test-set metrics from logits. Except in results marked invalid, the test rows only report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd.model import logits_to_classes, logits_to_scores
from nkd.training.metrics import ConfusionMatrix, RocCurve

FALSE_ALARM_GRID = np.geomspace(0.1, 100, 61)  # false-alarm rates, in percent, at which ROC curves are sampled
RECALL_GRID = np.linspace(2, 100, 50)
# A group with a smaller fraction of the training rows is rare; in NSL-KDD, R2L and U2R are rare.
RARE_GROUP_FRACTION = 0.01
MAX_REPORTED_GROUPS = 8
INVALID_PREFIX = "invalid: "  # marks a result whose training or model selection used the test labels


@dataclass(frozen=True, eq=False)
class Evaluator:
    """A labelled test set and its metrics. A group is an attack family, an attack type or "normal"."""

    features: Any
    groups: Array  # each test row's group
    is_unseen: Array  # True where the row's attack type is absent from the training rows
    training_groups: Array
    classes: Sequence[str] | None = None  # the group of each logit; None for binary classification
    attack_fraction: float | None = None  # attacks are down-weighted to at most this fraction of the rows

    @cached_property
    def is_attack(self) -> Array:
        return np.asarray(self.groups != "normal")

    def compute_rates(self, logits: Logits) -> dict[str, Any]:
        """Return the `METRIC_NAMES` of `logits`, in percent.

        With `classes`, precision, recall and F1 are macro averages. The false-alarm rate and AUC are always binary.
        """
        scores = logits_to_scores(logits)
        matrix = ConfusionMatrix.from_predictions(self.is_attack, scores > 0)
        true_positives, false_positives, false_negatives, true_negatives = matrix
        weight: Any = self._attack_weight
        weighted = ConfusionMatrix(weight * true_positives, false_positives, weight * false_negatives, true_negatives)
        rates = weighted.compute_rates()
        rates["auc"] = RocCurve.from_scores(self.is_attack, scores).compute_auc()
        if self.classes is None:
            return rates
        return rates | self._compute_macro_rates(np.array(self.classes)[logits_to_classes(logits)])

    def compute_detailed_metrics(self, logits: Logits) -> dict[str, Any]:
        """Return the rates, ROC and precision-recall curves, and (alarm count, row count) for each attack subset."""
        scores = logits_to_scores(logits)
        curve = RocCurve.from_scores(self.is_attack, scores)

        def count_alarms(masks: dict[str, Array]) -> dict[str, tuple[int, int]]:
            return {name: (int((scores[mask] > 0).sum()), int(mask.sum())) for name, mask in masks.items()}

        return self.compute_rates(logits) | {
            "hits": count_alarms(self._attack_subset_masks),
            "hits_by_group": count_alarms(self._largest_group_masks),
            "roc": curve.interpolate_recall(FALSE_ALARM_GRID).round(2).tolist(),
            "precision_recall": np.interp(RECALL_GRID, curve.recall, curve.precision).round(2).tolist(),
        }

    @cached_property
    def _attack_weight(self) -> float:
        """The sample weight, at most 1, that reduces attacks to `attack_fraction` of the total weight."""
        if self.attack_fraction is None:
            return 1
        target_odds = self.attack_fraction / (1 - self.attack_fraction)
        return float(min(1, target_odds * (~self.is_attack).sum() / self.is_attack.sum()))

    def _compute_macro_rates(self, predicted_groups: Array) -> dict[str, float | None]:
        """Return accuracy and macro-averaged precision, recall and F1. A group absent from training scores 0."""
        weights = np.where(self.is_attack, self._attack_weight, 1.0)
        is_correct = predicted_groups == self.groups
        by_group = []
        for group in np.unique(self.groups):
            is_member = self.groups == group
            correct, actual, predicted = (
                weights[mask].sum() for mask in (is_member & is_correct, is_member, predicted_groups == group)
            )
            by_group.append(
                [correct / predicted if predicted else 0, correct / actual, 2 * correct / (actual + predicted)]
            )
        precision, recall, f1 = (100 * np.mean(by_group, axis=0)).tolist()
        accuracy = float(100 * np.average(is_correct, weights=weights))
        return {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1}

    @cached_property
    def _attack_subset_masks(self) -> dict[str, Array]:
        groups, counts = np.unique(self.training_groups, return_counts=True)
        is_common = np.isin(self.groups, groups[counts >= RARE_GROUP_FRACTION * counts.sum()])
        masks = {"common": is_common, "rare": ~is_common, "seen": ~self.is_unseen, "unseen": self.is_unseen}
        return {name: mask & self.is_attack for name, mask in masks.items()}

    @cached_property
    def _largest_group_masks(self) -> dict[str, Array]:
        largest_groups = Counter(self.groups[self.is_attack].tolist()).most_common(MAX_REPORTED_GROUPS)
        return {group: self.groups == group for group, _ in largest_groups}
