"""Measure how an update changes the alarm rates of labelled samples, prototypes and synthetic anomalies."""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd.model import LabelledSamples, Model
from nkd.table import count_rows
from nkd.training.synthetic import create_anomalies, estimate_anomaly_recall


class AlarmRateChange(NamedTuple):
    """The alarm rate of a named subset of rows, before and after the update."""

    name: str
    row_count: int
    percent_before: float
    percent_after: float | None


def measure_labelled_rows(
    title: str, samples: LabelledSamples, previous_model: Model, verdicts: Labels | None
) -> list[AlarmRateChange]:
    """Return the changes for the normal and attack `samples`. `verdicts` are their classes after the update."""
    was_alarm = samples.predict_classes(previous_model.student) > 0
    changes = []
    for name, mask in (("normal", ~samples.is_attack), ("attacks", samples.is_attack)):
        if mask.any():
            percent_after = None if verdicts is None else 100 * float(np.mean(verdicts[mask] > 0))
            changes.append(
                AlarmRateChange(f"{title}: {name}", int(mask.sum()), 100 * float(was_alarm[mask].mean()), percent_after)
            )
    return changes


def measure_prototypes(previous_model: Model, model: Model) -> tuple[list[AlarmRateChange], list[AlarmRateChange]]:
    """Return the changes for normal and attack prototypes, and for each attack type, largest loss first."""
    prototypes = previous_model.prototypes
    if prototypes.is_synthetic:
        return [], []

    def measure_change(name: str, mask: Array) -> AlarmRateChange:
        percents = (prototypes.estimate_alarm_percent(version.student, mask) for version in (previous_model, model))
        return AlarmRateChange(name, int(prototypes.cluster_sizes[mask].sum()), *percents)

    masks = {"normal": prototypes.classes == 0, "attacks": prototypes.classes > 0}
    overall = [measure_change(f"training prototypes: {name}", mask) for name, mask in masks.items() if mask.any()]
    by_type = [measure_change(name, np.array(prototypes.types) == name) for name in prototypes.attack_types]
    return overall, sorted(by_type, key=lambda change: (change.percent_after or 0) - change.percent_before)


def measure_anomaly_recall(previous_model: Model, model: Model) -> list[AlarmRateChange]:
    """Return the change for synthetic anomalies, which the update did not rehearse, if training was label-free."""
    if not previous_model.is_label_free:
        return []
    anomalies = create_anomalies(previous_model)
    recalls = (estimate_anomaly_recall(version.student, anomalies) for version in (previous_model, model))
    return [AlarmRateChange("synthetic anomalies", count_rows(anomalies), *recalls)]
