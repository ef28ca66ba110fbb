"""Limits on how far `calibrate` may raise a threshold. Thresholds are on the scale of the model's current scores."""

from functools import cached_property

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import Model
from nkd.model.out_of_distribution import MAX_CHECKED_ROWS, OOD_DESCRIPTION, OodDetector
from nkd.table import Columns, take_rows
from nkd.training.out_of_range_units import OUT_OF_RANGE_SCORE, detach_range_detector
from nkd.training.synthetic import create_anomalies, estimate_anomaly_recall

MIN_RECALL_RATIO = 2 / 3  # to the recall at the training threshold, whatever the labels
MAX_UNLABELLED_RECALL_LOSS = 10  # percentage points
MAX_UNLABELLED_INCREASE = 1  # in score, where the recall loss is unknown; it costs about 3 points on UNSW-NB15
LABELLING_ADVICE = "label some of the alarms (nkd pick chooses rows for nkd update)"
UPDATE_ADVICE = "add the normal rows to the model with nkd update, or train again"


class ThresholdLimits:
    """The limits for a `model` and the rows in `columns`. Attacks may hide among those that `is_unlabelled` marks."""

    def __init__(self, model: Model, columns: Columns, is_unlabelled: Array, training_threshold: float) -> None:
        self._model, self._columns, self._is_unlabelled = model, columns, is_unlabelled
        self._training_threshold = training_threshold
        self._probe_name = "synthetic anomalies" if model.is_label_free else "the model's attack prototypes"

    def find_violation(self, threshold: float, supported_threshold: float) -> str | None:
        """Return the effect of a `threshold` that is too high and the remedy, or None if it is within the limits.

        `supported_threshold` is the one that labelled rows alone give.
        """
        return self._check_unlabelled_increase(threshold, supported_threshold) or self._check_detection(threshold)

    def _check_detection(self, threshold: float) -> str | None:
        if threshold > self._min_out_of_range_score:
            return f"would disable the alarms for unseen categories and out-of-range numbers; {UPDATE_ADVICE}"
        recall_before, recall_after = self._estimate_recall(self._training_threshold), self._estimate_recall(threshold)
        if recall_before is None or recall_after is None or recall_after >= MIN_RECALL_RATIO * recall_before:
            return None
        return (
            f"would disable the detector: recall on {self._probe_name} would be {recall_after:.0f}%, against "
            f"{recall_before:.0f}% at the training threshold; {UPDATE_ADVICE}"
        )

    def _check_unlabelled_increase(self, threshold: float, supported_threshold: float) -> str | None:
        is_large = threshold - supported_threshold > MAX_UNLABELLED_INCREASE
        recall_before, recall_after = self._estimate_recall(supported_threshold), self._estimate_recall(threshold)
        if (
            recall_before is not None
            and recall_after is not None
            and recall_before - recall_after > MAX_UNLABELLED_RECALL_LOSS
        ):
            return (
                f"would cut recall on {self._probe_name} from {recall_before:.0f}% to {recall_after:.0f}%, so the "
                f"rows with no label may hold attacks; {LABELLING_ADVICE}"
            )
        if is_large and recall_before is None:
            return (
                f"would raise the threshold by over {MAX_UNLABELLED_INCREASE} on rows with no label, and this model "
                f"has no attack prototypes to estimate the recall loss; {LABELLING_ADVICE}, or label all rows as normal"
            )
        return self._drift_message if is_large else None

    def _estimate_recall(self, threshold: float) -> float | None:
        if self._anomalies is None:
            return self._model.estimate_recall(threshold)
        return estimate_anomaly_recall(self._model.student, self._anomalies, threshold)

    @cached_property
    def _anomalies(self) -> Columns | None:
        return create_anomalies(self._model) if self._model.is_label_free else None

    @cached_property
    def _min_out_of_range_score(self) -> float:
        """A score that every out-of-range row exceeds."""
        if not self._model.recipe.guarded:
            return np.inf
        return float(detach_range_detector(self._model.student).score_rows(self._columns).min()) + OUT_OF_RANGE_SCORE

    @cached_property
    def _drift_message(self) -> str | None:
        """The violation if the unlabelled rows are out of distribution, as no recall estimate then applies."""
        ood_detector, indices = OodDetector(self._model), np.flatnonzero(self._is_unlabelled)
        is_ood = ood_detector(take_rows(self._columns, indices[:: 1 + len(indices) // MAX_CHECKED_ROWS])).is_ood
        fraction = float(is_ood.mean())
        if not ood_detector.is_drift(fraction, int(is_ood.sum())):
            return None
        return (
            f"might hide all of this network's attacks, as {fraction:.0%} of the rows with no label "
            f"{OOD_DESCRIPTION}; {LABELLING_ADVICE}, or train on this traffic"
        )
