"""Prototypes: the cluster representatives that a model stores in place of its training data."""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd.model.student import Student
from nkd.table import Columns

MAX_PROTOTYPES = 256
MIN_CLUSTER_SIZE = 10  # rows per prototype, so that none discloses a rare training row
SCORE_QUANTILE_COUNT = 10  # stored per cluster


class Prototypes(NamedTuple):
    """One row per cluster of training rows of one type, with the cluster's medians and most frequent categories.

    Attributes
    ----------
    columns : Columns
    classes : array of shape (prototype_count,)
        Indices into the student's classes.
    types : tuple of str
        "normal", or the attack type.
    cluster_sizes : array of shape (prototype_count,)
    score_offsets : array of shape (prototype_count, SCORE_QUANTILE_COUNT)
        Quantiles of the cluster's scores, minus the prototype's score.
    ood_radius : float
        A row that is further than this from every prototype is out of distribution.
    is_synthetic : bool
        Whether they were sampled on loading a version 1 model. Such prototypes are never saved.
    """

    columns: Columns
    classes: Labels
    types: tuple[str, ...]
    cluster_sizes: Array
    score_offsets: Array
    ood_radius: float
    is_synthetic: bool = False

    def estimate_recall(self, student: Student, attack_type: str | None = None) -> float | None:
        """Estimate the percent recall of `student` on the training attacks (of `attack_type`), if there are any."""
        mask = self.classes > 0
        if attack_type is not None:
            mask &= np.array(self.types) == attack_type
        return self.estimate_alarm_percent(student, mask) if mask.any() else None

    def estimate_alarm_percent(self, student: Student, mask: Array) -> float:
        """Estimate the percentage of alarms from `student` in the clusters that the boolean `mask` selects."""
        scores = student.score_rows(self.columns)[:, None] + self.score_offsets
        alarm_fractions = (scores > 0).mean(axis=1)
        return float(100 * np.average(alarm_fractions[mask], weights=self.cluster_sizes[mask]))

    @property
    def attack_types(self) -> list[str]:
        """The attack types that have a prototype."""
        return list(
            dict.fromkeys(name for name, class_index in zip(self.types, self.classes, strict=True) if class_index)
        )
